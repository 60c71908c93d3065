//! Sidefetch takes slow calls to outside web services off a web app's threads.
//!
//! Imports point down this list of groups; `docs/architecture.md` explains each.
#![cfg_attr(test, allow(clippy::unwrap_used))]

// Assembly
pub mod cli;
mod config;

// Routes and pages
mod api;

// The work
mod accounts;
mod fleet;
mod gateway;
mod worker;

// What workers share through the store
mod flight;

// Edges
mod amqp;
mod fetch;
mod hint;
mod queue;
mod store;

// Pure rules, and figures
mod metrics;
mod policy;

// Vocabulary and wire formats
mod app;
mod channel;
mod clock;
mod event;
mod host;
mod key;
mod outage;
mod pusher;
mod record;
mod request;
mod secret;
mod tls;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod testing;
