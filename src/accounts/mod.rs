//! Hosted apps and their owners, in SQLite or PostgreSQL.
//!
//! No request for a fetch or a socket waits on this database: `sync` copies the apps into memory.

pub mod apps;
mod database;
pub mod owners;
mod password;
pub mod sessions;
pub mod sync;
pub mod usage;

pub use self::database::{Database, Location};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A sentence for the person who asked.
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        // Its message repeats its source's.
        Self::Failed(anyhow::anyhow!("{cause}"))
    }
}

fn refuse<T>(sentence: impl Into<String>) -> Result<T> {
    Err(Error::Refused(sentence.into()))
}

/// Numeric, as Pusher's libraries need, and random, so that ids tell nothing of how many there are.
fn new_id() -> i64 {
    fastrand::i64(100_000_000_000..1_000_000_000_000)
}

fn now() -> i64 {
    crate::base::clock::now() as i64
}
