//! All that a worker knows of each host and its callers: their breakers, retries and figures.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use url::Url;

use crate::{
    base::clock::{self, Millis},
    fetch::call::{Blame, CallError},
    ops::{
        metrics::{Counted, METRICS},
        report::{Figures, HostReport},
    },
    policy::{
        breaker::{Breaker, Failed},
        retry,
    },
    protocol::{key::Digest, party::Party},
};

const HOSTS_KEPT: usize = 8192;
const CALLERS_KEPT: usize = 64;
/// A host that has answered this lately is taken to be healthy.
const LATELY: Millis = 60_000;

pub struct Hosts(Mutex<LruCache<Arc<str>, Arc<Host>>>);

pub struct Host {
    name: Arc<str>,
    share: Arc<str>,
    state: Mutex<State>,
}

struct State {
    breaker: Watched,
    /// Only those that have had a failure.
    callers: LruCache<Digest, Watched>,
    retries: retry::Budget,
    figures: Figures,
}

/// A breaker, which is counted and logged when it opens and closes.
#[derive(Default)]
struct Watched(Breaker, Option<Counted>);

impl Default for Hosts {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(HOSTS_KEPT)))
    }
}

impl Hosts {
    /// A fetch holds this for as long as it is active on the host.
    pub fn get(&self, party: &Party) -> Arc<Host> {
        let mut known = self.0.lock();
        known.get(&party.host).cloned().unwrap_or_else(|| {
            let state = State {
                breaker: Watched::default(),
                callers: LruCache::new(CALLERS_KEPT),
                retries: retry::Budget::default(),
                figures: Figures::default(),
            };
            let host =
                Arc::new(Host { name: party.host.clone(), share: party.share.clone(), state: Mutex::new(state) });
            known.insert(party.host.clone(), host.clone());
            host
        })
    }

    pub fn has_answered_lately(&self, party: &Party) -> bool {
        self.0.lock().peek(&party.host).is_some_and(|host| host.has_answered_lately())
    }

    pub fn report(&self, is_jammed: impl Fn(&str) -> bool) -> Vec<HostReport> {
        let describe = |host: &Arc<Host>| {
            let (jammed, state) = (is_jammed(&host.share), host.state.lock());
            let is_open = state.breaker.0.is_open() || state.callers.iter().any(|(_, caller)| caller.0.is_open());
            HostReport {
                host: host.name.clone(),
                in_flight: Arc::strong_count(host) - 1,
                breaker: if is_open { "open" } else { "closed" },
                jammed,
                figures: Figures {
                    paused_until: state.figures.paused_until.filter(|until| *until > clock::now()),
                    ..state.figures
                },
            }
        };
        self.0.lock().iter().map(|(_, host)| describe(host)).collect()
    }
}

impl State {
    fn breakers(&mut self, caller: Digest) -> impl Iterator<Item = &mut Breaker> {
        [&mut self.breaker].into_iter().chain(self.callers.get_mut(&caller)).map(|watched| &mut watched.0)
    }
}

impl Host {
    pub fn is_open(&self, caller: Digest) -> bool {
        self.state.lock().breakers(caller).any(|breaker| breaker.is_open())
    }

    /// While a breaker is open, a yes makes this call its probe.
    pub fn admits(&self, caller: Digest) -> bool {
        let (mut state, now) = (self.state.lock(), clock::now());
        let admits = state.breakers(caller).all(|breaker| breaker.admits(now));
        state.breakers(caller).filter(|_| admits).for_each(|breaker| breaker.call_begins(now));
        admits
    }

    pub fn has_answered_lately(&self) -> bool {
        clock::now() < self.state.lock().breaker.0.succeeded_at() + LATELY
    }

    pub fn earn_retry(&self) {
        self.state.lock().retries.earn();
    }

    pub fn spend_retry(&self, caller: Digest) -> bool {
        !self.is_open(caller) && self.state.lock().retries.spend()
    }

    pub fn note(&self, url: &Url, caller: Digest, result: Result<u16, &CallError>, took: std::time::Duration) {
        let (State { breaker, callers, figures, .. }, now) = (&mut *self.state.lock(), clock::now());
        figures.calls += 1;
        figures.errors += u64::from(!matches!(result, Ok(..400)));
        figures.total_ms += took.as_secs_f64() * 1000.0;
        let failed = || Failed {
            url: crc32fast::hash(url.as_str().as_bytes()),
            caller: None,
            began: now.saturating_sub(clock::millis(took)),
        };
        match result.map_err(|error| error.blame) {
            Ok(..500) => {
                breaker.0 = Breaker::closed_since(now);
                callers.get_mut(&caller).into_iter().for_each(|own| own.0 = Breaker::closed_since(now));
            }
            Err(Blame::Nobody) => return,
            Err(Blame::Host) => breaker.0.fail(failed(), now),
            Ok(_) | Err(Blame::Caller) => {
                let new = || Watched(Breaker::closed_since(breaker.0.succeeded_at()), None);
                let own = callers.remove(&caller).unwrap_or_else(new);
                callers.insert(caller, own);
                // One whose own breaker is open has been blamed already.
                if let Some(own) = callers.get_mut(&caller).filter(|own| !own.0.is_open()) {
                    own.0.fail(failed(), now);
                    breaker.0.fail(Failed { caller: Some(caller.short()), ..failed() }, now);
                }
            }
        }
        breaker.log_change(&self.name, "all callers");
        callers.get_mut(&caller).into_iter().for_each(|own| own.log_change(&self.name, "one caller"));
    }

    pub fn note_pause(&self, until: Millis) {
        METRICS.pauses.inc();
        let paused_until = &mut self.state.lock().figures.paused_until;
        *paused_until = Some(until).max(*paused_until);
    }
}

impl Watched {
    fn log_change(&mut self, host: &str, applies_to: &str) {
        let open = self.0.is_open();
        if open != self.1.is_some() {
            self.1 = open.then(|| Counted::new(&METRICS.breakers_open));
            tracing::info!(host, open, applies_to, "circuit breaker changed");
        }
    }
}
