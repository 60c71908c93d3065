//! What a worker tells the dashboard of its hosts and failures.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;

use super::metrics::METRICS;
use crate::{
    base::clock::{self, Millis},
    protocol::{
        key::Digest,
        record::{Code, Failure},
    },
};

const HOSTS_REPORTED: usize = 50;
const FAILURES_KEPT: usize = 20;
/// Writing a line holds up the event loop until the log's reader takes it, and thousands of calls can fail at once.
const LOGGED_A_SECOND: usize = 100;

#[derive(Default, Serialize)]
pub struct Report {
    hosts: Vec<HostReport>,
    failures: Vec<FailureReport>,
}

#[derive(Serialize)]
pub struct HostReport {
    pub host: Arc<str>,
    pub in_flight: usize,
    pub breaker: &'static str,
    pub jammed: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    pub calls: u64,
    pub errors: u64,
    pub total_ms: f64,
    pub paused_until: Option<Millis>,
}

#[derive(Clone, Serialize)]
struct FailureReport {
    at: Millis,
    host: Arc<str>,
    url: String,
    error: Code,
    message: String,
}

#[derive(Default)]
pub struct Failures {
    newest_first: Mutex<VecDeque<FailureReport>>,
    /// A second, and how many there have been in it.
    tally: Mutex<(Millis, usize)>,
}

impl Failures {
    pub fn note(&self, host: Arc<str>, url: String, key: Digest, Failure { code, message }: Failure) {
        match self.count() {
            ..=LOGGED_A_SECOND => {
                tracing::warn!(url, error = <&str>::from(code), cause = message, %key, "fetch failed")
            }
            count if count == LOGGED_A_SECOND + 1 => {
                tracing::warn!("more fetches failed in this second than are logged")
            }
            _ => {}
        }
        METRICS.failures.inc();
        let mut failures = self.newest_first.lock();
        failures.truncate(FAILURES_KEPT - 1);
        failures.push_front(FailureReport { at: clock::now(), host, url, error: code, message });
    }

    fn count(&self) -> usize {
        let (mut tally, second) = (self.tally.lock(), clock::now() / 1000);
        *tally = (second, if tally.0 == second { tally.1 + 1 } else { 1 });
        tally.1
    }
}

impl Report {
    /// Keeps the hosts in trouble, and then the busiest.
    pub fn new(mut hosts: Vec<HostReport>, failures: &Failures) -> Self {
        hosts.sort_by_key(|host| {
            Reverse((host.jammed, host.breaker == "open" || host.figures.paused_until.is_some(), host.figures.calls))
        });
        hosts.truncate(HOSTS_REPORTED);
        Self { hosts, failures: failures.newest_first.lock().iter().cloned().collect() }
    }
}
