//! Retries that fit a person who is watching, and that cannot multiply a host's load.

use std::time::Duration;

pub const MAX_ATTEMPTS: u32 = 3;

pub fn is_retriable(status: u16) -> bool {
    matches!(status, 429 | 502 | 503 | 504)
}

/// The wait after `attempts` have failed. `jitter` is from 0 to 1.
pub fn delay(attempts: u32, jitter: f64) -> Duration {
    Duration::from_millis(100 << attempts.min(MAX_ATTEMPTS)).mul_f64(0.25 + 0.75 * jitter)
}

/// A host's allowance: a reserve of twenty retries, and one more for every five fetches.
#[derive(Debug)]
pub struct Budget {
    fetches: u32,
}

const FETCHES_A_RETRY: u32 = 5;
const RESERVE: u32 = 20;

impl Default for Budget {
    fn default() -> Self {
        Self { fetches: RESERVE * FETCHES_A_RETRY }
    }
}

impl Budget {
    pub fn earn(&mut self) {
        self.fetches = (self.fetches + 1).min(RESERVE * FETCHES_A_RETRY);
    }

    pub fn spend(&mut self) -> bool {
        self.fetches.checked_sub(FETCHES_A_RETRY).map(|left| self.fetches = left).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::for_each_seed;

    #[test]
    fn retries_add_at_most_a_fifth_and_each_waits_under_a_second() {
        for_each_seed(100, |random| {
            let (mut budget, mut retries, fetches) = (Budget::default(), 0, random.u32(100..5000));
            for _ in 0..fetches {
                budget.earn();
                for attempts in 1..random.u32(1..=MAX_ATTEMPTS) {
                    retries += u32::from(budget.spend());
                    assert!((25..1000).contains(&delay(attempts, random.f64()).as_millis()));
                }
            }
            assert!((RESERVE..=RESERVE + fetches / 5).contains(&retries));
        });
    }
}
