//! One call to a web service, with no retry and no redirect.

mod body;
pub mod budget;
pub mod client;
pub mod credential;
mod dial;
pub mod dns;
mod http1;
mod idle;
mod oauth;
mod origins;
pub mod redact;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use tokio::time::Instant;
use url::Url;

use crate::protocol::record::Failure;

pub struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Whether the operator's allowed networks are closed to this call.
    pub public_only: bool,
    /// Keep only this much of the body.
    pub max_bytes: Option<usize>,
    pub deadline: Instant,
    /// Whose share of the byte budget its body takes.
    pub share: Arc<str>,
}

#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Decompressed.
    pub body: Bytes,
    pub truncated: bool,
    /// The body's share of the byte budget, to be kept until the body is stored.
    pub claim: Option<budget::Claim>,
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub failure: Failure,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// The connection failed, and another may not.
    Connection,
    /// The host failed, and would again.
    Host,
    /// Our own limits and faults, and anything else that says nothing of the host's health.
    Nobody,
}

impl Blame {
    pub fn of(self, failure: Failure) -> CallError {
        CallError { failure, blame: self }
    }
}

pub trait Web: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>>;
}

pub fn is_redirect(status: u16, headers: &HeaderMap) -> bool {
    matches!(status, 301 | 302 | 303 | 307 | 308) && headers.contains_key(http::header::LOCATION)
}

/// The host, with its port unless that is the scheme's own.
pub fn authority(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}
