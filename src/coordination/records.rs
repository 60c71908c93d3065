//! Records in the store: reading as little of them as will do, replacing, forgetting and waiting for them.

use std::time::Duration;

use tokio::time::timeout;

use super::watcher::Watcher;
use crate::{
    backend::store::{Command, Item, Reply, StoreClient, Unavailable, Version},
    base::clock::{self, Millis},
    protocol::{
        key::Digest,
        record::{Head, Record},
    },
    resources::ledger::{Charge, FREE_BYTES},
};

/// Longer than any fetch that was running when the record was forgotten.
const TOMBSTONE_LIFETIME: Millis = 86_400_000;
/// memcached cannot tell a version without sending its value. So whoever replaces a record over this size also writes
/// a small stamp, and those who wait watch that.
const STAMPED_BYTES: usize = 16 * 1024;
const STAMP_LIFETIME: Millis = 30_000;
/// A record that expires, or that another program replaces, gets no stamp.
const STAMP_PATIENCE: Duration = Duration::from_secs(2);

/// What the store held for a key.
#[derive(Clone, Default)]
pub struct Stored {
    pub version: Option<Version>,
    /// Its body is empty unless it `is_whole`.
    pub record: Option<Box<Record>>,
    pub is_whole: bool,
    pub size: usize,
}

impl From<Option<Item>> for Stored {
    fn from(item: Option<Item>) -> Self {
        item.map_or_else(Self::default, |item| Self {
            version: Some(item.version),
            record: Record::decode(&item.value).map(Box::new),
            is_whole: item.is_whole(),
            size: item.size,
        })
    }
}

impl Stored {
    pub fn head(&self) -> Option<&Head> {
        self.record.as_ref().map(|record| &record.head)
    }

    pub fn is_newer_than(&self, time: Millis) -> bool {
        self.head().is_some_and(|head| head.last_error.as_ref().map_or(head.fetched_at, |error| error.at) >= time)
    }

    pub fn forgotten_at(&self) -> Option<Millis> {
        self.head().filter(|head| head.is_tombstone()).map(|head| head.keep_until.saturating_sub(TOMBSTONE_LIFETIME))
    }

    /// Only what a fetch needs while it waits, since a service may send 64 KiB of headers.
    pub fn slimmed(mut self) -> Self {
        if let Some(record) = &mut self.record {
            record.body = Default::default();
            record
                .head
                .headers
                .iter_mut()
                .for_each(|all| all.retain(|name, _| name == "etag" || name == "last-modified"));
        }
        Self { is_whole: false, ..self }
    }
}

/// Reads the head alone.
pub fn peek(store: &StoreClient, digest: Digest) -> Command {
    Command::Peek(store.names.record(digest), 0)
}

/// Reads a record that was last seen to have `size` bytes, once there is memory for it and a copy.
pub async fn load(
    store: &StoreClient,
    digest: Digest,
    size: usize,
    charge: &mut Charge,
) -> Result<Stored, Unavailable> {
    charge.grow_to(2 * size, 2 * size).await;
    let up_to = if size <= FREE_BYTES { 2 * FREE_BYTES } else { usize::MAX };
    let [found] = store.run([Command::Peek(store.names.record(digest), up_to)]).await?;
    let stored = Stored::from(found.item());
    if stored.record.is_some() && !stored.is_whole {
        Box::pin(load(store, digest, stored.size, charge)).await
    } else {
        Ok(stored)
    }
}

/// Writes only over what was `seen`, so that nothing newer is lost.
pub async fn replace(
    store: &StoreClient,
    digest: Digest,
    seen: &Stored,
    record: &mut Record,
) -> Result<Reply, Unavailable> {
    let put = Command::Put {
        key: store.names.record(digest),
        value: record.encode(),
        over: seen.version,
        until: record.head.keep_until,
    };
    let [reply] = store.run([put]).await?;
    if reply == Reply::Done && seen.size > STAMPED_BYTES {
        let key = store.names.key("stamp", digest);
        let stamp =
            Command::Put { key: key.clone(), value: "".into(), over: None, until: clock::now() + STAMP_LIFETIME };
        let _ = store.run([Command::Delete(key), stamp]).await;
    }
    Ok(reply)
}

/// Leaves a tombstone and not a gap, so that a fetch which began before now finds that it may not write.
pub async fn forget(store: &StoreClient, digest: Digest) -> Result<(), Unavailable> {
    let mut tombstone = Record::bare(Head::tombstone(clock::now() + TOMBSTONE_LIFETIME));
    loop {
        let [found] = store.run([peek(store, digest)]).await?;
        match replace(store, digest, &found.item().into(), &mut tombstone).await? {
            Reply::Done => return Ok(()),
            Reply::Conflict => {}
            _ => return store.run([Command::Delete(store.names.record(digest))]).await.map(drop),
        }
    }
}

/// Has the store keep the record that was `seen` until a later time.
pub async fn lengthen(
    store: &StoreClient,
    digest: Digest,
    seen: &Stored,
    until: Millis,
    mut charge: Charge,
) -> Result<(), Unavailable> {
    let fetched_at = seen.head().map(|head| head.fetched_at);
    loop {
        let mut stored = load(store, digest, seen.size, &mut charge).await?;
        let needs_it =
            |record: &mut Box<Record>| Some(record.head.fetched_at) == fetched_at && record.head.keep_until < until;
        let Some(mut record) = stored.record.take_if(needs_it) else { return Ok(()) };
        record.head.keep_until = until;
        if replace(store, digest, &stored, &mut record).await? != Reply::Conflict {
            return Ok(());
        }
    }
}

/// Waits for a record to be replaced, and gives the head of what is there then.
pub async fn changed(
    store: &StoreClient,
    watcher: &Watcher,
    digest: Digest,
    seen: (Option<Version>, usize),
) -> Result<Stored, Unavailable> {
    let ((version, size), stamp_key, mut stamp) = (seen, store.names.key("stamp", digest), None);
    loop {
        if size > STAMPED_BYTES {
            let _ = timeout(STAMP_PATIENCE, watcher.changed(&stamp_key, stamp)).await;
            stamp = store
                .run([Command::Get(stamp_key.clone())])
                .await?
                .into_iter()
                .find_map(Reply::item)
                .map(|item| item.version);
        } else {
            watcher.changed(&store.names.record(digest), version).await;
        }
        let [found] = store.run([Command::Peek(store.names.record(digest), FREE_BYTES / 4)]).await?;
        let stored = Stored::from(found.item());
        if stored.version != version {
            return Ok(stored);
        }
    }
}
