//! Hints go at once when idle and in batches under load, and their senders learn when they have gone.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::outlet::Outlet;
use crate::{
    base::backoff::Backoff,
    ops::{health::Health, metrics::METRICS},
    protocol::{event::Event, pusher::MAX_CHANNELS},
};

const CALLS_AT_ONCE: usize = 16;
/// How long a hint waits for company while another call is under way.
const LINGER: Duration = Duration::from_millis(5);
/// How long a batch is tried, and holds up its requests, before hints count as down.
const PERSISTENCE: Duration = Duration::from_secs(5);
/// Hints kept for the end of an outage. The oldest go first: their pages have polled by now.
const OUTAGE_BACKLOG: usize = 20_000;

type Sent = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Batcher(mpsc::UnboundedSender<(Event, Sent)>);

impl Batcher {
    /// Starts one task, which ends when the last clone is dropped.
    pub fn start(outlet: Arc<dyn Outlet>) -> Self {
        // No longer than the worker's window, as each hint holds a delivery.
        let (sender, inbox) = mpsc::unbounded_channel();
        tokio::spawn(run(outlet, inbox));
        Self(sender)
    }

    /// Calls `then` once the hint is sent, or at once while hints are known to be down. Waiting out
    /// an outage would stop all fetching, and a page's fallback poll covers a missing hint.
    pub fn send(&self, hint: Event, then: impl FnOnce() + Send + 'static) {
        let _ = self.0.send((hint, Box::new(then)));
    }
}

async fn run(outlet: Arc<dyn Outlet>, mut inbox: mpsc::UnboundedReceiver<(Event, Sent)>) {
    let health = Health::new(outlet.name());
    let mut waiting: VecDeque<(Event, Option<Sent>)> = VecDeque::new();
    let (mut calls, mut arrived, mut last_call) = (FuturesUnordered::new(), Vec::new(), Instant::now());
    loop {
        let is_down = health.is_down();
        let may_call = |calls: usize| calls < if is_down { 1 } else { CALLS_AT_ONCE };
        while !waiting.is_empty()
            && may_call(calls.len())
            && (calls.is_empty() || waiting.len() >= MAX_CHANNELS || last_call.elapsed() >= LINGER)
        {
            let batch = waiting.drain(..waiting.len().min(MAX_CHANNELS)).collect();
            calls.push(deliver(&*outlet, batch, is_down).boxed());
            last_call = Instant::now();
        }
        tokio::select! {
            biased;
            Some(result) = calls.next() => match result {
                Ok(()) => health.set_up(),
                Err((cause, unsent)) => {
                    health.set_down(cause);
                    unsent.into_iter().for_each(|hint| waiting.push_front((hint, None)));
                    waiting.iter_mut().filter_map(|(_, then)| then.take()).for_each(|then| then());
                }
            },
            count = inbox.recv_many(&mut arrived, 1024) => {
                if count == 0 {
                    return;
                }
                for (hint, then) in arrived.drain(..) {
                    waiting.push_back((hint, if is_down { then(); None } else { Some(then) }));
                }
            }
            () = async { sleep_until(last_call + LINGER).await }, if !waiting.is_empty() && may_call(calls.len()) => {}
        }
        if health.is_down() && waiting.len() > OUTAGE_BACKLOG {
            METRICS.hints_dropped.inc_by(waiting.drain(..waiting.len() - OUTAGE_BACKLOG).count() as u64);
        }
    }
}

/// Gives back the hints if they could not be sent.
async fn deliver(
    outlet: &dyn Outlet,
    batch: Vec<(Event, Option<Sent>)>,
    is_probe: bool,
) -> Result<(), (anyhow::Error, Vec<Event>)> {
    let (mut hints, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    hints.sort_unstable_by(|left, right| (&left.channel, left.app.0).cmp(&(&right.channel, right.app.0)));
    hints.dedup();
    let mut last_cause = None;
    let trying = async {
        let mut backoff = Backoff::default();
        while let Err(cause) = outlet.send(&hints).await {
            last_cause = Some(cause);
            if is_probe {
                backoff.wait().await
            } else {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await
            }
        }
    };
    // A probe holds up nobody, so it goes on until it is through. That also keeps copies of it from
    // piling up behind a RabbitMQ alarm.
    let sent = timeout(if is_probe { Duration::MAX } else { PERSISTENCE }, trying).await.context("no answer in 5 s");
    senders.into_iter().flatten().for_each(|then| then());
    match sent {
        Ok(()) => {
            METRICS.hints.inc_by(hints.len() as u64);
            Ok(())
        }
        Err(silence) => Err((last_cause.unwrap_or(silence), hints)),
    }
}
