//! How a worker's window of unacknowledged messages is shared out.
//!
//! Whatever waits holds prefetch credit, so every share is a multiple of what is still free, and
//! nobody can take the last of it.

pub const HOST_LANES: usize = 6;
pub const CROWD_LANES: usize = 2;
pub const LANES: usize = HOST_LANES + CROWD_LANES;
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

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub size: usize,
    /// Requests that lead a flight.
    pub leaders: usize,
    /// Requests that wait on another's flight.
    pub followers: usize,
}

impl Usage {
    pub fn free(&self) -> usize {
        self.size.saturating_sub(self.leaders + self.followers)
    }

    /// A little is for anyone while half is free, and else a quarter of what is free.
    fn is_modest(&self, held: usize) -> bool {
        self.free() > self.size / 2 || held * 4 < self.free()
    }

    /// `proven` is the most that the host held while it answered. Only answers earn a large share,
    /// or a few hosts that hang one after another would leave nothing.
    pub fn admits_leader(&self, held: usize, proven: usize) -> bool {
        held < 8 * self.free() && (self.is_modest(held) || held < 2 * proven)
    }

    pub fn admits_follower(&self, crowd: usize) -> bool {
        self.followers < 2 * self.free() && self.is_modest(crowd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::for_each_seed;

    fn fill(usage: &mut Usage, answers: bool) -> usize {
        let mut held = 0;
        while usage.admits_leader(held, if answers { held } else { 0 }) {
            (held, usage.leaders) = (held + 1, usage.leaders + 1);
        }
        held
    }

    #[test]
    fn prefetch_adds_up_to_the_concurrency_and_is_never_zero() {
        for concurrency in MIN_CONCURRENCY..20_000 {
            let prefetch = Prefetch::of(concurrency);
            assert!(prefetch.each_lane > 0 && prefetch.requests > 0);
            assert_eq!(prefetch.requests + LANES * prefetch.each_lane, concurrency);
        }
    }

    #[test]
    fn a_host_that_answers_gets_three_quarters_of_the_concurrency() {
        for_each_seed(100, |random| {
            let concurrency = random.usize(100..10_000);
            let mut usage = Usage { size: Prefetch::of(concurrency).requests, leaders: 0, followers: 0 };
            assert!(fill(&mut usage, true) * 4 >= concurrency * 3);
            assert!(usage.admits_leader(0, 0));
        });
    }

    #[test]
    fn hanging_hosts_and_crowds_in_any_order_leave_room_for_a_newcomer() {
        for_each_seed(200, |random| {
            let mut usage = Usage { size: random.usize(400..5000), leaders: 0, followers: 0 };
            for _ in 0..12 {
                if random.bool() {
                    fill(&mut usage, false);
                } else {
                    let before = usage.followers;
                    while usage.admits_follower(usage.followers - before) {
                        usage.followers += 1;
                    }
                }
            }
            assert!(usage.free() >= usage.size / 40, "{usage:?}");
        });
    }
}
