//! `sidefetch demo`: `serve`, a slow sample service, and a page that plays the part of an app.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::{Path, Query},
    http::StatusCode,
    routing::get,
};
use futures_util::future::BoxFuture;
use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    output::print,
    process::Role,
    run::{Extras, run_with},
};
use crate::{
    api::{
        assets,
        lookup::{self, Lookup},
        problem::Problem,
        server,
        state::Api,
    },
    base::clock::{self, Millis},
    config::Config,
    fetch::{
        call::{Answer, Call, CallError, Web},
        client,
    },
    protocol::host::authority,
};

/// A route of the sample service: its name, kind, delay in milliseconds, value and detail.
type Sample = (&'static str, &'static str, u64, &'static str, &'static str);

const SAMPLES: [Sample; 7] = [
    ("weather", "quick", 200, "18 °C", "Light cloud over Lisbon"),
    ("stock", "quick", 550, "42 left", "Ships today"),
    ("reviews", "quick", 900, "4.8 of 5", "From 1,204 reviews"),
    ("shipping", "slow", 2000, "€7.90", "Arrives on Thursday"),
    ("fares", "slow", 3500, "€129", "Cheapest of 38 flights"),
    ("loyalty", "failing", 1100, "", ""),
    ("rate", "shared", 1400, "1.08", "US dollars to the euro"),
];

const CARDS: [(&str, &str); 12] = [
    ("Weather", "weather"),
    ("In stock", "stock"),
    ("Reviews", "reviews"),
    ("Shipping quote", "shipping"),
    ("Flight search", "fares"),
    ("Loyalty points", "loyalty"),
    ("Rate in the header", "rate"),
    ("Rate in the basket", "rate"),
    ("Rate on the invoice", "rate"),
    ("Rate in the wish list", "rate"),
    ("Rate in the sidebar", "rate"),
    ("Rate in the footer", "rate"),
];

#[derive(Clone)]
struct Demo {
    service: SocketAddr,
    poll_fallback: Duration,
    /// The calls that the sample service has had, by visit.
    calls: Arc<Mutex<LruCache<String, usize>>>,
}

#[derive(Deserialize)]
struct Visit {
    visit: String,
    asked_at: Option<Millis>,
    publish: Option<bool>,
}

pub async fn run(mut config: Config) -> Result<()> {
    // The sample service is on this machine only, so other workers must not get its requests.
    (config.amqp, config.memcached, config.pusher, config.proxy) = (None, None, None, None);
    config.database = None;
    let listener = server::listen(([127, 0, 0, 1], 0).into())?;
    let demo = Demo {
        service: listener.local_addr()?,
        poll_fallback: config.poll_fallback,
        calls: Arc::new(Mutex::new(LruCache::new(1000))),
    };
    let service = demo.clone();
    let routes =
        Router::new().route("/{visit}/{name}", get(async move |Path((visit, name))| service.sample(visit, name).await));
    tokio::spawn(server::serve(listener, routes, 256, CancellationToken::new()));
    print(format!("Open http://{}/\n", config.gateway_address()?))?;
    run_with(&config, Role::Serve, &demo).await
}

impl Demo {
    async fn sample(&self, visit: String, name: String) -> Result<Json<Value>, StatusCode> {
        let (_, kind, delay, value, detail) = sample(&name).ok_or(StatusCode::NOT_FOUND)?;
        *self.calls.lock().entry(visit).or_insert(0) += 1;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        if kind == "failing" {
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        } else {
            Ok(Json(json!({"value": value, "detail": detail})))
        }
    }

    /// What a Rails controller does: one read for the whole page, and a message for each miss.
    async fn cards(&self, api: &Api, Visit { visit, asked_at, publish }: Visit) -> Result<Json<Value>, Problem> {
        if !(8..=32).contains(&visit.len()) || !visit.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Problem::invalid_request("`visit` is 8 to 32 letters and digits"));
        }
        let (channel, asked_at, app) =
            (format!("cache-demo-{visit}"), asked_at.unwrap_or_else(clock::now), &api.apps.own);
        let request = |name| json!({"url": format!("http://{}/{visit}/{name}", self.service), "channel": channel, "asked_at": asked_at});
        let mut lookups = CARDS
            .iter()
            .map(|(_, name)| Lookup::new(api, app, request(name).to_string().into()))
            .collect::<Result<Vec<_>, _>>()?;
        lookup::look_up(api, &mut lookups, &mut api.charge()).await?;
        for lookup in &mut lookups {
            lookup.load(api, &mut api.charge()).await?;
        }
        if publish != Some(false) {
            lookup::publish(api, app, &lookups).await?;
        }
        let cards: Vec<_> = CARDS
            .iter()
            .zip(&lookups)
            .enumerate()
            .map(|(id, (&(title, name), lookup))| card(id, title, name, lookup, asked_at))
            .collect();
        let shared = cards.iter().filter(|card| card["kind"] == "shared" && card["state"] == "ready").count();
        let calls = self.calls.lock().get(&visit).copied().unwrap_or(0);
        let fallback_ms = clock::millis(self.poll_fallback);
        Ok(Json(
            json!({"channel": channel, "key": app.terms.key, "asked_at": asked_at, "fallback_ms": fallback_ms, "calls": calls, "saved": shared.saturating_sub(1), "cards": cards}),
        ))
    }
}

fn sample(name: &str) -> Option<Sample> {
    SAMPLES.into_iter().find(|sample| sample.0 == name)
}

fn card(id: usize, title: &str, name: &str, lookup: &Lookup, asked_at: Millis) -> Value {
    let (fields, body) = lookup.reply();
    let reply = json!(fields);
    json!({
        "id": format!("card-{id}"), "title": title, "url": format!("/{name}"), "kind": sample(name).map(|sample| sample.1),
        "state": reply["state"], "message": reply["message"],
        "took_ms": reply["fetched_at"].as_u64().map(|at| at.saturating_sub(asked_at)),
        "data": body.and_then(|body| serde_json::from_slice::<Value>(body).ok()),
    })
}

impl Extras for Demo {
    fn web(&self, settings: client::Settings) -> Result<Arc<dyn Web>> {
        let to_sample = client::Client::new(client::Settings {
            allowed_networks: vec![self.service.ip().into()],
            ..settings.clone()
        })?;
        Ok(Arc::new(WithSample { sample: self.service.to_string(), to_sample, usual: client::Client::new(settings)? }))
    }

    fn routes(&self, api: &Arc<Api>) -> Router {
        let (demo, api) = (self.clone(), api.clone());
        Router::new()
            .route("/", get(async || assets::page(include_str!("../../assets/demo.html"))))
            .route("/demo/cards", get(async move |Query(visit)| demo.cards(&api, visit).await))
    }
}

/// Opens the sample service's one port, and no other on this machine.
struct WithSample {
    sample: String,
    to_sample: client::Client,
    usual: client::Client,
}

impl Web for WithSample {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>> {
        if authority(&call.url) == self.sample { self.to_sample.call(call) } else { self.usual.call(call) }
    }
}
