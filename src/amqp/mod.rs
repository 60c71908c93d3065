//! RabbitMQ: connecting, reconnecting, declaring, and publishing with confirms.
//!
//! lapin's own recovery stays off: it gives up after 16 tries, and revives neither a channel that the
//! broker closed nor a cancelled consumer.

mod link;
mod publish;
mod subscribe;
pub mod topology;

use lapin::uri::AMQPUri;
use tokio::sync::Mutex;

use self::link::Link;
pub use self::publish::Outgoing;
use crate::key::Namespace;

/// A process's two connections. During a memory or disk alarm RabbitMQ stops reading from any
/// connection that has published, acknowledgements included, so consuming has one of its own.
pub struct Amqp {
    pub names: Namespace,
    pub consuming: Link,
    publishing: Link,
    confirming: Mutex<Option<lapin::Channel>>,
}

impl Amqp {
    /// Connects when first used.
    pub fn new(uri: &AMQPUri, names: Namespace) -> Self {
        Self {
            names,
            consuming: Link::new(uri, "consume"),
            publishing: Link::new(uri, "publish"),
            confirming: Mutex::default(),
        }
    }

    /// Closing in good order makes RabbitMQ redeliver at once, and after the acknowledgements sent.
    pub async fn close(&self) {
        tokio::join!(self.consuming.close(), self.publishing.close());
    }
}
