//! The queue in memory, with prefetch and redelivery, within fixed bounds.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    backend::queue::{Backlog, Consumer, Delivery, Message, Queue, QueueId, Receipt},
    policy::admission::LANES,
};

/// A line is also full at this many bytes, since requests may be large.
const LINE_BYTES: usize = 16 << 20;

pub struct MemoryQueue {
    shared: Arc<Shared>,
    limit: usize,
}

#[derive(Default)]
struct Shared {
    /// The lanes, then the requests.
    lines: Mutex<[Line; LANES + 1]>,
    changed: Notify,
}

#[derive(Default)]
struct Line {
    messages: VecDeque<Message>,
    bytes: usize,
    /// How many of its messages wait for each share.
    waiting_for: HashMap<Arc<str>, usize>,
}

impl Line {
    fn count_in(&mut self, message: &Message) {
        self.bytes += message.body.len();
        if let Some(name) = &message.waits_for {
            *self.waiting_for.entry(name.clone()).or_default() += 1;
        }
    }

    fn pop(&mut self) -> Option<Message> {
        let message = self.messages.pop_front()?;
        self.bytes -= message.body.len();
        if let Some(name) = &message.waits_for
            && let Some(count) = self.waiting_for.get_mut(name)
        {
            *count -= 1;
            if *count == 0 {
                self.waiting_for.remove(name);
            }
        }
        Some(message)
    }
}

impl Shared {
    fn give_back(&self, line: usize, message: Message) {
        let line = &mut self.lines.lock()[line];
        line.count_in(&message);
        line.messages.push_front(Message { redelivered: true, ..message });
        self.changed.notify_waiters();
    }
}

/// One consumer's unsettled messages, by line and tag.
struct Session {
    shared: Arc<Shared>,
    held: Mutex<[HashMap<u64, Message>; LANES + 1]>,
}

/// Gives back what a session holds when its consumer is dropped.
struct Ending(Arc<Session>);

impl Drop for Ending {
    fn drop(&mut self) {
        let held = std::mem::take(&mut *self.0.held.lock());
        for (line, messages) in held.into_iter().enumerate() {
            let mut messages: Vec<_> = messages.into_iter().collect();
            messages.sort_by_key(|(tag, _)| std::cmp::Reverse(*tag));
            messages.into_iter().for_each(|(_, message)| self.0.shared.give_back(line, message));
        }
    }
}

struct Tag(Arc<Session>, usize, u64);

impl Receipt for Tag {
    fn is_live(&self) -> bool {
        self.0.held.lock()[self.1].contains_key(&self.2)
    }

    fn settle(&self, done: bool) {
        let held = self.0.held.lock()[self.1].remove(&self.2);
        match held {
            Some(_) if done => self.0.shared.changed.notify_waiters(),
            Some(message) => self.0.shared.give_back(self.1, message),
            None => {}
        }
    }
}

impl MemoryQueue {
    pub fn new(limit: usize) -> Self {
        Self { shared: Arc::default(), limit }
    }

    async fn deliver(&self, consumer: &Consumer<'_>, session: &Arc<Session>) {
        let mut tags = 0..;
        loop {
            let changed = self.shared.changed.notified();
            for line in 0..=LANES {
                let (id, prefetch) = match line {
                    LANES => (QueueId::Requests, consumer.prefetch.requests),
                    _ => (QueueId::Lane(line), consumer.prefetch.each_lane),
                };
                let next = || {
                    (session.held.lock()[line].len() < prefetch).then(|| self.shared.lines.lock()[line].pop()).flatten()
                };
                for (message, tag) in std::iter::from_fn(next).zip(&mut tags) {
                    session.held.lock()[line].insert(tag, message.clone());
                    (consumer.on_delivery)(id, Delivery::new(message, Tag(session.clone(), line, tag)));
                }
            }
            changed.await;
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Queue for MemoryQueue {
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error> {
        async move {
            let session = Ending(Arc::new(Session { shared: self.shared.clone(), held: Mutex::default() }));
            (consumer.on_ready)();
            consumer.stop.run_until_cancelled(self.deliver(&consumer, &session.0)).await;
            std::future::pending().await
        }
        .boxed()
    }

    /// Never refuses, so that parking loses nothing. [`Queue::has_room`] keeps the bounds.
    fn publish<'a>(&'a self, id: QueueId, message: &'a Message) -> BoxFuture<'a, Result<()>> {
        let line = &mut self.shared.lines.lock()[if let QueueId::Lane(index) = id { index } else { LANES }];
        line.count_in(message);
        line.messages.push_back(message.clone());
        self.shared.changed.notify_waiters();
        std::future::ready(Ok(())).boxed()
    }

    /// Requests come only through the HTTP API, which tells its caller the reason.
    fn reject<'a>(&'a self, _: &'a [u8], _: &'a str) -> BoxFuture<'a, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }

    fn has_room(&self, share: &dyn Fn() -> Arc<str>) -> bool {
        let [lanes @ .., requests] = &*self.shared.lines.lock();
        let is_full = |line: &Line| line.messages.len() >= self.limit || line.bytes >= LINE_BYTES;
        !is_full(requests) && !lanes.iter().any(|lane| is_full(lane) && lane.waiting_for.contains_key(&share()))
    }

    fn name(&self) -> &'static str {
        "the embedded queue"
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>> {
        let [lanes @ .., requests] = &*self.shared.lines.lock();
        let parked = lanes.iter().map(|lane| lane.messages.len() as u64).sum();
        std::future::ready(Ok(Backlog { queued: requests.messages.len() as u64, parked })).boxed()
    }
}
