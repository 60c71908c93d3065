//! Which record answers a caller. Every reader, in every language, follows the same table.

use crate::{
    base::clock::Millis,
    protocol::{
        record::{FAILURE_LIFETIME, Head, State},
        request::Ask,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Record,
    Stale { refresh: bool },
    LastError,
    TimedOut,
    Pending,
}

impl Verdict {
    pub fn wants_fetch(self) -> bool {
        matches!(self, Self::Pending | Self::Stale { refresh: true })
    }

    /// Whether the store has nothing more to offer this caller.
    pub fn is_answered(self) -> bool {
        !self.wants_fetch() && self != Self::TimedOut
    }
}

fn fresh_until(record: &Head, ask: &Ask) -> Millis {
    ask.ttl
        .filter(|_| record.state == State::Ready)
        .map_or(record.fresh_until, |ttl| record.fetched_at.saturating_add(ttl))
}

/// Until when this caller would take a ready record, fresh or stale. A caller's own terms replace the service's.
pub fn usable_until(record: &Head, ask: &Ask) -> Millis {
    match (ask.ttl, ask.stale, record.stale_until) {
        (None, None, Some(stale_until)) => stale_until,
        _ => fresh_until(record, ask).saturating_add(ask.stale.unwrap_or(0)),
    }
}

/// The later time to which this caller needs the record kept, if the store would drop it too soon.
pub fn longer_life(record: &Head, ask: &Ask, now: Millis) -> Option<Millis> {
    Some(usable_until(record, ask)).filter(|until| record.state == State::Ready && *until > record.keep_until.max(now))
}

pub fn judge(record: Option<&Head>, ask: &Ask, now: Millis) -> Verdict {
    if let Some(record) = record {
        let ready = record.state == State::Ready;
        if record.fetched_at >= ask.asked_at || now < fresh_until(record, ask) {
            return Verdict::Record;
        }
        let within_stale = ready && now < usable_until(record, ask);
        let just_failed = record
            .last_error
            .as_ref()
            .is_some_and(|error| error.at >= ask.asked_at || now < error.at.saturating_add(FAILURE_LIFETIME));
        if within_stale {
            return Verdict::Stale { refresh: !just_failed };
        }
        if just_failed {
            return Verdict::LastError;
        }
    }
    if now >= ask.deadline { Verdict::TimedOut } else { Verdict::Pending }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::{fixture, request};

    #[test]
    fn verdicts_agree_with_the_shared_fixtures() {
        for mut case in fixture("answers") {
            case["request"]["url"] = "https://example.com/".into();
            let now = case["now"].as_u64().unwrap();
            let record: Option<Head> = serde_json::from_value(case["record"].clone()).unwrap();
            let verdict = judge(record.as_ref(), &request(&case["request"]).ask(now, 60_000), now);
            let gets = match verdict {
                Verdict::Record => "record",
                Verdict::Stale { .. } => "stale",
                Verdict::LastError => "last_error",
                Verdict::TimedOut => "timeout",
                Verdict::Pending => "pending",
            };
            assert_eq!(gets, case["gets"], "{}", case["name"]);
            assert_eq!(verdict.wants_fetch(), case["publish"], "{}", case["name"]);
        }
    }
}
