//! Hearing everything on an exchange, through a queue of this process's own.

use std::convert::Infallible;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use lapin::{
    options::{BasicConsumeOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::{Amqp, topology};
use crate::outage::{Backoff, Health};

/// What RabbitMQ keeps for a process that has fallen behind. The oldest go first.
const BACKLOG: i32 = 100_000;

impl Amqp {
    /// Never ends. What is published while the connection is down is missed.
    pub async fn subscribe(&self, exchange: &str, key: &str, health: &Health, hear: impl Fn(&[u8])) {
        let mut backoff = Backoff::default();
        loop {
            let Err(cause) = self.listen(exchange, key, health, &hear).await;
            if health.is_up() {
                backoff = Backoff::default();
            }
            health.set_down(cause);
            backoff.wait().await;
        }
    }

    async fn listen(&self, exchange: &str, key: &str, health: &Health, hear: &impl Fn(&[u8])) -> Result<Infallible> {
        topology::declare(&self.consuming, &self.names).await?;
        let channel = self.consuming.channel().await?;
        let mut bounded = FieldTable::default();
        bounded.insert("x-max-length".into(), AMQPValue::LongInt(BACKLOG));
        let options = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
        let queue = channel.queue_declare("".into(), options, bounded).await?.name().clone();
        channel
            .queue_bind(queue.clone(), exchange.into(), key.into(), QueueBindOptions::default(), FieldTable::default())
            .await?;
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut consumer = channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?;
        health.set_up();
        while let Some(delivery) = consumer.next().await {
            hear(&delivery?.data);
            // lapin's stream never yields by itself, and those who were just woken must get to run.
            tokio::task::coop::consume_budget().await;
        }
        bail!("RabbitMQ cancelled the subscription")
    }
}
