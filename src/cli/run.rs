//! The long-running commands: start each part, and run until told to stop.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, bail};
use axum::Router;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    hosting,
    process::{self, Role},
    shutdown::{self, Task},
    wiring::Parts,
};
use crate::{
    api::{self, problem::Problem, server, state::Api},
    config::{Config, settings},
    fetch::{call::Web, client},
};

/// Where the demo differs from `serve`.
pub trait Extras {
    fn web(&self, settings: client::Settings) -> Result<Arc<dyn Web>> {
        Ok(Arc::new(client::Client::new(settings)?))
    }

    fn routes(&self, _api: &Arc<Api>) -> Router {
        Router::new()
    }
}

impl Extras for () {}

pub async fn run(config: &Config, role: Role) -> Result<()> {
    run_with(config, role, &()).await
}

pub async fn run_with(config: &Config, role: Role, extras: &impl Extras) -> Result<()> {
    let choice = config.backend()?;
    if !choice.is_shared() && role != Role::Serve {
        bail!(
            "no servers are set: set SIDEFETCH_REDIS_URL, or AMQP_URL and MEMCACHE_SERVERS, or run `sidefetch serve`, \
             which needs none"
        );
    }
    let (descriptors, name) = (process::descriptors(config, role), process::process_name()?);
    let (secret, stopping) = (process::app_secret(config, role)?, process::stop_on_signal(config)?);
    let Some(backend) = stopping.run_until_cancelled(choice.open(&config.names, config.limits)).await else {
        return Ok(());
    };
    let parts = Parts::new(config, backend?, &descriptors, stopping.clone())?;
    let web = || extras.web(parts.web_settings(config, &descriptors));
    let worker = (role != Role::Gateway).then(|| parts.worker(&name, config, &descriptors, web()?)).transpose()?;
    let api = secret.clone().filter(|_| role != Role::Worker).map(|secret| parts.api(config, secret));
    let operator = parts.operator(name, role, secret, worker.clone());

    let address = if role == Role::Worker { config.listen } else { Some(config.gateway_address()?) };
    let listener = address.map(listen).transpose()?;
    let bound = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let mut routes = api::operator::routes(operator.clone(), api.is_some());
    let mut syncing = None;
    if let Some((api, bound)) = api.as_ref().zip(bound) {
        routes = routes.merge(api::routes(api.clone())).merge(extras.routes(api));
        let stop = CancellationToken::new();
        if let Some((pages, sync)) = hosting::start(config, api, bound, stop.clone())? {
            (routes, syncing) = (routes.merge(pages), Some(Task { stop, ended: sync }));
        }
        tokio::spawn(parts.hear_events());
    }
    let routes = routes.fallback(async || Problem::not_found("there is no such route"));

    let (url, embedded) = (bound.map(|address| format!("http://{address}")), !parts.backend.is_shared);
    tracing::info!(role = <&str>::from(role), name = operator.fleet.name, url, embedded, "started");
    tokio::spawn(async move { operator.fleet.take_part(api.is_some(), || (operator.readiness)().is_ok()).await });
    // A worker's health and metrics are still wanted while it finishes its fetches.
    let stop = if role == Role::Worker { CancellationToken::new() } else { stopping.clone() };
    let serving = listener.map(|listener| Task {
        ended: tokio::spawn(server::serve(listener, routes, descriptors.inbound, stop.clone())),
        stop,
    });
    let working = worker.map(|worker| tokio::spawn(worker.run(stopping.clone().cancelled_owned())));

    stopping.cancelled().await;
    shutdown::in_order(&parts, working, serving, syncing).await
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    server::listen(address).map_err(|cause| settings::LISTEN.wrong(format!("cannot listen on {address}: {cause}")))
}
