//! Reading a service's request to be left alone.

use http::HeaderMap;

use crate::base::clock::{self, Millis};

/// A mistaken header must not cut a host off for days.
const LONGEST: Millis = 3_600_000;
const PREFIXES: [&str; 3] = ["x-ratelimit-", "x-rate-limit-", "ratelimit-"];

/// When the service may next be called, if this answer says so.
pub fn asked_until(status: u16, headers: &HeaderMap, now: Millis) -> Option<Millis> {
    if !matches!(status, 403 | 429 | 503) {
        return None;
    }
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let limit_header = |name| PREFIXES.iter().find_map(|prefix| text(&format!("{prefix}{name}")));
    // Many services send their reset time with every answer, a plain 403 included.
    let exhausted = status == 429 || limit_header("remaining").map_or(status == 503, |left| left == "0");
    let until = text("retry-after")
        .and_then(|value| time(value, now))
        .or_else(|| time(limit_header("reset").filter(|_| exhausted)?, now))?;
    (until > now).then(|| until.min(now + LONGEST))
}

/// Seconds from now, Unix seconds, Unix milliseconds or a date: their ranges are decades apart.
fn time(text: &str, now: Millis) -> Option<Millis> {
    match text.parse::<f64>() {
        Ok(number @ 0.0..1e9) => Some(now + (number * 1000.0) as Millis),
        Ok(number @ 1e9..1e12) => Some((number * 1000.0) as Millis),
        Ok(number @ 1e12..) => Some(number as Millis),
        Ok(_) => None,
        Err(_) => {
            httpdate::parse_http_date(text).or_else(|_| humantime::parse_rfc3339(text)).ok().map(clock::from_system)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_798_900_000_000;

    fn pause(status: u16, headers: &[(&str, &str)]) -> Option<Millis> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        asked_until(status, &headers, NOW).map(|until| until - NOW)
    }

    #[test]
    fn each_way_of_asking_is_understood() {
        assert_eq!(pause(429, &[("retry-after", "2")]), Some(2000));
        assert_eq!(pause(503, &[("retry-after", "Sat, 02 Jan 2027 14:26:50 GMT")]), Some(10_000));
        assert_eq!(pause(429, &[("ratelimit-reset", "1.5")]), Some(1500));
        assert_eq!(pause(429, &[("x-rate-limit-reset", "1798900007000")]), Some(7000));
        assert_eq!(pause(403, &[("x-ratelimit-reset", "1798900030"), ("x-ratelimit-remaining", "0")]), Some(30_000));
        assert_eq!(pause(403, &[("x-ratelimit-reset", "1798900030"), ("x-ratelimit-remaining", "41")]), None);
        assert_eq!(pause(200, &[("retry-after", "2")]), None);
        assert_eq!(pause(429, &[]), None);
    }

    #[test]
    fn no_header_pauses_for_over_an_hour() {
        crate::checks::support::for_each_seed(5000, |random| {
            let text: String =
                (0..random.usize(..24)).filter_map(|_| random.choice(*b"0123456789.e-infNa")).map(char::from).collect();
            assert!(pause(429, &[("retry-after", &text)]).is_none_or(|millis| (1..=LONGEST).contains(&millis)));
        });
    }
}
