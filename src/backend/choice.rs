//! The one place where the settings become a queue, a store and a bus.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use lapin::uri::AMQPUri;

use super::{
    bus::Bus,
    embedded::{
        bus::LocalBus,
        file::{store::FileStore, writer::DataFile},
        queue::MemoryQueue,
        store::MemoryStore,
    },
    memcached::{self, store::Memcached},
    queue::Queue,
    rabbit::{bus::RabbitBus, client::Amqp, queue::RabbitQueue},
    redis::{self, bus::RedisBus, link::Redis, queue::RedisQueue, store::RedisStore},
    store::{Store, StoreClient},
};
use crate::protocol::key::Namespace;

pub enum Choice {
    Memory,
    File(PathBuf),
    Redis(redis::settings::Settings),
    RabbitAndRedis(AMQPUri, redis::settings::Settings),
    RabbitAndMemcached(AMQPUri, memcached::store::Settings),
}

/// RabbitMQ and memcached keep bounds of their own.
#[derive(Clone, Copy)]
pub struct Limits {
    pub queue_limit: usize,
    pub store_size: usize,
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
        !matches!(self, Self::Memory | Self::File(_))
    }

    /// Servers need not be up yet: each part connects, and reconnects, by itself. A data file that is in use is waited for.
    pub async fn open(self, names: &Namespace, Limits { queue_limit, store_size }: Limits) -> Result<Backend> {
        let is_shared = self.is_shared();
        let redis = async |settings| Redis::start(&settings, names).await.context("SIDEFETCH_REDIS_URL");
        let rabbit = |uri, store| -> Parts {
            let amqp = Arc::new(Amqp::new(&uri, names.clone()));
            (Arc::new(RabbitQueue(amqp.clone())), store, Arc::new(RabbitBus(amqp)))
        };
        let embedded = |queue: MemoryQueue, store| -> Parts { (Arc::new(queue), store, Arc::new(LocalBus::default())) };
        let (queue, store, bus): Parts = match self {
            Self::Memory => embedded(MemoryQueue::new(queue_limit), Arc::new(MemoryStore::new(store_size))),
            Self::File(path) => {
                let opened = DataFile::open(&path, store_size).await;
                let (file, requests) = opened.with_context(|| format!("SIDEFETCH_DATA: {}", path.display()))?;
                let queue = MemoryQueue::kept_in(file.clone(), requests, queue_limit);
                embedded(queue, Arc::new(FileStore::new(file, store_size)))
            }
            Self::Redis(settings) => {
                let redis = redis(settings).await?;
                let queue = RedisQueue::start(redis.clone(), queue_limit);
                (
                    Arc::new(queue),
                    Arc::new(RedisStore::start(redis.clone(), store_size).trimming_when_full()),
                    Arc::new(RedisBus(redis)),
                )
            }
            Self::RabbitAndRedis(uri, settings) => {
                rabbit(uri, Arc::new(RedisStore::start(redis(settings).await?, store_size).trimming_when_full()))
            }
            Self::RabbitAndMemcached(uri, memcached) => rabbit(uri, Memcached::start(memcached)),
        };
        Ok(Backend { queue, store: StoreClient { names: names.clone(), backend: store }, bus, is_shared })
    }
}

type Parts = (Arc<dyn Queue>, Arc<dyn Store>, Arc<dyn Bus>);
