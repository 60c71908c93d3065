//! Where requests wait, records live and hints travel: three traits, and the back ends that have them.

mod bounds;
pub mod bus;
pub mod choice;
#[cfg(test)]
mod contract;
pub mod queue;
pub mod store;

pub mod embedded;
pub mod memcached;
pub mod rabbit;
pub mod redis;
