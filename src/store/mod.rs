//! Where records and leases live: memcached, or this process's memory.

pub mod memcached;
pub mod memory;
mod pipeline;
pub mod ring;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{
    clock::Millis,
    key::{Key, Namespace},
    outage::{Backoff, Health},
};

/// A value of this size fits memcached's default item limit, whatever the key.
pub const ITEM_BYTES: usize = 1_048_517 - 250;

#[derive(Clone, Debug)]
pub enum Command {
    Get(Key),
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
    fn key(&self) -> &Key {
        match self {
            Self::Get(key) | Self::Put { key, .. } | Self::Release(key, _) | Self::Delete(key) => key,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Found(Item),
    Missing,
    Done,
    /// The key did not hold what the command expected.
    Conflict,
    TooLarge,
}

impl Reply {
    pub fn item(self) -> Option<Item> {
        if let Self::Found(item) = self { Some(item) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub value: Bytes,
    pub version: Version,
}

impl Item {
    pub fn number(&self) -> Option<u64> {
        str::from_utf8(&self.value).ok()?.parse().ok()
    }
}

/// The commands may or may not have been carried out.
#[derive(Debug, thiserror::Error)]
#[error("memcached is not answering")]
pub struct Unavailable;

pub trait Backend: Send + Sync {
    /// Carries the commands out in order, and gives a reply to each.
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>>;

    fn health(&self) -> &Health;
}

#[derive(Clone)]
pub struct Store {
    pub names: Namespace,
    pub backend: Arc<dyn Backend>,
}

impl Store {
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
                    Err(Unavailable) => Box::pin(self.recovery(&mut backoff)).await,
                }
            }
        }
    }

    pub async fn get_many(&self, keys: impl IntoIterator<Item = Key>) -> Result<Vec<Option<Item>>, Unavailable> {
        let gets = keys.into_iter().map(Command::Get).collect();
        Ok(self.backend.run(gets).await?.into_iter().map(Reply::item).collect())
    }

    async fn run_shared<const N: usize>(&self, commands: Arc<[Command]>) -> Result<[Reply; N], Unavailable> {
        self.backend.run(commands).await?.try_into().map_err(|_| Unavailable)
    }

    async fn recovery(&self, backoff: &mut Backoff) {
        backoff.wait().await;
        self.backend.health().until(true).await;
    }
}
