//! Making each part of a process, and handing it only what it needs.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::process::Role;
use crate::{
    api::{operator::Operator, state::Api},
    backend::{
        bus::{self, Topic},
        choice::Backend,
    },
    config::{Config, descriptors::Descriptors},
    coordination::{fleet::Fleet, watcher::Watcher},
    fetch::{call::Web, client},
    gateway::{apps::Apps, hub::Hub},
    hint::{gateways::Gateways, outlet::Outlet, pusher::PusherApi},
    ops::health::Health,
    resources::ledger::Ledger,
    worker::{self, Worker},
};

/// What the worker and the gateway of one process have in common.
pub struct Parts {
    pub backend: Backend,
    pub hub: Arc<Hub>,
    events: Arc<dyn Outlet>,
    own_hints: Arc<dyn Outlet>,
    /// Whether this process hears the bus's events.
    subscription: Arc<Health>,
    ledger: Arc<Ledger>,
    stopping: CancellationToken,
}

impl Parts {
    pub fn new(
        config: &Config,
        backend: Backend,
        descriptors: &Descriptors,
        stopping: CancellationToken,
    ) -> Result<Self> {
        let events: Arc<dyn Outlet> = Arc::new(Gateways(backend.bus.clone()));
        let own_hints = match &config.pusher {
            Some(account) => Arc::new(PusherApi::new(account.clone())?),
            None => events.clone(),
        };
        let (hub, subscription) = (Arc::new(Hub::new(descriptors.sockets)), Arc::new(Health::new(backend.bus.name())));
        Ok(Self { backend, hub, events, own_hints, subscription, ledger: Ledger::new(config.body_budget), stopping })
    }

    pub fn api(&self, config: &Config, secret: String) -> Arc<Api> {
        Arc::new(Api {
            apps: Arc::new(Apps::new(config.app_id.clone(), config.key.clone(), secret)),
            hub: self.hub.clone(),
            queue: self.backend.queue.clone(),
            store: self.backend.store.clone(),
            watcher: Watcher::start(self.backend.store.clone()),
            ledger: self.ledger.clone(),
            in_flight: Arc::default(),
            events: self.events.clone(),
            own_hints: self.own_hints.clone(),
            timeout: config.timeout,
            ping_after: config.ping_after,
            stopping: self.stopping.clone(),
        })
    }

    /// Never ends.
    pub fn hear_events(&self) -> impl Future<Output = ()> + use<> {
        let (bus, hub, subscription) = (self.backend.bus.clone(), self.hub.clone(), self.subscription.clone());
        async move {
            let hearer = hub.clone();
            let subscribing =
                bus::subscribe(&*bus, Topic::Events, &subscription, Arc::new(move |body| hearer.hear(body)));
            tokio::join!(subscribing, hub.forget_old_events());
        }
    }

    pub fn operator(
        &self,
        name: String,
        role: Role,
        secret: Option<String>,
        worker: Option<Arc<Worker>>,
    ) -> Arc<Operator> {
        let (Backend { queue, store, .. }, stopping) = (self.backend.clone(), self.stopping.clone());
        let (consumer, subscription) = (worker.clone(), (role != Role::Worker).then(|| self.subscription.clone()));
        let readiness = Box::new(move || {
            let is_cut_off = consumer.as_ref().is_some_and(|worker| !worker.is_consuming())
                || subscription.as_ref().is_some_and(|health| !health.is_up());
            if stopping.is_cancelled() {
                Err("the process is stopping".into())
            } else if !store.backend.health().is_up() {
                Err(store.lack_of_room().unwrap_or_else(|| format!("{} is not answering", store.backend.name())))
            } else if is_cut_off {
                Err(format!("{} is not answering", queue.name()))
            } else {
                Ok(())
            }
        });
        let sightings = Box::new(move || json!(worker.as_ref().map(|worker| worker.report()).unwrap_or_default()));
        let fleet = Fleet::new(name, role.into(), sightings, self.backend.clone());
        Arc::new(Operator { secret, readiness, queue: self.backend.queue.clone(), fleet })
    }

    pub fn worker(
        &self,
        name: &str,
        config: &Config,
        descriptors: &Descriptors,
        web: Arc<dyn Web>,
    ) -> Result<Arc<Worker>> {
        let file = config.file()?;
        let settings = worker::Settings {
            concurrency: descriptors.concurrency,
            calls: descriptors.calls,
            timeout: config.timeout,
            drain: config.drain,
            host_rules: file.host_rules,
            credentials: file.credentials,
        };
        let edges = worker::Edges {
            queue: self.backend.queue.clone(),
            store: self.backend.store.clone(),
            web,
            own_hints: self.own_hints.clone(),
            hosted_hints: self.events.clone(),
            ledger: self.ledger.clone(),
        };
        Ok(Worker::new(name.into(), settings, edges))
    }

    pub fn web_settings(&self, config: &Config, descriptors: &Descriptors) -> client::Settings {
        client::Settings {
            allowed_networks: config.allowed_networks.clone(),
            proxy: config.proxy.clone(),
            max_response: config.max_response,
            ledger: self.ledger.clone(),
            nameservers: config.nameservers.clone(),
            lookups: descriptors.lookups,
            kept_connections: descriptors.kept_connections,
        }
    }
}
