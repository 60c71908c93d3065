//! Where hints are sent.

use anyhow::Result;
use futures_util::future::BoxFuture;

use crate::protocol::event::Event;

/// The other side is up, but will never take these events together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

pub trait Outlet: Send + Sync {
    /// Ends once the other side has taken all the events, of which there are at most 100.
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>>;

    fn name(&self) -> &'static str;
}
