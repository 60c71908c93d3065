//! What a worker knows of each host: the operator's limits, its health, and its figures.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

use super::{hop::Hop, job::Job};
use crate::{
    backend::store::StoreClient,
    base::clock::{self, Millis},
    coordination::rate::SharedRate,
    fetch::{Blame, CallError},
    ops::metrics::{Counted, METRICS},
    policy::{breaker::Breaker, retry},
    protocol::record::{Code, Failure},
};

const HOSTS_KEPT: usize = 4096;
const HOSTS_REPORTED: usize = 50;
const FAILURES_KEPT: usize = 20;

/// A `[hosts]` entry of the configuration file.
pub struct Rule {
    pub rate: Option<SharedRate>,
    pub calls: Option<Arc<Semaphore>>,
}

impl Rule {
    /// An entry with the port comes before one without.
    pub fn find<'a>(rules: &'a HashMap<String, Arc<Self>>, url: &Url) -> Option<&'a Self> {
        if rules.is_empty() {
            return None;
        }
        let host = url.host_str()?.trim_end_matches('.');
        rules.get(&format!("{host}:{}", url.port_or_known_default()?)).or_else(|| rules.get(host)).map(Arc::as_ref)
    }

    /// The rate comes last, so that turns are not saved up behind slow calls and then spent together.
    pub async fn take_turn(&self, store: &StoreClient) -> Option<OwnedSemaphorePermit> {
        let permit = match &self.calls {
            Some(calls) => calls.clone().acquire_owned().await.ok(),
            None => None,
        };
        if let Some(rate) = &self.rate {
            rate.take_turn(store).await;
        }
        permit
    }
}

pub struct Hosts {
    known: Mutex<LruCache<Arc<str>, Arc<Host>>>,
    failures: Mutex<VecDeque<FailureReport>>,
}

pub struct Host {
    name: Arc<str>,
    share: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    breaker: Breaker,
    counted_open: Option<Counted>,
    retries: retry::Budget,
    figures: Figures,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Figures {
    calls: u64,
    errors: u64,
    total_ms: f64,
    paused_until: Option<Millis>,
}

#[derive(Default, Serialize)]
pub struct Report {
    hosts: Vec<HostReport>,
    failures: Vec<FailureReport>,
}

#[derive(Serialize)]
struct HostReport {
    host: Arc<str>,
    in_flight: usize,
    breaker: &'static str,
    jammed: bool,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Clone, Serialize)]
struct FailureReport {
    at: Millis,
    host: Arc<str>,
    url: String,
    error: Code,
    message: String,
}

impl Default for Hosts {
    fn default() -> Self {
        Self { known: Mutex::new(LruCache::new(HOSTS_KEPT)), failures: Mutex::default() }
    }
}

impl Hosts {
    /// A fetch holds this for as long as it is active on the host.
    pub(super) fn get(&self, hop: &Hop) -> Arc<Host> {
        let mut known = self.known.lock();
        known.get(&hop.host).cloned().unwrap_or_else(|| {
            let host = Arc::new(Host { name: hop.host.clone(), share: hop.share.clone(), state: Mutex::default() });
            known.insert(hop.host.clone(), host.clone());
            host
        })
    }

    pub(super) fn note_failure(&self, job: &Job, failure: &Failure) {
        let url = job.bare_url();
        tracing::warn!(url, error = <&str>::from(failure.code), cause = failure.message, key = %job.digest, "fetch failed");
        METRICS.failures.inc();
        let mut failures = self.failures.lock();
        failures.truncate(FAILURES_KEPT - 1);
        failures.push_front(FailureReport {
            at: clock::now(),
            host: job.host.clone(),
            url,
            error: failure.code,
            message: failure.message.clone(),
        });
    }

    /// The hosts in trouble, and then the busiest.
    pub(super) fn report(&self, is_jammed: impl Fn(&str) -> bool) -> Report {
        let now = clock::now();
        let describe = |host: &Arc<Host>| {
            let (jammed, state) = (is_jammed(&host.share), host.state.lock());
            let figures =
                Figures { paused_until: state.figures.paused_until.filter(|until| *until > now), ..state.figures };
            HostReport {
                host: host.name.clone(),
                in_flight: Arc::strong_count(host) - 1,
                breaker: if state.breaker.is_open() { "open" } else { "closed" },
                jammed,
                figures,
            }
        };
        let mut hosts: Vec<_> = self.known.lock().iter().map(|(_, host)| describe(host)).collect();
        hosts.sort_by_key(|host| {
            std::cmp::Reverse((
                host.jammed,
                host.breaker == "open" || host.figures.paused_until.is_some(),
                host.figures.calls,
            ))
        });
        hosts.truncate(HOSTS_REPORTED);
        Report { hosts, failures: self.failures.lock().iter().cloned().collect() }
    }
}

impl Host {
    /// Asked once a fetch, however many attempts follow.
    pub fn admits(&self) -> bool {
        let mut state = self.state.lock();
        state.retries.earn();
        state.breaker.admits(clock::now())
    }

    pub fn spend_retry(&self) -> bool {
        let mut state = self.state.lock();
        !state.breaker.is_open() && state.retries.spend()
    }

    pub fn note(&self, url: &Url, result: Result<u16, &CallError>, took: Duration) {
        let State { breaker, counted_open, figures, .. } = &mut *self.state.lock();
        figures.calls += 1;
        figures.errors += u64::from(!matches!(result, Ok(..400)));
        figures.total_ms += took.as_secs_f64() * 1000.0;
        match result {
            Ok(..500) => breaker.succeeded(),
            Err(CallError { blame: Blame::Nobody, .. }) => {}
            _ => breaker.failed(url.as_str(), clock::now()),
        }
        if breaker.is_open() != counted_open.is_some() {
            *counted_open = breaker.is_open().then(|| Counted::new(&METRICS.breakers_open));
            tracing::info!(host = &*self.name, open = breaker.is_open(), "circuit breaker changed");
        }
    }

    pub fn note_pause(&self, until: Millis) {
        METRICS.pauses.inc();
        let paused_until = &mut self.state.lock().figures.paused_until;
        *paused_until = Some(until).max(*paused_until);
    }
}
