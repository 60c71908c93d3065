//! The `/v1` routes, for apps that have no AMQP or memcached client.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{Query, State, rejection::QueryRejection},
    http::{HeaderMap, header, request::Parts},
    response::Response,
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    lookup::{self, Lookup},
    problem::{Problem, through},
    reply,
    server::Connection,
    state::Api,
    upload,
};
use crate::{
    coordination::records,
    gateway::{
        apps::{App, Peer, Tally},
        long_poll::LONGEST_HOLD,
    },
    protocol::{channel::Channel, event::Event, request::MAX_BYTES},
    resources::ledger::Charge,
};

const MAX_REQUESTS: usize = 100;
const MAX_BODY_BYTES: usize = 4 * MAX_BYTES;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    #[serde(default)]
    wait: f64,
    publish: Option<bool>,
}

pub async fn fetch(
    State(api): State<Arc<Api>>,
    options: Result<Query<Options>, QueryRejection>,
    Extension(connection): Extension<Connection>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let (app, body, mut charge) = authenticate(&api, &head.headers, body).await?;
    let Query(options) = options.map_err(|rejection| Problem::invalid_request(rejection.body_text()))?;
    let wait = Duration::try_from_secs_f64(options.wait)
        .map_err(|_| Problem::invalid_request("`wait` must be a number of seconds"))?;
    let is_array = body.trim_ascii_start().starts_with(b"[");
    let mut lookups = if is_array { lookups(&api, &app, body)? } else { vec![Lookup::new(&api, &app, body)?] };
    spend(&app, lookups.len())?;

    lookup::look_up(&api, &mut lookups, &mut charge).await?;
    let will_wait = !wait.is_zero() && lookups.iter().any(Lookup::is_pending);
    let over_quota = || {
        Tally::count(&app.tally.refused, lookups.len());
        Problem::over_quota("this app has as many calls waiting as its quota of sockets")
    };
    let _held = will_wait.then(|| app.hold_connection(Peer::WaitingCall).ok_or_else(over_quota)).transpose()?;
    if options.publish != Some(false) {
        lookup::publish(&api, &app, &lookups).await?;
    }
    Tally::count(&app.tally.requests, lookups.len());
    if will_wait {
        lookup::wait(&api, &mut lookups, wait.min(LONGEST_HOLD), options.publish != Some(false), &mut charge).await;
        // The secret may have been withdrawn meanwhile.
        caller(&api, &head.headers)?;
    }
    Ok(reply::respond(api, lookups, is_array, charge, connection.cut))
}

pub async fn forget(State(api): State<Arc<Api>>, head: Parts, body: Body) -> Result<Json<Value>, Problem> {
    let (app, body, _charge) = authenticate(&api, &head.headers, body).await?;
    spend(&app, 1)?;
    records::forget(&api.store, Lookup::new(&api, &app, body)?.digest).await?;
    Ok(Json(json!({})))
}

pub async fn hint(State(api): State<Arc<Api>>, head: Parts, body: Body) -> Result<Json<Value>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Hint {
        channel: Channel,
    }
    let (app, body, _charge) = authenticate(&api, &head.headers, body).await?;
    let Hint { channel } = serde_json::from_slice(&body).map_err(Problem::invalid_request)?;
    spend(&app, 1)?;
    let outlet = if app.id.is_own() { &api.own_hints } else { &api.events };
    through(outlet.name(), outlet.send(&[Event::hint(app.id, channel)])).await?;
    Tally::count(&app.tally.events, 1);
    Ok(Json(json!({})))
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// Charges `count` requests or events to the app's rate.
pub fn spend(app: &App, count: usize) -> Result<(), Problem> {
    if app.within_rate(count) {
        return Ok(());
    }
    Tally::count(&app.tally.refused, count);
    Err(Problem::over_quota("this app is over its quota of requests a second"))
}

fn caller(api: &Api, headers: &HeaderMap) -> Result<Arc<App>, Problem> {
    api.unless_incomplete(bearer(headers).and_then(|secret| api.apps.by_secret(secret)))?
        .ok_or_else(|| Problem::unauthorized("send the app's SIDEFETCH_SECRET as `Authorization: Bearer SECRET`"))
}

async fn authenticate(api: &Api, headers: &HeaderMap, body: Body) -> Result<(Arc<App>, Bytes, Charge), Problem> {
    let (app, mut charge) = (caller(api, headers)?, api.charge());
    Ok((app, upload::read(body, MAX_BODY_BYTES, &mut charge).await?, charge))
}

fn lookups(api: &Api, app: &App, body: Bytes) -> Result<Vec<Lookup>, Problem> {
    let items: Vec<&RawValue> = serde_json::from_slice(&body)
        .map_err(|error| Problem::invalid_request(format!("the body is not JSON: {error}")))?;
    if items.len() > MAX_REQUESTS {
        return Err(Problem::invalid_request(format!("an array may hold at most {MAX_REQUESTS} requests")));
    }
    let lookup = |(index, item): (usize, &RawValue)| {
        Lookup::new(api, app, Bytes::copy_from_slice(item.get().as_bytes()))
            .map_err(|problem| Problem::invalid_request(format!("request {index}: {problem}")))
    };
    items.into_iter().enumerate().map(lookup).collect()
}
