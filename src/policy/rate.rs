//! A rate that several processes keep together.
//!
//! governor decides, but its state lives in one process. So each decision is handed the state, which
//! is one number, and hands back the next for the caller to store.

use std::{cell::Cell, str::FromStr, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::{Clock, FakeRelativeClock},
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{NotKeyed, StateStore},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(Quota);

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a rate as calls over a period, such as \"5/s\", \"100/min\" or \"20/10s\"";
        let (calls, period) = text.split_once('/').ok_or(FORM)?;
        let period = period.trim().to_ascii_lowercase();
        let one = if period.starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
        let period = humantime::parse_duration(&format!("{one}{period}"))
            .ok()
            .filter(|period| period.as_secs() <= 31 * 86_400)
            .ok_or(FORM)?;
        let interval = period.checked_div(calls.trim().parse().map_err(|_| FORM)?).ok_or(FORM)?;
        // Timers tick in milliseconds, so a fast rate is reached only if it may catch up a little.
        let burst = (Duration::from_millis(10).div_duration_f64(interval) as u32)
            .try_into()
            .unwrap_or(std::num::NonZeroU32::MIN);
        Ok(Self(Quota::with_period(interval).ok_or(FORM)?.allow_burst(burst)))
    }
}

struct Handed<'a>(&'a Cell<Option<u64>>);

impl StateStore for Handed<'_> {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, next) = decide(self.0.get().map(Nanos::from))?;
        self.0.set(Some(next.into()));
        Ok(outcome)
    }
}

impl Rate {
    /// The state after one call at `now` (since the Unix epoch), or else how long to wait.
    pub fn take(&self, state: Option<u64>, now: Duration) -> Result<u64, Duration> {
        let (state, clock) = (Cell::new(state), FakeRelativeClock::default());
        let limiter = RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(self.0, Handed(&state), clock.clone());
        clock.advance(now);
        limiter.check().map_err(|refusal| refusal.wait_time_from(clock.now()))?;
        Ok(state.get().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_read_as_people_write_them() {
        let rate = |text: &str| text.parse::<Rate>();
        for same in ["5/s", " 5 / sec ", "5/Second", "300/min", "300/m", "50/10s", "18000/h"] {
            assert_eq!(rate(same).unwrap().0.replenish_interval(), Duration::from_millis(200), "{same}");
        }
        for wrong in ["5", "0/s", "-1/s", "5/0s", "five/s", "5/parsec", "1/9999years"] {
            assert!(rate(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn no_second_holds_more_than_the_rate_and_the_rate_is_reached() {
        crate::checks::support::for_each_seed(30, |random| {
            let calls = random.usize(1..100);
            let rate: Rate = format!("{calls}/s").parse().unwrap();
            let (mut state, mut now, mut times) = (None, Duration::from_secs(1_798_900_000), Vec::new());
            while times.len() < calls * 5 {
                match rate.take(state, now) {
                    Ok(next) => {
                        state = Some(next);
                        times.push(now);
                    }
                    Err(wait) => now += if random.bool() { wait } else { wait / 2 },
                }
            }
            assert!(times.windows(calls + 1).all(|run| run[calls] - run[0] > Duration::from_millis(999)));
            assert!(now - times[0] <= Duration::from_secs(5));
        });
    }
}
