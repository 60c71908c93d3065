//! From how a fetch ended to what the store holds.

use std::collections::BTreeMap;

use http::HeaderMap;
use serde_json::Value;

use super::{Worker, flight::Stored, job::Job};
use crate::{
    backend::store::{Command, Reply},
    base::clock::{self, Millis},
    fetch::Answer,
    ops::metrics::METRICS,
    policy::freshness,
    protocol::{
        key::Key,
        record::{Code, Failure, Head, LastError, Record, State},
        request::expected_text,
    },
};

const KEEP_AT_LEAST: Millis = 60_000;
/// JSON up to this size is parsed in less time than a hand-over to another thread takes.
const LIGHT_BYTES: usize = 32 * 1024;
const NEVER_STORED: [&str; 5] = ["set-cookie", "set-cookie2", "connection", "keep-alive", "transfer-encoding"];
/// They describe the body that we have, whatever a 304 says.
const KEPT_THROUGH_304: [&str; 3] = ["content-type", "content-length", "content-encoding"];

pub type Outcome = Result<Fetched, Failure>;

pub struct Fetched {
    pub answer: Answer,
    pub redirected_to: Option<String>,
    /// The service says that the stored body still holds.
    pub not_modified: bool,
    /// The service asked for a pause that outlasts the timeout.
    pub rate_limited: bool,
}

impl Worker {
    /// Returns the head of the record that now answers: ours, or a newer one that was there first.
    pub(super) async fn store_outcome(&self, job: &Job, key: &Key, mut outcome: Outcome, stored: &Stored) -> Head {
        let mut claim = outcome.as_mut().ok().and_then(|fetched| fetched.answer.claim.take());
        // A caller whose clock is a little ahead must still find that this fetch ended after it asked.
        let now = clock::now().max(self.flights.greatest(job.digest, |waiter| waiter.ask.asked_at));
        let previous = stored.record.as_deref().filter(|record| record.head.state == State::Ready);
        let (mut record, mut failure) = match outcome {
            Ok(fetched) => self.examine(job, fetched, previous, now).await,
            Err(failure) => (Record::bare(Head::default()), Some(failure)),
        };
        // One that must first be compressed is not yet in anybody's way.
        if let Some(claim) = claim.as_mut().filter(|_| record.body.len() <= self.store.backend.item_limit()) {
            claim.queue_for_store();
        }
        let mut over = stored.version;
        let mut is_last_resort = false;
        loop {
            if let Some(failure) = &failure {
                record = failed(record, failure.clone(), previous.filter(|_| !is_last_resort), now);
            }
            record.head.keep_until = self.keep_until(job, &record.head, stored.head(), now);
            match self.write(key, &mut record, &mut over).await {
                Written::Stored => break,
                Written::Superseded(newer) => return newer,
                Written::TooLarge if is_last_resort => break,
                Written::TooLarge => {
                    is_last_resort = failure.is_some();
                    failure.get_or_insert_with(|| {
                        Code::TooLarge.because("The answer does not fit one memcached item, even compressed")
                    });
                    record = Record::bare(Head { status: record.head.status, ..Head::default() });
                }
            }
        }
        METRICS
            .outcomes
            .get_or_create(&[("outcome", failure.as_ref().map_or("ready", |failure| failure.code.into()))])
            .inc();
        failure.inspect(|failure| self.hosts.note_failure(job, failure));
        record.head
    }

    /// The answer as a ready record, and what is wrong with it if anything is.
    async fn examine(
        &self,
        job: &Job,
        fetched: Fetched,
        previous: Option<&Record>,
        now: Millis,
    ) -> (Record, Option<Failure>) {
        let Fetched {
            answer: Answer { status, headers, body, truncated, .. },
            redirected_to,
            not_modified,
            rate_limited,
        } = fetched;
        if let Some(previous) = previous.filter(|_| not_modified) {
            return (renewed(previous, headers, now), None);
        }
        let failure = if rate_limited {
            Some(
                Code::RateLimited
                    .because(format!("The service answered {status} and asked for a pause that outlasts the timeout")),
            )
        } else if status >= 400 {
            Some(Code::HttpStatus.because(format!("The service answered {status}")))
        } else if job.request.expect.is_empty() {
            None
        } else if body.len() <= LIGHT_BYTES {
            unmet(&job.request.expect, &body)
        } else {
            let (expect, body) = (job.request.expect.clone(), body.clone());
            self.off_the_loop(move || unmet(&expect, &body)).await.flatten()
        };
        let fresh_until = now + freshness::lifetime(&headers, now);
        let head = Head {
            status: Some(status),
            headers: Some(storable(&headers)),
            fetched_at: now,
            fresh_until,
            url: redirected_to,
            truncated,
            ..Head::default()
        };
        (Record { head, body }, failure)
    }

    fn keep_until(&self, job: &Job, head: &Head, previous: Option<&Head>, now: Millis) -> Millis {
        let wanted = self.flights.greatest(job.digest, |waiter| {
            waiter.ask.ttl.map_or(head.fresh_until, |ttl| head.fetched_at + ttl).saturating_add(waiter.ask.stale)
        });
        let wanted = if head.state == State::Ready {
            wanted.max(head.fresh_until).max(previous.map_or(0, |head| head.keep_until))
        } else {
            0
        };
        wanted.max(now + KEEP_AT_LEAST)
    }

    /// Writes only over the version that was there when the fetch began, so nothing newer is lost.
    async fn write(
        &self,
        key: &Key,
        record: &mut Record,
        over: &mut Option<crate::backend::store::Version>,
    ) -> Written {
        let mut should_compress = record.body.len() > self.store.backend.item_limit();
        loop {
            if should_compress && record.head.encoding.is_none() {
                let plain = record.clone();
                let Some(Ok(compressed)) = self.off_the_loop(move || plain.compressed()).await else {
                    return Written::TooLarge;
                };
                *record = compressed;
            }
            let put =
                Command::Put { key: key.clone(), value: record.encode(), over: *over, until: record.head.keep_until };
            match self.store.insist([put]).await {
                [Reply::TooLarge | Reply::Refused] if record.head.encoding.is_some() || record.body.is_empty() => {
                    return Written::TooLarge;
                }
                [Reply::TooLarge | Reply::Refused] => should_compress = true,
                [Reply::Conflict] => {
                    let [found] = self.store.insist([Command::Get(key.clone())]).await;
                    match Stored::from(found.item()) {
                        Stored { record: Some(newer), .. } => return Written::Superseded(newer.head),
                        Stored { version, .. } => *over = version,
                    }
                }
                _ => return Written::Stored,
            }
        }
    }

    async fn off_the_loop<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let _turn = self.heavy_work.acquire().await;
        let humbly = || {
            // So that it gives way to the event loop where cores are few. Only on Linux is this one thread's.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            work()
        };
        // A thread of its own, since a priority cannot be raised again.
        tokio::task::spawn_blocking(|| std::thread::spawn(humbly).join()).await.ok()?.ok()
    }
}

enum Written {
    Stored,
    Superseded(Head),
    TooLarge,
}

/// A passing failure leaves a good answer in place. A 4xx says that the answer itself is gone.
fn failed(answered: Record, failure: Failure, good: Option<&Record>, now: Millis) -> Record {
    let status = answered.head.status;
    let is_lasting = failure.code == Code::HttpStatus && matches!(status, Some(400..=407 | 409..=428 | 430..=499));
    match good.filter(|_| !is_lasting) {
        Some(good) => {
            let last_error = Some(LastError { error: failure.code, message: failure.message, status, at: now });
            Record { head: Head { last_error, ..good.head.clone() }, body: good.body.clone() }
        }
        None => Record { head: answered.head.into_failed(failure, now), body: answered.body },
    }
}

fn renewed(previous: &Record, mut confirmed: HeaderMap, now: Millis) -> Record {
    KEPT_THROUGH_304.iter().for_each(|name| drop(confirmed.remove(*name)));
    let mut headers = previous.head.headers.clone().unwrap_or_default();
    headers.remove("age");
    headers.extend(storable(&confirmed));
    let merged = headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect();
    let fresh_until = now + freshness::lifetime(&merged, now);
    Record {
        head: Head { headers: Some(headers), fetched_at: now, fresh_until, last_error: None, ..previous.head.clone() },
        body: previous.body.clone(),
    }
}

fn storable(headers: &HeaderMap) -> BTreeMap<String, String> {
    let mut stored = BTreeMap::<String, String>::new();
    for (name, value) in headers.iter().filter(|(name, _)| !NEVER_STORED.contains(&name.as_str())) {
        let value = String::from_utf8_lossy(value.as_bytes());
        stored
            .entry(name.as_str().into())
            .and_modify(|earlier| *earlier = format!("{earlier}, {value}"))
            .or_insert_with(|| value.into());
    }
    stored
}

fn unmet(expect: &BTreeMap<String, String>, body: &[u8]) -> Option<Failure> {
    let Ok(json) = serde_json::from_slice::<Value>(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)) else {
        return Some(Code::UnexpectedBody.because("The body is not JSON"));
    };
    let (pointer, _) =
        expect.iter().find(|(pointer, text)| json.pointer(pointer).and_then(expected_text).as_ref() != Some(text))?;
    Some(
        Code::UnexpectedBody.because(format!(
            "The body does not have the expected value at {}",
            crate::base::secret::clip(pointer, 100)
        )),
    )
}
