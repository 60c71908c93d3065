//! The rules of the memory ledger: who may grow, who waits, and who gives way.
//!
//! While half the budget is free, anyone grows as its bytes arrive. Past that, bodies that each held a part would wait
//! for each other for ever, so one goes on only with a reservation for all that it may need. A reservation soon lapses
//! unless it is used, so a body that has stopped arriving holds only what it has sent. When not even one reservation
//! fits, a single account may overdraw. And while anyone waits, transfers that have stalled are cut off.

use std::{cmp::Reverse, collections::HashMap};

use crate::base::clock::Millis;

/// These may grow with no reservation while a quarter of the budget is free.
const SMALL: usize = 256 * 1024;
/// The last eighth of the budget is for accounts this young, and for this much of each. A crowd of older ones that
/// wait would otherwise take whatever comes free, and an ordinary answer would wait with them.
const YOUNG: Millis = 250;
const MODEST: usize = 2 << 20;
const RESERVATION_LIFETIME: Millis = 100;
/// A transfer that is slower than this many bytes a millisecond falls behind.
const SLOWEST_PACE: u64 = 64;
/// So far behind, a transfer gives way to an owner that holds much less; and at the second figure, to anyone.
const STALLED: Millis = 1000;
const HOPELESS: Millis = 5000;

#[derive(Clone, Copy)]
pub struct Want {
    pub bytes: usize,
    /// The most that it may come to need.
    pub at_most: usize,
}

#[derive(Default)]
pub struct Account {
    owner: u64,
    opened_at: Millis,
    bytes: usize,
    /// Never less than `bytes`.
    reserved: usize,
    reserved_at: Millis,
    /// While it depends on a peer: the time up to which the peer has kept pace.
    paced_until: Option<Millis>,
    /// While it waits: for what, and since when.
    want: Option<(Want, Millis)>,
}

pub struct Accounts {
    limit: usize,
    used: usize,
    accounts: HashMap<u64, Account>,
    overdrawn: Option<u64>,
    waiting: Vec<u64>,
    favours_newest: bool,
}

impl Accounts {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, accounts: HashMap::new(), overdrawn: None, waiting: Vec::new(), favours_newest: false }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn is_calm(&self) -> bool {
        self.used <= self.limit / 2
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn open(&mut self, id: u64, owner: u64, now: Millis) {
        self.accounts.entry(id).or_insert_with(|| Account { owner, opened_at: now, ..Account::default() });
    }

    pub fn close(&mut self, id: u64) {
        self.set(id, 0);
        self.accounts.remove(&id);
    }

    /// Records what an account holds, whatever the limit, and ends its reservation and its wait.
    pub fn set(&mut self, id: u64, bytes: usize) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        self.used = self.used - account.reserved + bytes;
        (account.bytes, account.reserved) = (bytes, bytes);
        if account.want.take().is_some() {
            self.waiting.retain(|waiter| *waiter != id);
        }
        self.overdrawn.take_if(|overdrawn| *overdrawn == id && (bytes == 0 || self.used <= self.limit));
    }

    /// False if the account must wait, until [`Self::serve`] names it.
    pub fn grow(&mut self, id: u64, want: Want, now: Millis) -> bool {
        let is_granted = self.grant(id, want, self.waiting.is_empty(), now);
        if let Some(account) = self.accounts.get_mut(&id).filter(|_| !is_granted)
            && account.want.replace((want, now)).is_none()
        {
            self.waiting.push(id);
        }
        is_granted
    }

    fn grant(&mut self, id: u64, Want { bytes, at_most }: Want, may_overdraw: bool, now: Millis) -> bool {
        let Some(account) = self.accounts.get_mut(&id) else { return true };
        let (others, at_most) = (self.used - account.reserved, at_most.max(bytes));
        let unreserved = if bytes <= SMALL { self.limit / 4 * 3 } else { self.limit / 2 };
        let modest = Some(at_most.min(MODEST)).filter(|modest| bytes <= *modest && now < account.opened_at + YOUNG);
        if bytes <= account.reserved || others + bytes <= unreserved || self.overdrawn == Some(id) {
            account.reserved = account.reserved.max(bytes);
        } else if others + at_most <= self.limit / 8 * 7 {
            (account.reserved, account.reserved_at) = (at_most, now);
        } else if let Some(modest) = modest.filter(|modest| others + modest <= self.limit) {
            (account.reserved, account.reserved_at) = (modest, now);
        } else if may_overdraw && self.overdrawn.is_none() {
            (account.reserved, self.overdrawn) = (bytes, Some(id));
        } else {
            return false;
        }
        if let Some(((_, since), paced_until)) = account.want.take().zip(account.paced_until.as_mut()) {
            *paced_until += now.saturating_sub(since);
        }
        (account.bytes, self.used) = (bytes, others + account.reserved);
        true
    }

    /// The waiters that may now go on. First in line are by turns the newest, so that no crowd of older ones keeps a
    /// newcomer waiting, and the one that holds the most, whose end frees the most.
    pub fn serve(&mut self, now: Millis) -> Vec<u64> {
        let held = |id: &&u64| self.accounts.get(id).map_or(0, |account| account.bytes);
        let first = self.waiting.iter().max_by_key(held).filter(|_| !self.favours_newest).copied();
        let line: Vec<_> = first.into_iter().chain(self.waiting.iter().rev().copied()).collect();
        let want = |accounts: &Self, id| accounts.accounts.get(&id).and_then(|account| account.want);
        let served: Vec<_> = line
            .into_iter()
            .filter(|id| want(self, *id).is_some_and(|(want, _)| self.grant(*id, want, true, now)))
            .collect();
        if !served.is_empty() {
            self.favours_newest = !self.favours_newest;
            self.waiting.retain(|id| self.accounts.get(id).is_some_and(|account| account.want.is_some()));
        }
        served
    }

    /// Notes that a peer has sent or taken `bytes`, and that the account now waits for it again.
    pub fn transferred(&mut self, id: u64, bytes: usize, now: Millis) {
        if let Some(account) = self.accounts.get_mut(&id) {
            account.paced_until =
                Some(account.paced_until.map_or(now, |until| now.min(until + bytes as u64 / SLOWEST_PACE)));
        }
    }

    pub fn end_transfer(&mut self, id: u64) {
        self.accounts.entry(id).and_modify(|account| account.paced_until = None);
    }

    /// Takes back reservations that peers are slow to fill.
    pub fn lapse(&mut self, now: Millis) {
        let is_due =
            |account: &&mut Account| account.paced_until.is_some() && now >= account.reserved_at + RESERVATION_LIFETIME;
        for account in self.accounts.values_mut().filter(is_due) {
            self.used -= account.reserved - account.bytes;
            account.reserved = account.bytes;
        }
    }

    /// The stalled transfers to cut off for those who wait: the one that overdraws, and then the largest owners' first.
    pub fn victims(&mut self, now: Millis) -> Vec<u64> {
        let mut owned = HashMap::<u64, usize>::new();
        self.accounts.values().for_each(|account| *owned.entry(account.owner).or_default() += account.bytes);
        let owned = |account: &Account| owned.get(&account.owner).copied().unwrap_or(0);
        let waiters = || self.accounts.values().filter_map(|account| Some((account, account.want?.0)));
        let Some(poorest) = waiters().map(|(account, _)| owned(account)).min() else { return Vec::new() };
        let mut wanted = waiters().map(|(_, want)| want.at_most).sum::<usize>().min(self.limit / 8);
        let gives_way = |account: &Account| {
            let behind =
                account.paced_until.filter(|_| account.want.is_none()).map_or(0, |until| now.saturating_sub(until));
            behind >= if owned(account) > 2 * poorest { STALLED } else { HOPELESS }
        };
        let mut stalled: Vec<_> = self.accounts.iter().filter(|(_, account)| gives_way(account)).collect();
        stalled.sort_by_key(|(id, account)| Reverse((self.overdrawn == Some(**id), owned(account), account.bytes)));
        let is_needed = |(_, account): &(_, &Account)| {
            let freed = wanted.min(account.bytes);
            wanted -= freed;
            freed > 0
        };
        let victims: Vec<_> = stalled.into_iter().filter(is_needed).map(|(id, _)| *id).collect();
        victims.iter().for_each(|id| self.end_transfer(*id));
        victims
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::for_each_seed;

    const MIB: usize = 1 << 20;

    #[test]
    fn bodies_that_keep_arriving_all_finish_and_pass_the_limit_by_one_at_most() {
        for_each_seed(50, |random| {
            let (limit, at_most) = (random.usize(1..40) * MIB, 8 * MIB);
            let mut accounts = Accounts::new(limit);
            let mut bodies: Vec<_> = (0..100).map(|id| (id, random.usize(1..at_most))).collect();
            bodies.iter().for_each(|(id, _)| accounts.open(*id, id % 7, 0));
            for now in 0..100_000 {
                random.shuffle(&mut bodies);
                bodies.retain(|&(id, size)| {
                    let Account { bytes, want, .. } = accounts.accounts[&id];
                    if bytes >= size {
                        accounts.close(id);
                    } else if want.is_none() {
                        accounts.transferred(id, MIB, now);
                        accounts.grow(id, Want { bytes: size.min(bytes + random.usize(1..MIB)), at_most }, now);
                    }
                    assert!(accounts.used() <= limit + at_most);
                    bytes < size
                });
                accounts.lapse(now);
                accounts.serve(now);
                assert_eq!(accounts.victims(now), [0; 0]);
                if bodies.is_empty() {
                    return assert_eq!((accounts.used(), accounts.has_waiters()), (0, false));
                }
            }
            panic!("{} bodies never finished", bodies.len());
        });
    }

    #[test]
    fn a_stalled_body_gives_way_soon_to_a_lighter_owner_and_late_to_its_own() {
        for (owner, due) in [(2, STALLED), (1, HOPELESS)] {
            let (mut accounts, want) = (Accounts::new(MIB), Want { bytes: 2 * MIB, at_most: 2 * MIB });
            accounts.open(1, 1, 0);
            accounts.open(2, owner, 0);
            accounts.transferred(1, 0, 0);
            assert!(accounts.grow(1, want, 0) && !accounts.grow(2, want, 0));
            accounts.transferred(1, 1, due - 1);
            assert_eq!((accounts.victims(due - 1), accounts.victims(due)), (vec![], vec![1]));
            accounts.close(1);
            assert_eq!(accounts.serve(due), [2]);
        }
    }
}
