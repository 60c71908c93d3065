//! What is stored for a request: one line of JSON, then the body.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::base::clock::Millis;

/// How long a failure answers for.
pub const FAILURE_LIFETIME: Millis = 5000;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub head: Head,
    /// As stored: see [`Head::encoding`].
    pub body: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    pub fetched_at: Millis,
    pub fresh_until: Millis,
    /// The end of the service's own `stale-while-revalidate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_until: Option<Millis>,
    #[serde(default)]
    pub keep_until: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LastError>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Ready,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Gzip,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    HttpStatus,
    Timeout,
    Unreachable,
    Tls,
    BadResponse,
    TooLarge,
    TooManyRedirects,
    Blocked,
    CircuitOpen,
    RateLimited,
    UnexpectedBody,
    InvalidRequest,
    Overloaded,
    Crashed,
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: Code,
    /// A sentence with no query string, header value or password in it.
    pub message: String,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { code: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastError {
    pub error: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub at: Millis,
}

impl Head {
    pub fn failed(failure: Failure, at: Millis) -> Self {
        Self::default().into_failed(failure, at)
    }

    /// Keeps what the service answered.
    pub fn into_failed(self, failure: Failure, at: Millis) -> Self {
        let (error, message) = (Some(failure.code), Some(failure.message));
        Self {
            state: State::Failed,
            error,
            message,
            fetched_at: at,
            fresh_until: at.saturating_add(FAILURE_LIFETIME),
            stale_until: None,
            ..self
        }
    }

    /// What `forget` leaves. Its times are so far past that it answers nobody.
    pub fn tombstone(keep_until: Millis) -> Self {
        Self { fresh_until: 0, keep_until, ..Self::failed(Code::Forgotten.because("The record was forgotten"), 0) }
    }

    pub fn is_tombstone(&self) -> bool {
        self.error == Some(Code::Forgotten)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.as_ref()?.get(name).map(String::as_str)
    }
}

impl Record {
    pub fn bare(head: Head) -> Self {
        Self { head, body: Bytes::new() }
    }

    /// A value that is not a record counts as no record, and the next fetch replaces it.
    pub fn decode(stored: &Bytes) -> Option<Self> {
        let end = memchr::memchr(b'\n', stored)?;
        Some(Self { head: serde_json::from_slice(&stored[..end]).ok()?, body: stored.slice(end + 1..) })
    }

    /// The bytes to store. The body moves into them, so that it is held only once.
    pub fn encode(&mut self) -> Bytes {
        let mut stored = Vec::with_capacity(self.body.len() + 512);
        let _ = serde_json::to_writer(&mut stored, &self.head);
        stored.push(b'\n');
        let start = stored.len();
        stored.extend_from_slice(&self.body);
        let stored = Bytes::from(stored);
        self.body = stored.slice(start..);
        stored
    }

    /// Takes milliseconds a megabyte, so it belongs off the event loop.
    pub fn compressed(self) -> io::Result<Self> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&self.body)?;
        Ok(Self { head: Head { encoding: Some(Encoding::Gzip), ..self.head }, body: encoder.finish()?.into() })
    }

    /// As gzip's trailer gives it.
    pub fn decompressed_size(&self) -> usize {
        let trailer = self.head.encoding.and(self.body.last_chunk());
        trailer.map_or(self.body.len(), |size| u32::from_le_bytes(*size) as usize)
    }

    pub fn decompressed(self) -> io::Result<Self> {
        if self.head.encoding.is_none() {
            return Ok(self);
        }
        // Deflate shrinks nothing by more than this, so a false trailer cannot ask for gigabytes.
        let mut body = Vec::with_capacity(self.decompressed_size().min(self.body.len() * 1032));
        GzDecoder::new(&self.body[..]).read_to_end(&mut body)?;
        Ok(Self { head: Head { encoding: None, ..self.head }, body: body.into() })
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn every_shared_fixture_opens_whole_and_survives_a_rewrite() {
        for case in crate::checks::support::fixture("records") {
            let bytes = |field: &str| Bytes::from(BASE64_STANDARD.decode(case[field].as_str().unwrap()).unwrap());
            let mut record = Record::decode(&bytes("stored_base64")).unwrap();
            let written = serde_json::to_value(&record.head).unwrap();
            for (name, value) in case["fields"].as_object().unwrap().iter().filter(|(name, _)| *name != "later") {
                assert_eq!(&written[name], value, "{}", case["name"]);
            }
            assert_eq!(Record::decode(&record.encode()).unwrap(), record);
            assert_eq!(record.decompressed().unwrap().body, bytes("body_base64"), "{}", case["name"]);
        }
    }
}
