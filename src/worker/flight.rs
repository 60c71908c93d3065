//! The one task that works on a key, until everyone who waits for it has been told.

use std::sync::Arc;

use super::{
    Worker,
    errand::{Ending, Errand},
    job::Job,
    window::Slot,
};
use crate::{
    backend::store::{Command, Item, Version},
    base::clock,
    coordination::{
        lease::{Claim, Lease},
        pause,
    },
    ops::metrics::METRICS,
    policy::answer::judge,
    protocol::{
        key::Key,
        record::{Head, Record},
    },
};

/// What the store held for a key.
#[derive(Default)]
pub struct Stored {
    pub version: Option<Version>,
    pub record: Option<Box<Record>>,
}

impl From<Option<Item>> for Stored {
    fn from(item: Option<Item>) -> Self {
        item.map(|item| Self { version: Some(item.version), record: Record::decode(&item.value).map(Box::new) })
            .unwrap_or_default()
    }
}

impl Stored {
    pub fn head(&self) -> Option<&Head> {
        self.record.as_ref().map(|record| &record.head)
    }
}

#[derive(PartialEq)]
enum Next {
    /// Nobody waits any more.
    Land,
    GoOn,
}

/// Why waiters are being compared with a record.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// Another worker is fetching, so even the impatient will have a record.
    Following,
    /// Those whose timeout has passed are told now, and nothing is written for them.
    BeforeFetch,
    AfterFetch,
}

impl Worker {
    pub(super) async fn fly(self: Arc<Self>, job: Box<Job>) {
        let key = self.store.names.record(job.digest);
        loop {
            let slot = match self.window.try_slot(&job.share) {
                Some(slot) => Some(slot),
                None => Box::pin(self.wait_for_slot(&job, &key)).await,
            };
            let Some(slot) = slot else { return };
            if self.lead(&job, &key, slot).await == Next::Land {
                return;
            }
        }
    }

    /// With no slot the flight is over: its waiters were answered from the store, or parked.
    async fn wait_for_slot(self: &Arc<Self>, job: &Job, key: &Key) -> Option<Slot> {
        let [found] = self.store.insist([Command::Get(key.clone())]).await;
        if self.settle(job, Stored::from(found.item()).head(), Occasion::BeforeFetch) == Next::Land {
            return None;
        }
        let back = self.flights.greatest(job.digest, |waiter| waiter.delivery.message.waits_for.is_some().into()) > 0;
        let slot = self.window.wait_in_place(&job.share, back).await;
        if slot.is_none() {
            self.park_all(job, &job.share);
        }
        slot
    }

    /// Follows whoever holds the lease until we do, and then fetches.
    async fn lead(self: &Arc<Self>, job: &Job, key: &Key, slot: Slot) -> Next {
        let lease_key = self.store.names.lease(job.digest);
        let pause_key = pause::key(&self.store, job.caller());
        loop {
            if self.stopping.is_cancelled() {
                return self.give_back(job);
            }
            let (claim, [record, pause]) = Lease::claim(&self.store, &lease_key, &self.holder, [key, &pause_key]).await;
            let stored = Stored::from(record);
            match claim {
                Claim::Won(lease) => {
                    let mut next = self.settle(job, stored.head(), Occasion::BeforeFetch);
                    if next == Next::GoOn {
                        let errand = Errand::new(self, job, slot, pause::end_in(pause.as_ref()));
                        next = self.fetch(job, key, &lease, Box::pin(errand.run(stored.head())), &stored).await;
                    }
                    lease.release(&self.store).await;
                    return next;
                }
                Claim::Lost(_) if self.settle(job, stored.head(), Occasion::Following) == Next::Land => {
                    return Next::Land;
                }
                Claim::Lost(None) => {}
                Claim::Lost(version) => {
                    drop(stored);
                    Box::pin(self.stopping.run_until_cancelled(self.watcher.changed(&lease_key, version))).await;
                }
            }
        }
    }

    async fn fetch(
        self: &Arc<Self>,
        job: &Job,
        key: &Key,
        lease: &Lease,
        errand: impl Future<Output = Ending>,
        stored: &Stored,
    ) -> Next {
        let work = async {
            let outcome = match errand.await {
                Ending::Fetched(outcome) => outcome,
                Ending::Jammed(host) => return self.park_all(job, &host),
                Ending::NotStarted => return Next::GoOn,
            };
            // After a freeze the answer is old, and a successor is fetching a newer one.
            if !lease.is_still_held(&self.store).await {
                return Next::GoOn;
            }
            let head = Box::pin(self.store_outcome(job, key, *outcome, stored)).await;
            self.settle(job, Some(&head), Occasion::AfterFetch)
        };
        tokio::select! {
            biased;
            next = work => next,
            () = lease.keep(&self.store) => Next::GoOn,
            () = self.abandoning.cancelled() => self.give_back(job),
        }
    }

    /// Tells those whom `record` answers.
    fn settle(&self, job: &Job, record: Option<&Head>, occasion: Occasion) -> Next {
        let (now, mut answered, mut late) = (clock::now(), 0_u64, 0);
        let (leaving, is_over) = self.flights.dismiss(job.digest, |waiter| {
            let is_answered = judge(record, &waiter.ask, now).is_answered();
            let is_late = !is_answered && occasion != Occasion::Following && now >= waiter.ask.deadline;
            (answered, late) = (answered + u64::from(is_answered), late + u64::from(is_late));
            is_answered || is_late
        });
        METRICS.calls_saved.inc_by(answered.saturating_sub((occasion == Occasion::AfterFetch).into()));
        METRICS.late.inc_by(late);
        leaving.into_iter().for_each(|waiter| self.tell(waiter));
        if is_over { Next::Land } else { Next::GoOn }
    }

    fn park_all(self: &Arc<Self>, job: &Job, jammed: &Arc<str>) -> Next {
        self.park(self.window.jam(jammed), jammed, self.flights.dismiss(job.digest, |_| true).0);
        Next::Land
    }

    /// Dropping a delivery returns it to the queue.
    fn give_back(&self, job: &Job) -> Next {
        self.flights.dismiss(job.digest, |_| true);
        Next::Land
    }
}
