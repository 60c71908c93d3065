//! Failing fast on a host that is down.

use crate::base::clock::Millis;

/// Different URLs that must fail in a row, so that one broken URL says nothing of its host.
const THRESHOLD: usize = 10;
const FIRST_PROBE: Millis = 1000;
const SLOWEST_PROBE: Millis = 4000;

#[derive(Debug)]
pub enum Breaker {
    /// Holds hashes of the URLs that have failed since the last success.
    Closed(Vec<u32>),
    Open {
        probe_at: Millis,
        interval: Millis,
    },
}

impl Default for Breaker {
    fn default() -> Self {
        Self::Closed(Vec::new())
    }
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    /// Probes go by the clock and not by the last one's end, which may take a whole timeout.
    pub fn admits(&mut self, now: Millis) -> bool {
        match self {
            Self::Closed(_) => true,
            Self::Open { probe_at, .. } if now < *probe_at => false,
            Self::Open { probe_at, interval } => {
                *interval = (*interval * 2).min(SLOWEST_PROBE);
                *probe_at = now + *interval;
                true
            }
        }
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    pub fn failed(&mut self, url: &str, now: Millis) {
        let Self::Closed(failed) = self else { return };
        let url = crc32fast::hash(url.as_bytes());
        if !failed.contains(&url) {
            failed.push(url);
        }
        if failed.len() >= THRESHOLD {
            *self = Self::Open { probe_at: now + FIRST_PROBE, interval: FIRST_PROBE };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::for_each_seed;

    #[test]
    fn a_few_broken_urls_never_open_it() {
        for_each_seed(100, |random| {
            let mut breaker = Breaker::default();
            for now in 0..1000 {
                assert!(breaker.admits(now));
                breaker.failed(&format!("/{}", random.usize(..THRESHOLD - 1)), now);
            }
        });
    }

    #[test]
    fn a_dead_host_gets_only_probes_and_is_served_soon_after_it_recovers() {
        for_each_seed(100, |random| {
            let (mut breaker, mut calls, mut now) = (Breaker::default(), 0, 0);
            let recovers = random.u64(5000..120_000);
            loop {
                now += random.u64(1..=20);
                if !breaker.admits(now) {
                    continue;
                }
                if now >= recovers {
                    break;
                }
                calls += 1;
                breaker.failed(&format!("/{now}"), now);
            }
            assert!(calls <= THRESHOLD as u64 + 2 + recovers / SLOWEST_PROBE);
            assert!(now <= recovers + SLOWEST_PROBE + 20);
            breaker.succeeded();
            assert!(breaker.admits(now) && breaker.admits(now));
        });
    }
}
