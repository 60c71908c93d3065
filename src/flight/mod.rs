//! What workers share through the store.

pub mod lease;
pub mod pause;
pub mod rate;
pub mod watcher;
