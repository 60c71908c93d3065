//! The apps that a gateway serves, kept in memory so that no request waits on a database.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;

use crate::{
    base::{
        clock::{self, Millis},
        secret,
    },
    protocol::{
        app::{AppId, Grant},
        key::Digest,
        pusher::{frame::Close, signature},
    },
};

/// Everything about an app that its owner or the operator can change.
#[derive(Clone, PartialEq)]
pub struct Terms {
    /// The id in Pusher's routes.
    pub public_id: String,
    pub key: String,
    /// Each with the time at which it stops working.
    pub secrets: Vec<(String, Millis)>,
    /// Absent for the operator's own app, as quotas are.
    pub grant: Option<Arc<Grant>>,
    pub quotas: Option<Quotas>,
}

/// What one gateway allows an app.
#[derive(Clone, Copy, PartialEq)]
pub struct Quotas {
    pub requests_a_second: NonZeroU32,
    pub in_flight: usize,
    pub sockets: usize,
}

pub struct App {
    pub id: AppId,
    pub terms: Terms,
    rate: Option<DefaultDirectRateLimiter>,
    in_debt_until: AtomicU64,
    /// Outlives changes to the terms.
    pub tally: Arc<Tally>,
}

#[derive(Default)]
pub struct Tally {
    /// By `Peer`.
    held: [AtomicUsize; 2],
    pub requests: AtomicU64,
    pub queued: AtomicU64,
    pub events: AtomicU64,
    pub connections: AtomicU64,
    pub refused: AtomicU64,
}

impl App {
    fn new(id: AppId, terms: Terms, tally: Arc<Tally>) -> Arc<Self> {
        let rate = terms.quotas.map(|quotas| RateLimiter::direct(Quota::per_second(quotas.requests_a_second)));
        Arc::new(Self { id, terms, rate, in_debt_until: 0.into(), tally })
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        let now = clock::now();
        self.terms.secrets.iter().filter(move |(_, until)| now < *until).map(|(secret, _)| secret.as_str())
    }

    pub fn has_secret(&self, given: &str) -> bool {
        self.secrets().any(|secret| secret::same(secret, given))
    }

    pub fn has_signed(&self, text: &str, given: &str) -> bool {
        self.secrets().any(|secret| secret::same(&signature::sign(secret, text), given))
    }

    /// Spends `count` of the app's requests a second. A batch larger than the quota is taken on credit.
    pub fn within_rate(&self, count: usize) -> bool {
        let (Some(rate), Some(quotas)) = (&self.rate, &self.terms.quotas) else { return true };
        let (count, quota) = (NonZeroU32::new(count as u32).unwrap_or(NonZeroU32::MIN), quotas.requests_a_second);
        let now = clock::now();
        let is_within =
            now >= self.in_debt_until.load(Ordering::Relaxed) && matches!(rate.check_n(count.min(quota)), Ok(Ok(())));
        if is_within && count > quota {
            self.in_debt_until.store(now + 1000 * u64::from(count.get()) / u64::from(quota.get()), Ordering::Relaxed);
        }
        is_within
    }

    /// `None` at the app's quota of sockets.
    pub fn hold_connection(&self, peer: Peer) -> Option<Held> {
        let before = self.tally.held[peer as usize].fetch_add(1, Ordering::Relaxed);
        Some(Held(self.tally.clone(), peer)).filter(|_| self.terms.quotas.is_none_or(|quotas| before < quotas.sockets))
    }
}

/// Each gets the whole quota of sockets, so that an app's visitors cannot crowd out its servers.
#[derive(Clone, Copy)]
pub enum Peer {
    Browser,
    WaitingCall,
}

/// Counts against its app's quota until it is dropped.
pub struct Held(Arc<Tally>, Peer);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held[self.1 as usize].fetch_sub(1, Ordering::Relaxed);
    }
}

impl Tally {
    /// The counts since the last call.
    pub fn take(&self) -> [u64; 5] {
        [&self.requests, &self.queued, &self.events, &self.connections, &self.refused]
            .map(|counter| counter.swap(0, Ordering::Relaxed))
    }

    pub fn count(counter: &AtomicU64, more: usize) {
        counter.fetch_add(more as u64, Ordering::Relaxed);
    }
}

pub struct Apps {
    pub own: Arc<App>,
    hosted: RwLock<Hosted>,
}

#[derive(Default)]
struct Hosted {
    by_key: HashMap<String, Arc<App>>,
    /// By digest, so that the time a lookup takes tells nothing of a secret.
    by_secret: HashMap<Digest, Arc<App>>,
    /// There is an accounts database, and it has not been read yet.
    is_awaited: bool,
}

/// The apps whose sockets must close, and why.
pub type Outdated = HashMap<AppId, Close>;

impl Apps {
    pub fn new(public_id: String, key: String, secret: String) -> Self {
        let terms = Terms { public_id, key, secrets: vec![(secret, Millis::MAX)], grant: None, quotas: None };
        Self { own: App::new(AppId::OWN, terms, Arc::default()), hosted: RwLock::default() }
    }

    pub fn by_key(&self, key: &str) -> Option<Arc<App>> {
        if key == self.own.terms.key { Some(self.own.clone()) } else { self.hosted.read().by_key.get(key).cloned() }
    }

    pub fn by_secret(&self, secret: &str) -> Option<Arc<App>> {
        if self.own.has_secret(secret) {
            return Some(self.own.clone());
        }
        self.hosted.read().by_secret.get(&Digest::of_text(secret)).filter(|app| app.has_secret(secret)).cloned()
    }

    pub fn hosted(&self) -> Vec<Arc<App>> {
        self.hosted.read().by_key.values().cloned().collect()
    }

    pub fn expect_hosted(&self) {
        self.hosted.write().is_awaited = true;
    }

    /// Whether a key or secret that is not known here is known to be wrong.
    pub fn is_complete(&self) -> bool {
        !self.hosted.read().is_awaited
    }

    /// Replaces the hosted apps. One whose terms are the same keeps its rate's state.
    pub fn replace_hosted(&self, apps: impl IntoIterator<Item = (AppId, Terms)>) -> Outdated {
        let (mut hosted, mut next, now) = (self.hosted.write(), Hosted::default(), clock::now());
        for (id, mut terms) in apps {
            terms.secrets.retain(|(_, until)| now < *until);
            let app = match hosted.by_key.get(&terms.key) {
                Some(app) if app.terms == terms => app.clone(),
                before => App::new(id, terms, before.map(|app| app.tally.clone()).unwrap_or_default()),
            };
            next.by_secret.extend(app.terms.secrets.iter().map(|(secret, _)| (Digest::of_text(secret), app.clone())));
            next.by_key.insert(app.terms.key.clone(), app);
        }
        // A socket may hold a private channel that the dead secret signed for, so it must sign in again.
        let lost_secret = hosted.by_secret.iter().filter(|(secret, _)| !next.by_secret.contains_key(secret));
        let reason =
            |app: &App| if next.by_key.contains_key(&app.terms.key) { Close::RECONNECT } else { Close::APP_DISABLED };
        let outdated = lost_secret.map(|(_, app)| (app.id, reason(app))).collect();
        *hosted = next;
        outdated
    }

    pub fn drop_expired_secrets(&self) -> Outdated {
        if self.hosted.read().by_key.values().all(|app| app.secrets().count() == app.terms.secrets.len()) {
            return Outdated::new();
        }
        self.replace_hosted(self.hosted().iter().map(|app| (app.id, app.terms.clone())))
    }
}
