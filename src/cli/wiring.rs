//! Choosing each edge from the settings, and handing each part only its own.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    amqp::Amqp,
    config::{Config, descriptors::Descriptors},
    fetch::{Web, client},
    gateway::hub::Hub,
    hint::{Outlet, exchange::Exchange, pusher::PusherApi},
    queue::{self, Queue, rabbit::Rabbit},
    store::{self, Backend, Store, memcached::Memcached},
    worker::{self, Worker},
};

pub struct Services {
    /// Absent in embedded mode.
    pub amqp: Option<Arc<Amqp>>,
    pub queue: Arc<dyn Queue>,
    pub store: Store,
    pub hub: Arc<Hub>,
    pub events: Arc<dyn Outlet>,
    pub own_hints: Arc<dyn Outlet>,
}

impl Services {
    pub fn new(config: &Config, descriptors: &Descriptors) -> Result<Self> {
        let (hub, servers) = (Arc::new(Hub::new(descriptors.sockets)), config.servers()?);
        let amqp = servers.map(|(uri, _)| Arc::new(Amqp::new(uri, config.names.clone())));
        let (queue, events): (Arc<dyn Queue>, Arc<dyn Outlet>) = match &amqp {
            Some(amqp) => (Arc::new(Rabbit(amqp.clone())), Arc::new(Exchange(amqp.clone()))),
            None => (Arc::new(queue::memory::Memory::new(config.queue_limit)), hub.clone()),
        };
        let backend: Arc<dyn Backend> = match servers {
            Some((_, memcached)) => Memcached::start(memcached.clone()),
            None => Arc::new(store::memory::Memory::new(config.store_size)),
        };
        let own_hints = match &config.pusher {
            Some(account) => Arc::new(PusherApi::new(account.clone())?),
            None => events.clone(),
        };
        Ok(Self { amqp, queue, store: Store { names: config.names.clone(), backend }, hub, events, own_hints })
    }

    pub fn worker(&self, name: String, config: &Config, concurrency: usize, web: Arc<dyn Web>) -> Result<Arc<Worker>> {
        let file = config.file()?;
        let settings = worker::Settings {
            concurrency,
            timeout: config.timeout,
            drain: config.drain,
            host_rules: file.host_rules,
            credentials: file.credentials,
        };
        let edges = worker::Edges {
            queue: self.queue.clone(),
            store: self.store.clone(),
            web,
            own_hints: self.own_hints.clone(),
            hosted_hints: self.events.clone(),
        };
        Ok(Worker::new(name, settings, edges))
    }
}

pub fn web_settings(config: &Config, descriptors: &Descriptors) -> client::Settings {
    client::Settings {
        allowed_networks: config.allowed_networks.clone(),
        proxy: config.proxy.clone(),
        max_response: config.max_response,
        body_budget: config.body_budget,
        kept_connections: descriptors.kept_connections,
    }
}
