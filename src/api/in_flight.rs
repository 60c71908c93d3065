//! The fetches that this gateway has queued for each hosted app and that have not ended.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    backend::store::{StoreClient, Version},
    base::clock::{self, Millis},
    coordination::{records, watcher::Watcher},
    protocol::{app::AppId, key::Digest},
};

/// A request that the queue lost must not count against its app for ever.
const LONGEST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct InFlight(Mutex<HashMap<AppId, HashSet<Digest>>>);

/// Counts against the app's quota until it is dropped.
pub struct Reservation {
    table: Arc<InFlight>,
    app: AppId,
    digest: Digest,
}

pub struct OverQuota;

impl InFlight {
    /// `None` if that key is counted already.
    pub fn enter(self: &Arc<Self>, app: AppId, digest: Digest, quota: usize) -> Result<Option<Reservation>, OverQuota> {
        let mut apps = self.0.lock();
        let keys = apps.entry(app).or_default();
        if keys.len() >= quota && !keys.contains(&digest) {
            return Err(OverQuota);
        }
        Ok(keys.insert(digest).then(|| Reservation { table: self.clone(), app, digest }))
    }
}

impl Reservation {
    /// Keeps the reservation until a new record is stored, or until no fetch is running and none can start.
    pub fn keep(self, store: StoreClient, watcher: Watcher, mut seen: (Option<Version>, usize), deadline: Millis) {
        tokio::spawn(async move {
            let lease = store.names.lease(self.digest);
            let given_up = async {
                sleep(clock::until(deadline + clock::SKEW)).await;
                while let Ok([Some(held)]) = store.peek_many([lease.clone()], 0).await.as_deref() {
                    watcher.changed(&lease, Some(held.version)).await;
                }
            };
            let stored = async {
                loop {
                    match records::changed(&store, &watcher, self.digest, seen).await {
                        Ok(stored) if stored.head().is_some_and(|head| !head.is_tombstone()) => return,
                        // A `forget` ends no fetch.
                        Ok(stored) => seen = (stored.version, stored.size),
                        Err(_) => sleep(Duration::from_secs(1)).await,
                    }
                }
            };
            tokio::select! {
                _ = timeout(LONGEST, stored) => {}
                () = given_up => {}
            }
            drop(self);
        });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut apps = self.table.0.lock();
        if apps.get_mut(&self.app).is_some_and(|keys| keys.remove(&self.digest) && keys.is_empty()) {
            apps.remove(&self.app);
        }
    }
}
