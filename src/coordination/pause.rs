//! The time until which a service has asked one caller to leave it alone, as every worker sees it.

use crate::{
    backend::store::{Command, Item, Reply, StoreClient},
    base::clock::Millis,
    protocol::key::{Digest, Key},
};

pub fn key(store: &StoreClient, caller: Digest) -> Key {
    store.names.key("pause", caller)
}

/// A time long past where there is no pause.
pub fn end_in(item: Option<&Item>) -> Millis {
    item.and_then(Item::number).unwrap_or(0)
}

pub async fn end(store: &StoreClient, key: &Key) -> Millis {
    let [found] = store.insist([Command::Get(key.clone())]).await;
    end_in(found.item().as_ref())
}

/// Never shortens a pause.
pub async fn extend(store: &StoreClient, key: &Key, until: Millis) {
    let mut over = None;
    loop {
        let put = Command::Put { key: key.clone(), value: until.to_string().into(), over, until };
        let [Reply::Conflict, found] = store.insist([put, Command::Get(key.clone())]).await else { return };
        let found = found.item();
        if end_in(found.as_ref()) >= until {
            return;
        }
        over = found.map(|item| item.version);
    }
}
