//! The sizes that follow from `SIDEFETCH_CONCURRENCY`.

/// For requests that a worker has no room for.
pub const OVERFLOW_LANES: usize = 4;
/// For copies of requests that a worker is still working on.
pub const BACKUP_LANES: usize = 4;
pub const LANES: usize = OVERFLOW_LANES + BACKUP_LANES;
pub const MIN_CONCURRENCY: usize = LANES + 2;

/// How `SIDEFETCH_CONCURRENCY` divides into prefetch counts.
#[derive(Clone, Copy, Debug)]
pub struct Prefetch {
    pub requests: usize,
    pub each_lane: usize,
}

impl Prefetch {
    pub fn of(concurrency: usize) -> Self {
        let each_lane = (concurrency / 100).clamp(1, 32);
        Self { requests: concurrency.saturating_sub(LANES * each_lane).max(1), each_lane }
    }
}

/// Calls at once, descriptors allowing. One that waits costs a socket and about 25 KiB.
pub fn most_calls(concurrency: usize) -> usize {
    concurrency + (4 * concurrency).min(4000)
}

/// Calls at once to one host, so that a backlog does not hit it with all that a worker can hold.
pub fn most_calls_a_share(concurrency: usize) -> usize {
    concurrency * 4 / 5
}

/// Flights of one caller: enough that its calls never wait for a lane to be read.
pub fn most_flights_a_caller(concurrency: usize) -> usize {
    3 * concurrency
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetch_adds_up_to_the_concurrency_and_is_never_zero() {
        for concurrency in MIN_CONCURRENCY..20_000 {
            let prefetch = Prefetch::of(concurrency);
            assert!(prefetch.each_lane > 0 && prefetch.requests > 0);
            assert_eq!(prefetch.requests + LANES * prefetch.each_lane, concurrency);
        }
    }
}
