//! Whether a call may go, and when.

pub mod hosts;
pub mod rule;
pub mod slots;
