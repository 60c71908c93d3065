//! The keys that this process is working on, and who waits for each.
//!
//! Flights wait in memory, so there is a limit to them. A request that finds no room is parked, unless somebody holds
//! far more than its caller does: then that party's newest flights that have not yet called go back to the queue.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    job::Job,
    window::{Ticket, Window},
};
use crate::{
    backend::queue::Delivery,
    base::clock::{self, Millis},
    policy::{admission::most_flights_a_caller, holdings::Holdings},
    protocol::{channel::Channel, key::Digest, request::Ask},
    resources::ledger::{Charge, Ledger},
    worker::admission::hosts::Hosts,
};

/// What a flight takes besides its request.
const FLIGHT_BYTES: usize = 4096;
/// Over all flights. A flight with fewer than a crowd may always be joined.
const MOST_WAITERS: usize = 100_000;
const CROWD: usize = 32;
/// A caller that holds this much is named on its backups, so that a queue which they fill can refuse it.
const HEAVY_BYTES: usize = 2 << 20;

pub struct Flights {
    window: Arc<Window>,
    ledger: Arc<Ledger>,
    hosts: Arc<Hosts>,
    most_bytes: usize,
    most_a_caller: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    flights: HashMap<Digest, Arc<Flight>>,
    digests: HashMap<u64, Digest>,
    holdings: Holdings,
    last_id: u64,
    waiters: usize,
}

pub struct Flight {
    pub job: Job,
    id: u64,
    began: Instant,
    pub began_at: Millis,
    waiters: Mutex<Vec<Waiter>>,
    has_called: AtomicBool,
    evicted: Notify,
    _charge: Charge,
}

pub struct Waiter {
    pub ticket: Ticket,
    pub channel: Option<Channel>,
    pub ask: Ask,
}

pub enum Joined {
    /// There was no flight, and the caller must now fly this one.
    New(Arc<Flight>),
    Existing,
    NoRoom(Delivery, Box<Job>, Option<Channel>),
}

/// A request is held as its fields, and again as its message or its call.
fn weight(job: &Job) -> usize {
    FLIGHT_BYTES + 2 * job.size
}

impl Flights {
    pub fn new(concurrency: usize, window: Arc<Window>, ledger: Arc<Ledger>, hosts: Arc<Hosts>) -> Self {
        let most_a_caller = most_flights_a_caller(concurrency);
        let most_bytes = (ledger.limit / 2).max(4 * most_a_caller * FLIGHT_BYTES).max(4 << 20);
        Self { window, ledger, hosts, most_bytes, most_a_caller, table: Mutex::default() }
    }

    pub fn join(&self, job: Job, ask: Ask, channel: Option<Channel>, delivery: Delivery) -> Joined {
        let mut table = self.table.lock();
        if !self.make_room(&mut table, &job) {
            return Joined::NoRoom(delivery, Box::new(job), channel);
        }
        table.waiters += 1;
        if let Some(flight) = table.flights.get(&job.digest) {
            let mut waiters = flight.waiters.lock();
            let is_crowd = waiters.len() >= CROWD;
            let since = if is_crowd { flight.began } else { Instant::now() };
            waiters.push(Waiter {
                ticket: self.window.hold(delivery, since, is_crowd.then_some(job.digest)),
                channel,
                ask,
            });
            return Joined::Existing;
        }
        let (id, began, mut _charge) =
            (table.last_id + 1, Instant::now(), self.ledger.charge(job.party.caller.short()));
        _charge.set(2 * job.size);
        table.last_id = id;
        table.holdings.add(&job.party, id, weight(&job));
        table.digests.insert(id, job.digest);
        let is_heavy = table.holdings.of_caller(&job.party.share, job.party.caller).1 >= HEAVY_BYTES;
        let ticket = self.window.hold(delivery, began, is_heavy.then_some(job.party.caller));
        let waiters = Mutex::new(vec![Waiter { ticket, channel, ask }]);
        let flight = Arc::new(Flight {
            job,
            id,
            began,
            began_at: clock::now(),
            waiters,
            has_called: false.into(),
            evicted: Notify::new(),
            _charge,
        });
        table.flights.insert(flight.job.digest, flight.clone());
        Joined::New(flight)
    }

    /// Whether a parked request is worth bringing back: it would find room, with some to spare for others on their way.
    pub fn would_take(&self, job: &Job) -> bool {
        let (table, spare) = (self.table.lock(), |most: usize| most - most / 8);
        match table.flights.get(&job.digest) {
            Some(flight) => table.waiters < spare(MOST_WAITERS) || flight.waiters.lock().len() < CROWD,
            None => {
                let (count, bytes) = table.holdings.of_caller(&job.party.share, job.party.caller);
                count < spare(self.most_a_caller)
                    && bytes < spare(self.most_bytes / 2)
                    && (table.holdings.total() < spare(self.most_bytes) || self.is_let_over(&table, job))
            }
        }
    }

    /// Whether a request may pass the limit in all, where nobody can be evicted for it. Calls are limited by themselves,
    /// so it need not wait for those that are running. The less it takes and the better its host is known, the further.
    fn is_let_over(&self, table: &Table, job: &Job) -> bool {
        let (count, more) = (table.holdings.of_caller(&job.party.share, job.party.caller).0, weight(job));
        let fits = |eighths: usize| table.holdings.total() + more <= self.most_bytes / 8 * eighths;
        let is_poor = || table.holdings.of_richer(&job.party, more).is_some();
        if more <= 2 * FLIGHT_BYTES {
            fits(if count == 0 { 11 } else { 10 }) || is_poor()
        } else if self.hosts.has_answered_lately(&job.party) {
            fits(12) && (count < 8 || is_poor())
        } else {
            count == 0 && fits(if more <= 32 * FLIGHT_BYTES { 10 } else { 9 })
        }
    }

    fn make_room(&self, table: &mut Table, job: &Job) -> bool {
        if let Some(flight) = table.flights.get(&job.digest) {
            return table.waiters < MOST_WAITERS || flight.waiters.lock().len() < CROWD;
        }
        let ((count, bytes), more) = (table.holdings.of_caller(&job.party.share, job.party.caller), weight(job));
        if count >= self.most_a_caller || bytes >= self.most_bytes / 2 {
            return false;
        }
        while table.holdings.total() + more > self.most_bytes {
            let flight = |id| table.flights.get(table.digests.get(&id)?);
            let is_idle = |flight: &&Arc<Flight>| !flight.has_called.load(Ordering::Relaxed);
            let victim = table
                .holdings
                .of_richer(&job.party, more)
                .and_then(|ids| ids.rev().take(64).filter_map(flight).find(is_idle));
            let Some(victim) = victim.cloned() else { return self.is_let_over(table, job) };
            table.dismiss(&victim, |_| true);
            victim.evicted.notify_one();
        }
        true
    }

    /// What a request with no room is parked for: its crowd, its caller if that holds much, or else its share.
    /// A queue whose lane is full refuses more of the same.
    pub fn blame(&self, job: &Job) -> Arc<str> {
        let table = self.table.lock();
        let (_, bytes) = table.holdings.of_caller(&job.party.share, job.party.caller);
        if table.flights.contains_key(&job.digest) {
            job.digest.to_string().into()
        } else if bytes >= 8 * FLIGHT_BYTES {
            job.party.caller_name()
        } else {
            job.party.share.clone()
        }
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.table.lock().flights.contains_key(&digest)
    }

    /// Takes out the waiters that `leaves` picks, and tells whether the flight is over. It ends in the same step as its
    /// last waiter leaves, so that nobody can join a flight that has ended.
    pub fn dismiss(&self, flight: &Flight, leaves: impl FnMut(&Waiter) -> bool) -> (Vec<Waiter>, bool) {
        self.table.lock().dismiss(flight, leaves)
    }

    /// After the queue has taken its messages back. A fetch goes on, and they rejoin it when redelivered.
    pub fn drop_dead_waiters(&self) {
        let Table { flights, waiters, .. } = &mut *self.table.lock();
        for flight in flights.values() {
            *waiters -= flight.waiters.lock().extract_if(.., |waiter| !waiter.ticket.is_live()).count();
        }
    }
}

impl Table {
    fn dismiss(&mut self, flight: &Flight, mut leaves: impl FnMut(&Waiter) -> bool) -> (Vec<Waiter>, bool) {
        let mut waiters = flight.waiters.lock();
        let left: Vec<_> = waiters.extract_if(.., |waiter| leaves(waiter) || !waiter.ticket.is_live()).collect();
        self.waiters -= left.len();
        if waiters.is_empty() && self.digests.remove(&flight.id).is_some() {
            self.flights.remove(&flight.job.digest);
            self.holdings.remove(&flight.job.party, flight.id);
        }
        (left, waiters.is_empty())
    }
}

impl Flight {
    /// The greatest of some figure over the waiters.
    pub fn greatest(&self, figure: impl Fn(&Ask) -> Millis) -> Millis {
        self.waiters.lock().iter().map(|waiter| figure(&waiter.ask)).max().unwrap_or(0)
    }

    /// Whether every waiter's clock is well ahead of ours.
    pub fn is_early(&self) -> bool {
        let now = clock::now();
        self.waiters.lock().iter().all(|waiter| waiter.ask.is_early(now))
    }

    /// From here on it is not evicted, since its call would be made twice.
    pub fn note_call(&self) {
        self.has_called.store(true, Ordering::Relaxed);
    }

    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }

    /// Ends when every waiter's timeout has passed, or none is left.
    pub async fn deserted(&self) {
        let patience = || clock::until(self.greatest(|ask| ask.deadline));
        while !patience().is_zero() && timeout(patience(), self.evicted()).await.is_err() {}
    }
}
