//! The worker: its parts put together, its spells of consuming, and its shutdown. `life` is where to start reading.

pub mod admission;
mod call;
mod finish;
mod flight;
mod intake;
mod lead;
mod life;
#[cfg(test)]
mod simulation;
mod tell;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    admission::{hosts::Hosts, rule::Rule, slots::Slots},
    call::fetcher::{Fetcher, Means, Turns},
    finish::Finisher,
    flight::{flights::Flights, lanes::Lanes, parking::Parking, window::Window},
    lead::Leases,
    life::Life,
    tell::Teller,
};
use crate::{
    backend::{
        queue::{Consumer, Queue},
        store::StoreClient,
    },
    base::backoff::Backoff,
    coordination::{lease::LeaseOwner, watcher::Watcher},
    fetch::{call::Web, credentials::credential::Credential},
    hint::{batcher::Batcher, outlet::Outlet},
    ops::{
        health::Health,
        metrics::METRICS,
        report::{Failures, Report},
    },
    policy::admission::{Prefetch, most_calls_a_share},
    resources::ledger::Ledger,
};

/// How long the store may be down before this worker's requests are left to workers that can reach it.
const STORE_GRACE: Duration = Duration::from_secs(2);
/// What giving up leases and sending the last hints may add to the drain.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Settings {
    pub concurrency: usize,
    pub calls: usize,
    pub timeout: Duration,
    pub drain: Duration,
    pub host_rules: HashMap<String, Rule>,
    pub credentials: HashMap<String, Credential>,
}

pub struct Edges {
    pub queue: Arc<dyn Queue>,
    pub store: StoreClient,
    pub web: Arc<dyn Web>,
    pub own_hints: Arc<dyn Outlet>,
    pub hosted_hints: Arc<dyn Outlet>,
    pub ledger: Arc<Ledger>,
}

pub struct Worker {
    life: Arc<Life>,
    queue: Arc<dyn Queue>,
    concurrency: usize,
    drain: Duration,
    consuming: Health,
}

impl Worker {
    pub fn new(name: String, settings: Settings, edges: Edges) -> Arc<Self> {
        let Settings { concurrency, calls, timeout, drain, host_rules: rules, credentials } = settings;
        let Edges { queue, store, web, own_hints, hosted_hints, ledger } = edges;
        METRICS.concurrency.set(concurrency as i64);
        // Counts flights, parkings and unsent hints, so that shutdown can wait for them.
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        let parking = Parking::new(queue.clone(), tasks.clone());
        let window = Window::new(Prefetch::of(concurrency).requests, parking.clone(), tasks.clone());
        let hosts = Arc::<Hosts>::default();
        let flights = Arc::new(Flights::new(concurrency, window.clone(), ledger.clone(), hosts.clone()));
        let turns = Turns { store: store.clone(), rules, slots: Slots::new(calls, most_calls_a_share(concurrency)) };
        let means = Means { web, hosts, turns, timeout, stopping: stopping.clone() };
        let [own_hints, hosted_hints] = [own_hints, hosted_hints].map(Batcher::start);
        let life = Life {
            lanes: Lanes { flights: flights.clone(), window, parking, store: store.clone() },
            leases: Leases {
                store: store.clone(),
                owner: LeaseOwner::new(name),
                watcher: Watcher::start(store.clone()),
            },
            fetcher: Fetcher { means, credentials },
            finisher: Finisher { store, ledger, failures: Failures::default() },
            teller: Teller { flights: flights.clone(), own_hints, hosted_hints, tasks: tasks.clone() },
            flights,
            tasks,
            stopping,
            abandoning: CancellationToken::new(),
        };
        Arc::new(Self { life: Arc::new(life), queue, concurrency, drain, consuming: Health::new("the request queue") })
    }

    pub fn is_consuming(&self) -> bool {
        self.consuming.is_up()
    }

    pub fn report(&self) -> Report {
        let Means { hosts, turns, .. } = &self.life.fetcher.means;
        Report::new(hosts.report(|share| turns.slots.is_jammed(share)), &self.life.finisher.failures)
    }

    /// Works until `stop`, and then shuts down in order.
    pub async fn run(self: Arc<Self>, stop: impl Future<Output = ()>) {
        let shutdown = async {
            stop.await;
            self.life.stopping.cancel();
            self.life.tasks.close();
            let _ = timeout(self.drain, self.life.tasks.wait()).await;
            self.life.abandoning.cancel();
            let _ = timeout(LAST_WORDS, self.life.tasks.wait()).await;
        };
        let mut consuming = std::pin::pin!(self.consume());
        tokio::select! {
            () = shutdown => {}
            () = &mut consuming => {}
        }
        // The last acknowledgements are on their way, and must go before their channel does.
        let _ = timeout(Duration::from_millis(50), consuming).await;
    }

    /// Never ends.
    async fn consume(&self) {
        let (store, mut backoff) = (self.life.leases.store.backend.health(), Backoff::default());
        let store_is_lost = || async {
            while !store.is_down() {
                store.until(false).await;
                sleep(STORE_GRACE).await;
            }
        };
        while !self.life.stopping.is_cancelled() {
            store.until(true).await;
            let consumer = Consumer {
                prefetch: Prefetch::of(self.concurrency),
                on_ready: &|| self.consuming.set_up(),
                on_delivery: &|from, delivery| self.life.take(from, delivery),
                stop: &self.life.stopping,
            };
            let cause = tokio::select! {
                biased;
                cause = self.queue.consume(consumer) => cause,
                () = store_is_lost() => anyhow::anyhow!("taking no requests while there is nowhere to store answers"),
            };
            if self.consuming.is_up() {
                backoff = Backoff::default();
            }
            self.consuming.set_down(cause);
            self.life.flights.drop_dead_waiters();
            backoff.wait().await;
        }
        std::future::pending().await
    }
}
