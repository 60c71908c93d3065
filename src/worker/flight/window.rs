//! The messages that a worker holds unacknowledged.
//!
//! The queue gives a worker only so many, and if slow requests held them all, nothing else would be delivered. So when
//! the window is filling up, a request that is taking long has its message copied to a lane as a backup, and then
//! acknowledged. The request runs on from memory. The backup is there in case this worker dies.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use hashlink::LinkedHashSet;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::parking::{self, Parked, Parking};
use crate::{
    backend::queue::{Delivery, Message},
    ops::metrics::METRICS,
    protocol::key::Digest,
};

const SWEEP_EVERY: Duration = Duration::from_millis(25);
/// How long a request keeps its message while the window is clogged.
const PATIENCE: Duration = Duration::from_millis(150);
/// And while it is full but moving, as when the worker is simply busy. Backups would then only add to its work.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
/// Forgetting that a backup is done with costs only a second hint.
const DONE_KEPT: usize = 200_000;

pub struct Window {
    size: usize,
    parking: Arc<Parking>,
    tasks: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: HashMap<u64, Held>,
    /// The backups whose requests have ended, the oldest first.
    done: LinkedHashSet<u64>,
    last_id: u64,
    ended: usize,
    is_swept: bool,
}

struct Held {
    delivery: Delivery,
    since: Instant,
    blame: Option<Digest>,
    is_being_copied: bool,
}

/// Stands for a request's message, wherever that is now. Dropping it leaves the request to the queue.
pub struct Ticket {
    window: Arc<Window>,
    id: u64,
}

impl Window {
    pub fn new(size: usize, parking: Arc<Parking>, tasks: TaskTracker) -> Arc<Self> {
        // Random, so that no worker takes another's backup for its own.
        let state = State { last_id: fastrand::u64(..), ..State::default() };
        Arc::new(Self { size, parking, tasks, state: Mutex::new(state) })
    }

    /// `since` is when the work that the request waits for began. `blame` names its crowd or caller, if that is large.
    pub fn hold(self: &Arc<Self>, delivery: Delivery, since: Instant, blame: Option<Digest>) -> Ticket {
        let mut state = self.state.lock();
        let id = state.last_id.wrapping_add(1);
        state.last_id = id;
        state.held.insert(id, Held { delivery, since, blame, is_being_copied: false });
        if self.is_filling(&state) && !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
        Ticket { window: self.clone(), id }
    }

    /// Tells whether a backup is ours and its request has ended. It says so only once.
    pub fn take_done(&self, backup_id: u64) -> bool {
        self.state.lock().done.remove(&backup_id)
    }

    fn is_filling(&self, state: &State) -> bool {
        state.held.len() * 4 >= self.size * 3
    }

    /// One task, which runs only while the window is filling, and a moment longer so that it remembers its pace.
    async fn sweep(self: Arc<Self>) {
        let mut ended_lately = [0; (PATIENCE.as_millis() / SWEEP_EVERY.as_millis()) as usize];
        let (mut filling_at, mut ended_before) = (Instant::now(), self.state.lock().ended);
        loop {
            sleep(SWEEP_EVERY).await;
            let (mut state, now) = (self.state.lock(), Instant::now());
            ended_lately.rotate_left(1);
            (ended_lately[0], ended_before) = (state.ended - ended_before, state.ended);
            if !self.is_filling(&state) {
                state.is_swept = now - filling_at < BUSY_PATIENCE;
                if state.is_swept { continue } else { return }
            }
            filling_at = now;
            let patience = if ended_lately.iter().sum::<usize>() * 8 >= self.size { BUSY_PATIENCE } else { PATIENCE };
            for (id, held) in
                state.held.iter_mut().filter(|(_, held)| !held.is_being_copied && now - held.since >= patience)
            {
                held.is_being_copied = true;
                self.tasks.spawn(self.clone().back_up(*id));
            }
        }
    }

    async fn back_up(self: Arc<Self>, id: u64) {
        let copy = |Held { delivery, blame, .. }: &Held| Message {
            backup_id: Some(id),
            waits_for: blame.map(|name| name.to_string().into()),
            ..delivery.message.clone()
        };
        let Some(mut backup) = self.state.lock().held.get(&id).map(copy) else { return };
        let is_wanted = || self.state.lock().held.get(&id).is_some_and(|held| held.delivery.is_live());
        if self.parking.copy(parking::lane_for(&mut backup, Parked::Backup), &backup, is_wanted).await {
            METRICS.backups.inc();
            let held = self.state.lock().held.remove(&id);
            held.into_iter().for_each(|held| held.delivery.acknowledge());
        }
    }
}

impl Ticket {
    /// False once the queue has taken the message back, and so will give it to a worker again.
    pub fn is_live(&self) -> bool {
        self.window.state.lock().held.get(&self.id).is_none_or(|held| held.delivery.is_live())
    }

    pub fn acknowledge(self) {
        let mut state = self.window.state.lock();
        let held = state.held.remove(&self.id);
        state.ended += usize::from(held.is_some());
        if held.as_ref().is_none_or(|held| held.is_being_copied)
            && state.done.insert(self.id)
            && state.done.len() > DONE_KEPT
        {
            state.done.pop_front();
        }
        drop(state);
        held.into_iter().for_each(|held| held.delivery.acknowledge());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _held = self.window.state.lock().held.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::{
        backend::{
            embedded::queue::MemoryQueue,
            queue::{Consumer, Queue, QueueId},
        },
        policy::admission::Prefetch,
    };

    /// Holds `count` requests in a window of 8, and runs `check` on their tickets.
    async fn with_window(count: usize, check: impl AsyncFnOnce(&Window, &MemoryQueue, &Mutex<Vec<Ticket>>)) {
        let (queue, tasks, tickets) = (Arc::new(MemoryQueue::new(100)), TaskTracker::new(), Mutex::new(Vec::new()));
        let window = Window::new(8, Parking::new(queue.clone(), tasks.clone()), tasks);
        for _ in 0..count {
            queue.publish(QueueId::Requests, &Message::default()).await.unwrap();
        }
        let consumer = Consumer {
            prefetch: Prefetch { requests: 8, each_lane: 0 },
            on_ready: &|| {},
            on_delivery: &|_, delivery| tickets.lock().push(window.hold(delivery, Instant::now(), None)),
            stop: &CancellationToken::new(),
        };
        tokio::select! {
            _ = queue.consume(consumer) => unreachable!(),
            () = check(&window, &queue, &tickets) => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slow_requests_keep_their_messages_while_there_is_room() {
        with_window(5, async |window, queue, tickets| {
            sleep(Duration::from_secs(60)).await;
            assert_eq!(queue.backlog().await.unwrap().parked, 0);
            let ticket = tickets.lock().remove(0);
            let id = ticket.id;
            ticket.acknowledge();
            assert!(!window.take_done(id));
        })
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn slow_requests_that_fill_it_are_backed_up_so_that_the_rest_are_delivered() {
        with_window(20, async |window, queue, tickets| {
            sleep(3 * PATIENCE).await;
            let parked = queue.backlog().await.unwrap().parked;
            assert_eq!((tickets.lock().len(), parked), (20, 16));
            let [ended, abandoned] = [(); 2].map(|()| tickets.lock().remove(0));
            let ids = [ended.id, ended.id, abandoned.id];
            assert!(ended.is_live());
            ended.acknowledge();
            drop(abandoned);
            assert_eq!(ids.map(|id| window.take_done(id)), [true, false, false]);
        })
        .await;
    }
}
