//! The fetches that this gateway has queued for each hosted app and that have not ended.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Api;
use crate::{
    backend::store::Version,
    base::clock::{self, Millis},
    protocol::{app::AppId, key::Digest},
};

/// A request that RabbitMQ lost must not count against its app for ever.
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
    pub fn keep(self, api: &Api, seen: Option<Version>, deadline: Millis) {
        let (store, watcher) = (api.store.clone(), api.watcher.clone());
        tokio::spawn(async move {
            let (record, lease) = (store.names.record(self.digest), store.names.lease(self.digest));
            let given_up = async {
                sleep(clock::until(deadline + clock::SKEW)).await;
                while let Ok([Some(held)]) = store.get_many([lease.clone()]).await.as_deref() {
                    watcher.changed(&lease, Some(held.version)).await;
                }
            };
            let stored = async {
                watcher.changed(&record, seen).await;
                // The change may have been a `forget`, which ends no fetch.
                if seen.is_some() {
                    watcher.changed(&record, None).await;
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
