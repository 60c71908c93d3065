//! What the workers share, and the ledger of all that they did.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    backend::{
        embedded::{queue::MemoryQueue, store::MemoryStore},
        queue::{Message, Queue, QueueId},
        store::StoreClient,
    },
    checks::support,
    protocol::{
        app::AppId,
        channel::Channel,
        key::{Digest, Namespace},
        record::Record,
    },
};

pub struct World {
    pub queue: MemoryQueue,
    pub store: StoreClient,
    /// How long each URL takes.
    pub latencies: Vec<Duration>,
    pub ledger: Mutex<Ledger>,
}

#[derive(Default)]
pub struct Ledger {
    /// By channel, with the time of its first hint.
    requests: Vec<(Asked, Option<Instant>)>,
    pub calls: Vec<Called>,
    /// By machine: when it was frozen or dead.
    pub faults: Vec<Vec<Range<Instant>>>,
    hinted_with_no_record: Vec<Channel>,
}

#[derive(Clone, Copy)]
pub struct Asked {
    pub url: usize,
    pub at: Instant,
    pub patience: Duration,
}

pub struct Called {
    pub url: usize,
    pub machine: usize,
    pub at: Instant,
}

fn address(url: usize) -> String {
    format!("https://host-{}.example/{url}", url % 4)
}

impl World {
    pub fn new(latencies: Vec<Duration>) -> Self {
        let backend = Arc::new(MemoryStore::new(1 << 30));
        let store = StoreClient { names: Namespace::new("simulation").unwrap(), backend };
        Self { queue: MemoryQueue::new(usize::MAX), store, latencies, ledger: Mutex::default() }
    }

    pub async fn ask(&self, asked: Asked) {
        let channel = self.ledger.lock().requests.len().to_string();
        self.ledger.lock().requests.push((asked, None));
        let request = json!({
            "url": address(asked.url),
            "channel": channel,
            "ttl": 86_400,
            "timeout": asked.patience.as_secs(),
            "asked_at": crate::base::clock::now(),
        });
        let message = Message { body: request.to_string().into(), ..Message::default() };
        self.queue.publish(QueueId::Requests, &message).await.unwrap();
    }

    /// Polls as a page would.
    pub async fn hear(&self, channel: &Channel) {
        let index: usize = channel.to_string().parse().unwrap();
        let (asked, _) = self.ledger.lock().requests[index];
        let digest = Digest::of_request(AppId::OWN, &support::request(&json!({"url": address(asked.url)})));
        let item = self.store.peek_many([self.store.names.record(digest)], usize::MAX).await.unwrap().remove(0);
        let is_there =
            item.and_then(|item| Record::decode(&item.value)).is_some_and(|record| record.body == address(asked.url));
        let mut ledger = self.ledger.lock();
        ledger.requests[index].1.get_or_insert_with(Instant::now);
        // The workers' clock counts whole milliseconds.
        if !is_there && asked.at.elapsed() + Duration::from_millis(1) < asked.patience {
            ledger.hinted_with_no_record.push(channel.clone());
        }
    }

    pub async fn until_all_are_told(&self) {
        while self.ledger.lock().requests.iter().any(|(_, told)| told.is_none()) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn assert_told_within(&self, last_fault: Instant, limit: Duration) {
        for (asked, told) in &self.ledger.lock().requests {
            let waited = told.unwrap() - asked.at.max(last_fault);
            assert!(waited <= limit, "told after {waited:?}");
        }
    }

    /// To be called once the workers have gone, so that the queue has back whatever they held.
    pub async fn assert_promises_kept(&self) {
        let backlog = self.queue.backlog().await.unwrap();
        assert_eq!((backlog.queued, backlog.parked), (0, 0), "not all was acknowledged");
        let ledger = self.ledger.lock();
        assert_eq!(ledger.hinted_with_no_record, []);
        // From taking the lease to storing the record.
        let margin = Duration::from_millis(100);
        let is_struck = |call: &&Called| {
            let overlaps = |fault: &Range<Instant>| {
                fault.start <= call.at + self.latencies[call.url] + margin && call.at <= fault.end + margin
            };
            ledger.faults[call.machine].iter().any(overlaps)
        };
        let mut called = HashSet::new();
        for call in ledger.calls.iter().filter(|call| !is_struck(call)) {
            assert!(called.insert(call.url), "URL {} was called twice with no fault to blame", call.url);
        }
    }

    pub fn repeated_calls(&self) -> usize {
        let calls = &self.ledger.lock().calls;
        calls.len() - calls.iter().map(|call| call.url).collect::<HashSet<_>>().len()
    }
}
