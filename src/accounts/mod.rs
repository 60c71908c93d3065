//! Hosted apps and their owners, in SQLite or PostgreSQL.
//!
//! No request for a fetch or a socket waits on this database: `sync` copies the apps into memory.

pub mod apps;
pub mod database;
pub mod error;
pub mod owners;
mod password;
pub mod sessions;
pub mod sync;
pub mod usage;
