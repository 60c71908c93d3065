//! The data file: a SQLite database that keeps the embedded queue and records over a restart.

mod items;
pub mod open;
mod requests;
pub mod store;
pub mod writer;
