//! One fetch: its turns, attempts and redirects, all inside one timeout.

mod attempts;
mod cookies;
pub mod fetcher;
mod hop;
mod turn;
