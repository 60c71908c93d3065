//! The bus on RabbitMQ: exchanges, each heard through a queue of this process's own.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Result, bail};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
};
use lapin::{
    BasicProperties,
    options::{BasicConsumeOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::{
    client::{Amqp, Outgoing},
    topology,
};
use crate::backend::bus::{Bus, Hear, Topic};

/// What RabbitMQ keeps for a process that has fallen behind. The oldest go first.
const BACKLOG: i32 = 100_000;

pub struct RabbitBus(pub Arc<Amqp>);

impl RabbitBus {
    /// The exchange and the routing key.
    fn route(&self, topic: Topic) -> (String, &'static str) {
        match topic {
            Topic::Events => (topology::hints(&self.0.names), ""),
            Topic::RollCall => (topology::fleet(&self.0.names), "ask"),
            Topic::Reports => (topology::fleet(&self.0.names), "report"),
        }
    }

    async fn consume(&self, topic: Topic, on_ready: &(dyn Fn() + Sync), hear: Hear) -> Result<Infallible> {
        let (exchange, key) = self.route(topic);
        topology::declare(&self.0.consuming, &self.0.names).await?;
        let channel = self.0.consuming.channel().await?;
        let mut bounded = FieldTable::default();
        bounded.insert("x-max-length".into(), AMQPValue::LongInt(BACKLOG));
        let options = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
        let queue = channel.queue_declare("".into(), options, bounded).await?.name().clone();
        channel
            .queue_bind(queue.clone(), exchange.into(), key.into(), QueueBindOptions::default(), FieldTable::default())
            .await?;
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut consumer = channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?;
        on_ready();
        while let Some(delivery) = consumer.next().await {
            hear(&delivery?.data);
            // lapin's stream never yields by itself, and those who were just woken must get to run.
            tokio::task::coop::consume_budget().await;
        }
        bail!("RabbitMQ cancelled the subscription")
    }
}

impl Bus for RabbitBus {
    fn publish<'a>(&'a self, topic: Topic, bodies: &'a [Vec<u8>]) -> BoxFuture<'a, Result<()>> {
        async move {
            let (exchange, key) = &self.route(topic);
            let outgoing = |body| Outgoing { exchange, key, body, properties: BasicProperties::default() };
            try_join_all(bodies.iter().map(|body| self.0.publish(outgoing(body)))).await.map(drop)
        }
        .boxed()
    }

    fn listen<'a>(&'a self, topic: Topic, on_ready: &'a (dyn Fn() + Sync), hear: Hear) -> BoxFuture<'a, anyhow::Error> {
        self.consume(topic, on_ready, hear).map(|Err(cause)| cause).boxed()
    }

    fn name(&self) -> &'static str {
        "the hint exchange"
    }
}
