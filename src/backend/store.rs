//! Where records and leases live.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{
    base::{backoff::Backoff, clock::Millis},
    ops::health::Health,
    protocol::key::{Key, Namespace},
};

/// What a record counts for besides its value: its key, and its places in the lists that order records.
pub(super) const ITEM_OVERHEAD: usize = 640;

#[derive(Clone, Debug)]
pub enum Command {
    Get(Key),
    /// As `Get`, but of a value over this size it gives only the first line, which is a record's head.
    Peek(Key, usize),
    /// Writes only over the version `over`, or where there is nothing if that is `None`.
    Put {
        key: Key,
        value: Bytes,
        over: Option<Version>,
        until: Millis,
    },
    /// Deletes only this version.
    Release(Key, Version),
    Delete(Key),
}

impl Command {
    pub(super) fn key(&self) -> &Key {
        match self {
            Self::Get(key) | Self::Peek(key, _) | Self::Put { key, .. } | Self::Release(key, _) | Self::Delete(key) => {
                key
            }
        }
    }

    /// The word in its key that says what is kept there.
    pub(super) fn kind(&self) -> &str {
        self.key().as_str().split(':').nth(2).unwrap_or_default()
    }

    /// Only records count against a store's size. The rest is small and brief, and must not be crowded out.
    pub(super) fn is_on_record(&self) -> bool {
        self.kind() == "response"
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self, Self::Get(_) | Self::Peek(..))
    }

    pub(super) fn bytes_written(&self) -> usize {
        if let Self::Put { value, .. } = self { value.len() } else { 0 }
    }

    pub(super) fn is_over(&self, item_limit: usize) -> bool {
        self.bytes_written() > item_limit && self.is_on_record()
    }

    /// Whether it expects another version than the one that its key `holds`.
    pub(super) fn conflicts_with(&self, holds: Option<Version>) -> bool {
        match self {
            Self::Put { over, .. } => *over != holds,
            Self::Release(_, version) => Some(*version) != holds,
            Self::Get(_) | Self::Peek(..) | Self::Delete(_) => false,
        }
    }
}

/// With its line break, and empty if there is none.
pub(super) fn first_line(value: &[u8]) -> &[u8] {
    &value[..memchr::memchr(b'\n', value).map_or(0, |newline| newline + 1)]
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Found(Item),
    Missing,
    Done,
    /// The key did not hold what the command expected.
    Conflict,
    /// The value is over the store's limit for one item.
    TooLarge,
    /// The store would not take the value, as when it is full and may evict nothing.
    Refused,
}

impl Reply {
    pub fn item(self) -> Option<Item> {
        if let Self::Found(item) = self { Some(item) } else { None }
    }
}

/// No two writes to a key share one, even across a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub value: Bytes,
    pub version: Version,
    /// Of the whole value, which a `Peek` may have cut short.
    pub size: usize,
}

impl Item {
    pub fn new(value: Bytes, version: Version) -> Self {
        Self { size: value.len(), value, version }
    }

    /// What `Peek` gives. The line is copied, so that it keeps no large value alive.
    pub fn peeked(self, up_to: usize) -> Self {
        if self.size <= up_to {
            return self;
        }
        Self { value: Bytes::copy_from_slice(first_line(&self.value)), ..self }
    }

    pub fn is_whole(&self) -> bool {
        self.value.len() == self.size
    }

    pub fn number(&self) -> Option<u64> {
        str::from_utf8(&self.value).ok()?.parse().ok()
    }
}

/// The commands may or may not have been carried out.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not answering")]
pub struct Unavailable(pub &'static str);

pub trait Store: Send + Sync {
    /// Carries the commands out in order, and gives a reply to each.
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>>;

    fn health(&self) -> &Health;

    /// A value of this size is sure to fit. Records over it are compressed first.
    fn item_limit(&self) -> usize;

    /// For logs and error messages.
    fn name(&self) -> &'static str;
}

/// A store, with the namespace of its keys.
#[derive(Clone)]
pub struct StoreClient {
    pub names: Namespace,
    pub backend: Arc<dyn Store>,
}

impl StoreClient {
    /// What to tell callers while it has no room to write.
    pub fn lack_of_room(&self) -> Option<String> {
        self.backend.health().is_full().then(|| format!("{} has no room left", self.backend.name()))
    }

    pub async fn run<const N: usize>(&self, commands: [Command; N]) -> Result<[Reply; N], Unavailable> {
        self.run_shared(Arc::new(commands)).await
    }

    /// Waits out any outage.
    pub fn insist<const N: usize>(&self, commands: [Command; N]) -> impl Future<Output = [Reply; N]> {
        let commands: Arc<[Command]> = Arc::new(commands);
        async move {
            let mut backoff = Backoff::default();
            loop {
                match self.run_shared(commands.clone()).await {
                    Ok(replies) => return replies,
                    Err(_) => Box::pin(self.recovery(&mut backoff)).await,
                }
            }
        }
    }

    pub async fn peek_many(
        &self,
        keys: impl IntoIterator<Item = Key>,
        up_to: usize,
    ) -> Result<Vec<Option<Item>>, Unavailable> {
        let peeks = keys.into_iter().map(|key| Command::Peek(key, up_to)).collect();
        Ok(self.backend.run(peeks).await?.into_iter().map(Reply::item).collect())
    }

    async fn run_shared<const N: usize>(&self, commands: Arc<[Command]>) -> Result<[Reply; N], Unavailable> {
        self.backend.run(commands).await?.try_into().map_err(|_| Unavailable(self.backend.name()))
    }

    /// Waits after a try that met an outage.
    pub async fn recovery(&self, backoff: &mut Backoff) {
        backoff.wait().await;
        self.backend.health().until(true).await;
    }
}
