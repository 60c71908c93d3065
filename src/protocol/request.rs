//! The message that an app publishes.

use std::collections::BTreeMap;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::{clock::Millis, secret},
    protocol::channel::Channel,
};

pub const MAX_BYTES: usize = 256 * 1024;
/// How far ahead of ours an app's clock may be, and its `asked_at` still count.
const TOLERATED_SKEW: Millis = 30_000;

#[derive(Clone, Debug)]
pub struct Request {
    pub url: String,
    pub channel: Option<Channel>,
    pub method: Method,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
    pub credential: Option<String>,
    /// JSON pointers, and the text expected at each.
    pub expect: BTreeMap<String, String>,
    pub max_bytes: Option<usize>,
    pub public_only: bool,
    ttl: Option<Millis>,
    stale: Option<Millis>,
    timeout: Option<Millis>,
    asked_at: Option<Millis>,
}

/// One caller's terms: the part of a request that is not in its key.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub ttl: Option<Millis>,
    pub stale: Option<Millis>,
    pub asked_at: Millis,
    /// No fetch starts for this caller from then on.
    pub deadline: Millis,
}

impl Ask {
    /// Whether the caller's clock is so far ahead that no fetch which ends `now` would seem to it to follow its asking.
    pub fn is_early(&self, now: Millis) -> bool {
        self.asked_at > now + crate::base::clock::SKEW
    }
}

/// Why a message is not a request. It never quotes a value, since values may be secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    url: String,
    channel: Option<Channel>,
    method: Option<String>,
    idempotent: Option<bool>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
    credential: Option<String>,
    expect: Option<BTreeMap<String, Value>>,
    max_bytes: Option<usize>,
    public_only: Option<bool>,
    ttl: Option<f64>,
    stale: Option<f64>,
    timeout: Option<f64>,
    asked_at: Option<f64>,
}

impl Request {
    pub fn parse(message: &[u8]) -> Result<Self, Malformed> {
        if message.len() > MAX_BYTES {
            return Err(Malformed(format!("the message is {} bytes, over the limit of {MAX_BYTES}", message.len())));
        }
        // serde would also read a struct from an array.
        if !message.trim_ascii_start().starts_with(b"{") {
            return Err(Malformed("the message is not a JSON object".into()));
        }
        let wire: Wire = serde_json::from_slice(message).map_err(|error| explain(message, &error))?;
        Ok(Self {
            url: wire.url,
            channel: wire.channel,
            method: method(wire.method, wire.idempotent == Some(true))?,
            headers: lower_case_names(wire.headers.unwrap_or_default())?,
            body: wire.body,
            credential: wire.credential,
            expect: wire.expect.into_iter().flatten().map(expectation).collect::<Result<_, _>>()?,
            max_bytes: wire.max_bytes,
            public_only: wire.public_only == Some(true),
            ttl: time("ttl", wire.ttl, 1000.0)?,
            stale: time("stale", wire.stale, 1000.0)?,
            timeout: time("timeout", wire.timeout, 1000.0)?,
            asked_at: time("asked_at", wire.asked_at, 1.0)?,
        })
    }

    /// A URL is often pasted with white space round it, of kinds that the URL standard does not trim.
    pub fn parse_url(&self) -> Result<url::Url, url::ParseError> {
        self.url
            .trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{200b}' | '\u{feff}'))
            .parse()
    }

    pub fn is_conditional(&self) -> bool {
        self.headers.keys().any(|name| name.starts_with("if-"))
    }

    pub fn asked_at(&self) -> Option<Millis> {
        self.asked_at
    }

    /// `first_seen` stands in for an `asked_at` that is missing, or later than clocks can differ.
    pub fn ask(&self, first_seen: Millis, default_timeout: Millis) -> Ask {
        let asked_at =
            self.asked_at.filter(|at| *at <= first_seen.saturating_add(TOLERATED_SKEW)).unwrap_or(first_seen);
        let deadline = asked_at.saturating_add(self.timeout.unwrap_or(default_timeout));
        Ask { ttl: self.ttl, stale: self.stale, asked_at, deadline }
    }
}

/// A string, integer or boolean as `expect` compares it.
pub fn expected_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) => Some(value.to_string()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// Enough of a malformed message to find its sender, with no header value, body or query string.
pub fn outline(message: &[u8]) -> Value {
    let parsed = (message.len() <= MAX_BYTES).then(|| serde_json::from_slice(message).ok()).flatten();
    let Some(Value::Object(fields)) = parsed else { return json!({"bytes": message.len()}) };
    let text = |name| fields.get(name).and_then(Value::as_str);
    json!({
        "bytes": message.len(),
        "fields": fields.keys().take(32).map(|name| secret::clip(name, 40)).collect::<Vec<_>>(),
        "url": text("url").and_then(|url| url.parse().ok()).map(|url| secret::clip(&secret::bare_url(&url), 500).to_owned()),
        "channel": text("channel").and_then(|name| Channel::try_from(name.to_owned()).ok()),
    })
}

fn explain(message: &[u8], error: &serde_json::Error) -> Malformed {
    if !error.is_data() {
        return Malformed(format!("the message is not JSON: {error}"));
    }
    let traced = serde_path_to_error::deserialize::<_, Wire>(&mut serde_json::Deserializer::from_slice(message));
    let path = traced.err().map(|error| error.path().to_string()).unwrap_or_default();
    let (path, text) = (secret::clip(&path, 60), error.to_string());
    let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
    // serde quotes the offending value before its last ", expected".
    Malformed(match text.rsplit_once(", expected ") {
        Some(_) if text.starts_with("unknown field") => format!("unknown field `{path}`"),
        Some((_, "f64")) => format!("`{path}` must be a number"),
        Some((_, "usize")) => format!("`{path}` must be a whole number, 0 or more"),
        Some((_, kind)) => format!("`{path}` must be {}", kind.replace("a map", "an object")),
        None if path == "." => text.to_owned(),
        None => format!("`{path}`: {text}"),
    })
}

fn method(name: Option<String>, idempotent: bool) -> Result<Method, Malformed> {
    match name.map(|name| name.to_ascii_uppercase()).as_deref() {
        None | Some("GET") => Ok(Method::GET),
        Some("HEAD") => Ok(Method::HEAD),
        Some("POST") if idempotent => Ok(Method::POST),
        Some("POST") => Err(Malformed("a POST may be sent twice or shared, so it needs \"idempotent\": true".into())),
        Some(_) => Err(Malformed("`method` must be GET, HEAD or POST".into())),
    }
}

fn lower_case_names(headers: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Malformed> {
    let count = headers.len();
    let lowered: BTreeMap<_, _> = headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    if lowered.len() == count { Ok(lowered) } else { Err(Malformed("`headers` names one header twice".into())) }
}

fn expectation((pointer, value): (String, Value)) -> Result<(String, String), Malformed> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err(Malformed("each key of `expect` must be a JSON pointer, such as /status".into()));
    }
    let text = expected_text(&value);
    Ok((pointer, text.ok_or_else(|| Malformed("each value of `expect` must be a string, integer or boolean".into()))?))
}

fn time(field: &str, value: Option<f64>, unit_millis: f64) -> Result<Option<Millis>, Malformed> {
    // The cap keeps every sum of times exact in a JavaScript number.
    const LONGEST: f64 = 1e14;
    match value {
        Some(value) if value < 0.0 => Err(Malformed(format!("`{field}` must not be negative"))),
        value => Ok(value.map(|value| (value * unit_millis).round().min(LONGEST) as Millis)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_names_the_cause_and_quotes_no_value() {
        for (message, reason) in [
            (r#"{"url":null}"#, "`url` must be a string"),
            (r#"{"channel":"a"}"#, "missing field `url`"),
            (r#"["http://a.example/?canary"]"#, "not a JSON object"),
            (r#"{"url":"canary"#, "not JSON"),
            (r#"{"url":"u","tll":"canary"}"#, "unknown field `tll`"),
            (r#"{"url":"u","headers":"canary, expected canary"}"#, "`headers` must be an object"),
            (r#"{"url":"u","ttl":"canary"}"#, "`ttl` must be a number"),
            (r#"{"url":"u","ttl":-1}"#, "negative"),
            (r#"{"url":"u","channel":"canary!"}"#, "a channel name is"),
            (r#"{"url":"u","method":"POST","body":"canary"}"#, "idempotent"),
            (r#"{"url":"u","headers":{"A":"canary","a":"canary"}}"#, "twice"),
            (r#"{"url":"u","expect":{"status":"canary"}}"#, "JSON pointer"),
            (r#"{"url":"https://me:canary@a.example/p?canary#canary","x":1}"#, "unknown field"),
        ] {
            let said = Request::parse(message.as_bytes()).unwrap_err().0;
            assert!(said.contains(reason), "{message}: {said}");
            assert!(!format!("{said}{}", outline(message.as_bytes())).contains("canary"), "{message}: {said}");
        }
    }
}
