//! Who holds what of the window, and who is waiting for a place in it. A hosted app counts as one host here.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::policy::admission::{HOST_LANES, Usage};

/// How long a request waits in place before it is parked.
pub const PATIENCE: Duration = Duration::from_secs(1);

pub struct Window(Mutex<State>);

struct State {
    usage: Usage,
    /// Only hosts that hold or want a slot.
    hosts: HashMap<Arc<str>, Share>,
    /// Hosts that want a slot, in the order of their turns.
    turns: VecDeque<Arc<str>>,
    /// The jammed host that each lane was last given to.
    lanes: [Option<Arc<str>>; HOST_LANES],
}

#[derive(Default)]
struct Share {
    held: usize,
    proven: usize,
    in_place: VecDeque<oneshot::Sender<Slot>>,
    /// Served after those in place, which hold credit that other hosts need.
    lane_heads: VecDeque<oneshot::Sender<Slot>>,
    has_turn: bool,
    parked_at: Option<Instant>,
}

impl Share {
    fn is_jammed(&self) -> bool {
        self.parked_at.is_some_and(|at| at.elapsed() < PATIENCE)
    }
}

/// A flight's place in the window, charged to a host.
pub struct Slot {
    window: Arc<Window>,
    host: Arc<str>,
    /// Set once the host has answered.
    pub answered: bool,
}

/// A follower's place in the window.
pub struct Seat(Arc<Window>);

impl Window {
    pub fn new(size: usize) -> Self {
        let usage = Usage { size, leaders: 0, followers: 0 };
        Self(Mutex::new(State { usage, hosts: HashMap::new(), turns: VecDeque::new(), lanes: Default::default() }))
    }

    pub fn try_slot(self: &Arc<Self>, host: &Arc<str>) -> Option<Slot> {
        let State { usage, hosts, .. } = &mut *self.0.lock();
        let (held, proven) = hosts.get(host).map_or((0, 0), |share| (share.held, share.proven));
        usage.admits_leader(held, proven).then(|| self.grant(host, usage, hosts.entry(host.clone()).or_default()))
    }

    /// Gives up after [`PATIENCE`], or at once if the host is jammed. A few requests that are `back`
    /// from a lane may wait even then, since the room that called them back may be a moment away.
    pub async fn wait_in_place(self: &Arc<Self>, host: &Arc<str>, back: bool) -> Option<Slot> {
        let (sender, granted) = oneshot::channel();
        self.line_up(host, |share, free| {
            if !share.is_jammed() || back && share.in_place.len() < free / 2 {
                share.in_place.push_back(sender);
            }
        });
        timeout(PATIENCE, granted).await.ok()?.ok()
    }

    pub async fn wait_in_lane(self: &Arc<Self>, host: &Arc<str>) -> Option<Slot> {
        let (sender, granted) = oneshot::channel();
        self.line_up(host, |share, _| share.lane_heads.push_back(sender));
        granted.await.ok()
    }

    pub fn try_seat(self: &Arc<Self>, crowd: usize) -> Option<Seat> {
        let usage = &mut self.0.lock().usage;
        usage.admits_follower(crowd).then(|| {
            usage.followers += 1;
            Seat(self.clone())
        })
    }

    /// Notes that the host is jammed, and keeps it to one lane while it is.
    pub fn jam(&self, host: &Arc<str>) -> usize {
        let mut state = self.0.lock();
        if let Some(share) = state.hosts.get_mut(host) {
            share.parked_at = Some(Instant::now());
        }
        let lane = state.lane_for(host);
        state.lanes[lane] = Some(host.clone());
        lane
    }

    pub fn lane_for(&self, host: &Arc<str>) -> usize {
        self.0.lock().lane_for(host)
    }

    pub fn is_jammed(&self, host: &str) -> bool {
        let is_called_back = |share: &Share| share.lane_heads.iter().any(|head| !head.is_closed());
        self.0.lock().hosts.get(host).is_some_and(|share| share.is_jammed() || is_called_back(share))
    }

    fn grant(self: &Arc<Self>, host: &Arc<str>, usage: &mut Usage, share: &mut Share) -> Slot {
        (usage.leaders, share.held) = (usage.leaders + 1, share.held + 1);
        Slot { window: self.clone(), host: host.clone(), answered: false }
    }

    fn line_up(self: &Arc<Self>, host: &Arc<str>, join: impl FnOnce(&mut Share, usize)) {
        self.change(|State { usage, hosts, turns, .. }| {
            let share = hosts.entry(host.clone()).or_default();
            for line in [&mut share.in_place, &mut share.lane_heads] {
                while line.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            }
            join(share, usage.free());
            if !std::mem::replace(&mut share.has_turn, true) {
                turns.push_back(host.clone());
            }
        });
    }

    /// Makes a change, and then gives out whatever room there is, host by host in turn.
    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut granted = Vec::new();
        let mut state = self.0.lock();
        change(&mut state);
        let State { usage, hosts, turns, .. } = &mut *state;
        let mut passed_over = 0;
        while passed_over < turns.len() && usage.free() > 0 {
            let Some((host, share)) = turns.pop_front().and_then(|host| Some((host.clone(), hosts.get_mut(&host)?)))
            else {
                break;
            };
            if !usage.admits_leader(share.held, share.proven) {
                passed_over += 1;
                turns.push_back(host);
            } else if let Some(waiter) =
                std::iter::from_fn(|| share.in_place.pop_front().or_else(|| share.lane_heads.pop_front()))
                    .find(|waiter| !waiter.is_closed())
            {
                passed_over = 0;
                granted.push((waiter, self.grant(&host, usage, share)));
                turns.push_back(host);
            } else {
                share.has_turn = false;
                if share.held == 0 {
                    hosts.remove(&host);
                }
            }
        }
        // A slot whose waiter has left is dropped, which takes the lock.
        drop(state);
        granted.into_iter().for_each(|(waiter, slot)| drop(waiter.send(slot)));
    }
}

impl State {
    /// The host's own lane, or else one that no busy host has, so that jammed hosts share only when
    /// there are more of them than lanes. The hash makes workers tend to agree.
    fn lane_for(&self, host: &Arc<str>) -> usize {
        let first = crc32fast::hash(host.as_bytes()) as usize % HOST_LANES;
        let mut lanes = (first..first + HOST_LANES).map(|lane| lane % HOST_LANES);
        let own = lanes.clone().find(|lane| self.lanes[*lane].as_ref() == Some(host));
        own.or_else(|| {
            lanes.find(|lane| self.lanes[*lane].as_ref().is_none_or(|other| !self.hosts.contains_key(other)))
        })
        .unwrap_or(first)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.window.change(|State { usage, hosts, .. }| {
            usage.leaders -= 1;
            let Some(share) = hosts.get_mut(&self.host) else { return };
            if self.answered {
                share.proven = share.proven.max(share.held);
            }
            share.held -= 1;
            if share.held == 0 && !share.has_turn {
                hosts.remove(&self.host);
            }
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.change(|state| state.usage.followers -= 1);
    }
}
