//! The one place where the settings become a queue, a store and a bus.

use std::sync::Arc;

use lapin::uri::AMQPUri;

use super::{
    bus::Bus,
    embedded::{bus::LocalBus, queue::MemoryQueue, store::MemoryStore},
    memcached::{self, store::Memcached},
    queue::Queue,
    rabbit::{bus::RabbitBus, client::Amqp, queue::RabbitQueue},
    store::{Store, StoreClient},
};
use crate::protocol::key::Namespace;

pub enum Choice {
    Embedded { queue_limit: usize, store_size: usize },
    RabbitAndMemcached(AMQPUri, memcached::store::Settings),
}

#[derive(Clone)]
pub struct Backend {
    pub queue: Arc<dyn Queue>,
    pub store: StoreClient,
    pub bus: Arc<dyn Bus>,
    /// Whether other processes can use it too.
    pub is_shared: bool,
}

impl Choice {
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Embedded { .. })
    }

    /// Servers need not be up yet: each part connects, and reconnects, by itself.
    pub fn open(self, names: &Namespace) -> Backend {
        let is_shared = self.is_shared();
        let (queue, store, bus): (Arc<dyn Queue>, Arc<dyn Store>, Arc<dyn Bus>) = match self {
            Self::Embedded { queue_limit, store_size } => (
                Arc::new(MemoryQueue::new(queue_limit)),
                Arc::new(MemoryStore::new(store_size)),
                Arc::new(LocalBus::default()),
            ),
            Self::RabbitAndMemcached(uri, memcached) => {
                let amqp = Arc::new(Amqp::new(&uri, names.clone()));
                (Arc::new(RabbitQueue(amqp.clone())), Memcached::start(memcached), Arc::new(RabbitBus(amqp)))
            }
        };
        Backend { queue, store: StoreClient { names: names.clone(), backend: store }, bus, is_shared }
    }
}
