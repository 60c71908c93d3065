//! Parking requests that have no place in the window, and calling them back.
//!
//! A lane only parks. Fetching within a lane's small prefetch would serve a healthy burst too slowly.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::{Worker, job::Waiter};
use crate::{
    backend::queue::{Delivery, QueueId},
    base::{backoff::Backoff, clock},
    ops::metrics::METRICS,
    policy::admission::{CROWD_LANES, HOST_LANES},
    protocol::key::Digest,
};

impl Worker {
    pub(super) fn park_crowd(self: &Arc<Self>, digest: Digest, waiters: Vec<Waiter>) {
        let key = digest.to_string();
        self.park(HOST_LANES + crc32fast::hash(key.as_bytes()) as usize % CROWD_LANES, &key.into(), waiters);
    }

    pub(super) fn park(self: &Arc<Self>, lane: usize, waits_for: &Arc<str>, waiters: Vec<Waiter>) {
        for Waiter { mut delivery, .. } in waiters {
            delivery.message.waits_for = Some(waits_for.clone());
            METRICS.parked.inc();
            let worker = self.clone();
            self.tasks.spawn(async move { worker.move_to(QueueId::Lane(lane), delivery).await });
        }
    }

    /// Holds a lane's head until its key has landed and its host has room, and then queues it again.
    pub(super) async fn call_back(self: Arc<Self>, digest: Digest, waiter: Waiter) {
        let host = waiter.delivery.message.waits_for.clone().filter(|name| **name != digest.to_string());
        let room = async {
            self.flights.ended(digest).await;
            // The slot is held during the move, so that no more come back than there is room for.
            self.window.wait_in_lane(host.as_ref()?).await
        };
        // A crowd's fetch is under way, so its members wait for the record whatever their timeout.
        let too_late = async {
            if host.is_some() { sleep(clock::until(waiter.ask.deadline)).await } else { std::future::pending().await }
        };
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => {}
            () = too_late => {
                METRICS.late.inc();
                self.tell(waiter);
            }
            _slot = room => self.move_to(QueueId::Requests, waiter.delivery).await,
        }
    }

    async fn move_to(&self, place: QueueId, delivery: Delivery) {
        let message = delivery.message.clone();
        self.hand_over(delivery, || self.queue.publish(place, &message)).await;
    }

    /// Acknowledges a delivery once its copy is confirmed, trying for as long as it is ours.
    pub(super) async fn hand_over<'a>(
        &self,
        delivery: Delivery,
        publish: impl Fn() -> BoxFuture<'a, anyhow::Result<()>>,
    ) {
        let mut backoff = Backoff::default();
        while delivery.is_live() {
            if publish().await.is_ok() {
                return delivery.acknowledge();
            }
            backoff.wait().await;
        }
    }
}
