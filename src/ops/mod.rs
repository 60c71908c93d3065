//! What an operator sees of a process.

pub mod health;
pub mod metrics;
pub mod report;
