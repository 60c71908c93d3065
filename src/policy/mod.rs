//! Decisions. They do no I/O and are handed the time.

pub mod address;
pub mod admission;
pub mod answer;
pub mod breaker;
pub mod freshness;
pub mod pause;
pub mod rate;
pub mod retry;
