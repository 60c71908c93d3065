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
use crate::backend::{
    bounds::{Bounds, Load, Scale, Weighed},
    queue::{Backlog, LINES, Message, Names, QueueId},
};

/// Of `maxmemory`, for the whole queue. With what Redis's allocator adds, that is about a quarter.
const PARTS_OF_MEMORY: usize = 5;
/// How often a queue that is full is looked at.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const NO_SHARE: &str = "--------";

/// An entry on its way to a line, and whom to tell once it is there.
pub struct Outgoing(pub QueueId, pub Vec<u8>, pub Weighed, pub oneshot::Sender<()>);

pub struct Lists {
    pub redis: Arc<Redis>,
    /// Rung when a line that was empty is not.
    pub bell: String,
    /// Consumers that have ended, and are giving back what they held.
    pub leaving: TaskTracker,
    pub on_its_way: Scale,
    prefix: String,
    bounds: Bounds,
    /// As of the last publication, so a gateway may pass a bound by what others have on their way.
    loads: Mutex<Loads>,
    /// Those that wait in a full lane.
    refused: Mutex<HashSet<String>>,
    filled: Notify,
}

/// Of each line, and last of what consumers hold.
#[derive(Clone, Copy, Default)]
struct Loads([Load; LINES + 1]);

impl Loads {
    fn of(&self, id: QueueId) -> Load {
        self.0[id.line()]
    }

    fn total(&self) -> usize {
        self.0.iter().map(|load| load.weight()).sum()
    }
}

impl Lists {
    pub fn new(redis: Arc<Redis>, limit: usize) -> Self {
        let (prefix, bell) = (format!("{}:queue:", redis.names), redis.channel("queued"));
        let (leaving, on_its_way, loads, refused, filled) = Default::default();
        Self { redis, bell, leaving, on_its_way, prefix, bounds: Bounds::new(limit), loads, refused, filled }
    }

    fn bounds(&self) -> Bounds {
        Bounds { bytes: self.redis.within_memory(self.bounds.bytes, PARTS_OF_MEMORY), ..self.bounds }
    }

    pub fn has_room(&self, size: usize, names: Names) -> bool {
        let (loads, refused) = (*self.loads.lock(), self.refused.lock());
        let is_full = self.full_lanes(&loads).any(|lane| self.bounds().is_lane_full_for(size, loads.of(lane)));
        let full = is_full.then_some(|name: &str| refused.contains(&share_digits(name)));
        let total = loads.total() + self.on_its_way.total();
        self.bounds().has_room((size, names), (loads.of(QueueId::Requests), total), full.into_iter())
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        Ok(Backlog::of(self.publish(&[]).await?.0.iter().map(|load| load.messages)))
    }

    pub fn call(&self, operation: &str, effect: Effect) -> Cmd {
        let mut call = scripts::QUEUE.call(effect);
        call.arg(&self.prefix).arg(&self.bell).arg(operation);
        call
    }

    /// Gives the loads afterwards.
    async fn publish(&self, batch: &[Outgoing]) -> Result<Loads> {
        let mut call = self.call("publish", if batch.is_empty() { Effect::AddsNothing } else { Effect::AddsData });
        call.arg(batch.len());
        for Outgoing(to, entry, ..) in batch {
            call.arg(line_name(*to)).arg(entry);
        }
        let sizes: Vec<(usize, usize)> = self.redis.commands.ask(call.arg(&QueueId::all().map(line_name)[..])).await?;
        let mut loads = Loads::default();
        loads.0.iter_mut().zip(sizes).for_each(|(load, (messages, bytes))| *load = Load { messages, bytes });
        *self.loads.lock() = loads;
        if self.refuses_any(&loads) {
            self.filled.notify_one();
        }
        Ok(loads)
    }

    pub async fn send(self: Arc<Self>, batch: Vec<Outgoing>) {
        if self.publish(&batch).await.is_ok() {
            for Outgoing(.., weighed, caller) in batch {
                // The loads count it now.
                drop(weighed);
                let _ = caller.send(());
            }
        }
    }

    fn full_lanes(&self, loads: &Loads) -> impl Iterator<Item = QueueId> {
        QueueId::all().into_iter().filter(|id| *id != QueueId::Requests && self.bounds().is_lane_full(loads.of(*id)))
    }

    fn refuses_any(&self, loads: &Loads) -> bool {
        !self.bounds().takes_size(usize::MAX, loads.of(QueueId::Requests), loads.total())
            || self.full_lanes(loads).next().is_some()
    }

    pub async fn watch_while_full(self: Arc<Self>) {
        loop {
            self.filled.notified().await;
            while self.look().await.unwrap_or(true) {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Whether any request would still be refused.
    async fn look(&self) -> Result<bool> {
        let (loads, mut refused) = (self.publish(&[]).await?, HashSet::new());
        for lane in self.full_lanes(&loads).collect::<Vec<_>>() {
            let mut call = self.call("shares", Effect::AddsNothing);
            refused.extend(self.redis.commands.ask::<Vec<String>>(call.arg(line_name(lane))).await?);
        }
        *self.refused.lock() = refused;
        Ok(self.refuses_any(&loads))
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
