//! Taking turns at a host's rate, with the limiter's state in the store.

use std::time::Duration;

use tokio::{sync::Mutex, time::sleep};

use crate::{
    backend::store::{Command, Item, Reply, StoreClient},
    base::clock,
    policy::rate::Rate,
    protocol::key::Digest,
};

pub struct SharedRate {
    rate: Rate,
    host: Digest,
    /// One request a worker competes for the next turn, and the rest wait in order.
    line: Mutex<()>,
}

impl SharedRate {
    pub fn new(host: &str, rate: Rate) -> Self {
        Self { rate, host: Digest::of_text(host), line: Mutex::new(()) }
    }

    pub async fn take_turn(&self, store: &StoreClient) {
        let _first_in_line = self.line.lock().await;
        let key = store.names.key("rate", self.host);
        loop {
            let [found] = store.insist([Command::Get(key.clone())]).await;
            let found = found.item();
            match self.rate.take(found.as_ref().and_then(Item::number), Duration::from_millis(clock::now())) {
                // Looking again each second notices a rate that was changed, or a clock that was.
                Err(wait) => sleep(wait.min(Duration::from_secs(1))).await,
                Ok(nanos) => {
                    let put = Command::Put {
                        key: key.clone(),
                        value: nanos.to_string().into(),
                        over: found.map(|item| item.version),
                        until: nanos / 1_000_000 + clock::SKEW,
                    };
                    if store.insist([put]).await != [Reply::Conflict] {
                        return;
                    }
                }
            }
        }
    }
}
