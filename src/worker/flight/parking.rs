//! Handing messages back to the queue. A message is acknowledged only once its copy is confirmed.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::TaskTracker;

use crate::{
    backend::queue::{Delivery, Message, Queue, QueueId},
    base::{backoff::Backoff, clock},
    ops::metrics::METRICS,
    policy::admission::{BACKUP_LANES, OVERFLOW_LANES},
    protocol::request::{self, Malformed},
};

/// KiB of messages being published at once, since the queue's client copies each.
const PUBLISHING_KIB: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Parked {
    /// No worker has it.
    Overflow,
    Backup,
}

impl Parked {
    /// The first release parked only overflow, in any lane, and noted no time.
    pub fn of(from: QueueId, message: &Message) -> Self {
        if matches!(from, QueueId::Lane(OVERFLOW_LANES..)) && message.parked_at.is_some() {
            Self::Backup
        } else {
            Self::Overflow
        }
    }
}

pub struct Parking {
    queue: Arc<dyn Queue>,
    room: Semaphore,
    tasks: TaskTracker,
}

impl Parking {
    pub fn new(queue: Arc<dyn Queue>, tasks: TaskTracker) -> Arc<Self> {
        Arc::new(Self { queue, room: Semaphore::new(PUBLISHING_KIB), tasks })
    }

    /// For a request that the worker has no room for.
    pub fn overflow(self: &Arc<Self>, mut delivery: Delivery, waits_for: Arc<str>) {
        METRICS.parked.inc();
        delivery.message.waits_for = Some(waits_for);
        let parking = self.clone();
        self.tasks.spawn(async move { parking.park(delivery, Parked::Overflow).await });
    }

    pub async fn park(&self, mut delivery: Delivery, kind: Parked) {
        let lane = lane_for(&mut delivery.message, kind);
        self.move_to(lane, delivery).await;
    }

    pub async fn move_to(&self, to: QueueId, delivery: Delivery) {
        if self.copy(to, &delivery.message, || delivery.is_live()).await {
            delivery.acknowledge();
        }
    }

    /// Tries for as long as the copy `is_wanted`, and tells whether it was made.
    pub async fn copy(&self, to: QueueId, message: &Message, is_wanted: impl Fn() -> bool) -> bool {
        let _room = self.room_for(message.body.len()).await;
        insist(is_wanted, || self.queue.publish(to, message)).await
    }

    pub fn reject(self: &Arc<Self>, mut delivery: Delivery, Malformed(reason): Malformed) {
        let (parking, outline) =
            (self.clone(), request::outline(&std::mem::take(&mut delivery.message.body)).to_string());
        tracing::warn!(reason, outline, "rejected a message");
        METRICS.rejected.inc();
        self.tasks.spawn(async move {
            if insist(|| delivery.is_live(), || parking.queue.reject(outline.as_bytes(), &reason)).await {
                delivery.acknowledge();
            }
        });
    }

    async fn room_for(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many(bytes.div_ceil(1024).clamp(1, PUBLISHING_KIB) as u32).await.ok()
    }
}

/// Notes the time on the message. One party's overflow keeps to one lane, and so stays in order.
pub fn lane_for(message: &mut Message, kind: Parked) -> QueueId {
    message.parked_at = Some(clock::now());
    let name = message.waits_for.as_deref().unwrap_or_default();
    QueueId::Lane(match kind {
        Parked::Overflow => crc32fast::hash(name.as_bytes()) as usize % OVERFLOW_LANES,
        Parked::Backup => OVERFLOW_LANES + fastrand::usize(..BACKUP_LANES),
    })
}

async fn insist<'a>(is_wanted: impl Fn() -> bool, publish: impl Fn() -> BoxFuture<'a, anyhow::Result<()>>) -> bool {
    let mut backoff = Backoff::default();
    while is_wanted() {
        if publish().await.is_ok() {
            return true;
        }
        backoff.wait().await;
    }
    false
}
