//! One spell of consuming from Redis. Each round trip settles, takes more, and shows that the worker lives.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use redis::Cmd;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    connection::Connection,
    link::BATCH_BYTES,
    lists::{Lists, line_name, read_entry},
    scripts::Effect,
};
use crate::{
    backend::queue::{Consumer, Delivery, LINES, QueueId, Receipt},
    base::{backoff::Backoff, clock, secret},
};

/// A consumer that is silent this long is dismissed at another's next heartbeat.
const LIFETIME: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(2);

struct Session {
    name: String,
    is_live: AtomicBool,
    /// Kept until Redis has confirmed them.
    settled: Mutex<Vec<Settled>>,
    has_settled: Notify,
}

struct Settled {
    from: QueueId,
    number: u64,
    done: bool,
}

struct Tag {
    session: Arc<Session>,
    from: QueueId,
    number: u64,
    is_settled: AtomicBool,
}

impl Receipt for Tag {
    fn is_live(&self) -> bool {
        self.session.is_live.load(Ordering::Relaxed)
    }

    fn settle(&self, done: bool) {
        if self.is_live() && !self.is_settled.swap(true, Ordering::Relaxed) {
            self.session.settled.lock().push(Settled { from: self.from, number: self.number, done });
            self.session.has_settled.notify_one();
        }
    }
}

impl Session {
    /// Gives how many it wrote of each line.
    fn write_settled(&self, call: &mut Cmd) -> [usize; LINES] {
        let (settled, mut counts) = (self.settled.lock(), [0; LINES]);
        call.arg(settled.len());
        for Settled { from, number, done } in settled.iter() {
            call.arg(format!("{} {number}", line_name(*from))).arg(done);
            counts[from.line()] += 1;
        }
        counts
    }
}

/// A session, from the side of its consumer. Dropping it gives back what it holds.
struct Taking {
    lists: Arc<Lists>,
    session: Arc<Session>,
    held: [usize; LINES],
    next_number: u64,
}

pub(super) async fn consume(lists: &Arc<Lists>, consumer: Consumer<'_>) -> Result<Infallible> {
    let connection = lists.redis.listening.connection().await?;
    let mut bell = connection.subscribe(&lists.bell).await?;
    let (settled, has_settled) = Default::default();
    let session = Arc::new(Session { name: secret::random_hex::<8>()?, is_live: true.into(), settled, has_settled });
    let mut taking = Taking { lists: lists.clone(), session: session.clone(), held: [0; LINES], next_number: 0 };
    let mut join = lists.call("join", Effect::AddsNothing);
    connection.ask::<()>(join.arg(&session.name).arg(clock::millis(LIFETIME))).await?;
    (consumer.on_ready)();
    loop {
        while bell.try_recv().is_ok() {}
        if taking.exchange(&connection, &consumer).await? {
            continue;
        }
        tokio::select! {
            () = session.has_settled.notified() => {}
            Some(_) = bell.recv() => {}
            () = sleep(HEARTBEAT) => {}
            cause = connection.failed() => return Err(cause),
        }
    }
}

impl Taking {
    /// Whether there may be more to take at once.
    async fn exchange(&mut self, connection: &Connection, consumer: &Consumer<'_>) -> Result<bool> {
        let mut call = self.lists.call("exchange", Effect::AddsNothing);
        call.arg(&self.session.name).arg(clock::millis(LIFETIME)).arg(self.next_number).arg(BATCH_BYTES);
        let settled = self.session.write_settled(&mut call);
        for id in QueueId::all() {
            self.held[id.line()] -= settled[id.line()];
            let prefetch = if consumer.stop.is_cancelled() { 0 } else { consumer.prefetch_of(id) };
            call.arg(line_name(id)).arg(prefetch.saturating_sub(self.held[id.line()]));
        }
        let reply: Option<(bool, Vec<Vec<Bytes>>)> = connection.ask(&call).await?;
        let (has_more, taken) = reply.context("this worker was silent for too long, and others have its requests")?;
        self.session.settled.lock().drain(..settled.iter().sum::<usize>());
        for (from, entries) in QueueId::all().into_iter().zip(taken) {
            for entry in entries {
                let tag =
                    Tag { session: self.session.clone(), from, number: self.next_number, is_settled: false.into() };
                self.next_number += 1;
                self.held[from.line()] += 1;
                let delivery = Delivery::new(read_entry(entry), tag);
                if !consumer.stop.is_cancelled() {
                    (consumer.on_delivery)(from, delivery);
                }
            }
        }
        Ok(has_more)
    }
}

impl Drop for Taking {
    fn drop(&mut self) {
        self.session.is_live.store(false, Ordering::Relaxed);
        let (redis, mut leave) = (self.lists.redis.clone(), self.lists.call("leave", Effect::AddsNothing));
        self.session.write_settled(leave.arg(&self.session.name));
        // After its lifetime, any consumer dismisses it.
        self.lists.leaving.spawn(timeout(LIFETIME, async move {
            let mut backoff = Backoff::default();
            while redis.listening.ask::<()>(&leave).await.is_err() {
                backoff.wait().await;
            }
        }));
    }
}
