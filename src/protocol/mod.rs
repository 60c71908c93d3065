//! The names and formats that other programs depend on.

pub mod app;
pub mod channel;
pub mod event;
pub mod host;
pub mod key;
pub mod party;
pub mod pusher;
pub mod record;
pub mod request;
