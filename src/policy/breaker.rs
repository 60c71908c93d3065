//! Failing fast on a host that is down, or for a caller that only gets errors.

use crate::base::clock::Millis;

/// Unrelated calls that must fail in a row, so that one broken URL or one unlucky caller says nothing of the rest.
const THRESHOLD: usize = 10;
/// While others are answered this often, a run of failures is somebody's bad luck.
const QUIET: Millis = 2000;
const FIRST_PROBE: Millis = 1000;
const SLOWEST_PROBE: Millis = 4000;

#[derive(Clone, Copy, Debug)]
pub struct Failed {
    pub url: u32,
    /// `None` where it would have failed for any caller.
    pub caller: Option<u64>,
    pub began: Millis,
}

#[derive(Debug, Default)]
pub struct Breaker {
    succeeded_at: Millis,
    /// Since the last success, and with no URL or caller twice.
    failed: Vec<Failed>,
    /// Present while it is open: when the next probe may go, and the wait before it.
    probe: Option<(Millis, Millis)>,
}

impl Breaker {
    pub fn closed_since(succeeded_at: Millis) -> Self {
        Self { succeeded_at, ..Self::default() }
    }

    pub fn succeeded_at(&self) -> Millis {
        self.succeeded_at
    }

    pub fn is_open(&self) -> bool {
        self.probe.is_some()
    }

    pub fn admits(&self, now: Millis) -> bool {
        self.probe.is_none_or(|(due, _)| now >= due)
    }

    /// Probes go by the clock and not by the last one's end, which may take a whole timeout.
    pub fn call_begins(&mut self, now: Millis) {
        if let Some((due, wait)) = &mut self.probe {
            *wait = (*wait * 2).min(SLOWEST_PROBE);
            *due = now + *wait;
        }
    }

    pub fn fail(&mut self, call: Failed, now: Millis) {
        // Calls that hung before a host recovered time out long after it.
        if self.is_open() || call.began < self.succeeded_at {
            return;
        }
        let is_related =
            |other: &Failed| other.url == call.url || other.caller.is_some() && other.caller == call.caller;
        if self.failed.len() < THRESHOLD && !self.failed.iter().any(is_related) {
            self.failed.push(call);
        }
        if self.failed.len() >= THRESHOLD && now >= self.succeeded_at + QUIET {
            self.probe = Some((now + FIRST_PROBE, FIRST_PROBE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::for_each_seed;

    const START: Millis = 100_000;

    #[test]
    fn only_many_unrelated_failures_with_no_success_near_them_open_it() {
        let opens = |succeeded_at, call: fn(u32) -> Failed| {
            let mut breaker = Breaker::closed_since(succeeded_at);
            (0..1000).for_each(|number| breaker.fail(call(number), START));
            breaker.is_open()
        };
        assert!(opens(0, |url| Failed { url, caller: None, began: START }));
        assert!(opens(0, |url| Failed { url, caller: Some(url.into()), began: START }));
        assert!(!opens(0, |url| Failed { url: url % 9, caller: Some(url.into()), began: START }));
        assert!(!opens(0, |url| Failed { url, caller: Some(u64::from(url) % 9), began: START }));
        assert!(!opens(START - 1000, |url| Failed { url, caller: None, began: START }));
        assert!(!opens(START - 20_000, |url| Failed { url, caller: None, began: START - 60_000 }));
    }

    #[test]
    fn a_dead_host_gets_only_probes_and_is_tried_soon_after_it_recovers() {
        for_each_seed(100, |random| {
            let (mut breaker, mut calls, mut now) = (Breaker::default(), 0, START);
            let outage = random.u64(5000..120_000);
            loop {
                now += random.u64(1..=20);
                if !breaker.admits(now) {
                    continue;
                }
                if now >= START + outage {
                    break;
                }
                breaker.call_begins(now);
                calls += 1;
                breaker.fail(Failed { url: calls, caller: None, began: now }, now);
            }
            assert!(u64::from(calls) <= THRESHOLD as u64 + 2 + outage / SLOWEST_PROBE);
            assert!(now <= START + outage + SLOWEST_PROBE + 20);
        });
    }
}
