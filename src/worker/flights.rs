//! The keys that this process is working on, and who waits for each.

use std::collections::{HashMap, hash_map::Entry};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    job::{Role, Waiter},
    window::Seat,
};
use crate::{base::clock::Millis, protocol::key::Digest};

#[derive(Default)]
pub struct Flights(Mutex<HashMap<Digest, Flight>>);

struct Flight {
    waiters: Vec<Waiter>,
    began: Instant,
    has_standing: bool,
    /// Dropped when the flight ends. Made only if a lane's head asks.
    alive: Option<watch::Sender<()>>,
}

pub enum Joined {
    /// There was no flight, and the caller must now fly it.
    AsLeader,
    Seated,
    /// With no seat. `first` tells that nobody was standing before.
    Standing {
        first: bool,
        began: Instant,
        crowd: usize,
    },
}

impl Flights {
    pub fn join(&self, digest: Digest, mut waiter: Waiter, seat: impl FnOnce(usize) -> Option<Seat>) -> Joined {
        match self.0.lock().entry(digest) {
            Entry::Vacant(entry) => {
                entry.insert(Flight { waiters: vec![waiter], began: Instant::now(), has_standing: false, alive: None });
                Joined::AsLeader
            }
            Entry::Occupied(entry) => {
                let flight = entry.into_mut();
                let crowd = flight.waiters.len();
                let joined;
                (waiter.role, joined) = match seat(crowd) {
                    Some(_seat) => (Role::Seated { _seat }, Joined::Seated),
                    None => (
                        Role::Standing,
                        Joined::Standing {
                            first: !std::mem::replace(&mut flight.has_standing, true),
                            began: flight.began,
                            crowd,
                        },
                    ),
                };
                flight.waiters.push(waiter);
                joined
            }
        }
    }

    /// Takes out the waiters that `leaves` picks. If nobody is left the flight is over, in the same
    /// step, so that nobody can join a flight that has ended.
    pub fn dismiss(&self, digest: Digest, mut leaves: impl FnMut(&Waiter) -> bool) -> (Vec<Waiter>, bool) {
        let mut flights = self.0.lock();
        let Entry::Occupied(mut flight) = flights.entry(digest) else { return (Vec::new(), true) };
        let left =
            flight.get_mut().waiters.extract_if(.., |waiter| leaves(waiter) || !waiter.delivery.is_live()).collect();
        let is_over = flight.get().waiters.is_empty();
        if is_over {
            flight.remove();
        }
        (left, is_over)
    }

    pub fn take_standing(&self, digest: Digest) -> Vec<Waiter> {
        self.with(digest, |flight| {
            flight.has_standing = false;
            flight.waiters.extract_if(.., |waiter| matches!(waiter.role, Role::Standing)).collect()
        })
    }

    /// The greatest of some figure over a flight's waiters.
    pub fn greatest(&self, digest: Digest, figure: impl Fn(&Waiter) -> Millis) -> Millis {
        self.with(digest, |flight| flight.waiters.iter().map(figure).max().unwrap_or(0))
    }

    /// Ends at once if there is no such flight.
    pub async fn ended(&self, digest: Digest) {
        if let Some(mut alive) = self.with(digest, |flight| Some(flight.alive.get_or_insert_default().subscribe())) {
            let _ = alive.changed().await;
        }
    }

    /// After the queue has taken its messages back. A fetch goes on, and they rejoin it when redelivered.
    pub fn drop_dead_waiters(&self) {
        self.0.lock().values_mut().for_each(|flight| flight.waiters.retain(|waiter| waiter.delivery.is_live()));
    }

    fn with<T: Default>(&self, digest: Digest, read: impl FnOnce(&mut Flight) -> T) -> T {
        self.0.lock().get_mut(&digest).map(read).unwrap_or_default()
    }
}
