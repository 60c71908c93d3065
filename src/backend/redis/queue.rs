//! The queue on Redis. What all callers publish goes together, in one call.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    consumer,
    link::{NAME, Redis, in_batches},
    lists::{Lists, Outgoing, write_entry},
};
use crate::backend::queue::{Backlog, Consumer, Message, Names, Queue, QueueId};

pub struct RedisQueue {
    lists: Arc<Lists>,
    /// Unbounded, but each entry has a caller that waits for it, and callers are bounded.
    outbox: mpsc::UnboundedSender<Outgoing>,
}

impl RedisQueue {
    /// Starts two tasks, which last as long as the process.
    pub fn start(redis: Arc<Redis>, limit: usize) -> Self {
        let lists = Arc::new(Lists::new(redis, limit));
        let ((outbox, outgoing), sender) = (mpsc::unbounded_channel(), lists.clone());
        tokio::spawn(in_batches(
            outgoing,
            1,
            |entry: &Outgoing| entry.1.len(),
            move |batch| sender.clone().send(batch),
        ));
        tokio::spawn(lists.clone().watch_while_full());
        Self { lists, outbox }
    }
}

impl Queue for RedisQueue {
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error> {
        consumer::consume(&self.lists, consumer).map(|Err(cause)| cause).boxed()
    }

    fn publish<'a>(&'a self, to: QueueId, message: &'a Message) -> BoxFuture<'a, Result<()>> {
        let (taken, was_taken) = oneshot::channel();
        let weighed = self.lists.on_its_way.add(message.body.len());
        let _ = self.outbox.send(Outgoing(to, write_entry(message), weighed, taken));
        was_taken.map(|taken| taken.context("Redis did not take the request")).boxed()
    }

    fn has_room(&self, size: usize, names: Names) -> bool {
        self.lists.has_room(size, names)
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>> {
        self.lists.backlog().boxed()
    }

    fn name(&self) -> &'static str {
        NAME
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.lists.leaving.close();
        timeout(Duration::from_secs(1), self.lists.leaving.wait()).map(drop).boxed()
    }
}
