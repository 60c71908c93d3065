//! What processes share through a back end.

pub mod fleet;
pub mod lease;
pub mod pause;
pub mod rate;
pub mod records;
pub mod starts;
pub mod watcher;
