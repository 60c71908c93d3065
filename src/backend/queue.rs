//! Where requests wait, and how a worker takes them.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    base::clock::Millis,
    ops::metrics::{Counted, METRICS},
    policy::admission::{LANES, Prefetch},
    protocol::app::{AppId, Grant},
};

const FIRST_SEEN: &str = "x-asked-at";
const WAITS_FOR: &str = "x-waits-for";
const PARKED_AT: &str = "x-parked-at";
const BACKUP_ID: &str = "x-backup";
const GRANT: &str = "x-grant";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueId {
    Requests,
    Lane(usize),
}

/// The lanes and the request queue.
pub(super) const LINES: usize = LANES + 1;

impl QueueId {
    /// In the order of their lines.
    pub(super) fn all() -> [Self; LINES] {
        std::array::from_fn(|line| if line < LANES { Self::Lane(line) } else { Self::Requests })
    }

    pub(super) fn line(self) -> usize {
        if let Self::Lane(index) = self { index } else { LANES }
    }
}

/// Gives what a request could be parked for: its caller, its share and its key. That takes parsing, so it is put off.
pub type Names<'a> = &'a dyn Fn() -> Vec<Arc<str>>;

/// A request as it was published, and what we have noted on it since.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub body: Bytes,
    pub first_seen: Option<Millis>,
    /// The caller, share or key that it was parked for. A backup has one only if that holds much.
    pub waits_for: Option<Arc<str>>,
    pub parked_at: Option<Millis>,
    /// Present on a backup: a copy that is parked while the worker that made it goes on with the request.
    pub backup_id: Option<u64>,
    /// Present if a hosted app sent it.
    pub grant: Option<Arc<Grant>>,
    pub persistent: bool,
    /// It was delivered before, to a consumer that did not acknowledge it.
    pub redelivered: bool,
}

impl Message {
    pub fn app(&self) -> AppId {
        self.grant.as_ref().map_or(AppId::OWN, |grant| grant.app)
    }

    /// A queue keeps these beside the body, so that the body stays as it was published and within its size limit.
    pub fn notes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        [
            (FIRST_SEEN, number(self.first_seen)),
            (WAITS_FOR, self.waits_for.as_deref().map(String::from)),
            (PARKED_AT, number(self.parked_at)),
            (BACKUP_ID, number(self.backup_id)),
            (GRANT, self.grant.as_ref().map(|grant| serde_json::to_string(grant).unwrap_or_default())),
        ]
        .into_iter()
        .filter_map(|(name, text)| Some((name, text?)))
    }

    pub fn with_notes<'a>(body: Bytes, note: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |name| note(name)?.parse().ok();
        // A grant that cannot be read must not pass for the operator's own request.
        let nobody = |_| Grant { app: AppId(-1), ..Grant::default() };
        Self {
            body,
            first_seen: number(FIRST_SEEN),
            waits_for: note(WAITS_FOR).map(Arc::from),
            parked_at: number(PARKED_AT),
            backup_id: number(BACKUP_ID),
            grant: note(GRANT).map(|text| Arc::new(serde_json::from_str(text).unwrap_or_else(nobody))),
            ..Self::default()
        }
    }

    /// For a queue that has no headers: the notes as a line of JSON, and then the body.
    pub(super) fn pack(&self) -> Vec<u8> {
        let notes = serde_json::to_vec(&self.notes().collect::<BTreeMap<_, _>>()).unwrap_or_default();
        [&notes[..], b"\n", &self.body].concat()
    }

    /// Notes that cannot be read leave no body, so that the message is rejected and not run without its grant.
    pub(super) fn unpack(packed: Bytes) -> Self {
        let line = super::store::first_line(&packed);
        let Ok(notes) = serde_json::from_slice::<BTreeMap<&str, String>>(line) else { return Self::default() };
        Self::with_notes(packed.slice(line.len()..), |name| notes.get(name).map(String::as_str))
    }
}

/// A message that is ours until it is settled, which happens once and last.
pub struct Delivery {
    pub message: Message,
    receipt: Box<dyn Receipt>,
    _unacknowledged: Counted,
}

pub(super) trait Receipt: Send + Sync {
    /// False once the queue has taken the message back.
    fn is_live(&self) -> bool;

    /// Gives the message back to the queue, unless it is `done` with. Only the first call counts.
    fn settle(&self, done: bool);
}

impl Delivery {
    pub(super) fn new(message: Message, receipt: impl Receipt + 'static) -> Self {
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

impl Backlog {
    /// From the length of each line.
    pub(super) fn of(lengths: impl Iterator<Item = usize>) -> Self {
        let mut backlog = Self::default();
        for (id, length) in QueueId::all().into_iter().zip(lengths) {
            *if id == QueueId::Requests { &mut backlog.queued } else { &mut backlog.parked } += length as u64;
        }
        backlog
    }
}

/// One spell of consuming.
pub struct Consumer<'a> {
    pub prefetch: Prefetch,
    pub on_ready: &'a (dyn Fn() + Sync),
    pub on_delivery: &'a (dyn Fn(QueueId, Delivery) + Sync),
    /// Ends the flow of deliveries, but those already made can still be settled.
    pub stop: &'a CancellationToken,
}

impl Consumer<'_> {
    pub(super) fn prefetch_of(&self, id: QueueId) -> usize {
        if id == QueueId::Requests { self.prefetch.requests } else { self.prefetch.each_lane }
    }
}

pub trait Queue: Send + Sync {
    /// Runs until it fails or is dropped. Either way the queue takes back all that is not settled.
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error>;

    /// Ends once the queue has the message.
    fn publish<'a>(&'a self, to: QueueId, message: &'a Message) -> BoxFuture<'a, Result<()>>;

    /// Keeps the outline of a message that is not a request.
    /// Where requests come only through the HTTP API, that has told its caller the reason.
    fn reject<'a>(&'a self, _outline: &'a [u8], _reason: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Whether to take a new request of so many bytes.
    fn has_room(&self, _size: usize, _names: Names) -> bool {
        true
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>>;

    /// For logs and error messages.
    fn name(&self) -> &'static str;

    /// Called last, when the process stops.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
