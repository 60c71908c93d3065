//! The queue in memory, with prefetch and redelivery, within fixed bounds. A data file may keep a copy.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use anyhow::{Context, Result};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::file::writer::{self, DataFile, Row, RowId};
use crate::backend::{
    bounds::{Bounds, Load, Scale, Weighed},
    queue::{Backlog, Consumer, Delivery, LINES, Message, Names, Queue, QueueId, Receipt},
};

pub struct MemoryQueue {
    shared: Arc<Shared>,
    bounds: Bounds,
}

#[derive(Default)]
struct Shared {
    lines: Mutex<[Line; LINES]>,
    /// Every entry: on its way to the file, in a line, or held.
    scale: Scale,
    changed: Notify,
    file: Option<Arc<DataFile>>,
}

/// A message, and its row if there is a data file.
#[derive(Clone)]
struct Entry(Message, Option<RowId>, Arc<Weighed>);

#[derive(Default)]
struct Line {
    messages: VecDeque<Entry>,
    bytes: usize,
    /// How many of its messages wait for each share.
    waiting_for: HashMap<Arc<str>, usize>,
}

impl Line {
    fn load(&self) -> Load {
        Load { messages: self.messages.len(), bytes: self.bytes }
    }

    fn count_in(&mut self, message: &Message) {
        self.bytes += message.body.len();
        if let Some(name) = &message.waits_for {
            *self.waiting_for.entry(name.clone()).or_default() += 1;
        }
    }

    fn pop(&mut self) -> Option<Entry> {
        let Entry(message, row, weighed) = self.messages.pop_front()?;
        self.bytes -= message.body.len();
        if let Some(name) = &message.waits_for
            && let Some(count) = self.waiting_for.get_mut(name)
        {
            *count -= 1;
            if *count == 0 {
                self.waiting_for.remove(name);
            }
        }
        Some(Entry(message, row, weighed))
    }
}

impl Shared {
    fn entry(&self, message: Message, row: Option<RowId>) -> Entry {
        let weighed = self.scale.add(message.body.len());
        Entry(message, row, weighed.into())
    }

    fn push(&self, to: QueueId, entry: Entry) {
        let line = &mut self.lines.lock()[to.line()];
        line.count_in(&entry.0);
        line.messages.push_back(entry);
        self.changed.notify_waiters();
    }

    fn finish(&self, Entry(_, row, _): Entry) {
        if let Some((file, row)) = self.file.as_ref().zip(row) {
            file.remove(row);
        }
        self.changed.notify_waiters();
    }

    fn give_back(&self, line: usize, Entry(message, row, weighed): Entry) {
        let line = &mut self.lines.lock()[line];
        line.count_in(&message);
        line.messages.push_front(Entry(Message { redelivered: true, ..message }, row, weighed));
        self.changed.notify_waiters();
    }
}

/// One consumer's unsettled messages, by line and tag.
struct Session {
    shared: Arc<Shared>,
    held: Mutex<[HashMap<u64, Entry>; LINES]>,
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
            Some(entry) if done => self.0.shared.finish(entry),
            Some(entry) => self.0.shared.give_back(self.1, entry),
            None => {}
        }
    }
}

impl MemoryQueue {
    pub fn new(limit: usize) -> Self {
        Self { shared: Arc::default(), bounds: Bounds::new(limit) }
    }

    /// Starts with the `requests` that the file holds.
    pub fn kept_in(file: Arc<DataFile>, requests: Vec<Row>, limit: usize) -> Self {
        let shared = Arc::new(Shared { file: Some(file), ..Shared::default() });
        requests.into_iter().for_each(|(row, to, message)| shared.push(to, shared.entry(message, Some(row))));
        Self { shared, bounds: Bounds::new(limit) }
    }

    async fn deliver(&self, consumer: &Consumer<'_>, session: &Arc<Session>) {
        let mut tags = 0..;
        loop {
            let changed = self.shared.changed.notified();
            for id in QueueId::all() {
                let (line, prefetch) = (id.line(), consumer.prefetch_of(id));
                let next = || {
                    (session.held.lock()[line].len() < prefetch).then(|| self.shared.lines.lock()[line].pop()).flatten()
                };
                for (entry, tag) in std::iter::from_fn(next).zip(&mut tags) {
                    session.held.lock()[line].insert(tag, entry.clone());
                    (consumer.on_delivery)(id, Delivery::new(entry.0, Tag(session.clone(), line, tag)));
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
        let mut entry = self.shared.entry(message.clone(), None);
        let Some(file) = &self.shared.file else {
            self.shared.push(id, entry);
            return std::future::ready(Ok(())).boxed();
        };
        let ((written, was_written), shared) = (oneshot::channel(), self.shared.clone());
        file.add(id, message, move |row| {
            entry.1 = Some(row);
            shared.push(id, entry);
            let _ = written.send(());
        });
        was_written.map(|written| written.context("the data file did not take the request")).boxed()
    }

    fn has_room(&self, size: usize, names: Names) -> bool {
        let [lanes @ .., requests] = &*self.shared.lines.lock();
        let full = lanes.iter().filter(|lane| self.bounds.is_lane_full_for(size, lane.load()));
        let full = full.map(|lane| |name: &str| lane.waiting_for.contains_key(name));
        self.bounds.has_room((size, names), (requests.load(), self.shared.scale.total()), full)
    }

    fn name(&self) -> &'static str {
        if self.shared.file.is_some() { writer::NAME } else { "the embedded queue" }
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>> {
        std::future::ready(Ok(Backlog::of(self.shared.lines.lock().iter().map(|line| line.messages.len())))).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        OptionFuture::from(self.shared.file.as_ref().map(|file| file.close())).map(drop).boxed()
    }
}
