//! Confirmed publishing.

use anyhow::{Result, bail};
use lapin::{
    BasicProperties, Channel, Confirmation,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};

use super::{Amqp, topology};

pub struct Outgoing<'a> {
    /// Empty to publish straight to the queue that `key` names, which must then exist.
    pub exchange: &'a str,
    pub key: &'a str,
    pub body: &'a [u8],
    pub properties: BasicProperties,
}

impl Amqp {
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
