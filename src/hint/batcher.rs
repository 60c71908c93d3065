//! Hints go at once when idle and in batches under load, and their senders learn when they have gone.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::outlet::{Outlet, Refused};
use crate::{
    base::backoff::Backoff,
    ops::{
        health::{Health, Seldom},
        metrics::METRICS,
    },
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
        // No longer than the worker has waiters.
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
    let (mut last_cause, mut unsent) = (None, vec![&hints[..]]);
    let trying = async {
        let mut backoff = Backoff::default();
        while let Some(&some) = unsent.last() {
            match outlet.send(some).await {
                Ok(()) => {
                    METRICS.hints.inc_by(some.len() as u64);
                    unsent.pop();
                }
                Err(cause) if cause.is::<Refused>() => {
                    unsent.pop();
                    unsent.extend(narrow_down(some, &cause).into_iter().flatten());
                }
                Err(cause) => {
                    last_cause = Some(cause);
                    if is_probe {
                        backoff.wait().await
                    } else {
                        sleep(Duration::from_millis(fastrand::u64(100..300))).await
                    }
                }
            }
        }
    };
    // A probe holds up nobody, so it goes on until it is through. That also keeps copies of it from
    // piling up behind a RabbitMQ alarm.
    let sent = timeout(if is_probe { Duration::MAX } else { PERSISTENCE }, trying).await.context("no answer in 5 s");
    senders.into_iter().flatten().for_each(|then| then());
    sent.map_err(|silence| (last_cause.unwrap_or(silence), unsent.concat()))
}

/// A refusal does not say which channel it is for, so the halves are sent apart, and a hint is dropped only alone.
fn narrow_down<'a>(refused: &'a [Event], reason: &anyhow::Error) -> Option<[&'a [Event]; 2]> {
    static WARNING: Seldom = Seldom::new();
    let [hint] = refused else { return Some(refused.split_at(refused.len() / 2).into()) };
    METRICS.hints_dropped.inc();
    if WARNING.is_due() {
        tracing::warn!(channel = %hint.channel, %reason, "Pusher refused a hint");
    }
    None
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures_util::future::{BoxFuture, join_all};
    use parking_lot::Mutex;
    use tokio::sync::oneshot;

    use super::*;
    use crate::protocol::app::AppId;

    #[derive(Default)]
    struct Recorder {
        is_down: AtomicBool,
        calls: Mutex<Vec<Vec<String>>>,
    }

    impl Outlet for Recorder {
        fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>> {
            async move {
                sleep(Duration::from_millis(10)).await;
                let channels: Vec<_> = events.iter().map(|event| event.channel.to_string()).collect();
                anyhow::ensure!(!self.is_down.load(Ordering::Relaxed), "down");
                anyhow::ensure!(!channels.contains(&"bad".into()), Refused("no".into()));
                self.calls.lock().push(channels);
                Ok(())
            }
            .boxed()
        }

        fn name(&self) -> &'static str {
            "the recorder"
        }
    }

    /// Ends when every sender has been told to go on.
    async fn send_all(batcher: &Batcher, channels: impl IntoIterator<Item = impl ToString>) {
        let send = |channel: String| {
            let (then, told) = oneshot::channel();
            batcher.send(Event::hint(AppId::OWN, channel.try_into().unwrap()), || then.send(()).unwrap());
            told
        };
        assert!(
            join_all(channels.into_iter().map(|channel| send(channel.to_string()))).await.iter().all(Result::is_ok)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn one_hint_goes_at_once_and_many_go_in_full_batches() {
        let (outlet, began) = (Arc::new(Recorder::default()), Instant::now());
        let batcher = Batcher::start(outlet.clone());
        send_all(&batcher, ["first"]).await;
        assert_eq!(began.elapsed(), Duration::from_millis(10));
        send_all(&batcher, 0..250).await;
        assert_eq!(outlet.calls.lock().iter().map(Vec::len).collect::<Vec<_>>(), [1, 100, 100, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_hint_that_was_refused_is_dropped() {
        let outlet = Arc::new(Recorder::default());
        send_all(&Batcher::start(outlet.clone()), ["a", "bad", "c", "d", "e"]).await;
        let mut sent = outlet.calls.lock().concat();
        sent.sort();
        assert_eq!(sent, ["a", "c", "d", "e"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_holds_up_senders_once_and_their_hints_go_when_it_ends() {
        let (outlet, began) = (Arc::new(Recorder { is_down: true.into(), ..Recorder::default() }), Instant::now());
        let batcher = Batcher::start(outlet.clone());
        send_all(&batcher, ["a"]).await;
        send_all(&batcher, ["b"]).await;
        assert_eq!(began.elapsed(), PERSISTENCE);
        outlet.is_down.store(false, Ordering::Relaxed);
        sleep(Duration::from_secs(3)).await;
        assert_eq!(outlet.calls.lock().concat(), ["a", "b"]);
    }
}
