//! Keeping a gateway's apps the same as the database's, and the database's usage up to date.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    apps::AppRow,
    database::Database,
    error::Result,
    usage::{Unsaved, day_of},
};
use crate::{
    base::clock::{self, Millis},
    gateway::{
        apps::{Apps, Quotas, Terms},
        hub::Hub,
    },
    ops::health::Health,
    protocol::{
        app::{AppId, Grant},
        host::Pattern,
    },
};

/// A change reaches every gateway within this time and one query.
const PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// One a gateway.
pub struct Sync {
    database: Arc<Database>,
    apps: Arc<Apps>,
    hub: Arc<Hub>,
    health: Health,
    /// Of the apps in memory. Held while they are read, so that an older reading never replaces a newer.
    revision: Mutex<Option<i64>>,
    unsaved: parking_lot::Mutex<Unsaved>,
}

impl Sync {
    pub fn new(database: Arc<Database>, apps: Arc<Apps>, hub: Arc<Hub>) -> Self {
        apps.expect_hosted();
        let health = Health::new("the accounts database");
        Self { database, apps, hub, health, revision: Mutex::default(), unsaved: Default::default() }
    }

    /// Works until `stop`, and then saves the last of the usage.
    pub async fn run(&self, stop: CancellationToken) {
        let reading = async {
            loop {
                self.read_apps().await;
                sleep(if self.apps.is_complete() { PERIOD } else { PERIOD / 4 }).await;
            }
        };
        // Apart from the reading, so that old secrets also run out while the database hangs.
        let expiring = async {
            loop {
                sleep(PERIOD).await;
                self.hub.close_apps(&self.apps.drop_expired_secrets());
            }
        };
        // Never cut off in the middle of a transaction, whose counts would be lost.
        let saving = async {
            while stop.run_until_cancelled(sleep(PERIOD)).await.is_some() {
                self.save_usage().await;
            }
            self.save_usage().await;
        };
        tokio::select! {
            () = saving => {}
            _ = async { tokio::join!(reading, expiring) } => {}
        }
    }

    /// If the database does not answer, the apps that are known go on being served.
    pub async fn read_apps(&self) {
        let reading = async {
            let mut known = self.revision.lock().await;
            let revision = self.database.revision().await?;
            if known.is_none_or(|known| known != revision) {
                let rows = self.database.apps().await?;
                // An app that is about to go takes its counters with it.
                self.collect_usage();
                self.hub.close_apps(&self.apps.replace_hosted(rows.into_iter().filter(AppRow::is_active).map(terms)));
                *known = Some(revision);
            }
            Ok(())
        };
        self.attempt(reading).await;
    }

    fn collect_usage(&self) {
        let day = day_of(clock::now());
        let used = self.apps.hosted().into_iter().map(|app| (app.id.0, app.tally.take()));
        self.keep(used.filter(|(_, counts)| *counts != [0; 5]).map(|(id, counts)| ((id, day.clone()), counts)));
    }

    fn keep(&self, usage: impl IntoIterator<Item = ((i64, String), [u64; 5])>) {
        let mut unsaved = self.unsaved.lock();
        for (key, counts) in usage {
            unsaved.entry(key).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }

    async fn save_usage(&self) {
        self.collect_usage();
        let usage = std::mem::take(&mut *self.unsaved.lock());
        if !usage.is_empty() && !self.attempt(self.database.add_usage(&usage)).await {
            self.keep(usage);
        }
    }

    async fn attempt(&self, work: impl Future<Output = Result<()>>) -> bool {
        let ended = timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(anyhow!("no answer in 10 s").into()));
        ended.inspect(|()| self.health.set_up()).inspect_err(|cause| self.health.set_down(cause)).is_ok()
    }
}

fn terms(row: AppRow) -> (AppId, Terms) {
    let (id, count) = (AppId(row.id), |count: i64| u32::try_from(count).unwrap_or(u32::MAX));
    let hosts = row.hosts.split_whitespace().map(|host| Pattern(host.into())).collect();
    let terms = Terms {
        public_id: row.id.to_string(),
        key: row.public_key,
        secrets: vec![(row.secret, Millis::MAX), (row.old_secret, row.old_secret_until as Millis)],
        grant: Some(Arc::new(Grant { app: id, hosts, private_networks: row.private_networks != 0 })),
        quotas: Some(Quotas {
            requests_a_second: NonZeroU32::new(count(row.requests_a_second)).unwrap_or(NonZeroU32::MIN),
            in_flight: count(row.in_flight) as usize,
            sockets: count(row.sockets) as usize,
        }),
    };
    (id, terms)
}
