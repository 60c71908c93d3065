//! Becoming the one worker that fetches a key.

use std::time::Duration;

use tokio::time::sleep;

use super::flight::flights::Flight;
use crate::{
    backend::store::{Command, StoreClient, Version},
    base::clock::Millis,
    coordination::{
        lease::{Claim, Lease, LeaseOwner},
        pause,
        records::{self, Stored},
        starts,
        watcher::Watcher,
    },
    protocol::record::{Code, Failure},
};

/// Fetches of a redelivered request that may die with their worker, before it is given up.
const MOST_CRASHES: u64 = 3;

pub struct Leases {
    pub store: StoreClient,
    pub owner: LeaseOwner,
    pub watcher: Watcher,
}

impl Leases {
    /// Tries for the lease, and in the same round trip reads the record's head and the end of the caller's pause.
    pub async fn claim(&self, flight: &Flight) -> (Claim, Stored, Millis) {
        let (store, job) = (&self.store, &flight.job);
        let reads = [records::peek(store, job.digest), Command::Get(pause::key(store, job.party.caller))];
        let (claim, [record, pause]) = Lease::claim(store, &store.names.lease(job.digest), &self.owner, reads).await;
        (claim, Stored::from(record), pause::end_in(pause.as_ref()))
    }

    /// Waits until the worker that holds this version of the lease renews it, lets it go or dies.
    pub async fn follow(&self, flight: &Flight, version: Option<Version>) {
        if version.is_some() {
            let key = self.store.names.lease(flight.job.digest);
            tokio::select! {
                () = self.watcher.changed(&key, version) => {}
                () = flight.evicted() => {}
            }
        }
    }

    /// Fails for a request that keeps killing its worker. The count is cleared when the lease is released.
    pub async fn count_start(&self, flight: &Flight) -> Result<(), Failure> {
        let crashes = starts::count(&self.store, flight.job.digest).await - 1;
        if crashes >= MOST_CRASHES {
            return Err(Code::Crashed.because(format!("{} workers in a row died while fetching this", crashes + 1)));
        }
        // Whatever was in flight beside such a request is counted too. Starting apart lets the innocent finish.
        sleep(Duration::from_secs(crashes).mul_f64(fastrand::f64())).await;
        Ok(())
    }

    pub async fn release(&self, flight: &Flight, lease: Lease) {
        if flight.job.is_redelivered {
            Box::pin(starts::clear(&self.store, flight.job.digest)).await;
        }
        lease.release(&self.store).await;
    }
}
