//! A delivery's way in, and its way out.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::{
    Worker,
    flights::Joined,
    job::{Job, Role, Waiter},
    window::PATIENCE,
};
use crate::{
    backend::queue::{Delivery, QueueId},
    base::clock,
    ops::metrics::METRICS,
    protocol::{
        event::Event,
        key::Digest,
        request::{self, Malformed, Request},
    },
};

/// A crowd of this size that has run out of seats is parked at once, in a lane for crowds.
const LARGE_CROWD: usize = 32;

impl Worker {
    pub(super) fn take(self: &Arc<Self>, place: QueueId, mut delivery: Delivery) {
        let mut request = match Request::parse(&delivery.message.body) {
            Ok(request) => request,
            Err(reason) => return self.reject(delivery, reason),
        };
        let first_seen = *delivery.message.first_seen.get_or_insert_with(clock::now);
        let ask = request.ask(first_seen, clock::millis(self.settings.timeout));
        let (digest, grant) = (Digest::of_request(delivery.message.app(), &request), delivery.message.grant.clone());
        let waiter = Waiter { delivery, channel: request.channel.take(), ask, role: Role::Leader };
        if place != QueueId::Requests {
            self.tasks.spawn(self.clone().call_back(digest, waiter));
            return;
        }
        let job = || Job::new(digest, request, grant);
        match self.flights.join(digest, waiter, |crowd| self.window.try_seat(crowd)) {
            Joined::AsLeader => drop(self.tasks.spawn(self.clone().fly(Box::new(job())))),
            Joined::Standing { crowd: LARGE_CROWD.., .. } => {
                self.park_crowd(digest, self.flights.take_standing(digest))
            }
            Joined::Standing { first: true, began, .. } => {
                drop(self.tasks.spawn(self.clone().park_standing_soon(digest, job().share, began)))
            }
            Joined::Standing { .. } | Joined::Seated => {}
        }
    }

    /// Many small crowds come from a slow host, so they go to that host's lane.
    async fn park_standing_soon(self: Arc<Self>, digest: Digest, host: Arc<str>, began: Instant) {
        tokio::select! {
            () = self.flights.ended(digest) => {}
            () = sleep_until(began + PATIENCE) => self.park(self.window.lane_for(&host), &host, self.flights.take_standing(digest)),
        }
    }

    /// Hints the waiter's channel, and only then acknowledges it.
    pub(super) fn tell(&self, Waiter { delivery, channel, .. }: Waiter) {
        // The queue has given it to someone else by now.
        if !delivery.is_live() {
            return;
        }
        METRICS.requests.inc();
        let Some(channel) = channel else { return delivery.acknowledge() };
        let (app, unsent) = (delivery.message.app(), self.tasks.token());
        let hints = if app.is_own() { &self.own_hints } else { &self.hosted_hints };
        hints.send(Event::hint(app, channel), move || {
            delivery.acknowledge();
            drop(unsent);
        });
    }

    fn reject(self: &Arc<Self>, delivery: Delivery, Malformed(reason): Malformed) {
        let (worker, outline) = (self.clone(), request::outline(&delivery.message.body).to_string());
        tracing::warn!(reason, outline, "rejected a message");
        METRICS.rejected.inc();
        self.tasks.spawn(async move {
            worker.hand_over(delivery, || worker.queue.reject(outline.as_bytes(), &reason)).await
        });
    }
}
