//! The queue's lists, as `queue.lua` keeps them: their names and entries, adding to them, and their bounds.
//!
//! Streams would give a blocking read one count for all nine lines, and would keep the headers of finished requests
//! until their neighbours had finished too.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use redis::Cmd;
use tokio::{
    sync::{Notify, oneshot},
    time::sleep,
};
use tokio_util::task::TaskTracker;

use super::{
    link::Redis,
    scripts::{self, Effect},
};
use crate::backend::queue::{Backlog, Bounds, LINES, Message, QueueId};

/// Of `maxmemory`, for each line.
const PARTS_OF_MEMORY: usize = 64;
/// How often a queue that is full is looked at.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const NO_SHARE: &str = "--------";

/// An entry on its way to a line, and whom to tell once it is there.
pub struct Outgoing(pub QueueId, pub Vec<u8>, pub oneshot::Sender<()>);

pub struct Lists {
    pub redis: Arc<Redis>,
    /// Rung when a line that was empty is not.
    pub bell: String,
    /// Consumers that have ended, and are giving back what they held.
    pub leaving: TaskTracker,
    prefix: String,
    bounds: Bounds,
    /// As of the last publication, so each gateway may pass a bound by what it has on its way.
    refusing: Mutex<Refusing>,
    filled: Notify,
}

#[derive(Default)]
struct Refusing {
    everyone: bool,
    /// Those that wait in a full lane.
    shares: HashSet<String>,
}

impl Lists {
    pub fn new(redis: Arc<Redis>, limit: usize) -> Self {
        let (prefix, bell) = (format!("{}:queue:", redis.names), redis.channel("queued"));
        let (leaving, refusing, filled) = Default::default();
        Self { redis, bell, leaving, prefix, bounds: Bounds::new(limit), refusing, filled }
    }

    pub fn has_room(&self, share: &dyn Fn() -> Arc<str>) -> bool {
        let Refusing { everyone, shares } = &*self.refusing.lock();
        !everyone && (shares.is_empty() || !shares.contains(&share_digits(&share())))
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        Ok(Backlog::of(self.publish(&[]).await?.into_iter().map(|(length, _)| length)))
    }

    pub fn call(&self, operation: &str, effect: Effect) -> Cmd {
        let mut call = scripts::QUEUE.call(effect);
        call.arg(&self.prefix).arg(&self.bell).arg(operation);
        call
    }

    /// Gives the length and the bytes of each line afterwards.
    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<(usize, usize)>> {
        let mut call = self.call("publish", if batch.is_empty() { Effect::AddsNothing } else { Effect::AddsData });
        call.arg(batch.len());
        for Outgoing(to, entry, _) in batch {
            call.arg(line_name(*to)).arg(entry);
        }
        self.redis.commands.ask(call.arg(&QueueId::all().map(line_name)[..])).await
    }

    pub async fn send(self: Arc<Self>, batch: Vec<Outgoing>) {
        let Ok(sizes) = self.publish(&batch).await else { return };
        let full = self.full_lines(sizes);
        if !full.is_empty() {
            self.refusing.lock().everyone = full.contains(&QueueId::Requests);
            self.filled.notify_one();
        }
        for Outgoing(.., caller) in batch {
            let _ = caller.send(());
        }
    }

    fn full_lines(&self, sizes: Vec<(usize, usize)>) -> Vec<QueueId> {
        let bounds = Bounds { bytes: self.redis.within_memory(self.bounds.bytes, PARTS_OF_MEMORY), ..self.bounds };
        let lines = QueueId::all().into_iter().zip(sizes);
        lines.filter(|(_, (length, bytes))| bounds.are_reached(*length, *bytes)).map(|(id, _)| id).collect()
    }

    pub async fn watch_while_full(self: Arc<Self>) {
        loop {
            self.filled.notified().await;
            while self.look().await.unwrap_or(true) {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Whether any line is still full.
    async fn look(&self) -> Result<bool> {
        let full = self.full_lines(self.publish(&[]).await?);
        let mut shares = HashSet::new();
        for lane in full.iter().filter(|id| **id != QueueId::Requests) {
            let mut call = self.call("shares", Effect::AddsNothing);
            shares.extend(self.redis.commands.ask::<Vec<String>>(call.arg(line_name(*lane))).await?);
        }
        *self.refusing.lock() = Refusing { everyone: full.contains(&QueueId::Requests), shares };
        Ok(!full.is_empty())
    }
}

pub fn line_name(id: QueueId) -> &'static str {
    const NAMES: [&str; LINES] =
        ["lane:0", "lane:1", "lane:2", "lane:3", "lane:4", "lane:5", "lane:6", "lane:7", "requests"];
    NAMES[id.line()]
}

fn share_digits(share: &str) -> String {
    format!("{:08x}", crc32fast::hash(share.as_bytes()))
}

pub fn write_entry(message: &Message) -> Vec<u8> {
    let share = message.waits_for.as_deref().map(share_digits);
    [b"0", share.as_deref().unwrap_or(NO_SHARE).as_bytes(), &message.pack()].concat()
}

pub fn read_entry(entry: Bytes) -> Message {
    let packed = entry.slice(entry.len().min(1 + NO_SHARE.len())..);
    Message { redelivered: entry.starts_with(b"1"), ..Message::unpack(packed) }
}
