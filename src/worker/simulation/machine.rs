//! One worker, and its wires to the world. A fault stops all that passes along them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::world::{Called, World};
use crate::{
    backend::{
        queue::{Backlog, Consumer, Message, Queue, QueueId},
        store::{Command, Reply, Store, StoreClient, Unavailable},
    },
    fetch::call::{Answer, Call, CallError, Web},
    hint::outlet::Outlet,
    ops::health::Health,
    policy::admission::most_calls,
    protocol::event::Event,
    resources::ledger::Ledger,
    worker::{Edges, Settings, Worker},
};

/// RabbitMQ takes a connection for dead after missing its heartbeats for up to this long.
const HEARTBEATS_MISSED: Duration = Duration::from_secs(15);
const FOR_EVER: Duration = Duration::from_secs(86_400);

pub struct Machine {
    wires: Arc<Wires>,
    running: JoinHandle<()>,
}

struct Wires {
    world: Arc<World>,
    machine: usize,
    stopped_until: watch::Sender<Instant>,
}

impl Machine {
    pub fn start(world: &Arc<World>, concurrency: usize) -> Self {
        let faults = &mut world.ledger.lock().faults;
        let machine = faults.len();
        faults.push(Vec::new());
        let wires =
            Arc::new(Wires { world: world.clone(), machine, stopped_until: watch::Sender::new(Instant::now()) });
        let settings = Settings {
            concurrency,
            calls: most_calls(concurrency),
            timeout: Duration::from_secs(60),
            drain: Duration::ZERO,
            host_rules: HashMap::new(),
            credentials: HashMap::new(),
        };
        let edges = Edges {
            queue: wires.clone(),
            store: StoreClient { names: world.store.names.clone(), backend: wires.clone() },
            web: wires.clone(),
            own_hints: wires.clone(),
            hosted_hints: wires.clone(),
            ledger: Ledger::new(128 << 20),
        };
        let worker = Worker::new(format!("worker-{machine}"), settings, edges);
        Self { wires, running: tokio::spawn(worker.run(std::future::pending())) }
    }

    pub fn is_running(&self) -> bool {
        // Its timers ran on while it was frozen, so it needs a moment to send the hints that they gave up on.
        self.wires.stopped_until.borrow().elapsed() > Duration::from_secs(1)
    }

    pub fn freeze(&self, time: Duration) {
        let now = Instant::now();
        self.wires.stopped_until.send_replace(now + time);
        self.wires.world.ledger.lock().faults[self.wires.machine].push(now..now + time);
    }

    pub fn crash(self) {
        self.freeze(FOR_EVER);
        self.running.abort();
    }
}

impl Wires {
    async fn until_running(&self) {
        let stopped_until = || *self.stopped_until.borrow();
        while stopped_until() > Instant::now() {
            sleep_until(stopped_until()).await;
        }
    }

    /// A fault may strike before the other side acts, or between that and its reply.
    async fn round_trip<F: Future>(&self, act: impl FnOnce() -> F) -> F::Output {
        let way = || async {
            sleep(Duration::from_millis(fastrand::u64(..5))).await;
            self.until_running().await;
        };
        way().await;
        let reply = act().await;
        way().await;
        reply
    }
}

impl Queue for Wires {
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error> {
        let given_up = async {
            let is_long = |until: &Instant| *until > Instant::now() + HEARTBEATS_MISSED;
            self.stopped_until.subscribe().wait_for(is_long).await.unwrap();
            sleep(HEARTBEATS_MISSED).await;
            anyhow!("missed heartbeats")
        };
        async move {
            self.until_running().await;
            tokio::select! {
                biased;
                cause = given_up => cause,
                cause = self.world.queue.consume(consumer) => cause,
            }
        }
        .boxed()
    }

    fn publish<'a>(&'a self, place: QueueId, message: &'a Message) -> BoxFuture<'a, Result<()>> {
        self.round_trip(move || self.world.queue.publish(place, message)).boxed()
    }

    fn reject<'a>(&'a self, outline: &'a [u8], reason: &'a str) -> BoxFuture<'a, Result<()>> {
        self.world.queue.reject(outline, reason)
    }

    fn name(&self) -> &'static str {
        "the simulated queue"
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>> {
        self.world.queue.backlog()
    }
}

impl Store for Wires {
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>> {
        self.round_trip(move || self.world.store.backend.run(commands)).boxed()
    }

    fn health(&self) -> &Health {
        self.world.store.backend.health()
    }

    fn item_limit(&self) -> usize {
        self.world.store.backend.item_limit()
    }

    fn name(&self) -> &'static str {
        "the simulated store"
    }
}

/// Every URL answers with itself.
impl Web for Wires {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>> {
        let answer = move || async move {
            let url: usize = call.url.path()[1..].parse().unwrap();
            self.world.ledger.lock().calls.push(Called { url, machine: self.machine, at: Instant::now() });
            sleep(self.world.latencies[url]).await;
            Ok(Answer { status: 200, body: call.url.to_string().into(), ..Answer::default() })
        };
        self.round_trip(answer).boxed()
    }
}

impl Outlet for Wires {
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>> {
        let tell = move || async move {
            for event in events {
                self.world.hear(&event.channel).await;
            }
            Ok(())
        };
        self.round_trip(tell).boxed()
    }

    fn name(&self) -> &'static str {
        "the simulated gateway"
    }
}
