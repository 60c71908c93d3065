//! Browsers' sockets and long polls, and the channels that they listen on.

pub mod apps;
pub mod hub;
pub mod long_poll;
mod outbox;
mod recent;
pub mod socket;
