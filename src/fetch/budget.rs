//! The bytes that all bodies in flight may hold together.
//!
//! It cannot deadlock, because the oldest body may always go on. A host gets a quarter of what the others
//! leave, and its own oldest may pass that while there is room, so a few hosts that stall hold up nobody else.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use crate::ops::metrics::METRICS;

/// Each body gets this much without asking.
pub const FREE_BYTES: usize = 64 * 1024;
/// With this much queued for the store, a new body would only join the queue, so it is left with its sender a moment.
const STORING_BYTES: usize = 2 << 20;
const STORING_PATIENCE: Duration = Duration::from_millis(250);

pub struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
    released: Notify,
    stored: Notify,
}

#[derive(Default)]
struct Ledger {
    all: Account,
    hosts: HashMap<String, Account>,
    claims_made: u64,
    storing: usize,
}

#[derive(Default)]
struct Account {
    bytes: usize,
    claims: BTreeSet<u64>,
}

pub struct Claim {
    budget: Arc<Budget>,
    host: String,
    number: u64,
    bytes: usize,
    storing: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, ledger: Mutex::default(), released: Notify::new(), stored: Notify::new() }
    }

    pub fn claim(self: &Arc<Self>, host: &str) -> Claim {
        let mut ledger = self.ledger.lock();
        ledger.claims_made += 1;
        let number = ledger.claims_made;
        ledger.all.claims.insert(number);
        ledger.hosts.entry(host.into()).or_default().claims.insert(number);
        Claim { budget: self.clone(), host: host.into(), number, bytes: 0, storing: 0 }
    }

    /// Those who wait go on one by one, each seeing what the one before has added.
    async fn until_store_keeps_up(&self) {
        let keeps_up = async {
            while self.ledger.lock().storing > STORING_BYTES {
                self.stored.notified().await;
            }
        };
        let _ = timeout(STORING_PATIENCE, keeps_up).await;
        self.stored.notify_one();
    }
}

impl Claim {
    pub async fn grow_to(&mut self, bytes: usize) {
        let budget = self.budget.clone();
        if self.bytes == 0 {
            budget.until_store_keeps_up().await;
        }
        loop {
            let released = budget.released.notified();
            if self.try_take(bytes.saturating_sub(self.bytes)) {
                return;
            }
            released.await;
        }
    }

    pub fn queue_for_store(&mut self) {
        self.budget.ledger.lock().storing += self.bytes - self.storing;
        self.storing = self.bytes;
    }

    fn try_take(&mut self, more: usize) -> bool {
        let Ledger { all, hosts, .. } = &mut *self.budget.ledger.lock();
        let Some(host) = hosts.get_mut(&self.host) else { return false };
        let is_oldest = |account: &Account| account.claims.first() == Some(&self.number);
        let left_by_others = self.budget.limit.saturating_sub(all.bytes - host.bytes);
        let fits = host.bytes + more <= if is_oldest(host) { left_by_others } else { left_by_others / 4 };
        let granted = fits || is_oldest(all);
        if granted {
            (all.bytes, host.bytes, self.bytes) = (all.bytes + more, host.bytes + more, self.bytes + more);
            METRICS.body_bytes.set(all.bytes as i64);
        }
        granted
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Ledger { all, hosts, storing, .. } = &mut *self.budget.ledger.lock();
        *storing -= self.storing;
        for account in hosts.get_mut(&self.host).into_iter().chain([&mut *all]) {
            account.bytes -= self.bytes;
            account.claims.remove(&self.number);
        }
        if hosts.get(&self.host).is_some_and(|host| host.claims.is_empty()) {
            hosts.remove(&self.host);
        }
        METRICS.body_bytes.set(all.bytes as i64);
        self.budget.released.notify_waiters();
        self.budget.stored.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_stall_leave_room_for_another() {
        let budget = Arc::new(Budget::new(1000));
        let mut stalled: Vec<_> = (0..400).map(|index| budget.claim(&(index / 50).to_string())).collect();
        assert!(stalled.iter_mut().map(|claim| claim.try_take(10)).filter(|granted| *granted).count() < 100);
        assert!(budget.claim("healthy").try_take(50));
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_body_waits_a_moment_at_most_while_the_store_is_behind() {
        let (budget, began) = (Arc::new(Budget::new(usize::MAX)), tokio::time::Instant::now());
        let mut queued = budget.claim("a");
        queued.grow_to(STORING_BYTES + 1).await;
        queued.queue_for_store();
        budget.claim("b").grow_to(1).await;
        assert_eq!(began.elapsed(), STORING_PATIENCE);
        let mut next = budget.claim("b");
        tokio::join!(next.grow_to(1), async { drop(queued) });
        assert_eq!(began.elapsed(), STORING_PATIENCE);
    }

    #[test]
    fn bodies_always_finish_and_pass_the_limit_by_one_at_most() {
        crate::checks::support::for_each_seed(200, |random| {
            let budget = Arc::new(Budget::new(100));
            let mut bodies: Vec<_> =
                (0..30).map(|_| (budget.claim(&random.u8(..4).to_string()), random.usize(1..60))).collect();
            while !bodies.is_empty() {
                random.shuffle(&mut bodies);
                assert!(bodies.iter_mut().any(|(claim, size)| claim.try_take(random.usize(1..=*size - claim.bytes))));
                assert!(budget.ledger.lock().all.bytes <= 100 + 60);
                bodies.retain(|(claim, size)| claim.bytes < *size);
            }
            assert!(budget.ledger.lock().hosts.is_empty());
        });
    }
}
