//! The in-flight marker: whoever holds it is the one that fetches.
//!
//! It is renewed and released by version, so a worker that wakes from a freeze harms no successor.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    backend::store::{Command, Item, Reply, StoreClient, Version},
    base::clock::{self, Millis},
    protocol::key::Key,
};

/// The store may keep it up to two seconds longer.
const LIFETIME: Millis = 9000;
const RENEW_EVERY: Millis = 3000;

/// Makes marks that name a worker, and that no two claims share.
pub struct LeaseOwner {
    name: String,
    claims: AtomicU64,
}

impl LeaseOwner {
    pub fn new(name: String) -> Self {
        Self { name, claims: AtomicU64::new(0) }
    }

    fn mark(&self) -> Bytes {
        format!("{} {}", self.name, self.claims.fetch_add(1, Ordering::Relaxed)).into()
    }

    pub fn named_in(mark: &[u8]) -> String {
        String::from_utf8_lossy(mark).split(' ').next().unwrap_or_default().into()
    }
}

pub enum Claim {
    Won(Lease),
    /// Another holds this version of it, or has just let it go.
    Lost(Option<Version>),
}

pub struct Lease {
    key: Key,
    mark: Bytes,
    /// The version that we hold, and when we last knew that.
    held: Mutex<(Version, Millis)>,
}

impl Lease {
    /// Tries for the lease, and then makes two reads in the same round trip.
    pub async fn claim(
        store: &StoreClient,
        key: &Key,
        owner: &LeaseOwner,
        reads: [Command; 2],
    ) -> (Claim, [Option<Item>; 2]) {
        let (mark, now) = (owner.mark(), clock::now());
        let [first, second] = reads;
        let [added, found, first, second] =
            store.insist([put(key, &mark, None), Command::Get(key.clone()), first, second]).await;
        let won = |version, mark| Claim::Won(Self { key: key.clone(), mark, held: Mutex::new((version, now)) });
        // The mark decides, not the reply: an `add` that is sent again after an outage meets its own first copy.
        let claim = match found.item() {
            Some(item) if item.value == mark => won(item.version, mark),
            // A store too full to keep a lease costs a repeated call, which is better than none.
            None if added != Reply::Conflict => won(Version(0), mark),
            item => Claim::Lost(item.map(|item| item.version)),
        };
        (claim, [first.item(), second.item()])
    }

    /// Renews the lease for ever, and ends only if another worker has it.
    pub async fn keep(&self, store: &StoreClient) {
        loop {
            tokio::time::sleep(Duration::from_millis(RENEW_EVERY)).await;
            if !Box::pin(self.renew(store)).await {
                return;
            }
        }
    }

    /// Asks the store only if a renewal is overdue, as it is after a freeze.
    pub async fn is_still_held(&self, store: &StoreClient) -> bool {
        let confirmed = self.held.lock().1;
        clock::now() < confirmed + 2 * RENEW_EVERY || Box::pin(self.renew(store)).await
    }

    /// Takes the lease again if it was evicted and nobody else has it.
    async fn renew(&self, store: &StoreClient) -> bool {
        let (version, now) = (self.held.lock().0, clock::now());
        let [_, _, found] = store
            .insist([
                put(&self.key, &self.mark, Some(version)),
                put(&self.key, &self.mark, None),
                Command::Get(self.key.clone()),
            ])
            .await;
        match found.item() {
            Some(item) if item.value != self.mark => return false,
            Some(item) => *self.held.lock() = (item.version, now),
            None => {}
        }
        true
    }

    /// If the store is not answering, the lease lapses by itself.
    pub async fn release(self, store: &StoreClient) {
        let release = |version| store.run([Command::Release(self.key.clone(), version)]);
        let version = self.held.lock().0;
        // A renewal that was cut short leaves us not knowing the version.
        if let Ok([Reply::Conflict]) = release(version).await
            && let Ok([Reply::Found(item)]) = store.run([Command::Get(self.key.clone())]).await
            && item.value == self.mark
        {
            let _ = release(item.version).await;
        }
    }
}

fn put(key: &Key, mark: &Bytes, over: Option<Version>) -> Command {
    Command::Put { key: key.clone(), value: mark.clone(), over, until: clock::now() + LIFETIME }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::{checks::support::memory_store, protocol::key::Digest};

    async fn claim(store: &StoreClient, name: &str) -> Option<Lease> {
        let key = store.names.lease(Digest::of_text("a"));
        let reads = [(); 2].map(|()| Command::Get(key.clone()));
        match Lease::claim(store, &key, &LeaseOwner::new(name.into()), reads).await.0 {
            Claim::Won(lease) => Some(lease),
            Claim::Lost(_) => None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_is_kept_is_nobody_elses_until_it_is_released() {
        let store = memory_store();
        let lease = claim(&store, "first").await.unwrap();
        assert!(timeout(Duration::from_secs(60), lease.keep(&store)).await.is_err());
        assert!(claim(&store, "second").await.is_none());
        lease.release(&store).await;
        assert!(claim(&store, "second").await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_wakes_from_a_freeze_learns_of_its_successor_and_does_it_no_harm() {
        let store = memory_store();
        let frozen = claim(&store, "frozen").await.unwrap();
        sleep(Duration::from_millis(LIFETIME)).await;
        let successor = claim(&store, "successor").await.unwrap();
        assert!(!frozen.is_still_held(&store).await);
        frozen.release(&store).await;
        assert!(claim(&store, "third").await.is_none() && successor.renew(&store).await);
    }

    #[tokio::test(start_paused = true)]
    async fn an_evicted_lease_is_taken_again() {
        let store = memory_store();
        let lease = claim(&store, "first").await.unwrap();
        store.insist([Command::Delete(lease.key.clone())]).await;
        assert!(lease.renew(&store).await && claim(&store, "second").await.is_none());
    }
}
