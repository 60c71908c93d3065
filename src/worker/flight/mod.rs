//! The keys that a worker is working on, who waits for each, and where their messages are meanwhile.

pub mod flights;
pub mod job;
pub mod lanes;
pub mod parking;
pub mod window;
