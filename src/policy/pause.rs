//! Reading a service's request to be left alone.

use http::{HeaderMap, header};
use memchr::memmem;

use super::freshness::date;
use crate::base::clock::{self, Millis};

/// A mistaken header must not cut a host off for days.
const LONGEST: Millis = 3_600_000;
/// How much of a refusal's body is looked at.
pub const REASON_BYTES: usize = 1024;
/// What GitHub asks for after a limit that it gives no time for.
const SECONDARY_LIMIT: Millis = 60_000;
/// Headers that count down a limit, as the text before and after `remaining` and `reset`.
const LIMITS: [(&str, &str); 9] = [
    ("x-ratelimit-", ""),
    ("x-rate-limit-", ""),
    ("ratelimit-", ""),
    ("x-ratelimit-", "-requests"),
    ("x-ratelimit-", "-tokens"),
    ("anthropic-ratelimit-requests-", ""),
    ("anthropic-ratelimit-tokens-", ""),
    ("anthropic-ratelimit-input-tokens-", ""),
    ("anthropic-ratelimit-output-tokens-", ""),
];

/// When the service may next be called, if this answer says that it was refused for a rate limit. That may be now.
pub fn asked_until(status: u16, headers: &HeaderMap, body: &[u8], now: Millis) -> Option<Millis> {
    if !matches!(status, 403 | 429 | 503) {
        return None;
    }
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    // A moment is by the service's clock, which its `Date` gives to the second.
    let their_now = headers.get(header::DATE).and_then(date).filter(|date| date.abs_diff(now) > 2000).unwrap_or(now);
    let stated = || text("retry-after-ms")?.parse::<f64>().ok().map(|millis| millis as Millis);
    let named =
        LIMITS.iter().map(|(before, after)| ["remaining", "reset"].map(|word| text(&format!("{before}{word}{after}"))));
    let limits =
        named.chain(headers.get_all("ratelimit").iter().flat_map(|value| policies(value.to_str().unwrap_or_default())));
    // Many services send a reset time with every answer. It applies only to a limit that is used up.
    let is_used_up = |remaining: Option<&str>| remaining.map_or(status != 403, |left| left.parse() == Ok(0.0));
    let reset = || limits.filter(|[left, _]| is_used_up(*left)).filter_map(|[_, reset]| wait(reset?, their_now)).max();
    let secondary = || {
        let start = body[..body.len().min(REASON_BYTES)].to_ascii_lowercase();
        let is_named = ["secondary rate limit", "abuse detection"]
            .iter()
            .any(|words| memmem::find(&start, words.as_bytes()).is_some());
        let ordinary = text("x-ratelimit-reset").filter(|_| status == 429).and_then(|reset| wait(reset, their_now));
        (is_named || text("x-ratelimit-remaining") == Some("0"))
            .then_some(SECONDARY_LIMIT)
            .or(ordinary.map(|wait| wait.min(SECONDARY_LIMIT)))
    };
    let wait = stated().or_else(|| wait(text("retry-after")?, their_now)).or_else(reset).or_else(secondary)?;
    Some(now + wait.min(LONGEST))
}

/// What remains and when it resets, in the IETF's `"default";r=0;t=2` and its earlier `remaining=0, reset=2`.
fn policies(list: &str) -> Vec<[Option<&str>; 2]> {
    let read = |policy, names: [&str; 2]| {
        let pairs = || str::split(policy, [';', ',']).filter_map(|pair| pair.trim().split_once('='));
        names.map(|name| pairs().find(|(found, _)| *found == name).map(|(_, value)| value))
    };
    list.split(',').map(|policy| read(policy, ["r", "t"])).chain([read(list, ["remaining", "reset"])]).collect()
}

/// From seconds, Unix seconds, Unix milliseconds (whose ranges are decades apart), a date, or a span such as `6m0.5s`.
fn wait(text: &str, now: Millis) -> Option<Millis> {
    let until = match text.parse::<f64>() {
        Ok(number @ 0.0..1e9) => return Some((number * 1000.0) as Millis),
        Ok(number @ 1e9..1e12) => (number * 1000.0) as Millis,
        Ok(number @ 1e12..) => number as Millis,
        Ok(_) => return None,
        Err(_) => match httpdate::parse_http_date(text).or_else(|_| humantime::parse_rfc3339(text)) {
            Ok(time) => clock::from_system(time),
            Err(_) => return humantime::parse_duration(text).ok().map(clock::millis),
        },
    };
    Some(until.saturating_sub(now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::{for_each_seed, headers};

    const NOW: Millis = 1_798_900_000_000;

    fn pause(status: u16, pairs: &[(&str, &str)], body: &str) -> Option<Millis> {
        asked_until(status, &headers(pairs), body.as_bytes(), NOW).map(|until| until - NOW)
    }

    #[test]
    fn each_way_of_asking_is_understood() {
        for (status, pairs, millis) in [
            (429, &[("retry-after", "2")][..], Some(2000)),
            (503, &[("retry-after", "Sat, 02 Jan 2027 14:26:50 GMT")], Some(10_000)),
            (
                503,
                &[("retry-after", "Sat, 02 Jan 2027 14:00:10 GMT"), ("date", "Sat, 02 Jan 2027 14:00:00 GMT")],
                Some(10_000),
            ),
            (429, &[("retry-after", "2"), ("retry-after-ms", "1250")], Some(1250)),
            (429, &[("ratelimit-reset", "1.5")], Some(1500)),
            (429, &[("x-rate-limit-reset", "1798900007000")], Some(7000)),
            (429, &[("ratelimit", "\"day\";r=90;t=8000, \"default\";r=0;t=2")], Some(2000)),
            (429, &[("ratelimit", "limit=10, remaining=0, reset=5")], Some(5000)),
            (
                429,
                &[
                    ("x-ratelimit-remaining-requests", "0"),
                    ("x-ratelimit-reset-requests", "1m2.5s"),
                    ("x-ratelimit-remaining-tokens", "900"),
                    ("x-ratelimit-reset-tokens", "6m0s"),
                ],
                Some(62_500),
            ),
            (
                429,
                &[
                    ("anthropic-ratelimit-tokens-remaining", "0"),
                    ("anthropic-ratelimit-tokens-reset", "2027-01-02T14:26:43Z"),
                ],
                Some(3000),
            ),
            (403, &[("x-ratelimit-remaining", "0")], Some(60_000)),
            (200, &[("retry-after", "2")], None),
            (429, &[], None),
        ] {
            assert_eq!(pause(status, pairs, ""), millis, "{pairs:?}");
        }
    }

    #[test]
    fn githubs_reset_applies_only_to_a_limit_that_is_used_up() {
        let left = |remaining| [("x-ratelimit-reset", "1798903399"), ("x-ratelimit-remaining", remaining)];
        for status in [403, 429] {
            assert_eq!(pause(status, &left("0"), ""), Some(3_399_000));
            assert_eq!(pause(status, &left("4321"), "You have exceeded a secondary rate limit."), Some(60_000));
        }
        assert_eq!(pause(429, &left("4321"), ""), Some(60_000));
        assert_eq!(pause(403, &left("4321"), "Resource not accessible by integration"), None);
    }

    #[test]
    fn no_header_pauses_for_over_an_hour() {
        for_each_seed(5000, |random| {
            let text: String = (0..random.usize(..24))
                .filter_map(|_| random.choice(*b"0123456789.e-infNams"))
                .map(char::from)
                .collect();
            assert!(pause(429, &[("retry-after", &text)], "").is_none_or(|millis| millis <= LONGEST));
        });
    }
}
