//! Counting the fetches of a key that were started and never ended, as when the request kills its worker.

use crate::{
    backend::store::{Command, Item, StoreClient},
    base::clock::{self, Millis},
    protocol::key::Digest,
};

/// Longer than a killed worker takes to be restarted, even with a supervisor's backoff.
const REMEMBERED: Millis = 1_800_000;

/// Counts this start too. Only the holder of the key's lease may call it.
pub async fn count(store: &StoreClient, digest: Digest) -> u64 {
    let key = store.names.key("starts", digest);
    let [found] = store.insist([Command::Get(key.clone())]).await.map(|reply| reply.item());
    let count = found.as_ref().and_then(Item::number).unwrap_or(0).saturating_add(1);
    let over = found.map(|item| item.version);
    store.insist([Command::Put { key, value: count.to_string().into(), over, until: clock::now() + REMEMBERED }]).await;
    count
}

pub async fn clear(store: &StoreClient, digest: Digest) {
    let _ = store.run([Command::Delete(store.names.key("starts", digest))]).await;
}
