//! Waiting for keys to change, with one batched read for all who wait.

use std::{collections::HashMap, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use crate::{
    backend::store::{StoreClient, Version},
    protocol::key::Key,
};

const TICK: Duration = Duration::from_millis(5);
const SLOWEST: Duration = Duration::from_millis(250);

struct Watch {
    key: Key,
    seen: Option<Version>,
    since: Instant,
    due: Instant,
    changed: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Watcher(mpsc::UnboundedSender<Watch>);

impl Watcher {
    /// Starts one task, which sleeps while nothing is watched and ends with the last clone.
    pub fn start(store: StoreClient) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        tokio::spawn(run(store, inbox));
        Self(sender)
    }

    /// Ends when `key` no longer holds the version `seen`. `None` stands for nothing there.
    pub async fn changed(&self, key: &Key, seen: Option<Version>) {
        let ((changed, told), now) = (oneshot::channel(), Instant::now());
        let _ = self.0.send(Watch { key: key.clone(), seen, since: now, due: now, changed });
        let _ = told.await;
    }
}

async fn run(store: StoreClient, mut inbox: mpsc::UnboundedReceiver<Watch>) {
    let mut watches = Vec::new();
    while let Some(first) = inbox.recv().await {
        watches.push(first);
        while !watches.is_empty() {
            sleep(TICK).await;
            watches.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            watches.retain(|watch| !watch.changed.is_closed());
            look(&store, &mut watches).await;
        }
    }
}

async fn look(store: &StoreClient, watches: &mut Vec<Watch>) {
    let now = Instant::now();
    let mut versions: HashMap<_, _> =
        watches.iter().filter(|watch| watch.due <= now).map(|watch| (watch.key.clone(), None)).collect();
    if versions.is_empty() {
        return;
    }
    let Ok(items) = store.peek_many(versions.keys().cloned(), 0).await else { return sleep(SLOWEST).await };
    versions.values_mut().zip(items).for_each(|(version, item)| *version = item.map(|item| item.version));
    let has_changed = |watch: &mut Watch| {
        let Some(version) = versions.get(&watch.key) else { return false };
        // Looking less often as the wait grows adds at most a tenth to it.
        watch.due = now + ((now - watch.since) / 10).min(SLOWEST);
        *version != watch.seen
    };
    for watch in watches.extract_if(.., has_changed) {
        let _ = watch.changed.send(());
    }
}
