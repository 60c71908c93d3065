//! How long an answer may be used, by the service's own word and RFC 9111.
//!
//! Sidefetch is a private cache, because a key holds everything that tells one caller from another. Where a header
//! cannot be read the answer is stale, as the RFC encourages; cache libraries tend to ignore such a header instead.

use http::{HeaderMap, HeaderName, header};

use crate::base::clock::{self, Millis};

const DEFAULT: Millis = 60_000;
const LONGEST: Millis = 10 * 365 * 86_400_000;
/// A `Date` counts whole seconds, by another's clock, so an age that it shows is believed only from here on.
const DATE_SLACK: Millis = 5000;

/// Times from now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    pub fresh: Millis,
    /// With the service's `stale-while-revalidate`.
    pub usable: Millis,
}

impl Lifetime {
    pub const UNLIMITED: Self = Self { fresh: LONGEST, usable: LONGEST };

    pub fn of_answer(headers: &HeaderMap, now: Millis) -> Self {
        lifetime(headers, DEFAULT, now).unwrap_or(Self { fresh: 0, usable: 0 })
    }

    /// A permanent redirect that gives no lifetime limits nothing.
    pub fn of_redirect(status: u16, headers: &HeaderMap, now: Millis) -> Self {
        let unstated = if matches!(status, 301 | 308) { LONGEST } else { DEFAULT };
        lifetime(headers, unstated, now).unwrap_or(Self { fresh: 0, usable: 0 })
    }

    pub fn min(self, other: Self) -> Self {
        Self { fresh: self.fresh.min(other.fresh), usable: self.usable.min(other.usable) }
    }
}

/// `None` if the answer may not be used again at all.
fn lifetime(headers: &HeaderMap, unstated: Millis, now: Millis) -> Option<Lifetime> {
    let control = joined(headers, header::CACHE_CONTROL);
    let directive = |name: &str| {
        let mut pairs = members(&control).map(|member| member.split_once('=').unwrap_or((member, "")));
        pairs.find(|(found, _)| found.trim_end() == name).map(|(_, value)| value.trim().trim_matches('"'))
    };
    let has = |name, member| members(&joined(headers, name)).any(|found| found == member);
    if directive("no-store").or(directive("no-cache")).is_some()
        || has(header::VARY, "*")
        || control.is_empty() && has(header::PRAGMA, "no-cache")
    {
        return None;
    }
    let sent_at = || headers.get(header::DATE).and_then(date).unwrap_or(now);
    let stated = match (directive("max-age"), headers.get(header::EXPIRES)) {
        (Some(max_age), _) => Some(seconds(max_age)?),
        (None, Some(expires)) => Some(date(expires)?.saturating_sub(sent_at()).min(LONGEST)),
        (None, None) => None,
    };
    let age =
        if headers.contains_key(header::AGE) { seconds(members(&joined(headers, header::AGE)).next()?)? } else { 0 };
    let (fresh, age) = match stated {
        Some(fresh) => {
            (fresh, Some(now.saturating_sub(sent_at())).filter(|age| *age > DATE_SLACK).unwrap_or(0).max(age))
        }
        None => (unstated, 0),
    };
    let grace =
        directive("stale-while-revalidate").filter(|_| directive("must-revalidate").is_none()).and_then(seconds);
    Some(Lifetime { fresh: fresh.saturating_sub(age), usable: (fresh + grace.unwrap_or(0)).saturating_sub(age) })
}

fn joined(headers: &HeaderMap, name: HeaderName) -> String {
    let lines = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    lines.collect::<Vec<_>>().join(",").to_ascii_lowercase()
}

/// A semicolon is a common slip for a comma. Neither counts within quotes.
fn members(list: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_member = move |letter: char| {
        is_quoted ^= letter == '"';
        !is_quoted && matches!(letter, ',' | ';')
    };
    list.split(ends_member).map(str::trim)
}

fn seconds(text: &str) -> Option<Millis> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(Millis::MAX).saturating_mul(1000).min(LONGEST))
}

pub fn date(value: &http::HeaderValue) -> Option<Millis> {
    httpdate::parse_http_date(&value.to_str().ok()?.replace(" +0000", " GMT")).ok().map(clock::from_system)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::headers;

    const NOW: Millis = 1_798_900_000_000;
    const DATE: (&str, &str) = ("date", "Sat, 02 Jan 2027 14:26:40 GMT");
    const FIVE_MINUTES: (&str, &str) = ("cache-control", "max-age=300");

    #[test]
    fn the_service_decides_and_silence_means_a_minute() {
        for (pairs, seconds) in [
            (&[][..], 60),
            (&[("cache-control", "private")], 60),
            (&[("cache-control", "s-maxage=5")], 60),
            (&[("cache-control", "private, Max-Age=\"300\"")], 300),
            (&[("cache-control", "public; x=\"a, max-age=9\"; max-age=600")], 600),
            (&[DATE, ("expires", "Sat, 02 Jan 2027 14:28:40 +0000")], 120),
            (&[FIVE_MINUTES, ("age", "100")], 200),
            (&[FIVE_MINUTES, ("age", "100, 7")], 200),
            (&[FIVE_MINUTES, ("date", "Sat, 02 Jan 2027 14:25:00 GMT")], 200),
            (&[FIVE_MINUTES, ("expires", "0"), ("pragma", "no-cache")], 300),
            (&[("cache-control", "max-age=99999999999999999999999")], LONGEST / 1000),
            (&[DATE, ("expires", "Sat, 02 Jan 2027 14:28:40 GMT")], 120),
        ] {
            let expected = Lifetime { fresh: seconds * 1000, usable: seconds * 1000 };
            assert_eq!(Lifetime::of_answer(&headers(pairs), NOW), expected, "{pairs:?}");
        }
    }

    #[test]
    fn what_is_not_reusable_or_cannot_be_read_is_stale() {
        for pairs in [
            &[("cache-control", "no-store, max-age=300, stale-while-revalidate=9")][..],
            &[FIVE_MINUTES, ("cache-control", "no-cache")],
            &[("cache-control", "no-store, note=\"a, b\"")],
            &[("pragma", "no-cache")],
            &[("cache-control", "private; no-store")],
            &[FIVE_MINUTES, ("vary", "accept, *")],
            &[FIVE_MINUTES, ("age", "-1")],
            &[FIVE_MINUTES, ("age", "1.5")],
            &[FIVE_MINUTES, ("age", "18446744073709551616")],
            &[("cache-control", "max-age=soon")],
            &[DATE, ("expires", "0")],
            &[DATE, ("expires", "Sat, 02 Jan 2027 14:28:40 AEST")],
        ] {
            assert_eq!(Lifetime::of_answer(&headers(pairs), NOW), Lifetime { fresh: 0, usable: 0 }, "{pairs:?}");
        }
    }

    #[test]
    fn stale_while_revalidate_counts_from_the_end_of_freshness() {
        let usable =
            |control, age| Lifetime::of_answer(&headers(&[("cache-control", control), ("age", age)]), NOW).usable;
        assert_eq!(usable("max-age=10, stale-while-revalidate=30", "0"), 40_000);
        assert_eq!(usable("max-age=10, stale-while-revalidate=30", "25"), 15_000);
        assert_eq!(usable("max-age=10, stale-while-revalidate=30, must-revalidate", "0"), 10_000);
    }
}
