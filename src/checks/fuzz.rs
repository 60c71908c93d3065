//! Every parser written here, fed seeded mutations of good input. None may panic, and what one takes must be usable.
//!
//! `FUZZ_ROUNDS=2000000 cargo test fuzz` makes a long run.

use std::{panic::AssertUnwindSafe, time::Duration};

use http::{HeaderMap, HeaderValue};

use crate::{
    accounts::database::Location,
    backend::memcached::ring::Ring,
    checks::support,
    config::{File, values},
    gateway::long_poll::Cursor,
    hint::pusher::Account,
    policy::{freshness, pause, rate::Rate, verdict::judge},
    protocol::{
        app::AppId,
        host,
        key::Digest,
        party::Party,
        pusher::{frame::Incoming, signature},
        record::Record,
        request::{self, Request},
    },
};

const NOW: u64 = 1_798_900_000_000;
/// Edges of numbers, of syntax and of text.
const AWKWARD: &str = "0 -1 1e308 0.0000001 NaN inf 65536 4294967296 18446744073709551615 99999999999999999999999 null \
    \" \\ \\u0000 \\ud800 [ ] { } [[[[[[[[ : , / @ % %00 * . = & ? # ' ñ İ ß 𝒳 \u{feff} \u{a0} \0 \n \r\n \t";

fn mutate(random: &mut fastrand::Rng, samples: &[&str]) -> Vec<u8> {
    let sample = |random: &mut fastrand::Rng| samples[random.usize(..samples.len())].as_bytes();
    let awkward: Vec<_> = AWKWARD.split(' ').collect();
    let mut input = sample(random).to_vec();
    for _ in 0..random.usize(..4) {
        let start = random.usize(..=input.len());
        let word = input[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let end = start + [0, word, random.usize(..=input.len() - start)][random.usize(..3)];
        let other = sample(random);
        let replacement = match random.u8(..6) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => input[start..end].repeat(random.usize(2..20)),
            3 => other[random.usize(..=other.len())..].to_vec(),
            _ => awkward[random.usize(..awkward.len())].into(),
        };
        input.splice(start..end, replacement);
    }
    input
}

/// `parse` tells whether it took the input. Both answers must come up, or the samples reach nothing.
fn fuzz(samples: &[&str], parse: impl Fn(&[u8]) -> bool) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(0);
    let is_taken = |input: &Vec<u8>| {
        std::panic::catch_unwind(AssertUnwindSafe(|| parse(input)))
            .unwrap_or_else(|_| panic!("on the input {}", input.escape_ascii()))
    };
    let taken = (0..rounds).map(|_| mutate(&mut random, samples)).filter(is_taken).count();
    assert!(0 < taken && taken < rounds, "{taken} of {rounds} taken");
}

fn fuzz_text(samples: &[&str], parse: impl Fn(&str) -> bool) {
    fuzz(samples, |input| parse(&String::from_utf8_lossy(input)));
}

#[test]
fn no_message_panics_a_worker() {
    let samples = [
        r#"{"url":"https://me:pw@a.example:8443/p?q=1#f","channel":"cache-1","ttl":5,"stale":1.5,"timeout":9,"asked_at":17}"#,
        r#"{"url":"u","method":"POST","idempotent":true,"body":"b","headers":{"A":"1"},"credential":"c"}"#,
        r#"{"url":"http://[::1]/","expect":{"/a/0":"OK","/b":1,"":true},"max_bytes":10,"public_only":true}"#,
    ];
    fuzz(&samples, |input| {
        assert!(request::outline(input).to_string().len() < 16 * 1024);
        let Ok(request) = Request::parse(input) else { return false };
        // Every time must stay exact in a JavaScript number.
        assert!(request.ask(NOW, 60_000).deadline < 1 << 53);
        assert!(Party::of(AppId::OWN, &request).share.len() <= 260);
        let mut other = request.clone();
        other.url.push('x');
        assert_ne!(Digest::of_request(AppId::OWN, &request), Digest::of_request(AppId::OWN, &other));
        true
    });
}

#[test]
fn a_record_that_opens_can_be_judged_and_written_again() {
    let samples = [
        "{\"state\":\"ready\",\"status\":200,\"headers\":{\"a\":\"b\"},\"fetched_at\":1,\"fresh_until\":2,\"keep_until\":3}\nbody\n",
        "{\"state\":\"failed\",\"error\":\"tls\",\"message\":\"m\",\"fetched_at\":1,\"fresh_until\":2,\"encoding\":\"gzip\"}\n\u{1f}",
        "{\"state\":\"ready\",\"fetched_at\":1,\"fresh_until\":2,\"last_error\":{\"error\":\"timeout\",\"message\":\"\",\"at\":5}}\n",
    ];
    let ask = support::request(&serde_json::json!({"url": "u", "ttl": 1e30, "stale": 1e30})).ask(NOW, 60_000);
    fuzz(&samples, |input| {
        let Some(mut record) = Record::decode(&input.to_vec().into()) else { return false };
        judge(Some(&record.head), &ask, NOW);
        assert_eq!(Record::decode(&record.encode()).as_ref(), Some(&record));
        record.decompressed().is_ok()
    });
}

#[test]
fn no_frame_signature_or_cursor_panics_a_gateway() {
    let frames = [
        r#"{"event":"pusher:subscribe","data":{"channel":"private-a","auth":"key:00ff"}}"#,
        r#"{"event":"pusher:unsubscribe","data":"{\"channel\":\"a\"}"}"#,
        r#"{"event":"client-typing","data":[1]}"#,
    ];
    fuzz_text(&frames, |text| Incoming::parse(text).is_ok());
    let signed = signature::signed_query("key", "secret", "/events", b"{}", NOW / 1000);
    fuzz_text(&[&signed], |query| signature::parse("/events", query, b"{}", NOW / 1000).is_ok());
    fuzz_text(&["3-1798900000000"], |text| {
        text.parse().is_ok_and(|cursor: Cursor| cursor.to_string().parse() == Ok(cursor))
    });
}

#[test]
fn no_header_from_a_service_panics_a_worker() {
    let samples = [
        "2",
        "1798900030",
        "6m0.5s",
        "\"default\";r=0;t=2",
        "Sat, 02 Jan 2027 14:26:50 GMT",
        "2027-01-02T14:27:00Z",
        "private, max-age=300, s-maxage=\"1\"",
    ];
    fuzz(&samples, |input| {
        let Ok(value) = HeaderValue::from_bytes(input) else { return false };
        for name in
            ["retry-after", "retry-after-ms", "ratelimit", "ratelimit-reset", "cache-control", "expires", "date", "age"]
        {
            let mut headers = HeaderMap::new();
            headers.insert("expires", HeaderValue::from_static("Sat, 02 Jan 2027 14:28:40 GMT"));
            headers.insert(name, value.clone());
            assert!(pause::asked_until(429, &headers, input, NOW).is_none_or(|until| until <= NOW + 3_600_000));
            assert!(freshness::Lifetime::of_answer(&headers, NOW).usable < NOW);
        }
        true
    });
}

#[test]
fn no_setting_panics_a_start() {
    fuzz_text(&["a:11211,b:1:2 [::1]:5", "memcached://user:pw@c:11211"], |text| {
        values::servers(text).is_ok_and(|servers| Ring::new(&servers).server_for("key", |_| true).is_some())
    });
    fuzz_text(&["5/s", "20 / 10 min"], |text| {
        text.parse().is_ok_and(|rate: Rate| rate.take(None, Duration::from_millis(NOW)).is_ok())
    });
    fuzz_text(&["amqps://user:pw@host:5671/vhost?heartbeat=5"], |text| values::amqp_url(text).is_ok());
    fuzz_text(&["https://key:secret@host/apps/1"], |text| text.parse::<Account>().is_ok());
    fuzz_text(&["postgres://user:pw@host/db", "sqlite://a.db"], |text| text.parse::<Location>().is_ok());
    fuzz_text(&["https://*.example.com/", "[::1]:80"], |text| text.parse::<host::Pattern>().is_ok());
    fuzz_text(&["10.0.0.0/8, fd00::1"], |text| values::networks(text).is_ok());
    fuzz_text(&["8MiB", "1.5 kB"], |text| values::size(text).is_ok());
    fuzz_text(&["500ms", "1h 30min"], |text| values::duration(text).is_ok());
}

#[test]
fn no_configuration_file_panics_a_start() {
    let samples = [
        "[hosts.\"a.example:443\"]\nrate = \"5/s\"\nconcurrency = 10\n",
        "[credentials.a]\norigins = [\"https://a\"]\napps = [2]\nheaders = { x = \"1\" }\nquery = { k = { env = \"PATH\" } }\n",
        "[credentials.b]\norigins = [\"https://b\"]\noauth2 = { token_url = \"https://b/t\", client_id = \"i\", client_secret = \"s\" }\n",
    ];
    fuzz_text(&samples, |text| File::parse(text).is_ok());
}
