//! The calls that may be under way at once: for each share, and in all.
//!
//! A share's limit protects its host, so it yields where that is plainly not the trouble. A caller that holds little
//! may pass it, calls that later ones have overtaken no longer count against it, and while a share gets no answers its
//! newest request goes now and then, to find out whether the host is back.
//!
//! The limit in all is the worker's descriptors and memory. There, whoever holds the most loses its oldest call, and
//! where nobody holds many, the oldest call that seems to hang goes. A host that is answering loses next to nothing.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use hashlink::{LinkedHashMap, LinkedHashSet};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    policy::holdings::Holdings,
    protocol::{key::Digest, party::Party},
};

/// No call is taken back before it is this old.
const SILENT: Duration = Duration::from_secs(1);
/// A host that has answered nothing for this long counts as silent.
const LONG_SILENT: Duration = Duration::from_secs(5);
/// To be the one that holds the most, a caller must hold this many: else a busy service would give way to hosts that
/// hang with one call each.
const MANY: usize = 32;
const FEW: usize = 8;
const PROBE_EVERY: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_millis(25);
/// Finding whom to take from looks at every share, so a sweep does it only so often.
const TAKES_A_SWEEP: usize = 64;

pub struct Slots(Mutex<State>);

struct State {
    most: usize,
    most_a_share: usize,
    /// The oldest first.
    calls: BTreeMap<u64, Running>,
    holdings: Holdings,
    /// Only those that hold or want a slot.
    shares: HashMap<Arc<str>, Share>,
    /// The shares that have a line, in the order of their turns.
    waiting: LinkedHashSet<Arc<str>>,
    last_id: u64,
    is_swept: bool,
}

struct Running {
    party: Party,
    began: Instant,
    /// Dropped to take the slot back.
    _kept: oneshot::Sender<()>,
}

struct Share {
    /// The calls that count against its limit.
    counted: BTreeSet<u64>,
    /// By caller, in the order of their turns.
    line: LinkedHashMap<Digest, VecDeque<Waiting>>,
    newest: Option<Digest>,
    probe_at: Instant,
    answered_at: Option<Instant>,
}

struct Waiting {
    party: Party,
    is_healthy: bool,
    granted: oneshot::Sender<Slot>,
}

/// The right to one call. Dropping it passes it on.
pub struct Slot {
    slots: Arc<Slots>,
    id: u64,
    taken_back: oneshot::Receiver<()>,
    /// Set once the host has answered.
    pub is_answered: bool,
}

/// Slots that have been given out under the lock, and are sent once it is let go: dropping one takes it again.
type Grants = Vec<(oneshot::Sender<Slot>, (u64, oneshot::Receiver<()>))>;

impl Slots {
    pub fn new(most: usize, most_a_share: usize) -> Arc<Self> {
        let (calls, holdings, shares, waiting) = Default::default();
        Arc::new(Self(Mutex::new(State {
            most,
            most_a_share,
            calls,
            holdings,
            shares,
            waiting,
            last_id: 0,
            is_swept: false,
        })))
    }

    pub fn try_take(self: &Arc<Self>, party: &Party) -> Option<Slot> {
        let mut state = self.0.lock();
        let has_line = state.shares.get(&party.share).is_some_and(|share| share.line.contains_key(&party.caller));
        let is_free = !has_line && state.calls.len() < state.most && state.share_admits(&party.share)(party.caller);
        is_free.then(|| self.slot(state.start(party.clone())))
    }

    /// `is_healthy` tells that the party's host has answered lately.
    pub async fn take(self: &Arc<Self>, party: &Party, is_healthy: bool) -> Option<Slot> {
        let (granted, slot) = oneshot::channel();
        self.change(|state, grants| {
            let share = state.share(&party.share);
            share.newest = Some(party.caller);
            let line = match share.line.get_mut(&party.caller) {
                Some(line) => line,
                None => share.line.entry(party.caller).or_insert_with(VecDeque::new),
            };
            while line.pop_front_if(|waiting| waiting.granted.is_closed()).is_some() {}
            line.push_back(Waiting { party: party.clone(), is_healthy, granted });
            state.waiting.replace(party.share.clone());
            state.serve(&party.share, &mut 1, grants);
            if !std::mem::replace(&mut state.is_swept, true) {
                tokio::spawn(self.clone().sweep());
            }
        });
        slot.await.ok()
    }

    pub fn is_jammed(&self, share: &str) -> bool {
        self.0.lock().waiting.contains(share)
    }

    /// One task, which runs only while somebody waits.
    async fn sweep(self: Arc<Self>) {
        let mut is_needed = true;
        while is_needed {
            sleep(SWEEP_EVERY).await;
            self.change(|state, grants| {
                let mut takes = TAKES_A_SWEEP;
                // The newest first, since their pages are the likeliest to be still waiting.
                for share in state.waiting.iter().rev().take(4 * TAKES_A_SWEEP).cloned().collect::<Vec<_>>() {
                    state.serve(&share, &mut takes, grants);
                }
                is_needed = !state.waiting.is_empty();
                state.is_swept = is_needed;
            });
        }
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Grants)) {
        let mut grants = Vec::new();
        change(&mut self.0.lock(), &mut grants);
        grants.into_iter().for_each(|(granted, started)| drop(granted.send(self.slot(started))));
    }

    fn slot(self: &Arc<Self>, (id, taken_back): (u64, oneshot::Receiver<()>)) -> Slot {
        Slot { slots: self.clone(), id, taken_back, is_answered: false }
    }
}

impl State {
    fn share(&mut self, name: &Arc<str>) -> &mut Share {
        let new = || Share {
            counted: BTreeSet::new(),
            line: LinkedHashMap::default(),
            newest: None,
            probe_at: Instant::now() + SILENT,
            answered_at: None,
        };
        self.shares.entry(name.clone()).or_insert_with(new)
    }

    /// Whether the share's own limit lets a caller start a call.
    fn share_admits(&self, name: &str) -> impl Fn(Digest) -> bool {
        let has_room = self.shares.get(name).is_none_or(|share| share.counted.len() < self.most_a_share);
        let heaviest = if has_room { 0 } else { self.holdings.of_heaviest_caller(name) };
        move |caller| has_room || heaviest > 1 && 2 * (self.holdings.of_caller(name, caller).0 + 1) <= heaviest
    }

    fn start(&mut self, party: Party) -> (u64, oneshot::Receiver<()>) {
        let (id, (_kept, taken_back)) = (self.last_id + 1, oneshot::channel());
        self.last_id = id;
        self.share(&party.share).counted.insert(id);
        self.holdings.add(&party, id, 1);
        self.calls.insert(id, Running { party, began: Instant::now(), _kept });
        (id, taken_back)
    }

    fn end(&mut self, id: u64, is_answered: bool) -> Option<Arc<str>> {
        let Running { party, began, .. } = self.calls.remove(&id)?;
        self.holdings.remove(&party, id);
        let share = self.shares.get_mut(&party.share)?;
        share.counted.remove(&id);
        if is_answered {
            (share.probe_at, share.answered_at) = (Instant::now() + SILENT, Some(Instant::now()));
            let is_overtaken = |other: &u64| self.calls.get(other).is_none_or(|other| other.began + SILENT <= began);
            while share.counted.first().is_some_and(is_overtaken) {
                share.counted.pop_first();
            }
        }
        self.tidy(&party.share);
        Some(party.share)
    }

    fn tidy(&mut self, name: &str) {
        if self.shares.get(name).is_none_or(|share| share.line.is_empty()) {
            self.waiting.remove(name);
            if !self.holdings.has_share(name) {
                self.shares.remove(name);
            }
        }
    }

    /// Starts as many of a share's waiting calls as may go, looking at most `takes` times for a slot to take back.
    fn serve(&mut self, name: &Arc<str>, takes: &mut usize, grants: &mut Grants) {
        while let Some((caller, is_probe)) = self.next_caller(name) {
            let Some(mut line) = self.share(name).line.remove(&caller) else { break };
            let has_left = |waiting: &mut Waiting| waiting.granted.is_closed();
            while line.pop_front_if(has_left).or_else(|| line.pop_back_if(has_left)).is_some() {}
            let next = if is_probe { line.back() } else { line.front() };
            let may_go = next.is_some_and(|next| self.calls.len() < self.most || self.take_back_for(next, takes));
            let next = if !may_go {
                None
            } else if is_probe {
                line.pop_back()
            } else {
                line.pop_front()
            };
            let is_stuck = !may_go && !line.is_empty();
            if !line.is_empty() {
                self.share(name).line.insert(caller, line);
            }
            if let Some(Waiting { party, granted, .. }) = next {
                grants.push((granted, self.start(party)));
                if is_probe {
                    self.share(name).probe_at = Instant::now() + PROBE_EVERY;
                }
            }
            if is_stuck {
                break;
            }
        }
        self.tidy(name);
    }

    /// Whose turn it is, and whether only as a probe.
    fn next_caller(&self, name: &str) -> Option<(Digest, bool)> {
        let share = self.shares.get(name).filter(|share| !share.line.is_empty())?;
        let admits = self.share_admits(name);
        let probe = || {
            let newest = share
                .newest
                .filter(|newest| share.line.contains_key(newest))
                .or(share.line.back().map(|(caller, _)| *caller));
            newest.filter(|_| Instant::now() >= share.probe_at).map(|caller| (caller, true))
        };
        share.line.keys().find(|caller| admits(**caller)).map(|caller| (*caller, false)).or_else(probe)
    }

    fn take_back_for(&mut self, waiting: &Waiting, takes: &mut usize) -> bool {
        let Some(left) = takes.checked_sub(1) else { return false };
        *takes = left;
        let (party, is_healthy) = (&waiting.party, waiting.is_healthy);
        let (held, _) = self.holdings.of_caller(&party.share, party.caller);
        // A call's age, whether its host is silent, and whether later calls have overtaken it.
        let signs = |id: u64| {
            let call = self.calls.get(&id)?;
            let share = self.shares.get(&call.party.share)?;
            let is_silent = share.answered_at.is_none_or(|at| at.elapsed() >= LONG_SILENT);
            Some((call.began.elapsed(), is_silent, !share.counted.contains(&id)))
        };
        let of_richer =
            self.holdings.of_richer(party, 1).filter(|ids| ids.size_hint().0 >= MANY).and_then(|mut ids| ids.next());
        let of_richer = of_richer.filter(|id| {
            signs(*id).is_some_and(|(age, is_silent, is_overtaken)| {
                age >= SILENT && (held < FEW || is_silent || is_overtaken)
            })
        });
        let seems_to_hang = |id: &u64| {
            signs(*id).is_some_and(|(age, is_silent, is_overtaken)| {
                is_healthy && is_silent && age >= SILENT
                    || held == 0 && (is_silent || is_overtaken) && age >= LONG_SILENT
            })
        };
        let victim = of_richer.or_else(|| self.calls.keys().take(TAKES_A_SWEEP).copied().find(seems_to_hang));
        victim.and_then(|id| self.end(id, false)).is_some()
    }
}

impl Slot {
    /// Ends if the slot is needed for somebody who holds less.
    pub async fn taken_back(&mut self) {
        let _ = (&mut self.taken_back).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.change(|state, grants| {
            let was_full = state.calls.len() >= state.most;
            let Some(own) = state.end(self.id, self.is_answered) else { return };
            // At the limit in all, shares take turns at what comes free.
            for _ in 0..if was_full { state.waiting.len().min(TAKES_A_SWEEP) } else { 0 } {
                let Some(next) = state.waiting.front().cloned().filter(|_| state.calls.len() < state.most) else {
                    break;
                };
                state.waiting.to_back(&next);
                state.serve(&next, &mut 0, grants);
            }
            state.serve(&own, &mut 0, grants);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;
    use crate::checks::support::party;

    fn fill(slots: &Arc<Slots>, party: &Party) -> Vec<Slot> {
        std::iter::from_fn(|| slots.try_take(party)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_fills_its_hosts_share_keeps_no_other_caller_waiting() {
        let slots = Slots::new(100, 10);
        let held = [party("a", 1), party("a", 2), party("b", 1)].map(|party| fill(&slots, &party));
        assert_eq!(held.each_ref().map(Vec::len), [10, 5, 10]);
        drop(held);
        assert!(slots.0.lock().shares.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_host_that_hung_and_is_back_is_found_out_by_the_newest_request() {
        let (slots, party) = (Slots::new(100, 10), party("a", 1));
        let _hung = fill(&slots, &party);
        let (mut older, mut newer) = (slots.take(&party, false).boxed(), slots.take(&party, false).boxed());
        assert!((&mut older).now_or_never().is_none() && (&mut newer).now_or_never().is_none());
        let mut probe = timeout(SILENT + SWEEP_EVERY, newer).await.unwrap().unwrap();
        assert!((&mut older).now_or_never().is_none());
        probe.is_answered = true;
        drop(probe);
        assert_eq!((older.now_or_never().flatten().is_some(), fill(&slots, &party).len()), (true, 9));
    }

    #[tokio::test(start_paused = true)]
    async fn at_the_limit_whoever_holds_the_most_loses_its_oldest_call() {
        let slots = Slots::new(160, 100);
        let mut held = [party("lesser", 1), party("greater", 1)].map(|party| fill(&slots, &party));
        held[0].truncate(60);
        held[1].extend(fill(&slots, &party("greater", 1)));
        sleep(SILENT).await;
        let newcomer = slots.take(&party("new", 1), false).now_or_never().flatten();
        let mut lost = |host: usize| held[host].iter_mut().position(|slot| slot.taken_back().now_or_never().is_some());
        assert_eq!((newcomer.is_some(), lost(0), lost(1)), (true, None, Some(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn where_each_host_holds_one_call_a_healthy_host_waits_less_than_a_stranger() {
        for (is_healthy, wait) in [(true, SILENT), (false, LONG_SILENT)] {
            let (slots, began) = (Slots::new(16, 10), Instant::now());
            let _hung: Vec<_> =
                (0..16).map(|host| slots.try_take(&party(&format!("host-{host}"), 1)).unwrap()).collect();
            assert!(slots.take(&party("new", 1), is_healthy).await.is_some());
            assert_eq!(began.elapsed(), wait);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_service_does_not_give_way_to_hosts_that_hang_with_one_call_each() {
        let slots = Slots::new(20, 10);
        let mut hung: Vec<_> =
            (0..10).map(|host| slots.try_take(&party(&format!("host-{host}"), 1)).unwrap()).collect();
        let mut busy = fill(&slots, &party("busy", 1));
        let _newcomer = slots.take(&party("new", 1), false).await;
        let is_lost = |slot: &mut Slot| slot.taken_back().now_or_never().is_some();
        assert_eq!((busy.iter_mut().any(is_lost), is_lost(&mut hung[0])), (false, true));
    }
}
