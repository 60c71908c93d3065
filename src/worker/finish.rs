//! Storing how a fetch ended.

use std::sync::Arc;

use super::flight::flights::Flight;
use crate::{
    backend::store::{Reply, StoreClient, Unavailable},
    base::{
        backoff::Backoff,
        clock::{self, Millis},
    },
    coordination::records::{self, Stored},
    ops::{metrics::METRICS, report::Failures},
    policy::{
        expect,
        outcome::{self, Outcome},
        verdict,
    },
    protocol::record::{Code, Failure, Head, Record, State},
    resources::{
        ledger::{Charge, Ledger},
        offload,
    },
};

/// A larger body is compressed even where it would fit, so that a few of them do not push out every other record.
const COMPRESSED_BYTES: usize = 1 << 20;

pub struct Finisher {
    pub store: StoreClient,
    pub ledger: Arc<Ledger>,
    pub failures: Failures,
}

/// What the store holds now, beside what it held when the fetch began.
enum Since {
    /// The same answer, whose life may have been lengthened; or nothing at all.
    NothingNew,
    Newer(Head),
    Forgotten,
}

enum Written {
    Stored(Head),
    Not(Since),
    NoRoom(Failure),
}

fn since(began: &Stored, found: &Stored) -> Since {
    let fetch = |head: &Head| (head.fetched_at, head.last_error.as_ref().map(|error| error.at));
    match found.head().filter(|_| found.version != began.version) {
        Some(head) if head.is_tombstone() => Since::Forgotten,
        Some(head) if Some(fetch(head)) != began.head().map(fetch) => Since::Newer(head.clone()),
        _ => Since::NothingNew,
    }
}

impl Finisher {
    /// Returns the head of the record that now answers: ours, or a newer one that was there first. `None` if the
    /// outcome may not be used, since the record was forgotten meanwhile, and so there must be another fetch.
    pub async fn store(
        &self,
        flight: &Flight,
        began: &Stored,
        mut outcome: Outcome,
        mut charge: Option<Charge>,
    ) -> Option<Head> {
        let job = &flight.job;
        if let Some(fetched) = outcome
            .fetched
            .as_ref()
            .filter(|fetched| !fetched.not_modified && outcome.failure.is_none() && !job.request.expect.is_empty())
        {
            let (expected, body) = (job.request.expect.clone(), fetched.body.clone());
            let unchecked = || Some(Code::Overloaded.because("The worker could start no thread to check the body"));
            outcome.failure =
                offload::run(body.len(), move || expect::unmet(&expected, &body)).await.unwrap_or_else(unchecked);
        }
        // A caller whose clock is a little ahead must still find that this fetch ended after it asked. Going further
        // would make the record look newer than it is to everyone else.
        let now = clock::now();
        let now = flight.greatest(|ask| if ask.is_early(now) { 0 } else { ask.asked_at }).max(now);
        let mut may_keep_previous = began.head().is_some_and(|head| head.state == State::Ready);
        loop {
            let (failure, was_bare) = (outcome.failure.clone(), outcome.fetched.is_none() && !may_keep_previous);
            let written = self.write_outcome(flight, began, outcome, may_keep_previous, &mut charge, now).await;
            let head = match written {
                Written::Stored(head) => head,
                Written::Not(Since::Newer(head)) => return Some(head),
                Written::Not(_) => return None,
                // Not even a bare failure fits. Its waiters are told all the same, and their timeout will end them.
                Written::NoRoom(failure) if was_bare => Head::failed(failure, now),
                Written::NoRoom(no_room) => {
                    may_keep_previous &= failure.is_none();
                    outcome = failure.unwrap_or(no_room).into();
                    continue;
                }
            };
            METRICS
                .outcomes
                .get_or_create(&[("outcome", failure.as_ref().map_or("ready", |failure| failure.code.into()))])
                .inc();
            failure
                .into_iter()
                .for_each(|failure| self.failures.note(job.party.host.clone(), job.bare_url(), job.digest, failure));
            return Some(head);
        }
    }

    /// Has the record kept for as long as its waiters want it. It runs by itself, since they need not wait for that.
    pub fn lengthen(&self, flight: &Flight, stored: &Stored) -> Option<impl Future<Output = ()> + use<>> {
        let (head, now) = (stored.head()?, clock::now());
        let lengthened = |ask: &_| {
            verdict::longer_life(head, ask, now).filter(|_| verdict::judge(Some(head), ask, now).is_answered())
        };
        let until = Some(flight.greatest(|ask| lengthened(ask).unwrap_or(0))).filter(|until| *until > 0)?;
        let (store, digest, stored, charge) =
            (self.store.clone(), flight.job.digest, stored.clone(), self.charge(flight));
        Some(async move { drop(records::lengthen(&store, digest, &stored, until, charge).await) })
    }

    fn charge(&self, flight: &Flight) -> Charge {
        self.ledger.charge(flight.job.party.caller.short())
    }

    async fn write_outcome(
        &self,
        flight: &Flight,
        began: &Stored,
        outcome: Outcome,
        may_keep_previous: bool,
        charge: &mut Option<Charge>,
        now: Millis,
    ) -> Written {
        let (digest, mut loaded) = (flight.job.digest, None);
        if may_keep_previous && outcome.keeps_previous() {
            let charge = charge.get_or_insert_with(|| self.charge(flight));
            let mut backoff = Backoff::default();
            let found = loop {
                match Box::pin(records::load(&self.store, digest, began.size, charge)).await {
                    Ok(found) => break found,
                    Err(_) => Box::pin(self.store.recovery(&mut backoff)).await,
                }
            };
            match since(began, &found) {
                // The body that the service confirmed has been evicted.
                Since::NothingNew if found.record.is_none() && outcome.is_not_modified() => {
                    return Written::Not(Since::NothingNew);
                }
                Since::NothingNew => loaded = Some(found),
                other => return Written::Not(other),
            }
        }
        let previous = loaded.as_mut().and_then(|found| found.record.take()).map(|record| *record);
        let kept_until = previous
            .as_ref()
            .map(|record| &record.head)
            .or(began.head())
            .filter(|head| head.state == State::Ready)
            .map_or(0, |head| head.keep_until);
        let mut record = outcome.into_record(previous, now);
        let wanted = flight.greatest(|ask| verdict::usable_until(&record.head, ask));
        record.head.keep_until = outcome::keep_until(&record.head, wanted.max(kept_until), now);
        // One that must first be compressed is not yet in anybody's way.
        if let Some(charge) = charge.as_mut().filter(|_| record.body.len() <= COMPRESSED_BYTES) {
            charge.queue_for_store(record.body.len());
        }
        self.write(flight, began, loaded, record).await
    }

    async fn write(&self, flight: &Flight, began: &Stored, mut over: Option<Stored>, mut record: Record) -> Written {
        let (store, digest, mut backoff) = (&self.store, flight.job.digest, Backoff::default());
        let no_room =
            |why: &str| Written::NoRoom(Code::TooLarge.because(format!("The answer {why} {}", store.backend.name())));
        let mut should_compress = record.body.len() > store.backend.item_limit().min(COMPRESSED_BYTES);
        loop {
            if should_compress && record.head.encoding.is_none() {
                match offload::run(record.body.len(), move || record.compressed()).await {
                    Some(Ok(compressed)) => record = compressed,
                    _ => return no_room("could not be compressed for"),
                }
            }
            match records::replace(store, digest, over.as_ref().unwrap_or(began), &mut record).await {
                Ok(Reply::TooLarge) if record.head.encoding.is_none() && !record.body.is_empty() => {
                    should_compress = true
                }
                Ok(Reply::TooLarge) => return no_room("is too large, even compressed, for one item in"),
                Ok(Reply::Refused) => return no_room("was refused, for lack of memory or a like reason, by"),
                Ok(Reply::Conflict) => {
                    let [found] = store.insist([records::peek(store, digest)]).await;
                    let found = Stored::from(found.item());
                    match (since(began, &found), found.head().filter(|head| head.state == State::Ready)) {
                        (Since::NothingNew, Some(head)) if record.head.state == State::Ready => {
                            record.head.keep_until = record.head.keep_until.max(head.keep_until);
                        }
                        (Since::NothingNew, _) => {}
                        (other, _) => return Written::Not(other),
                    }
                    over = Some(found);
                }
                Ok(_) => return Written::Stored(record.head),
                Err(Unavailable(_)) => Box::pin(store.recovery(&mut backoff)).await,
            }
        }
    }
}
