//! Secrets that only workers hold: adding them to calls, and taking them out of answers.

pub mod credential;
pub mod oauth;
pub mod redact;
