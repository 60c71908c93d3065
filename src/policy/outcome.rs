//! How the end of a fetch becomes a record.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;

use super::freshness::Lifetime;
use crate::{
    base::clock::Millis,
    protocol::record::{Code, Failure, Head, LastError, Record, State},
};

const KEEP_AT_LEAST: Millis = 60_000;
const NEVER_STORED: [&str; 5] = ["set-cookie", "set-cookie2", "connection", "keep-alive", "transfer-encoding"];
/// They describe the body that we have, whatever a 304 says.
const KEPT_THROUGH_304: [&str; 3] = ["content-type", "content-length", "content-encoding"];

/// The last answer of a fetch, and what was learnt on the way to it.
pub struct Fetched {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub truncated: bool,
    pub redirected_to: Option<String>,
    /// The shortest of the redirects' lifetimes.
    pub redirects_hold: Lifetime,
    /// The service says that the stored body still holds.
    pub not_modified: bool,
    /// The service refused the call for a rate limit, and it cannot be tried again in time.
    pub rate_limited: bool,
}

pub struct Outcome {
    pub fetched: Option<Fetched>,
    pub failure: Option<Failure>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { fetched: None, failure: Some(failure) }
    }
}

impl From<Fetched> for Outcome {
    fn from(fetched: Fetched) -> Self {
        let answered = |code: Code, more| Some(code.because(format!("The service answered {}{more}", fetched.status)));
        let failure = match fetched.status {
            _ if fetched.rate_limited => answered(Code::RateLimited, " for a rate limit that could not be waited out"),
            202 => answered(Code::HttpStatus, ": it has not finished the work yet"),
            400.. => answered(Code::HttpStatus, ""),
            _ => None,
        };
        Self { fetched: Some(fetched), failure }
    }
}

impl Outcome {
    /// Whether a good record that is there keeps its body. A passing failure leaves it, but a 4xx says that it is gone.
    pub fn keeps_previous(&self) -> bool {
        let is_gone = matches!(self.status(), Some(400..=407 | 409..=428 | 430..=499));
        self.failure.as_ref().map_or(self.is_not_modified(), |failure| failure.code != Code::HttpStatus || !is_gone)
    }

    pub fn is_not_modified(&self) -> bool {
        self.fetched.as_ref().is_some_and(|fetched| fetched.not_modified)
    }

    fn status(&self) -> Option<u16> {
        self.fetched.as_ref().map(|fetched| fetched.status)
    }

    /// `previous` is the good record, where [`Self::keeps_previous`].
    pub fn into_record(self, previous: Option<Record>, now: Millis) -> Record {
        let status = self.status();
        match (previous, self.fetched, self.failure) {
            (Some(good), _, Some(Failure { code, message })) => Record {
                head: Head { last_error: Some(LastError { error: code, message, status, at: now }), ..good.head },
                ..good
            },
            (Some(good), Some(confirmation), None) => renewed(good, confirmation, now),
            (_, fetched, failure) => {
                let Record { head, body } =
                    fetched.map_or(Record::bare(Head::default()), |fetched| answered(fetched, now));
                Record { head: if let Some(failure) = failure { head.into_failed(failure, now) } else { head }, body }
            }
        }
    }
}

/// `wanted` is the latest time to which a caller, of this fetch or an earlier one, has asked for the record.
pub fn keep_until(head: &Head, wanted: Millis, now: Millis) -> Millis {
    let useful = if head.state == State::Ready { wanted.max(head.stale_until.unwrap_or(head.fresh_until)) } else { 0 };
    useful.max(now + KEEP_AT_LEAST)
}

fn answered(fetched: Fetched, now: Millis) -> Record {
    let head = Head {
        status: Some(fetched.status),
        headers: Some(storable(&fetched.headers)),
        url: fetched.redirected_to,
        truncated: fetched.truncated,
        ..Head::default()
    };
    Record {
        head: dated(head, Lifetime::of_answer(&fetched.headers, now).min(fetched.redirects_hold), now),
        body: fetched.body,
    }
}

fn renewed(Record { mut head, body }: Record, mut confirmation: Fetched, now: Millis) -> Record {
    KEPT_THROUGH_304.iter().for_each(|name| drop(confirmation.headers.remove(*name)));
    let headers = head.headers.get_or_insert_default();
    // These told the age of the earlier answer.
    headers.retain(|name, _| name != "age" && name != "date");
    headers.extend(storable(&confirmation.headers));
    let merged = headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect();
    Record { head: dated(head, Lifetime::of_answer(&merged, now).min(confirmation.redirects_hold), now), body }
}

fn dated(head: Head, Lifetime { fresh, usable }: Lifetime, now: Millis) -> Head {
    let stale_until = (usable > fresh).then_some(now + usable);
    Head { fetched_at: now, fresh_until: now + fresh, stale_until, last_error: None, ..head }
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
