//! How processes tell each other things. Everyone who is listening hears, and nothing is kept for those who are not.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use crate::{base::backoff::Backoff, ops::health::Health};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    /// Hints and other Pusher events, for gateways.
    Events,
    /// A dashboard asks every process for a report.
    RollCall,
    Reports,
}

pub type Hear = Arc<dyn Fn(&[u8]) + Send + Sync>;

pub trait Bus: Send + Sync {
    /// Ends once the bus has taken all the messages.
    fn publish<'a>(&'a self, topic: Topic, bodies: &'a [Vec<u8>]) -> BoxFuture<'a, Result<()>>;

    /// Calls `on_ready` once messages will be heard, and runs until it fails or is dropped.
    fn listen<'a>(&'a self, topic: Topic, on_ready: &'a (dyn Fn() + Sync), hear: Hear) -> BoxFuture<'a, anyhow::Error>;

    /// For logs and error messages.
    fn name(&self) -> &'static str;
}

/// Never ends. What is published during an outage is missed.
pub async fn subscribe(bus: &dyn Bus, topic: Topic, health: &Health, hear: Hear) {
    let mut backoff = Backoff::default();
    loop {
        let cause = bus.listen(topic, &|| health.set_up(), hear.clone()).await;
        if health.is_up() {
            backoff = Backoff::default();
        }
        health.set_down(cause);
        backoff.wait().await;
    }
}
