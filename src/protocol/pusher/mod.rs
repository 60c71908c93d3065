//! Pusher's wire formats.

pub mod frame;
pub mod signature;

/// Channels in one trigger.
pub const MAX_CHANNELS: usize = 100;
