//! One request's life, from delivery to acknowledgement.
//!
//! `intake` puts a delivery in the `flights` table. Each flight's task (`flight`) gets a place in the
//! `window`, takes the lease, runs an `errand` and stores its `outcome`. What has no place goes to
//! the `lanes`.

mod errand;
mod flight;
mod flights;
mod hop;
pub mod hosts;
mod intake;
mod job;
mod lanes;
mod outcome;
#[cfg(test)]
mod simulation;
mod window;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{flights::Flights, hosts::Hosts, window::Window};
use crate::{
    backend::{
        queue::{Consumer, Queue},
        store::StoreClient,
    },
    base::backoff::Backoff,
    coordination::{lease::Holder, watcher::Watcher},
    fetch::{Web, credential::Credential},
    hint::{batcher::Batcher, outlet::Outlet},
    ops::{health::Health, metrics::METRICS},
    policy::admission::Prefetch,
};

pub use self::job::{host_name, share_name};

/// How long the store may be down before this worker's requests are left to workers that can reach it.
const STORE_GRACE: Duration = Duration::from_secs(2);
/// What giving up leases and sending the last hints may add to the drain.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Settings {
    pub concurrency: usize,
    pub timeout: Duration,
    pub drain: Duration,
    pub host_rules: HashMap<String, Arc<hosts::Rule>>,
    pub credentials: HashMap<String, Credential>,
}

pub struct Edges {
    pub queue: Arc<dyn Queue>,
    pub store: StoreClient,
    pub web: Arc<dyn Web>,
    pub own_hints: Arc<dyn Outlet>,
    /// Hosted apps' browsers are always on our gateways, wherever the operator's own hints go.
    pub hosted_hints: Arc<dyn Outlet>,
}

pub struct Worker {
    settings: Settings,
    queue: Arc<dyn Queue>,
    store: StoreClient,
    web: Arc<dyn Web>,
    own_hints: Batcher,
    hosted_hints: Batcher,
    holder: Holder,
    watcher: Watcher,
    flights: Flights,
    window: Arc<Window>,
    hosts: Hosts,
    /// One body at a time is parsed or compressed off the event loop.
    heavy_work: Semaphore,
    consuming: Health,
    /// Counts flights, parkings and unsent hints, so that shutdown can wait for them.
    tasks: TaskTracker,
    /// Start nothing new.
    stopping: CancellationToken,
    /// Give up what is running.
    abandoning: CancellationToken,
}

impl Worker {
    pub fn new(name: String, settings: Settings, edges: Edges) -> Arc<Self> {
        METRICS.concurrency.set(settings.concurrency as i64);
        Arc::new(Self {
            own_hints: Batcher::start(edges.own_hints),
            hosted_hints: Batcher::start(edges.hosted_hints),
            holder: Holder::new(name),
            watcher: Watcher::start(edges.store.clone()),
            flights: Flights::default(),
            window: Arc::new(Window::new(Prefetch::of(settings.concurrency).requests)),
            hosts: Hosts::default(),
            heavy_work: Semaphore::new(1),
            consuming: Health::new("the request queue"),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            abandoning: CancellationToken::new(),
            queue: edges.queue,
            store: edges.store,
            web: edges.web,
            settings,
        })
    }

    pub fn is_consuming(&self) -> bool {
        self.consuming.is_up()
    }

    pub fn report(&self) -> hosts::Report {
        self.hosts.report(|share| self.window.is_jammed(share))
    }

    /// Works until `stop`, and then shuts down in order.
    pub async fn run(self: Arc<Self>, stop: impl Future<Output = ()>) {
        let shutdown = async {
            stop.await;
            self.stopping.cancel();
            self.tasks.close();
            let _ = timeout(self.settings.drain, self.tasks.wait()).await;
            self.abandoning.cancel();
            let _ = timeout(LAST_WORDS, self.tasks.wait()).await;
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
    async fn consume(self: &Arc<Self>) {
        let (store, mut backoff) = (self.store.backend.health(), Backoff::default());
        let store_is_lost = || async {
            while !store.is_down() {
                store.until(false).await;
                sleep(STORE_GRACE).await;
            }
        };
        while !self.stopping.is_cancelled() {
            store.until(true).await;
            let consumer = Consumer {
                prefetch: Prefetch::of(self.settings.concurrency),
                on_ready: &|| self.consuming.set_up(),
                on_delivery: &|place, delivery| self.take(place, delivery),
                stop: &self.stopping,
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
            self.flights.drop_dead_waiters();
            backoff.wait().await;
        }
        std::future::pending().await
    }
}
