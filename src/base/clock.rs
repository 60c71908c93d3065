//! The wall clock, in the Unix milliseconds that records and requests use.

use std::time::{Duration, SystemTime};

pub type Millis = u64;

/// How far apart two machines' clocks are taken to be, at most.
pub const SKEW: Millis = 1000;

#[cfg(not(test))]
pub fn now() -> Millis {
    from_system(SystemTime::now())
}

/// Unit tests get a wall clock that follows tokio's, which they can pause and advance.
#[cfg(test)]
pub fn now() -> Millis {
    thread_local!(static START: tokio::time::Instant = tokio::time::Instant::now());
    1_798_900_000_000 + millis(START.with(tokio::time::Instant::elapsed))
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn from_system(time: SystemTime) -> Millis {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, millis)
}

pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now()))
}
