//! Telling browsers to poll: through a Pusher server, or through our gateways.

pub mod batcher;
pub mod gateways;
pub mod outlet;
pub mod pusher;
