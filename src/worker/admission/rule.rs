//! The operator's limits for a host: a `[hosts]` entry of the configuration file.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use url::Url;

use crate::{
    backend::store::StoreClient,
    coordination::rate::SharedRate,
    protocol::{key::Digest, party::Party},
};

type Line = tokio::sync::Mutex<()>;

pub struct Rule {
    rate: Option<SharedRate>,
    calls: Option<Arc<Semaphore>>,
    /// One for each caller and share that waits. Only the first in each competes, so that they take turns.
    lines: Mutex<HashMap<Digest, Weak<Line>>>,
}

impl Rule {
    pub fn new(rate: Option<SharedRate>, calls: Option<usize>) -> Self {
        Self { rate, calls: calls.map(|most| Arc::new(Semaphore::new(most))), lines: Mutex::default() }
    }

    /// An entry with the port comes before one without.
    pub fn find<'a>(rules: &'a HashMap<String, Self>, url: &Url) -> Option<&'a Self> {
        if rules.is_empty() {
            return None;
        }
        let host = url.host_str()?.trim_end_matches('.');
        rules.get(&format!("{host}:{}", url.port_or_known_default()?)).or_else(|| rules.get(host))
    }

    /// The rate comes last, so that turns are not saved up behind slow calls and then spent together.
    pub async fn take_turn(&self, store: &StoreClient, party: &Party) -> Option<OwnedSemaphorePermit> {
        let _first = (self.first_in(party.caller).await, self.first_in(Digest::of_text(&party.share)).await);
        let permit = match &self.calls {
            Some(calls) => calls.clone().acquire_owned().await.ok(),
            None => None,
        };
        if let Some(rate) = &self.rate {
            rate.take_turn(store).await;
        }
        permit
    }

    fn first_in(&self, name: Digest) -> impl Future<Output = OwnedMutexGuard<()>> {
        let mut lines = self.lines.lock();
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        let line = lines.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(name, Arc::downgrade(&line));
        line.lock_owned()
    }
}
