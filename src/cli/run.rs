//! The long-running commands: start each part, and stop them in order.

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::Router;
use futures_util::future::OptionFuture;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::{
    hosting,
    wiring::{self, Services},
};
use crate::{
    amqp::topology,
    api::{self, Api, Problem, operator::Operator, server},
    config::{Config, descriptors::Descriptors, settings},
    fetch::{Web, client},
    fleet::Fleet,
    flight::watcher::Watcher,
    gateway::apps::Apps,
    outage::Health,
    secret,
    worker::Worker,
};

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Worker,
    Gateway,
    Serve,
}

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
    if config.servers()?.is_none() && role != Role::Serve {
        bail!("AMQP_URL and MEMCACHE_SERVERS are not set: set both, or run `sidefetch serve`, which needs neither");
    }
    let (descriptors, secret, name) = (descriptors(config, role), app_secret(config, role)?, process_name()?);
    let address = if role == Role::Worker { config.listen } else { Some(config.gateway_address()?) };
    let (stopping, services) = (stop_on_signal()?, Services::new(config, &descriptors)?);
    let worker = match role {
        Role::Gateway => None,
        _ => Some(services.worker(
            name.clone(),
            config,
            descriptors.concurrency,
            extras.web(wiring::web_settings(config, &descriptors))?,
        )?),
    };
    let api =
        secret.clone().filter(|_| role != Role::Worker).map(|secret| gateway_api(config, &services, secret, &stopping));
    let subscription = Arc::new(Health::new("the hint exchange"));
    let operator = Arc::new(Operator {
        secret,
        readiness: readiness(
            &services,
            worker.clone(),
            (api.is_some() && services.amqp.is_some()).then(|| subscription.clone()),
            stopping.clone(),
        ),
        queue: services.queue.clone(),
        fleet: Fleet::new(name, role.into(), worker.clone(), services.amqp.clone()),
    });
    let mut routes = api::operator::routes(operator.clone(), api.is_some());
    if let Some(api) = &api {
        routes = routes.merge(api::routes(api.clone())).merge(extras.routes(api));
    }
    let listener = address
        .map(|address| {
            server::listen(address)
                .map_err(|cause| settings::LISTEN.wrong(format!("cannot listen on {address}: {cause}")))
        })
        .transpose()?;

    let bound = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let served_all = CancellationToken::new();
    let mut syncing = None;
    if let Some((api, bound)) = api.as_ref().zip(bound)
        && let Some((pages, sync)) = hosting::start(config, api, bound, served_all.clone())?
    {
        (routes, syncing) = (routes.merge(pages), Some(sync));
    }
    let routes = routes.fallback(async || Problem::not_found("there is no such route"));

    let url = bound.map(|address| format!("http://{address}"));
    tracing::info!(
        role = <&str>::from(role),
        name = operator.fleet.name,
        url,
        embedded = services.amqp.is_none(),
        "started"
    );
    if api.is_some() {
        tokio::spawn(hear_events(services.amqp.clone(), services.hub.clone(), subscription));
    }
    let collects_reports = api.is_some();
    tokio::spawn(async move { operator.fleet.take_part(collects_reports, || (operator.readiness)().is_ok()).await });
    // A worker's health and metrics are still wanted while it finishes its fetches.
    let stop_serving = if role == Role::Worker { CancellationToken::new() } else { stopping.clone() };
    let serving = listener
        .map(|listener| tokio::spawn(server::serve(listener, routes, descriptors.inbound, stop_serving.clone())));
    let working = worker.map(|worker| tokio::spawn(worker.run(stopping.clone().cancelled_owned())));

    stopping.cancelled().await;
    tracing::info!("stopping");
    let working = async {
        let ended = OptionFuture::from(working).await;
        stop_serving.cancel();
        // In embedded mode nobody else will give these browsers their last hints.
        if services.amqp.is_none() {
            services.hub.disperse().await;
        }
        ended
    };
    let dispersing = OptionFuture::from(services.amqp.as_ref().map(|_| services.hub.disperse()));
    let (worked, served, _) = tokio::join!(working, OptionFuture::from(serving), dispersing);
    served_all.cancel();
    let closing = OptionFuture::from(services.amqp.as_ref().map(|amqp| amqp.close()));
    let (synced, _) = tokio::join!(OptionFuture::from(syncing), closing);
    Ok(worked.into_iter().chain(served).chain(synced).collect::<Result<(), _>>()?)
}

fn descriptors(config: &Config, role: Role) -> Descriptors {
    let limit = rlimit::increase_nofile_limit(1 << 20).map_or(1024, |limit| limit as usize);
    let shares = Descriptors::share(
        limit,
        (role != Role::Gateway).then_some(config.concurrency),
        (role != Role::Worker).then_some(config.max_sockets),
    );
    if role != Role::Gateway && shares.concurrency < config.concurrency {
        tracing::warn!(
            limit,
            concurrency = shares.concurrency,
            "SIDEFETCH_CONCURRENCY is lowered to fit the limit on open files"
        );
    }
    if role != Role::Worker && config.max_sockets > Some(shares.sockets) {
        tracing::warn!(
            limit,
            sockets = shares.sockets,
            "SIDEFETCH_MAX_SOCKETS is lowered to fit the limit on open files"
        );
    }
    shares
}

fn app_secret(config: &Config, role: Role) -> Result<Option<String>> {
    match (&config.secret, role) {
        (None, Role::Gateway) => {
            Err(settings::SECRET.wrong("a gateway needs one, such as the output of `openssl rand -hex 32`"))
        }
        (None, Role::Serve) => {
            let secret = secret::random_hex::<16>()?;
            super::print(format!("No secret is set, so this run uses: SIDEFETCH_SECRET={secret}\n"))?;
            Ok(Some(secret))
        }
        (secret, _) => Ok(secret.clone()),
    }
}

/// The random part keeps two containers with one host name and process id from sharing a lease.
fn process_name() -> Result<String> {
    let machine = std::env::var("DYNO")
        .or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"))
        .unwrap_or_else(|_| "sidefetch".into());
    Ok(format!("{}:{}:{}", machine.trim().replace(' ', "-"), std::process::id(), secret::random_hex::<3>()?))
}

/// Once these are listened for, a second signal changes nothing.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    let stop = stopping.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(stop);
    });
    Ok(stopping)
}

fn gateway_api(config: &Config, services: &Services, secret: String, stopping: &CancellationToken) -> Arc<Api> {
    Arc::new(Api {
        apps: Arc::new(Apps::new(config.app_id.clone(), config.key.clone(), secret)),
        hub: services.hub.clone(),
        queue: services.queue.clone(),
        store: services.store.clone(),
        watcher: Watcher::start(services.store.clone()),
        in_flight: Arc::default(),
        events: services.events.clone(),
        own_hints: services.own_hints.clone(),
        timeout: config.timeout,
        ping_after: config.ping_after,
        stopping: stopping.clone(),
    })
}

fn readiness(
    services: &Services,
    worker: Option<Arc<Worker>>,
    subscription: Option<Arc<Health>>,
    stopping: CancellationToken,
) -> api::operator::Readiness {
    let store = services.store.backend.clone();
    Box::new(move || {
        if stopping.is_cancelled() {
            Err("the process is stopping")
        } else if !store.health().is_up() {
            Err("memcached is not answering")
        } else if worker.as_ref().is_some_and(|worker| !worker.is_consuming())
            || subscription.as_ref().is_some_and(|health| !health.is_up())
        {
            Err("RabbitMQ is not answering")
        } else {
            Ok(())
        }
    })
}

/// Never ends.
async fn hear_events(
    amqp: Option<Arc<crate::amqp::Amqp>>,
    hub: Arc<crate::gateway::hub::Hub>,
    subscription: Arc<Health>,
) {
    let hear = |body: &[u8]| match serde_json::from_slice(body) {
        Ok(event) => hub.deliver(&event),
        Err(_) => tracing::warn!(
            bytes = body.len(),
            "ignored a message on the hint exchange: it must be JSON with a legal `channel`"
        ),
    };
    let subscribing =
        amqp.as_ref().map(async |amqp| amqp.subscribe(&topology::hints(&amqp.names), "", &subscription, hear).await);
    tokio::join!(OptionFuture::from(subscribing), hub.forget_old_events());
}
