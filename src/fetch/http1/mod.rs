//! HTTP/1.1 connections, which reqwest dials and we then take over.
//!
//! A waiting call holds 32 KiB in reqwest and hyper: two buffers, a channel and their futures. That doubles a worker's
//! memory when thousands wait. So `takeover` gets the connection out of reqwest before anything is sent, and `exchange`
//! writes the request, waits on the bare connection, and sets hyper up only once the answer begins.

pub mod exchange;
mod framing;
pub mod takeover;
