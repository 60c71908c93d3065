//! One fetch: its turns, attempts and redirects, all inside one timeout.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Worker,
    hop::Hop,
    hosts::{Host, Rule},
    job::Job,
    outcome::{Fetched, Outcome},
    window::Slot,
};
use crate::{
    base::{
        clock::{self, Millis},
        secret,
    },
    coordination::pause,
    fetch::{Answer, Blame, CallError, is_redirect},
    ops::metrics::{Counted, METRICS},
    policy::{self, retry},
    protocol::record::{Code, Failure, Head},
};

const MAX_REDIRECTS: usize = 10;

pub enum Ending {
    Fetched(Box<Outcome>),
    /// A redirect led to this host, which has no room.
    Jammed(Arc<str>),
    /// Everyone's timeout passed, or the worker is stopping, before it was this request's turn.
    NotStarted,
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self::Fetched(Box::new(Err(failure)))
    }
}

pub struct Errand<'a> {
    worker: &'a Worker,
    job: &'a Job,
    slot: Option<Slot>,
    /// The end of the first host's pause, which was read along with the lease.
    known_pause: Option<Millis>,
    /// The timeout runs from the first call, so waiting for a turn takes nothing from it.
    started: Option<(Instant, Counted)>,
}

impl<'a> Errand<'a> {
    pub fn new(worker: &'a Worker, job: &'a Job, slot: Slot, pause_end: Millis) -> Self {
        Self { worker, job, slot: Some(slot), known_pause: Some(pause_end), started: None }
    }

    pub async fn run(mut self, previous: Option<&Head>) -> Ending {
        let ending = self
            .follow_redirects(previous)
            .await
            .map_or_else(|ending| ending, |fetched| Ending::Fetched(Box::new(Ok(fetched))));
        if let Some((started, _)) = &self.started {
            METRICS.fetch_seconds.observe(started.elapsed().as_secs_f64());
        }
        ending
    }

    async fn follow_redirects(&mut self, previous: Option<&Head>) -> Result<Fetched, Ending> {
        let mut hop = Hop::first(self.job, &self.worker.settings.credentials)?;
        for _ in 0..=MAX_REDIRECTS {
            let (answer, rate_limited) = self.try_hard(&hop, previous).await?;
            if let Some(slot) = &mut self.slot {
                slot.answered = true;
            }
            if !is_redirect(answer.status, &answer.headers) {
                let not_modified = answer.status == 304 && !hop.validators(previous).is_empty();
                return Ok(Fetched {
                    redirected_to: hop.is_redirected().then(|| secret::bare_url(&hop.url)),
                    answer: *answer,
                    not_modified,
                    rate_limited,
                });
            }
            let from = hop.share.clone();
            hop = hop.follow(&answer)?;
            if hop.share != from {
                Box::pin(self.move_slot(&hop.share)).await?;
            }
        }
        Err(Code::TooManyRedirects.because(format!("The service redirected more than {MAX_REDIRECTS} times")).into())
    }

    /// Charges the flight to the host that it now waits for, not to the one that sent it there.
    async fn move_slot(&mut self, host: &Arc<str>) -> Result<(), Ending> {
        self.slot = None;
        self.slot = self.worker.window.try_slot(host);
        if self.slot.is_none() {
            self.slot =
                Some(self.worker.window.wait_in_place(host, false).await.ok_or_else(|| Ending::Jammed(host.clone()))?);
        }
        Ok(())
    }

    /// The last answer, and whether it asked for a pause that outlasts the timeout.
    async fn try_hard(&mut self, hop: &Hop<'_>, previous: Option<&Head>) -> Result<(Box<Answer>, bool), Ending> {
        let host = self.worker.hosts.get(hop);
        if !host.admits() {
            return Err(Code::CircuitOpen.because("The host has been failing, so it was not called").into());
        }
        let (mut attempts, mut may_renew_token) = (0, true);
        loop {
            let turn = self.take_turn(hop).await?;
            let (result, has_new_token) = self.attempt(hop, &host, previous, may_renew_token).await?;
            drop(turn);
            if has_new_token {
                may_renew_token = false;
                continue;
            }
            attempts += 1;
            let pause_end = result
                .as_ref()
                .ok()
                .and_then(|answer| policy::pause::asked_until(answer.status, &answer.headers, clock::now()));
            let delay = retry::delay(attempts, fastrand::f64());
            let may_retry = match (&result, pause_end) {
                (_, Some(until)) => Box::pin(self.pause(hop, &host, until)).await && attempts < retry::MAX_ATTEMPTS,
                (Ok(answer), _) if !retry::is_retriable(answer.status) => false,
                (Err(error), _) if error.blame != Blame::Connection => false,
                _ => attempts < retry::MAX_ATTEMPTS && delay < self.time_left() && host.spend_retry(),
            };
            if !may_retry {
                let outlasts = pause_end.is_some_and(|until| clock::until(until) >= self.time_left());
                return Ok((result.map_err(|error| error.failure)?, outlasts));
            }
            drop(result);
            METRICS.retries.inc();
            if pause_end.is_none() {
                Box::pin(sleep(delay)).await;
            }
        }
    }

    /// One call, and whether it was refused for a token that can be replaced.
    async fn attempt(
        &mut self,
        hop: &Hop<'_>,
        host: &Host,
        previous: Option<&Head>,
        may_renew_token: bool,
    ) -> Result<(Result<Box<Answer>, CallError>, bool), Failure> {
        let (web, began) = (&*self.worker.web, Instant::now());
        let mut call = Box::new(hop.call(hop.validators(previous), self.start() + self.worker.settings.timeout)?);
        let presented = match hop.credential {
            Some(credential) => Some(Box::pin(credential.present(&mut call, web)).await?),
            None => None,
        };
        METRICS.calls.inc();
        let mut result = web.call(*call).await.map(Box::new);
        host.note(&hop.url, result.as_ref().map(|answer| answer.status), began.elapsed());
        let (Some(presented), Ok(answer)) = (presented, &mut result) else { return Ok((result, false)) };
        presented.redact(answer);
        let has_new_token = answer.status == 401 && may_renew_token && presented.withdraw();
        Ok((result, has_new_token))
    }

    fn start(&mut self) -> Instant {
        let (started, _) = self.started.get_or_insert_with(|| {
            let now = clock::now();
            let waited =
                self.worker.flights.greatest(self.job.digest, |waiter| now.saturating_sub(waiter.ask.asked_at));
            METRICS.queue_wait_seconds.observe(Duration::from_millis(waited).as_secs_f64());
            (Instant::now(), Counted::new(&METRICS.in_flight))
        });
        *started
    }

    fn time_left(&self) -> Duration {
        self.worker
            .settings
            .timeout
            .saturating_sub(self.started.as_ref().map_or(Duration::ZERO, |(started, _)| started.elapsed()))
    }

    /// Tells every worker of a pause, and whether it ends in time for another attempt.
    async fn pause(&self, hop: &Hop<'_>, host: &Host, until: Millis) -> bool {
        host.note_pause(until);
        pause::extend(&self.worker.store, &pause::key(&self.worker.store, hop.caller()), until).await;
        clock::until(until) < self.time_left()
    }

    /// Waits until the service's pause and the operator's limits allow a call.
    async fn take_turn(&mut self, hop: &Hop<'_>) -> Result<Option<OwnedSemaphorePermit>, Ending> {
        let (pause_end, rule) = (self.known_pause.take(), Rule::find(&self.worker.settings.host_rules, &hop.url));
        if rule.is_none() && pause_end.is_some_and(|end| end <= clock::now()) {
            return Ok(None);
        }
        let waiting = Box::pin(async {
            let Some((started, _)) = &self.started else {
                return tokio::select! {
                    biased;
                    turn = self.wait_for_turn(hop, rule) => turn,
                    () = self.worker.stopping.cancelled() => Err(Ending::NotStarted),
                    () = self.everyone_has_left() => Err(Ending::NotStarted),
                };
            };
            let turn = timeout_at(*started + self.worker.settings.timeout, self.wait_for_turn(hop, rule)).await;
            turn.map_err(|_| Code::RateLimited.because("The host's limits gave no turn before the timeout"))?
        });
        waiting.await
    }

    async fn wait_for_turn(&self, hop: &Hop<'_>, rule: Option<&Rule>) -> Result<Option<OwnedSemaphorePermit>, Ending> {
        let store = &self.worker.store;
        let key = pause::key(store, hop.caller());
        let mut turn = None;
        loop {
            let paused_for = clock::until(pause::end(store, &key).await);
            if paused_for.is_zero() {
                match (turn.take(), rule) {
                    // The pause is read again afterwards, since one may have begun meanwhile.
                    (None, Some(rule)) => turn = Some(rule.take_turn(store).await),
                    (turn, _) => return Ok(turn.flatten()),
                }
            } else if paused_for >= self.time_left() {
                return Err(Code::RateLimited
                    .because(format!("The service asked not to be called for another {} s", paused_for.as_secs()))
                    .into());
            } else {
                // A paused caller must not hold a turn that other callers could use.
                turn = None;
                sleep(paused_for + Duration::from_millis(fastrand::u64(1..50))).await;
            }
        }
    }

    async fn everyone_has_left(&self) {
        let patience = || clock::until(self.worker.flights.greatest(self.job.digest, |waiter| waiter.ask.deadline));
        while !patience().is_zero() {
            sleep(patience()).await;
        }
    }
}
