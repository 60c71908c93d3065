//! A request's life, from delivery to acknowledgement.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    call::fetcher::Fetcher,
    finish::Finisher,
    flight::{
        flights::{Flight, Flights, Joined},
        lanes::Lanes,
    },
    intake::{self, Arrival},
    lead::Leases,
    tell::{Occasion, Teller},
};
use crate::{
    backend::queue::{Delivery, QueueId},
    base::clock::{self, Millis},
    coordination::{
        lease::{Claim, Lease},
        records::Stored,
    },
};

pub struct Life {
    pub flights: Arc<Flights>,
    pub lanes: Lanes,
    pub leases: Leases,
    pub fetcher: Fetcher,
    pub finisher: Finisher,
    pub teller: Teller,
    pub tasks: TaskTracker,
    /// Start nothing new.
    pub stopping: CancellationToken,
    /// Give up what is running.
    pub abandoning: CancellationToken,
}

impl Life {
    /// 1. A message arrives. Requests with one key join one flight, which is one task.
    pub fn take(self: &Arc<Self>, from: QueueId, mut delivery: Delivery) {
        let Arrival { job, ask, channel } = match intake::read(&mut delivery.message, self.fetcher.means.timeout) {
            Ok(arrival) => arrival,
            Err(reason) => return self.lanes.parking.reject(delivery, reason),
        };
        let life = self.clone();
        if from != QueueId::Requests {
            self.tasks.spawn(async move {
                let late = life.stopping.run_until_cancelled(life.lanes.look_at(from, delivery, job, ask)).await;
                late.into_iter().flatten().for_each(|delivery| life.teller.tell_late(delivery, channel.clone()));
            });
            return;
        }
        match self.flights.join(job, ask, channel, delivery) {
            Joined::New(flight) => drop(self.tasks.spawn(async move { while !life.fly(&flight).await {} })),
            Joined::Existing => {}
            Joined::NoRoom(delivery, _, channel) if clock::now() >= ask.deadline => {
                self.teller.tell_late(delivery, channel)
            }
            Joined::NoRoom(delivery, job, _) => self.lanes.parking.overflow(delivery, self.flights.blame(&job)),
        }
    }

    /// 2. The flight tries for the key's lease. A record that is there already may answer its waiters, and if another
    ///    worker is fetching, it follows. True once nobody waits any more.
    async fn fly(&self, flight: &Flight) -> bool {
        if self.stopping.is_cancelled() {
            return self.give_back(flight);
        }
        let (claim, stored, pause_end) = self.leases.claim(flight).await;
        self.finisher.lengthen(flight, &stored).map(|lengthening| self.tasks.spawn(lengthening));
        let occasion = if matches!(claim, Claim::Won(_)) { Occasion::BeforeFetch } else { Occasion::Following };
        let (mut is_over, stored) = (self.teller.tell_answered(flight, stored.head(), occasion), stored.slimmed());
        match claim {
            Claim::Lost(_) if is_over => {}
            Claim::Lost(version) => {
                Box::pin(self.stopping.run_until_cancelled(self.leases.follow(flight, version))).await;
            }
            // Another answer would be no use to callers whose clocks are ahead, until ours has caught up.
            Claim::Won(lease) if !is_over && stored.is_newer_than(flight.began_at) && flight.is_early() => {
                self.leases.release(flight, lease).await;
                Box::pin(sleep(Duration::from_millis(250))).await;
            }
            Claim::Won(lease) => {
                if !is_over {
                    is_over = tokio::select! {
                        biased;
                        is_over = Box::pin(self.lead(flight, &lease, &stored, pause_end)) => is_over,
                        () = lease.keep(&self.leases.store) => false,
                        () = self.abandoning.cancelled() => self.give_back(flight),
                    };
                }
                self.leases.release(flight, lease).await;
            }
        }
        is_over
    }

    /// 3. With the lease it fetches, stores the outcome, and tells everyone whom that answers.
    async fn lead(&self, flight: &Flight, lease: &Lease, stored: &Stored, pause_end: Millis) -> bool {
        let counted = if flight.job.is_redelivered { Box::pin(self.leases.count_start(flight)).await } else { Ok(()) };
        let ended = match counted {
            Ok(()) => self.fetcher.fetch(flight, stored.head(), pause_end).await,
            Err(failure) => Some(Box::new((failure.into(), None))),
        };
        let Some(ended) = ended else { return false };
        // After a freeze the answer is old, and a successor is fetching a newer one.
        if !lease.is_still_held(&self.leases.store).await {
            return false;
        }
        let head = Box::pin(self.finisher.store(flight, stored, ended.0, ended.1)).await;
        head.is_some_and(|head| self.teller.tell_answered(flight, Some(&head), Occasion::AfterFetch))
    }

    /// Dropping a waiter leaves its request to the queue.
    fn give_back(&self, flight: &Flight) -> bool {
        self.flights.dismiss(flight, |_| true).1
    }
}
