//! A process's connections to RabbitMQ, and publishing with confirms.
//!
//! lapin's own recovery stays off: it gives up after 16 tries, and revives neither a channel that the
//! broker closed nor a cancelled consumer.

use anyhow::{Result, bail};
use lapin::{
    BasicProperties, Channel, Confirmation,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    uri::AMQPUri,
};
use tokio::sync::Mutex;

use super::{link::Link, topology};
use crate::protocol::key::Namespace;

/// A process's two connections. During a memory or disk alarm RabbitMQ stops reading from any
/// connection that has published, acknowledgements included, so consuming has one of its own.
pub struct Amqp {
    pub names: Namespace,
    pub consuming: Link,
    publishing: Link,
    confirming: Mutex<Option<Channel>>,
}

pub struct Outgoing<'a> {
    /// Empty to publish straight to the queue that `key` names, which must then exist.
    pub exchange: &'a str,
    pub key: &'a str,
    pub body: &'a [u8],
    pub properties: BasicProperties,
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

    /// Ends when RabbitMQ has taken the message. During an alarm that is when the alarm ends.
    pub async fn publish(&self, message: Outgoing<'_>) -> Result<()> {
        let channel = self.confirming_channel().await?;
        let options = BasicPublishOptions { mandatory: message.exchange.is_empty(), immediate: false };
        let sent = channel
            .basic_publish(message.exchange.into(), message.key.into(), options, message.body, message.properties)
            .await?;
        match sent.await? {
            Confirmation::Ack(None) => Ok(()),
            // A returned message is acknowledged too.
            Confirmation::Ack(Some(_)) => {
                self.confirming.lock().await.take();
                bail!("the queue {} is gone", message.key)
            }
            _ => bail!("RabbitMQ refused the message"),
        }
    }

    async fn confirming_channel(&self) -> Result<Channel> {
        let mut confirming = self.confirming.lock().await;
        if let Some(channel) = confirming.as_ref().filter(|channel| channel.status().connected()) {
            return Ok(channel.clone());
        }
        topology::declare(&self.publishing, &self.names).await?;
        let channel = self.publishing.channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(confirming.insert(channel).clone())
    }
}
