//! The store in memory. When it is full, the least recently used items go.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use hashlink::LruCache;
use parking_lot::Mutex;

use crate::{
    backend::store::{Command, ITEM_OVERHEAD, Item, Reply, Store, Unavailable, Version},
    base::clock::{self, Millis},
    ops::health::Health,
    protocol::key::Key,
};

/// For all that is not a record.
const COORDINATION_BYTES: usize = 64 << 20;

pub struct MemoryStore {
    records: Mutex<Items>,
    coordination: Mutex<Items>,
    health: Health,
}

struct Items {
    entries: LruCache<Key, (Item, Millis)>,
    bytes: usize,
    limit: usize,
    writes: u64,
}

impl MemoryStore {
    pub fn new(limit: usize) -> Self {
        let health = Health::quiet();
        health.set_up();
        let items = |limit| Mutex::new(Items { entries: LruCache::new_unbounded(), bytes: 0, limit, writes: 0 });
        Self { records: items(limit), coordination: items(COORDINATION_BYTES), health }
    }

    pub(super) fn apply(&self, command: &Command) -> Reply {
        if command.is_on_record() { &self.records } else { &self.coordination }.lock().apply(command, clock::now())
    }
}

impl Store for MemoryStore {
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>> {
        std::future::ready(Ok(commands.iter().map(|command| self.apply(command)).collect())).boxed()
    }

    fn health(&self) -> &Health {
        &self.health
    }

    fn item_limit(&self) -> usize {
        self.records.lock().item_limit()
    }

    fn name(&self) -> &'static str {
        "the embedded store"
    }
}

impl Items {
    fn item_limit(&self) -> usize {
        self.limit.saturating_sub(ITEM_OVERHEAD)
    }

    fn apply(&mut self, command: &Command, now: Millis) -> Reply {
        let item = self.entries.get(command.key()).filter(|(_, until)| now < *until).map(|(item, _)| item);
        let version = item.map(|item| item.version);
        match command {
            Command::Get(_) => item.cloned().map_or(Reply::Missing, Reply::Found),
            Command::Peek(_, up_to) => item.map_or(Reply::Missing, |item| Reply::Found(item.clone().peeked(*up_to))),
            _ if command.is_over(self.item_limit()) => Reply::TooLarge,
            _ if command.conflicts_with(version) => Reply::Conflict,
            Command::Put { key, value, until, .. } => {
                self.remove(key);
                self.writes += 1;
                self.bytes += value.len() + ITEM_OVERHEAD;
                self.entries.insert(key.clone(), (Item::new(value.clone(), Version(self.writes)), *until));
                self.evict(now);
                Reply::Done
            }
            Command::Release(key, _) | Command::Delete(key) => {
                self.remove(key);
                Reply::Done
            }
        }
    }

    fn remove(&mut self, key: &Key) {
        if let Some((item, _)) = self.entries.remove(key) {
            self.bytes -= item.value.len() + ITEM_OVERHEAD;
        }
    }

    fn evict(&mut self, now: Millis) {
        while let Some((key, (_, until))) = self.entries.iter().next()
            && (self.bytes > self.limit || *until <= now)
        {
            self.remove(&key.clone());
        }
    }
}
