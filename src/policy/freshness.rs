//! How long an answer is fresh, by the service's own word.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Request, Response, header};
use http_cache_semantics::{CacheOptions, CachePolicy};

use crate::base::clock::{self, Millis};

const DEFAULT: Millis = 60_000;
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

pub fn lifetime(headers: &HeaderMap, now: Millis) -> Millis {
    // The library compares directives by case, and gives no lifetime where we want the default.
    let directives: Vec<_> =
        headers.get_all(header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok()).collect();
    let directives = directives.join(",").to_ascii_lowercase();
    if !headers.contains_key(header::EXPIRES)
        && !["max-age", "no-store", "no-cache"].iter().any(|word| directives.contains(word))
    {
        return DEFAULT;
    }
    let mut response = Response::new(());
    response.headers_mut().extend(directives.parse().ok().map(|value| (header::CACHE_CONTROL, value)));
    for name in [header::EXPIRES, header::DATE, header::AGE] {
        response.headers_mut().extend(headers.get(&name).map(|value| (name, value.clone())));
    }
    // A private cache, because the key holds everything that tells one caller from another.
    let options = CacheOptions { shared: false, immutable_min_time_to_live: Duration::ZERO, ..CacheOptions::default() };
    let now = SystemTime::UNIX_EPOCH + Duration::from_millis(now);
    clock::millis(CachePolicy::new_options(&Request::new(()), &response, now, options).time_to_live(now).min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_decides_and_silence_means_a_minute() {
        const DATE: (&str, &str) = ("date", "Sat, 02 Jan 2027 14:26:40 GMT");
        for (headers, seconds) in [
            (&[][..], 60),
            (&[("cache-control", "private")], 60),
            (&[("cache-control", "private, Max-Age=300")], 300),
            (&[("cache-control", "max-age=300"), ("age", "100")], 200),
            (&[("cache-control", "max-age=300"), ("age", "18446744073709551615")], 0),
            (&[("cache-control", "max-age=18446744073709551615")], LONGEST.as_secs()),
            (&[("cache-control", "no-store, max-age=300")], 0),
            (&[("cache-control", "no-cache")], 0),
            (&[DATE, ("expires", "Sat, 02 Jan 2027 14:28:40 GMT")], 120),
            (&[DATE, ("expires", "0")], 0),
        ] {
            let map = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(lifetime(&map, 1_798_900_000_000), seconds * 1000, "{headers:?}");
        }
    }
}
