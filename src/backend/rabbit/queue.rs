//! The queue on RabbitMQ.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use lapin::{
    BasicProperties,
    options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::{AMQPValue, FieldTable},
};

use super::{
    acks::Acks,
    client::{Amqp, Outgoing},
    topology,
};
use crate::{
    backend::queue::{Backlog, Consumer, Delivery, Message, Queue, QueueId, Receipt},
    policy::admission::LANES,
};

const PERSISTENT: u8 = 2;

pub struct RabbitQueue(pub Arc<Amqp>);

impl RabbitQueue {
    fn queue_name(&self, id: QueueId) -> String {
        match id {
            QueueId::Requests => topology::requests(&self.0.names),
            QueueId::Lane(index) => topology::lane(&self.0.names, index),
        }
    }

    /// The lanes have a channel of their own, since LavinMQ applies a prefetch to the consumers that a channel has already.
    async fn consume_all(&self, consumer: Consumer<'_>) -> Result<Infallible> {
        topology::declare(&self.0.consuming, &self.0.names).await?;
        let lanes = self.subscribe((0..LANES).map(QueueId::Lane).collect(), consumer.prefetch.each_lane).await?;
        let requests = self.subscribe(vec![QueueId::Requests], consumer.prefetch.requests).await?;
        (consumer.on_ready)();
        tokio::select! {
            failed = self.serve(&consumer, lanes) => failed,
            failed = self.serve(&consumer, requests) => failed,
        }
    }

    async fn subscribe(
        &self,
        ids: Vec<QueueId>,
        prefetch: usize,
    ) -> Result<(Closing, Vec<(QueueId, lapin::Consumer)>)> {
        let (channel, mut consumers) = (Closing(self.0.consuming.channel().await?), Vec::new());
        // It applies to each consumer. RabbitMQ 4 has no limit over a whole channel.
        channel.0.basic_qos(prefetch.try_into()?, BasicQosOptions::default()).await?;
        for id in ids {
            let (name, options) = (self.queue_name(id).into(), BasicConsumeOptions::default());
            consumers.push((id, channel.0.basic_consume(name, "".into(), options, FieldTable::default()).await?));
        }
        Ok((channel, consumers))
    }

    async fn serve(
        &self,
        consumer: &Consumer<'_>,
        (channel, consumers): (Closing, Vec<(QueueId, lapin::Consumer)>),
    ) -> Result<Infallible> {
        let acks = Acks::new(channel.0.clone());
        tokio::select! {
            biased;
            never = acks.send() => Ok(never),
            failed = self.deliver(consumer, &channel.0, consumers, &acks) => failed,
        }
    }

    async fn deliver(
        &self,
        consumer: &Consumer<'_>,
        channel: &lapin::Channel,
        consumers: Vec<(QueueId, lapin::Consumer)>,
        acks: &Arc<Acks>,
    ) -> Result<Infallible> {
        let tags: Vec<_> = consumers.iter().map(|(_, deliveries)| deliveries.tag()).collect();
        let with_end = |(id, deliveries): (_, lapin::Consumer)| {
            deliveries.map(Some).chain(stream::iter([None])).map(move |next| (id, next))
        };
        let mut deliveries = stream::select_all(consumers.into_iter().map(with_end));
        let delivering = async {
            while let Some((id, next)) = deliveries.next().await {
                let delivery =
                    next.with_context(|| format!("RabbitMQ cancelled our consumer of {}", self.queue_name(id)))??;
                let receipt = acks.receipt(delivery.delivery_tag);
                (consumer.on_delivery)(id, Delivery::new(read(delivery), receipt));
                tokio::task::coop::consume_budget().await;
            }
            anyhow::Ok(())
        };
        consumer.stop.run_until_cancelled(delivering).await.transpose()?;
        for tag in tags {
            channel.basic_cancel(tag, BasicCancelOptions::default()).await?;
        }
        // What was already on its way goes back now, and not when this worker exits.
        while let Some((_, next)) = deliveries.next().await {
            next.into_iter().flatten().for_each(|delivery| acks.receipt(delivery.delivery_tag).settle(false));
        }
        std::future::pending().await
    }

    async fn send(&self, queue: &str, body: &[u8], headers: FieldTable, persistent: bool) -> Result<()> {
        let properties = BasicProperties::default().with_headers(headers).with_delivery_mode(if persistent {
            PERSISTENT
        } else {
            1
        });
        self.0.publish(Outgoing { exchange: "", key: queue, body, properties }).await
    }
}

impl Queue for RabbitQueue {
    fn consume<'a>(&'a self, consumer: Consumer<'a>) -> BoxFuture<'a, anyhow::Error> {
        self.consume_all(consumer).map(|Err(cause)| cause).boxed()
    }

    fn publish<'a>(&'a self, id: QueueId, message: &'a Message) -> BoxFuture<'a, Result<()>> {
        async move { self.send(&self.queue_name(id), &message.body, headers(message), message.persistent).await }
            .boxed()
    }

    fn reject<'a>(&'a self, outline: &'a [u8], reason: &'a str) -> BoxFuture<'a, Result<()>> {
        let mut headers = FieldTable::default();
        headers.insert("x-reason".into(), AMQPValue::LongString(reason.into()));
        async move { self.send(&topology::rejected(&self.0.names), outline, headers, true).await }.boxed()
    }

    fn name(&self) -> &'static str {
        "RabbitMQ"
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.0.close().boxed()
    }

    fn backlog(&self) -> BoxFuture<'_, Result<Backlog>> {
        async move {
            let depth = |id| async move {
                topology::inspect(&self.0.consuming, &self.queue_name(id))
                    .await
                    .map(|queue| queue.map_or(0, |queue| u64::from(queue.message_count())))
            };
            let mut backlog = Backlog { queued: depth(QueueId::Requests).await?, parked: 0 };
            for index in 0..LANES {
                backlog.parked += depth(QueueId::Lane(index)).await?;
            }
            Ok(backlog)
        }
        .boxed()
    }
}

fn headers(message: &Message) -> FieldTable {
    let mut headers = FieldTable::default();
    for (name, text) in message.notes() {
        headers.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    headers
}

fn read(lapin::message::Delivery { data, properties, redelivered, .. }: lapin::message::Delivery) -> Message {
    let note = |name: &str| {
        str::from_utf8(properties.headers().as_ref()?.inner().get(name)?.as_long_string()?.as_bytes()).ok()
    };
    let persistent = *properties.delivery_mode() == Some(PERSISTENT);
    Message { persistent, redelivered, ..Message::with_notes(data.into(), note) }
}

/// Closes its channel when dropped, whoever else still holds a part of it.
struct Closing(lapin::Channel);

impl Drop for Closing {
    fn drop(&mut self) {
        // The first poll marks it as closing, so its deliveries are dead from here on.
        let channel = self.0.clone();
        let mut closing = async move { channel.close(200, "done".into()).await }.boxed();
        if (&mut closing).now_or_never().is_none() {
            tokio::spawn(closing);
        }
    }
}
