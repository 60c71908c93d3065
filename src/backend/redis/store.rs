//! The store on Redis. The commands of all callers go together, in one call of `store.lua`.

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use redis::{Cmd, RedisWrite, Value};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::sleep,
};

use super::{
    connection::NoRoom,
    link::{BATCH_BYTES, Link, NAME, Redis, in_batches},
    scripts::{self, Effect},
};
use crate::{
    backend::store::{Command, ITEM_OVERHEAD, Item, Reply, Store, Unavailable, Version, first_line},
    base::clock::{self, Millis},
    ops::health::Health,
};

const VERSION_DIGITS: usize = 16;
const HEADER_BYTES: usize = VERSION_DIGITS + 8;
/// Larger values are written, and asked for, on the connection for bulk.
const BULK_BYTES: usize = 64 * 1024;
/// How much of those may be on its way, since sending copies it. A larger one goes alone.
const BULK_AT_ONCE: usize = 2 << 20;
/// Long enough for Redis to see that a connection has closed.
const CLOSING: Duration = Duration::from_millis(100);
const TRIM_EVERY: Duration = Duration::from_secs(1);
/// Redis takes no larger string, by default.
const LARGEST_STRING: usize = 512 << 20;
/// Redis refuses an expiry that overflows.
const LONGEST_LIFETIME: Millis = 1 << 42;
/// Records leave the rest of `maxmemory` to the queue and to whoever else uses the server.
const PARTS_OF_MEMORY: usize = 2;

pub struct RedisStore {
    shelf: Arc<Shelf>,
    /// Unbounded, but each run has a caller that waits for it, and callers are bounded.
    small: mpsc::UnboundedSender<Run>,
    bulk_room: Semaphore,
}

struct Shelf {
    redis: Arc<Redis>,
    prefix: String,
    size: usize,
}

struct Run(Arc<[Command]>, oneshot::Sender<Vec<Reply>>);

impl RedisStore {
    /// Starts one task, which ends with the store.
    pub fn start(redis: Arc<Redis>, size: usize) -> Self {
        let shelf = Arc::new(Shelf { prefix: format!("{}:store:", redis.names), redis, size });
        if shelf.limit() < size {
            tracing::warn!(bytes = shelf.limit(), "SIDEFETCH_STORE_SIZE is lowered to half of Redis's maxmemory");
        }
        let ((small, runs), sender) = (mpsc::unbounded_channel(), shelf.clone());
        let bytes_of = |run: &Run| run.0.iter().map(Command::bytes_written).sum();
        tokio::spawn(in_batches(runs, 2, bytes_of, move |runs| sender.clone().answer(runs)));
        Self { shelf, small, bulk_room: Semaphore::new(BULK_AT_ONCE) }
    }

    /// Writes trim the records, but a full Redis takes none. Starts a task for that, which lasts as long as the process.
    pub fn trimming_when_full(self) -> Self {
        let shelf = self.shelf.clone();
        tokio::spawn(async move {
            loop {
                shelf.redis.commands.health.until(false).await;
                // Waits first, so that it also sees a `maxmemory` that was raised to end the outage.
                sleep(TRIM_EVERY).await;
                let _ = shelf.trim().await;
            }
        });
        self
    }

    async fn run_bulk(&self, commands: &[Command]) -> Option<Vec<Reply>> {
        let (redis, bytes) = (&self.shelf.redis, commands.iter().map(bulk_bytes).sum::<usize>());
        let _room = self.bulk_room.acquire_many(bytes.min(BULK_AT_ONCE) as u32).await;
        let cause = match self.shelf.carry_out(&redis.bulk, commands.iter().collect()).await {
            Err(cause) if cause.is::<NoRoom>() => cause,
            replies => return replies.ok(),
        };
        // Redis keeps a buffer of that size for the connection, which may be all that fills it.
        redis.bulk.connection().await.ok()?.close(&cause);
        sleep(CLOSING).await;
        // Where there is room for other records, waiting for this one's would make an outage of nothing.
        (commands.len() == 1 && redis.check().await.is_ok()).then(|| vec![Reply::Refused])
    }
}

impl Store for RedisStore {
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>> {
        async move {
            // In a full Redis a write would fail the reads of its batch.
            if self.health().is_down() && commands.iter().any(is_put) {
                return None;
            }
            if commands.iter().any(|command| bulk_bytes(command) > 0) {
                return Box::pin(self.run_bulk(&commands)).await;
            }
            let (replies, replied) = oneshot::channel();
            let _ = self.small.send(Run(commands, replies));
            replied.await.ok()
        }
        .map(|replies| replies.ok_or(Unavailable(NAME)))
        .boxed()
    }

    fn health(&self) -> &Health {
        &self.shelf.redis.commands.health
    }

    fn item_limit(&self) -> usize {
        self.shelf.item_limit()
    }

    fn name(&self) -> &'static str {
        NAME
    }
}

impl Shelf {
    fn limit(&self) -> usize {
        self.redis.within_memory(self.size, PARTS_OF_MEMORY)
    }

    fn item_limit(&self) -> usize {
        self.limit().min(LARGEST_STRING).saturating_sub(ITEM_OVERHEAD)
    }

    fn call(&self, effect: Effect) -> Cmd {
        let mut call = scripts::STORE.call(effect);
        call.arg(&self.prefix).arg(self.limit()).arg(BATCH_BYTES);
        call
    }

    async fn trim(&self) -> Result<()> {
        self.redis.commands.read_max_memory().await?;
        self.redis.commands.ask(&self.call(Effect::AddsNothing)).await
    }

    async fn answer(self: Arc<Self>, runs: Vec<Run>) {
        let commands = runs.iter().flat_map(|run| run.0.iter()).collect();
        let Ok(replies) = self.carry_out(&self.redis.commands, commands).await else { return };
        let mut replies = replies.into_iter();
        for Run(commands, caller) in runs {
            let _ = caller.send(replies.by_ref().take(commands.len()).collect());
        }
    }

    async fn carry_out(&self, link: &Link, commands: Vec<&Command>) -> Result<Vec<Reply>> {
        let (mut replies, item_limit) = (Vec::with_capacity(commands.len()), self.item_limit());
        while let rest @ [_, ..] = &commands[replies.len()..] {
            let fitting = &rest[..rest.iter().take_while(|command| !command.is_over(item_limit)).count()];
            if fitting.is_empty() {
                replies.push(Reply::TooLarge);
                continue;
            }
            let adds = fitting.iter().any(|command| is_put(command));
            let mut call = self.call(if adds { Effect::AddsData } else { Effect::AddsNothing });
            fitting.iter().for_each(|command| write(&mut call, command));
            let values: Vec<Value> = link.ask(&call).await?;
            ensure!((1..=fitting.len()).contains(&values.len()), "the script gave {} replies", values.len());
            replies.extend(values.into_iter().map(read));
        }
        Ok(replies)
    }
}

/// What it counts for on the connection for bulk, and 0 if it does not belong there.
fn bulk_bytes(command: &Command) -> usize {
    match command {
        Command::Put { value, .. } if value.len() > BULK_BYTES => value.len(),
        Command::Peek(_, up_to) if *up_to > BATCH_BYTES => BULK_AT_ONCE / 4,
        _ => 0,
    }
}

fn is_put(command: &Command) -> bool {
    matches!(command, Command::Put { .. })
}

fn write(call: &mut Cmd, command: &Command) {
    let digits = |version: &Version| hex::encode(version.0.to_be_bytes());
    match command {
        Command::Get(key) => call.arg("get").arg(key.as_str()),
        Command::Peek(key, up_to) => call.arg("peek").arg(key.as_str()).arg(up_to),
        Command::Release(key, version) => call.arg("release").arg(key.as_str()).arg(digits(version)),
        Command::Delete(key) => call.arg("delete").arg(key.as_str()),
        Command::Put { key, value, over, until } => {
            call.arg("put").arg(key.as_str()).arg(over.as_ref().map(digits).unwrap_or_default());
            // Versions are random, since a counter would go back in a failover.
            let header = format!("{}{:08x}", digits(&Version(fastrand::u64(1..))), first_line(value).len());
            let mut stored = call.writer_for_next_arg();
            let _ = stored.write_all(header.as_bytes()).and_then(|()| stored.write_all(value));
            drop(stored);
            let cost = if command.is_on_record() { value.len() + ITEM_OVERHEAD } else { 0 };
            call.arg(until.saturating_sub(clock::now()).clamp(1, LONGEST_LIFETIME)).arg(cost)
        }
    };
}

fn read(value: Value) -> Reply {
    match value {
        Value::Int(1) => Reply::Done,
        Value::Int(2) => Reply::Conflict,
        Value::BulkString(stored) => Reply::Found(item(stored)),
        Value::Array(parts) => match <[Value; 2]>::try_from(parts) {
            Ok([Value::BulkString(start), Value::Int(size)]) => {
                Reply::Found(Item { size: size as usize, ..item(start) })
            }
            _ => Reply::Missing,
        },
        _ => Reply::Missing,
    }
}

fn item(stored: Vec<u8>) -> Item {
    let mut version = [0; 8];
    let _ = hex::decode_to_slice(stored.get(..VERSION_DIGITS).unwrap_or_default(), &mut version);
    let start = HEADER_BYTES.min(stored.len());
    Item::new(Bytes::from(stored).slice(start..), Version(u64::from_be_bytes(version)))
}
