//! Decisions. They do no I/O and are handed the time.

pub mod address;
pub mod admission;
pub mod breaker;
pub mod expect;
pub mod freshness;
pub mod holdings;
pub mod memory;
pub mod outcome;
pub mod pause;
pub mod rate;
pub mod retry;
pub mod secrecy;
pub mod verdict;
