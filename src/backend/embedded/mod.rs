//! A queue, store and bus inside one process.

pub mod bus;
pub mod file;
pub mod queue;
pub mod store;
