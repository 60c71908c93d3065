//! Sidefetch takes slow calls to outside web services off a web app's threads.
//!
//! Imports point down this list; `docs/architecture.md` explains each part.
#![cfg_attr(test, allow(clippy::unwrap_used))]

#[cfg(test)]
mod checks;

// Assembly
pub mod cli;

mod config;

// Routes and pages
mod api;

// The work
mod accounts;
mod gateway;
mod worker;

// What processes share through a back end
mod coordination;

// Edges
mod backend;
mod fetch;
mod hint;

// Memory and threads, shared out among all of the above
mod resources;

// Pure rules
mod policy;

// Figures and health
mod ops;

// Vocabulary and wire formats
mod protocol;

// Plumbing that knows nothing of the product
mod base;
