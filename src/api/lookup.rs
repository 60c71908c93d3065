//! One request as the HTTP API handles it: looked up, queued if need be, and waited for.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    problem::{Problem, through},
    state::Api,
};
use crate::{
    backend::{
        queue::{Message, QueueId},
        store::Unavailable,
    },
    base::clock::{self, Millis},
    coordination::records::{self, Stored},
    gateway::apps::{App, Tally},
    ops::health::check_clock,
    policy::verdict::{Verdict, judge, longer_life},
    protocol::{
        key::Digest,
        party::Party,
        record::{Code, Head, Record},
        request::{Ask, Request},
    },
    resources::{ledger::Charge, offload},
};

/// The bodies that one call reads along with their heads. The rest are read one by one, as they are sent.
const EAGER_BYTES: usize = 1_000_000;
/// The same while memory is short, and what a call may keep while it waits.
const FRUGAL_BYTES: usize = 16 * 1024;

pub struct Lookup {
    /// For as long as it may have to be queued.
    message: Option<Message>,
    pub digest: Digest,
    ask: Ask,
    stored: Stored,
    verdict: Verdict,
}

/// The JSON that a caller gets, but for the body.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Fields<'a> {
    Pending {
        state: &'static str,
        asked_at: Millis,
        /// So that a caller that has only looked can tell that it must queue its request again.
        #[serde(skip_serializing_if = "Option::is_none")]
        forgotten_at: Option<Millis>,
    },
    Answered {
        #[serde(flatten)]
        head: Cow<'a, Head>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        stale: bool,
    },
}

impl Lookup {
    pub fn new(api: &Api, app: &App, body: Bytes) -> Result<Self, Problem> {
        let (request, now) = (Request::parse(&body).map_err(Problem::invalid_request)?, clock::now());
        check_clock("asked_at", request.asked_at().unwrap_or(now));
        let (digest, ask) = (Digest::of_request(app.id, &request), request.ask(now, clock::millis(api.timeout)));
        let message = Message {
            body,
            first_seen: Some(now),
            grant: app.terms.grant.clone(),
            persistent: true,
            ..Message::default()
        };
        Ok(Self { message: Some(message), digest, ask, stored: Stored::default(), verdict: Verdict::Pending })
    }

    pub fn is_pending(&self) -> bool {
        self.verdict == Verdict::Pending
    }

    fn shown(&self) -> Option<&Record> {
        self.stored.record.as_deref().filter(|_| matches!(self.verdict, Verdict::Record | Verdict::Stale { .. }))
    }

    /// Whether [`Self::load`] has nothing to do.
    pub fn is_loaded(&self) -> bool {
        self.shown().is_none_or(|record| self.stored.is_whole && record.head.encoding.is_none())
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let record = if self.stored.is_whole { self.stored.size } else { 0 };
        record + self.message.as_ref().map_or(0, |message| message.body.len())
    }

    /// The body is `None` while it is pending. It must have been loaded.
    pub fn reply(&self) -> (Fields<'_>, Option<&Bytes>) {
        static EMPTY: Bytes = Bytes::new();
        let failed = |head| (Fields::Answered { head: Cow::Owned(head), stale: false }, Some(&EMPTY));
        match (self.verdict, self.shown(), self.stored.head().and_then(|head| head.last_error.as_ref())) {
            (_, Some(Record { head, body }), _) => {
                (Fields::Answered { head: Cow::Borrowed(head), stale: self.verdict != Verdict::Record }, Some(body))
            }
            (Verdict::LastError, _, Some(last)) => {
                failed(Head { status: last.status, ..Head::failed(last.error.because(&last.message), last.at) })
            }
            (Verdict::TimedOut, ..) => failed(Head::failed(
                Code::Timeout.because("No answer came within the request's timeout"),
                self.ask.deadline,
            )),
            _ => (
                Fields::Pending {
                    state: "pending",
                    asked_at: self.ask.asked_at,
                    forgotten_at: self.stored.forgotten_at(),
                },
                None,
            ),
        }
    }

    /// Reads the whole record and decompresses it, once there is memory for that.
    pub async fn load(&mut self, api: &Api, charge: &mut Charge) -> Result<(), Unavailable> {
        if self.shown().is_some() && !self.stored.is_whole {
            self.see(records::load(&api.store, self.digest, self.stored.size, charge).await?);
        }
        let is_shown = self.shown().is_some();
        if let Some(compressed) = self.stored.record.take_if(|record| is_shown && record.head.encoding.is_some()) {
            let size = compressed.decompressed_size();
            charge.grow_to(self.stored.size + size, self.stored.size + size).await;
            self.stored.record =
                offload::run(size, || compressed.decompressed()).await.and_then(Result::ok).map(Box::new);
            self.stored.size = size;
            if self.stored.record.is_none() {
                tracing::warn!(key = %self.digest, "a stored record is damaged, and is forgotten");
                records::forget(&api.store, self.digest).await?;
            }
        }
        Ok(())
    }

    fn see(&mut self, stored: Stored) {
        stored.head().inspect(|head| check_clock("fetched_at", head.fetched_at));
        self.verdict = judge(stored.head(), &self.ask, clock::now());
        self.stored = stored;
        if self.shown().is_none() && self.stored.record.is_some() {
            self.stored = std::mem::take(&mut self.stored).slimmed();
        }
    }

    async fn wait(&mut self, api: &Api) {
        while self.is_pending() {
            let seen = (self.stored.version, self.stored.size);
            let changed = records::changed(&api.store, &api.watcher, self.digest, seen);
            let stored = match timeout(clock::until(self.ask.deadline), changed).await {
                Ok(stored) => stored,
                Err(_) => {
                    api.store.run([records::peek(&api.store, self.digest)]).await.map(|[found]| found.item().into())
                }
            };
            let Ok(stored) = stored else { return };
            self.see(stored);
            // The fetch that it waited for may have ended just before the forget.
            if let Some(message) =
                self.message.as_ref().filter(|_| self.is_pending() && self.stored.forgotten_at().is_some())
            {
                let _ = through(api.queue.name(), api.queue.publish(QueueId::Requests, message)).await;
            }
        }
    }
}

pub async fn look_up(api: &Api, lookups: &mut [Lookup], charge: &mut Charge) -> Result<(), Problem> {
    let found = peek_all(api, lookups).await?;
    lookups.iter_mut().zip(found).for_each(|(lookup, stored)| lookup.see(stored));
    charge.set(lookups.iter().map(Lookup::size).sum());
    let mut longer = std::collections::HashMap::new();
    for lookup in &*lookups {
        if let Some(until) = lookup.shown().and_then(|record| longer_life(&record.head, &lookup.ask, clock::now())) {
            let (_, latest) = longer.entry(lookup.digest).or_insert((&lookup.stored, until));
            *latest = until.max(*latest);
        }
    }
    for (digest, (stored, until)) in longer {
        let (store, stored, charge) = (api.store.clone(), stored.clone().slimmed(), api.charge());
        tokio::spawn(async move {
            timeout(Duration::from_secs(10), records::lengthen(&store, digest, &stored, until, charge)).await
        });
    }
    Ok(())
}

/// Queues all that need a fetch, or none. A stale answer is worth giving even if its refresh cannot be queued.
pub async fn publish(api: &Api, app: &App, lookups: &[Lookup]) -> Result<(), Problem> {
    let wanted = lookups.iter().filter(|lookup| lookup.verdict.wants_fetch());
    let wanted: Vec<_> = wanted.filter_map(|lookup| Some((lookup, lookup.message.as_ref()?))).collect();
    let queued = queue_all(api, app, &wanted).await;
    if wanted.iter().any(|(lookup, _)| lookup.is_pending()) { queued } else { Ok(()) }
}

async fn queue_all(api: &Api, app: &App, wanted: &[(&Lookup, &Message)]) -> Result<(), Problem> {
    let mut reservations = Vec::new();
    for (lookup, message) in wanted {
        let names = || {
            let party = Request::parse(&message.body).map(|request| Party::of(app.id, &request));
            party
                .map(|party| vec![party.caller_name(), party.share, lookup.digest.to_string().into()])
                .unwrap_or_default()
        };
        if !api.queue.has_room(message.body.len(), &names) {
            return Err(Problem::unavailable("the queue is full"));
        }
        if let Some(quotas) = app.terms.quotas {
            let reservation = api.in_flight.enter(app.id, lookup.digest, quotas.in_flight).map_err(|_| {
                Tally::count(&app.tally.refused, wanted.len());
                Problem::over_quota(format!("this app may have {} fetches in flight", quotas.in_flight))
            })?;
            reservations.extend(reservation.map(|reservation| (reservation, lookup)));
        }
    }
    if !wanted.is_empty() {
        let publishing = wanted.iter().map(|(_, message)| api.queue.publish(QueueId::Requests, message));
        through(api.queue.name(), try_join_all(publishing))
            .await
            .map_err(|problem| api.store.lack_of_room().map_or(problem, Problem::unavailable))?;
    }
    Tally::count(&app.tally.queued, wanted.len());
    for (reservation, Lookup { stored, ask, .. }) in reservations {
        reservation.keep(api.store.clone(), api.watcher.clone(), (stored.version, stored.size), ask.deadline);
    }
    Ok(())
}

/// Holds next to nothing meanwhile: a body that is let go here is read again for the reply.
pub async fn wait(api: &Api, lookups: &mut [Lookup], longest: Duration, may_publish: bool, charge: &mut Charge) {
    let may_keep =
        may_publish && (api.ledger.is_calm() || lookups.iter().map(Lookup::size).sum::<usize>() <= FRUGAL_BYTES);
    for lookup in &mut *lookups {
        lookup.message.take_if(|_| !may_keep || lookup.verdict != Verdict::Pending);
        lookup.stored = std::mem::take(&mut lookup.stored).slimmed();
    }
    charge.set(0);
    charge.set(lookups.iter().map(Lookup::size).sum());
    let waiting = join_all(lookups.iter_mut().map(|lookup| lookup.wait(api)));
    api.stopping.run_until_cancelled(timeout(longest, waiting)).await;
    // What was answered early may have been forgotten since.
    if lookups.len() > 1
        && let Ok(found) = peek_all(api, lookups).await
    {
        for (lookup, stored) in lookups.iter_mut().zip(found) {
            let is_same_fetch = |old: &Record| stored.head().is_some_and(|new| new.fetched_at == old.head.fetched_at);
            if lookup.shown().is_some_and(is_same_fetch) { lookup.stored = stored } else { lookup.see(stored) }
        }
    }
    charge.set(lookups.iter().map(Lookup::size).sum());
}

async fn peek_all(api: &Api, lookups: &[Lookup]) -> Result<impl Iterator<Item = Stored> + use<>, Unavailable> {
    let up_to = if api.ledger.is_calm() { EAGER_BYTES } else { 4 * FRUGAL_BYTES } / lookups.len().max(1);
    let items = api.store.peek_many(lookups.iter().map(|lookup| api.store.names.record(lookup.digest)), up_to).await?;
    Ok(items.into_iter().map(Stored::from))
}
