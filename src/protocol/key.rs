//! Digests of requests, and the names made from them.

use std::{fmt, io::Write, sync::Arc};

use sha2::{Digest as _, Sha256};

use crate::protocol::{app::AppId, request::Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Covers everything that can change the record. Pairs go in the byte order of their names.
    pub fn of_request(app: AppId, request: &Request) -> Self {
        let mut pairs = Pairs::default();
        if !app.is_own() {
            pairs.add("", "app", &app.0.to_string());
        }
        pairs.add_some("body", request.body.as_deref());
        pairs.add_some("credential", request.credential.as_deref());
        for (pointer, text) in &request.expect {
            pairs.add("expect:", pointer, text);
        }
        pairs.add_headers(request);
        pairs.add_some("max_bytes", request.max_bytes.map(|bytes| bytes.to_string()).as_deref());
        pairs.add("", "method", request.method.as_str());
        pairs.add_some("public_only", request.public_only.then_some("true"));
        pairs.add("", "url", &request.url);
        pairs.finish()
    }

    /// Who is calling `host`, as far as that host's rate limits can tell.
    pub(super) fn of_caller(host: &str, identity: Option<(&Request, &url::Url)>) -> Self {
        let mut pairs = Pairs::default();
        pairs.add("", "host", host);
        if let Some((request, url)) = identity {
            pairs.add_some("credential", request.credential.as_deref());
            pairs.add_headers(request);
            pairs.add_some("user", Some(url.username()).filter(|name| !name.is_empty()));
            pairs.add_some("password", url.password());
        }
        pairs.finish()
    }

    pub fn of_text(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }

    /// Enough to tell digests apart in this process's tables.
    pub fn short(self) -> u64 {
        self.0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        formatter.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

struct Pairs(Vec<u8>);

impl Default for Pairs {
    fn default() -> Self {
        Self(Vec::with_capacity(256))
    }
}

impl Pairs {
    fn add(&mut self, prefix: &str, name: &str, value: &str) {
        let _ = write!(self.0, "{}:{prefix}{name}{}:{value}", prefix.len() + name.len(), value.len());
    }

    fn add_some(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.add("", name, value);
        }
    }

    fn add_headers(&mut self, request: &Request) {
        for (name, value) in &request.headers {
            self.add("header:", name, value);
        }
    }

    fn finish(self) -> Digest {
        Digest(Sha256::digest(self.0).into())
    }
}

/// A key in the store. Only [`Namespace`] makes one, so none holds a space or a line break.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Arc<str>);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The first word of every exchange, queue and key.
#[derive(Clone, Debug)]
pub struct Namespace(Arc<str>);

impl Namespace {
    pub fn new(word: &str) -> Result<Self, &'static str> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if !(1..=100).contains(&word.len()) || !word.bytes().all(legal) {
            return Err("use 1 to 100 of A-Z a-z 0-9 _ - .");
        }
        if word == "amq" || word.starts_with("amq.") {
            return Err("RabbitMQ keeps names that start with `amq.` for itself");
        }
        Ok(Self(word.into()))
    }

    pub fn key(&self, kind: &'static str, digest: Digest) -> Key {
        let mut key = String::with_capacity(self.0.len() + kind.len() + 69);
        let _ = fmt::Write::write_fmt(&mut key, format_args!("{}:v1:{kind}:{digest}", self.0));
        Key(key.into())
    }

    pub fn record(&self, digest: Digest) -> Key {
        self.key("response", digest)
    }

    pub fn lease(&self, digest: Digest) -> Key {
        self.key("flight", digest)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::{fixture, request};

    #[test]
    fn digests_agree_with_the_shared_fixtures() {
        for case in fixture("keys") {
            let digest = Digest::of_request(AppId::OWN, &request(&case["request"]));
            assert_eq!(digest.to_string(), case["digest"], "{}", case["name"]);
        }
    }

    #[test]
    fn apps_share_no_key() {
        let request = request(&serde_json::json!({"url": "https://example.com/a"}));
        let digests = [0, 1, 2].map(|id| Digest::of_request(AppId(id), &request));
        assert_eq!(std::collections::HashSet::from(digests).len(), 3);
    }
}
