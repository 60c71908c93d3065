//! The calls of one fetch, each with its turn and its retries. The timeout runs from the first of them.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    hop::Hop,
    turn::{Turn, Turns},
};
use crate::{
    base::clock::{self, Millis},
    coordination::pause,
    fetch::{
        call::{Answer, Blame, CallError, Web},
        credentials::{credential::Presented, redact::Secrets},
    },
    ops::metrics::{Counted, METRICS},
    policy::{self, retry},
    protocol::record::{Code, Failure, Head},
    worker::{
        admission::hosts::{Host, Hosts},
        flight::flights::Flight,
    },
};

/// What every fetch of a worker calls through.
pub struct Means {
    pub web: Arc<dyn Web>,
    pub hosts: Arc<Hosts>,
    pub turns: Turns,
    pub timeout: Duration,
    pub stopping: CancellationToken,
}

pub enum NoAnswer {
    Failed(Failure),
    /// Everyone's timeout passed, or the worker is stopping, before it was this fetch's turn.
    NotStarted,
}

impl From<Failure> for NoAnswer {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct Attempts<'a> {
    means: &'a Means,
    flight: &'a Flight,
    previous: Option<&'a Head>,
    /// The end of the first caller's pause, which was read along with the lease.
    known_pause: Option<Millis>,
    started: Option<(Instant, Counted)>,
    /// Of the credential as it was last presented.
    pub secrets: Secrets,
}

type Called = Result<Box<Answer>, CallError>;

impl<'a> Attempts<'a> {
    pub fn new(means: &'a Means, flight: &'a Flight, previous: Option<&'a Head>, pause_end: Millis) -> Self {
        Self { means, flight, previous, known_pause: Some(pause_end), started: None, secrets: Secrets::default() }
    }

    /// The last answer, and whether it was a refusal for a rate limit that could not be waited out.
    pub async fn call_with_retries(&mut self, hop: &Hop<'_>) -> Result<(Box<Answer>, bool), NoAnswer> {
        let (host, caller) = (self.means.hosts.get(&hop.party), hop.party.caller);
        let refusal = || Code::CircuitOpen.because("The host has been failing, so it was not called").into();
        let is_probe = host.is_open(caller);
        if is_probe && !host.admits(caller) {
            return Err(refusal());
        }
        host.earn_retry();
        let (mut attempts, mut may_renew_token) = (0, true);
        loop {
            let turn = self.take_turn(hop, &host).await?;
            // A breaker may have opened during the wait.
            if attempts == 0 && !is_probe && !host.admits(caller) {
                return Err(refusal());
            }
            let (called, presented) = self.call(hop, &host, turn).await?;
            let is_unauthorized = called.as_ref().is_ok_and(|answer| answer.status == 401);
            if is_unauthorized
                && std::mem::take(&mut may_renew_token)
                && presented.is_some_and(|token| token.withdraw())
            {
                continue;
            }
            attempts += 1;
            let asked = |answer: &Answer| {
                policy::pause::asked_until(answer.status, &answer.headers, &answer.body, clock::now())
            };
            let (pause_end, delay) = (called.as_deref().ok().and_then(asked), retry::delay(attempts, fastrand::f64()));
            let is_paused = pause_end.is_some_and(|until| until > clock::now());
            let outlasts = pause_end.is_some_and(|until| clock::until(until) >= self.time_left());
            if let Some(until) = pause_end.filter(|_| is_paused) {
                host.note_pause(until);
                let store = &self.means.turns.store;
                Box::pin(pause::extend(store, &pause::key(store, caller), until)).await;
            }
            let is_retriable =
                called.as_ref().map_or_else(|error| error.is_retriable, |answer| retry::is_retriable(answer.status));
            let may_retry = attempts < retry::MAX_ATTEMPTS
                && if is_paused {
                    !outlasts
                } else {
                    (is_retriable || pause_end.is_some()) && delay < self.time_left() && host.spend_retry(caller)
                };
            if !may_retry {
                let answer = called.map_err(|error| error.failure)?;
                // A plain 403 would say that the answer is gone.
                let is_rate_limited = outlasts || pause_end.is_some() && answer.status == 403;
                return Ok((answer, is_rate_limited));
            }
            drop(called);
            METRICS.retries.inc();
            if !is_paused {
                Box::pin(sleep(delay)).await;
            }
        }
    }

    async fn call<'h>(
        &mut self,
        hop: &Hop<'h>,
        host: &Host,
        mut turn: Turn,
    ) -> Result<(Called, Option<Presented<'h>>), Failure> {
        let (web, began) = (&*self.means.web, Instant::now());
        let mut call = Box::new(hop.call(hop.validators(self.previous), self.start() + self.means.timeout)?);
        let presented = match hop.credential {
            Some(credential) => Some(Box::pin(credential.present(&mut call, web)).await?),
            None => None,
        };
        presented.iter().for_each(|presented| self.secrets = presented.secrets());
        hop.add_cookies(&mut call);
        METRICS.calls.inc();
        let called = tokio::select! {
            biased;
            called = web.call(*call) => called.map(Box::new),
            () = turn.slot.taken_back() => {
                Err(Blame::Nobody.of(Code::Overloaded.because("The service was silent, and the worker needed the call's connection")))
            }
        };
        turn.slot.is_answered = called.is_ok();
        host.note(&hop.url, hop.party.caller, called.as_ref().map(|answer| answer.status), began.elapsed());
        Ok((called, presented))
    }

    async fn take_turn(&mut self, hop: &Hop<'_>, host: &Host) -> Result<Turn, NoAnswer> {
        let turns = &self.means.turns;
        if let Some(turn) = self.known_pause.take().and_then(|pause_end| turns.try_take(hop, pause_end)) {
            return Ok(turn);
        }
        let waiting = async {
            let taking = turns.take(hop, host.has_answered_lately(), || self.time_left());
            if self.started.is_some() {
                let turn = timeout(self.time_left(), taking).await;
                return Ok(
                    turn.map_err(|_| Code::RateLimited.because("The host's limits gave no turn before the timeout"))??
                );
            }
            tokio::select! {
                biased;
                () = self.flight.deserted() => Err(NoAnswer::NotStarted),
                turn = taking => Ok(turn?),
                () = self.means.stopping.cancelled() => Err(NoAnswer::NotStarted),
            }
        };
        Box::pin(waiting).await
    }

    fn start(&mut self) -> Instant {
        let (started, _) = self.started.get_or_insert_with(|| {
            let now = clock::now();
            let waited = self.flight.greatest(|ask| now.saturating_sub(ask.asked_at));
            METRICS.queue_wait_seconds.observe(Duration::from_millis(waited).as_secs_f64());
            self.flight.note_call();
            (Instant::now(), Counted::new(&METRICS.in_flight))
        });
        *started
    }

    pub fn elapsed(&self) -> Option<Duration> {
        self.started.as_ref().map(|(started, _)| started.elapsed())
    }

    fn time_left(&self) -> Duration {
        self.means.timeout.saturating_sub(self.elapsed().unwrap_or_default())
    }
}
