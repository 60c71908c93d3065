//! From the errors of reqwest, hyper and the system to a failure, and whom it blames.

use std::{error::Error, io};

use super::{
    call::{Blame, CallError},
    dns::Blocked,
};
use crate::{
    base::errors::{causes, root_cause},
    protocol::record::Code,
};

const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

pub fn classify(error: &(dyn Error + 'static)) -> CallError {
    let (cause, in_reqwest) = (root_cause(error), error.downcast_ref::<reqwest::Error>());
    let is_ours = cause.downcast_ref::<io::Error>().is_some_and(|error| {
        error.kind() == io::ErrorKind::AddrNotAvailable
            || error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code))
    });
    if cause.is::<Blocked>() {
        Blame::Nobody.of(Code::Blocked.because(cause.to_string()))
    } else if causes(error).any(|cause| cause.is::<rustls::Error>()) {
        Blame::Host.of(Code::Tls.because(format!("The TLS handshake failed: {cause}")))
    } else if cause.is::<BadHead>()
        || causes(error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse))
    {
        Blame::Nobody.of(Code::BadResponse.because(format!("The answer is not HTTP: {cause}")))
    } else if in_reqwest.is_some_and(reqwest::Error::is_builder) {
        Blame::Nobody.of(Code::InvalidRequest.because(format!("The request cannot be sent: {cause}")))
    } else if is_ours {
        Blame::Nobody.of(Code::Unreachable.because(format!("The worker could not open a connection: {cause}")))
    } else {
        let blame = if in_reqwest.is_some_and(reqwest::Error::is_connect) { Blame::Host } else { Blame::Caller };
        CallError {
            is_retriable: true,
            ..blame.of(Code::Unreachable.because(format!("The service could not be reached: {cause}")))
        }
    }
}

/// As IIS does for a path that needs Windows authentication or a client certificate.
pub fn asks_for_http1(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| cause.downcast_ref().and_then(h2::Error::reason) == Some(h2::Reason::HTTP_1_1_REQUIRED))
}

#[derive(Debug, thiserror::Error)]
#[error("a header that gives the body's length or coding is malformed")]
pub struct BadHead;
