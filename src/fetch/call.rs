//! What a call takes and gives.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use tokio::time::Instant;
use url::Url;

use crate::{protocol::record::Failure, resources::ledger::Charge};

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
    /// Whom the memory ledger charges for the answer.
    pub owner: u64,
}

#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Decompressed.
    pub body: Bytes,
    pub truncated: bool,
    /// For the body's memory, to be kept until the body is stored.
    pub charge: Option<Charge>,
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub failure: Failure,
    pub blame: Blame,
    /// The connection failed, and another may not.
    pub is_retriable: bool,
}

/// The narrowest party that a failure says something about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// It failed before the host could know who was calling.
    Host,
    Caller,
    /// Our own limits and faults, and anything else that says nothing of the host's health.
    Nobody,
}

impl Blame {
    pub fn of(self, failure: Failure) -> CallError {
        CallError { failure, blame: self, is_retriable: false }
    }
}

pub trait Web: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>>;
}

pub fn is_redirect(status: u16, headers: &HeaderMap) -> bool {
    matches!(status, 301 | 302 | 303 | 307 | 308) && headers.contains_key(http::header::LOCATION)
}
