//! What becomes of a message at the head of a lane.
//!
//! Nothing is fetched from a lane. Its head goes back to the request queue when a worker has room for it, or when the
//! worker that backed it up has died. Otherwise it goes to the lane's tail, so that it holds up nothing behind it.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    flights::Flights,
    job::Job,
    parking::{Parked, Parking},
    window::Window,
};
use crate::{
    backend::{
        queue::{Delivery, QueueId},
        store::{Command, Reply, StoreClient},
    },
    base::clock::{self, Millis},
    protocol::request::Ask,
};

/// A lane's messages are looked at this often. It adds to the time in which a dead worker's backups are taken over.
const ROUND: Millis = 3000;
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Lanes {
    pub flights: Arc<Flights>,
    pub window: Arc<Window>,
    pub parking: Arc<Parking>,
    pub store: StoreClient,
}

impl Lanes {
    /// Gives the delivery back if its timeout has passed and nobody is fetching for it.
    pub async fn look_at(&self, from: QueueId, mut delivery: Delivery, job: Job, ask: Ask) -> Option<Delivery> {
        let (message, now) = (&delivery.message, clock::now());
        let kind = Parked::of(from, message);
        let (is_backup, due) = (kind == Parked::Backup, message.parked_at.unwrap_or(now).min(now) + ROUND);
        loop {
            if message.backup_id.is_some_and(|id| self.window.take_done(id)) {
                delivery.acknowledge();
                return None;
            }
            let has_room = !is_backup && self.flights.would_take(&job);
            if has_room || is_backup && clock::now() >= due {
                break;
            }
            // Also when it is overdue, which keeps a long overflow from going round at full speed.
            sleep(LOOK_EVERY).await;
            if !is_backup && clock::now() >= due.min(ask.deadline) {
                break;
            }
        }
        let has_room = self.flights.would_take(&job);
        if (is_backup || !has_room) && self.is_being_fetched(&job).await {
            self.parking.park(delivery, kind).await;
        } else if has_room {
            self.parking.move_to(QueueId::Requests, delivery).await;
        } else if clock::now() >= ask.deadline {
            return Some(delivery);
        } else {
            delivery.message.waits_for = Some(self.flights.blame(&job));
            self.parking.park(delivery, Parked::Overflow).await;
        }
        None
    }

    async fn is_being_fetched(&self, job: &Job) -> bool {
        self.flights.has(job.digest)
            || self.store.insist([Command::Get(self.store.names.lease(job.digest))]).await != [Reply::Missing]
    }
}
