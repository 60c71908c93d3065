//! What every process is doing. Workers have no inbound port on Heroku, so they report through
//! RabbitMQ, and only when asked, so that an idle fleet stays idle.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lapin::BasicProperties;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    amqp::{Amqp, Outgoing, topology},
    clock::{self, Millis},
    metrics::METRICS,
    outage::Health,
    worker::Worker,
};

const ASK: &str = "ask";
const REPORT: &str = "report";
/// How long an asker waits for reports. One that comes later shows the next time.
const GATHERING: Duration = Duration::from_millis(250);
const FORGET_AFTER: Millis = 7000;

pub struct Fleet {
    pub name: String,
    role: &'static str,
    started_at: Millis,
    worker: Option<Arc<Worker>>,
    amqp: Option<Arc<Amqp>>,
    heard: Mutex<BTreeMap<String, (Millis, Value)>>,
}

impl Fleet {
    pub fn new(name: String, role: &'static str, worker: Option<Arc<Worker>>, amqp: Option<Arc<Amqp>>) -> Self {
        Self { name, role, started_at: clock::now(), worker, amqp, heard: Mutex::default() }
    }

    /// Never ends. A gateway also `collects` the others' reports.
    pub async fn take_part(&self, collects: bool, is_ready: impl Fn() -> bool) {
        let Some(amqp) = &self.amqp else { return std::future::pending().await };
        let (exchange, asked, health) = (topology::fleet(&amqp.names), Notify::new(), Health::quiet());
        let answering = async {
            loop {
                asked.notified().await;
                let _ = self.publish(REPORT, &self.report(is_ready())).await;
                sleep(GATHERING).await;
            }
        };
        let collecting = async {
            if collects {
                amqp.subscribe(&exchange, REPORT, &health, |body| self.hear(body)).await;
            }
        };
        tokio::join!(amqp.subscribe(&exchange, ASK, &health, |_| asked.notify_one()), answering, collecting);
    }

    pub async fn gather(&self, is_ready: bool) -> Vec<Value> {
        if let Ok(Ok(true)) = timeout(GATHERING, self.publish(ASK, &json!({}))).await {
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

    /// False if there is nobody else to tell.
    async fn publish(&self, key: &str, message: &Value) -> anyhow::Result<bool> {
        let Some(amqp) = &self.amqp else { return Ok(false) };
        let (exchange, body) = (&topology::fleet(&amqp.names), &serde_json::to_vec(message)?);
        amqp.publish(Outgoing { exchange, key, body, properties: BasicProperties::default() }).await.map(|()| true)
    }

    fn report(&self, is_ready: bool) -> Value {
        let seen = json!(self.worker.as_ref().map(|worker| worker.report()).unwrap_or_default());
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
