//! Where requests wait: RabbitMQ, or this process's memory.

mod acks;
pub mod memory;
pub mod rabbit;

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    app::{AppId, Grant},
    clock::Millis,
    metrics::{Counted, METRICS},
    policy::admission::Prefetch,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Requests,
    Lane(usize),
}

/// A request as it was published, and what we have noted on it since.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub body: Bytes,
    pub first_seen: Option<Millis>,
    /// The host or key that it was last parked for.
    pub waits_for: Option<Arc<str>>,
    /// Present if a hosted app sent it.
    pub grant: Option<Arc<Grant>>,
    pub persistent: bool,
}

impl Message {
    pub fn app(&self) -> AppId {
        self.grant.as_ref().map_or(AppId::OWN, |grant| grant.app)
    }
}

/// A message that is ours until it is settled, which happens once and last.
pub struct Delivery {
    pub message: Message,
    receipt: Box<dyn Receipt>,
    _unacknowledged: Counted,
}

trait Receipt: Send + Sync {
    /// False once the queue has taken the message back.
    fn is_live(&self) -> bool;

    /// Gives the message back to the queue, unless it is `done` with. Only the first call counts.
    fn settle(&self, done: bool);
}

impl Delivery {
    fn new(message: Message, receipt: impl Receipt + 'static) -> Self {
        Self { message, receipt: Box::new(receipt), _unacknowledged: Counted::new(&METRICS.unacknowledged) }
    }

    pub fn is_live(&self) -> bool {
        self.receipt.is_live()
    }

    pub fn acknowledge(self) {
        self.receipt.settle(true);
    }
}

/// A delivery that is dropped goes back to its queue, so no path can lose one or keep its credit.
impl Drop for Delivery {
    fn drop(&mut self) {
        self.receipt.settle(false);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Backlog {
    pub queued: u64,
    pub parked: u64,
}

/// One spell of consuming.
pub struct Consumer<'a> {
    pub prefetch: Prefetch,
    pub on_ready: &'a (dyn Fn() + Sync),
    pub on_delivery: &'a (dyn Fn(Place, Delivery) + Sync),
    /// Ends the flow of deliveries, but those already made can still be settled.
    pub stop: &'a CancellationToken,
}

pub trait Queue: Send + Sync {
    /// Runs until it fails or is dropped. Either way the queue takes back all that is not settled.
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error>;

    /// Ends once the queue has the message.
    fn publish<'a>(&'a self, place: Place, message: &'a Message) -> BoxFuture<'a, Result<()>>;

    /// Keeps the outline of a message that is not a request.
    fn reject<'a>(&'a self, outline: &'a [u8], reason: &'a str) -> BoxFuture<'a, Result<()>>;

    /// Whether to take a new request that would wait for one of these hosts or keys.
    fn has_room(&self, waits_for: &dyn Fn() -> [Arc<str>; 2]) -> bool;

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>>;
}
