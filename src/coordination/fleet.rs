//! What every process is doing. Workers have no inbound port on Heroku, so they report through
//! the bus, and only when asked, so that an idle fleet stays idle.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    backend::{
        bus::{self, Topic},
        choice::Backend,
    },
    base::clock::{self, Millis},
    ops::{health::Health, metrics::METRICS},
};

/// How long an asker waits for reports. One that comes later shows the next time.
const GATHERING: Duration = Duration::from_millis(250);
const FORGET_AFTER: Millis = 7000;

/// What a worker has seen of hosts and failures.
pub type Sightings = Box<dyn Fn() -> Value + Send + Sync>;

pub struct Fleet {
    pub name: String,
    role: &'static str,
    started_at: Millis,
    sightings: Sightings,
    backend: Backend,
    heard: Mutex<BTreeMap<String, (Millis, Value)>>,
}

impl Fleet {
    pub fn new(name: String, role: &'static str, sightings: Sightings, backend: Backend) -> Arc<Self> {
        Arc::new(Self { name, role, started_at: clock::now(), sightings, backend, heard: Mutex::default() })
    }

    /// Never ends. A gateway also `collects` the others' reports.
    pub async fn take_part(self: &Arc<Self>, collects: bool, is_ready: impl Fn() -> bool) {
        let (bus, asked, health) = (&*self.backend.bus, Arc::new(Notify::new()), Health::quiet());
        let answering = async {
            loop {
                asked.notified().await;
                let _ = self.publish(Topic::Reports, &self.report(is_ready())).await;
                sleep(GATHERING).await;
            }
        };
        let (fleet, ask) = (self.clone(), asked.clone());
        let collecting = async {
            if collects {
                bus::subscribe(bus, Topic::Reports, &health, Arc::new(move |body| fleet.hear(body))).await;
            }
        };
        let listening = bus::subscribe(bus, Topic::RollCall, &health, Arc::new(move |_| ask.notify_one()));
        tokio::join!(listening, answering, collecting);
    }

    pub async fn gather(&self, is_ready: bool) -> Vec<Value> {
        if self.backend.is_shared
            && matches!(timeout(GATHERING, self.publish(Topic::RollCall, &json!({}))).await, Ok(Ok(())))
        {
            sleep(GATHERING).await;
        }
        let mut heard = self.heard.lock();
        heard.insert(self.name.clone(), (clock::now(), self.report(is_ready)));
        heard.values().filter(|(at, _)| clock::now() < at + FORGET_AFTER).map(|(_, report)| report.clone()).collect()
    }

    fn hear(&self, body: &[u8]) {
        let (report, now): (Value, _) = (serde_json::from_slice(body).unwrap_or_default(), clock::now());
        let mut heard = self.heard.lock();
        heard.retain(|_, (at, _)| now < *at + FORGET_AFTER);
        if let Some(name) = report["id"].as_str() {
            heard.insert(name.into(), (now, report));
        }
    }

    async fn publish(&self, topic: Topic, message: &Value) -> anyhow::Result<()> {
        self.backend.bus.publish(topic, &[serde_json::to_vec(message)?]).await
    }

    fn report(&self, is_ready: bool) -> Value {
        let seen = (self.sightings)();
        json!({
            "id": self.name, "role": self.role, "version": env!("CARGO_PKG_VERSION"),
            "started_at": self.started_at, "reported_at": clock::now(), "ready": is_ready,
            "concurrency": METRICS.concurrency.get(), "unacknowledged": METRICS.unacknowledged.get(),
            "fetching": METRICS.in_flight.get(), "sockets": METRICS.sockets.get(),
            "requests": METRICS.requests.get(), "calls": METRICS.calls.get(), "saved": METRICS.calls_saved.get(),
            "failed": METRICS.failures.get(), "hints": METRICS.hints.get(),
            "hosts": seen["hosts"], "failures": seen["failures"],
        })
    }
}
