//! How work on the accounts fails.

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

pub(super) fn refuse<T>(sentence: impl Into<String>) -> Result<T> {
    Err(Error::Refused(sentence.into()))
}
