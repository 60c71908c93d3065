//! The process's one memory ledger. `policy::memory` has its rules.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    base::clock,
    ops::metrics::METRICS,
    policy::memory::{Accounts, Want},
};

/// So little is covered by the limits on calls and connections, and is not entered.
pub const FREE_BYTES: usize = 16 * 1024;
const SWEEP_EVERY: Duration = Duration::from_millis(20);
/// With this much queued for the store, a new body would only join the queue, so it is left with its sender a moment.
const STORING_BYTES: usize = 2 << 20;
const STORING_PATIENCE: Duration = Duration::from_millis(250);

pub struct Ledger {
    pub limit: usize,
    state: Mutex<State>,
    ids: AtomicU64,
    stored: Notify,
}

struct State {
    accounts: Accounts,
    waiters: HashMap<u64, oneshot::Sender<()>>,
    transfers: HashMap<u64, CancellationToken>,
    is_swept: bool,
    storing: usize,
}

/// What one holder is charged. Dropping it gives all back.
pub struct Charge {
    ledger: Arc<Ledger>,
    id: u64,
    owner: u64,
    is_entered: bool,
    /// Whether it may use the part of the budget that is kept for newcomers.
    pub may_use_reserve: bool,
    cut_off: Option<CancellationToken>,
    storing: usize,
}

impl Ledger {
    pub fn new(limit: usize) -> Arc<Self> {
        let accounts = Accounts::new(limit);
        let state =
            State { accounts, waiters: HashMap::default(), transfers: HashMap::default(), is_swept: false, storing: 0 };
        Arc::new(Self { limit, state: Mutex::new(state), ids: AtomicU64::new(0), stored: Notify::new() })
    }

    /// Charges with one `owner` count together when somebody must give way.
    pub fn charge(self: &Arc<Self>, owner: u64) -> Charge {
        let id = self.ids.fetch_add(1, Ordering::Relaxed);
        Charge { ledger: self.clone(), id, owner, is_entered: false, may_use_reserve: true, cut_off: None, storing: 0 }
    }

    pub fn is_calm(&self) -> bool {
        self.state.lock().accounts.is_calm()
    }

    /// Those who wait go on one by one, each seeing what the one before has added. The smaller the body, the less
    /// is saved by holding it back, so it waits at most a microsecond a byte.
    pub async fn until_store_keeps_up(&self, bytes: usize) {
        let keeps_up = async {
            while self.state.lock().storing > STORING_BYTES {
                self.stored.notified().await;
            }
        };
        let _ = timeout(STORING_PATIENCE.min(Duration::from_micros(bytes as u64)), keeps_up).await;
        self.stored.notify_one();
    }

    /// One task, which runs only while somebody waits.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SWEEP_EVERY).await;
            let (mut state, now) = (self.state.lock(), clock::now());
            state.accounts.lapse(now);
            state.serve();
            for id in state.accounts.victims(now) {
                state.transfers.get(&id).inspect(|transfer| transfer.cancel());
            }
            state.is_swept = state.accounts.has_waiters();
            if !state.is_swept {
                return;
            }
        }
    }
}

impl State {
    fn serve(&mut self) {
        if self.accounts.has_waiters() {
            for id in self.accounts.serve(clock::now()) {
                self.waiters.remove(&id).map(|waiter| waiter.send(()));
            }
        }
        METRICS.body_bytes.set(self.accounts.used() as i64);
    }
}

impl Charge {
    /// Waits until it may hold `bytes`. `at_most` is the most that it may come to need.
    pub async fn grow_to(&mut self, bytes: usize, at_most: usize) {
        let Some(ledger) = self.enter(bytes) else { return };
        let granted = {
            let mut state = ledger.state.lock();
            if state.accounts.grow(self.id, Want { bytes, at_most }, clock::now()) {
                METRICS.body_bytes.set(state.accounts.used() as i64);
                return;
            }
            if !std::mem::replace(&mut state.is_swept, true) {
                tokio::spawn(ledger.clone().sweep());
            }
            let (waiter, granted) = oneshot::channel();
            state.waiters.insert(self.id, waiter);
            granted
        };
        let _ = granted.await;
    }

    /// For memory that is held already, or no longer.
    pub fn set(&mut self, bytes: usize) {
        let Some(ledger) = self.enter(bytes) else { return };
        let mut state = ledger.state.lock();
        state.accounts.set(self.id, bytes);
        state.serve();
    }

    /// Waits for a peer that has just sent or taken `bytes`. `None` if it stalls while its memory is needed.
    pub async fn await_peer<T>(&mut self, bytes: usize, peer: impl Future<Output = T>) -> Option<T> {
        if !self.is_entered {
            return Some(peer.await);
        }
        let cut_off = {
            let mut state = self.ledger.state.lock();
            state.accounts.transferred(self.id, bytes, clock::now());
            self.cut_off.get_or_insert_with(|| state.transfers.entry(self.id).or_default().clone())
        };
        cut_off.run_until_cancelled(peer).await
    }

    /// From here on the memory is held for our own work, which is never cut off.
    pub fn end_transfer(&mut self) {
        if self.cut_off.take().is_some() {
            let mut state = self.ledger.state.lock();
            state.accounts.end_transfer(self.id);
            state.transfers.remove(&self.id);
        }
    }

    pub fn queue_for_store(&mut self, bytes: usize) {
        if bytes > FREE_BYTES && self.is_entered {
            self.ledger.state.lock().storing += bytes;
            self.storing += bytes;
        }
    }

    fn enter(&mut self, bytes: usize) -> Option<Arc<Ledger>> {
        if !self.is_entered && bytes > FREE_BYTES {
            let opened_at = if self.may_use_reserve { clock::now() } else { 0 };
            self.ledger.state.lock().accounts.open(self.id, self.owner, opened_at);
            self.is_entered = true;
        }
        self.is_entered.then(|| self.ledger.clone())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.is_entered {
            let mut state = self.ledger.state.lock();
            state.accounts.close(self.id);
            state.waiters.remove(&self.id);
            state.transfers.remove(&self.id);
            state.storing -= self.storing;
            state.serve();
            self.ledger.stored.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_waiter_gets_the_memory_of_a_peer_that_has_stalled() {
        let (ledger, began) = (Ledger::new(1 << 20), Instant::now());
        let mut stalled = ledger.charge(1);
        stalled.grow_to(2 << 20, 2 << 20).await;
        let stalling = async move { stalled.await_peer(0, std::future::pending::<()>()).await };
        let (ended, ()) = tokio::join!(stalling, async { ledger.charge(2).grow_to(1 << 19, 1 << 19).await });
        assert_eq!((ended, began.elapsed().as_secs(), ledger.state.lock().accounts.used()), (None, 1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_body_waits_a_moment_at_most_while_the_store_is_behind() {
        let (ledger, began) = (Ledger::new(1 << 30), Instant::now());
        let mut queued = ledger.charge(1);
        queued.set(STORING_BYTES + 1);
        queued.queue_for_store(STORING_BYTES + 1);
        ledger.until_store_keeps_up(1 << 20).await;
        assert_eq!(began.elapsed(), STORING_PATIENCE);
        tokio::join!(ledger.until_store_keeps_up(1 << 20), async { drop(queued) });
        assert_eq!(began.elapsed(), STORING_PATIENCE);
    }
}
