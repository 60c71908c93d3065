//! The exchanges and queues, and their declaration.

use anyhow::Result;
use lapin::{
    ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::link::Link;
use crate::{policy::admission::LANES, protocol::key::Namespace};

const REJECTS_KEPT: i32 = 1000;

pub fn requests(names: &Namespace) -> String {
    format!("{names}.requests")
}

pub fn lane(names: &Namespace, index: usize) -> String {
    format!("{names}.lane.{index}")
}

pub fn rejected(names: &Namespace) -> String {
    format!("{names}.rejected")
}

pub fn hints(names: &Namespace) -> String {
    format!("{names}.hints")
}

pub fn fleet(names: &Namespace) -> String {
    format!("{names}.fleet")
}

/// `None` if there is no such queue.
pub async fn inspect(link: &Link, queue: &str) -> Result<Option<lapin::Queue>> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    // A channel of its own, since asking after a missing queue closes it.
    let found = link.channel().await?.queue_declare(queue.into(), passive, FieldTable::default()).await;
    Ok(found.ok())
}

pub async fn declare(link: &Link, names: &Namespace) -> Result<()> {
    let channel = link.channel().await?;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    for (name, kind) in [
        (names.to_string(), ExchangeKind::Direct),
        (hints(names), ExchangeKind::Fanout),
        (fleet(names), ExchangeKind::Direct),
    ] {
        channel.exchange_declare(name.into(), kind, durable, FieldTable::default()).await?;
    }
    let mut bounded = FieldTable::default();
    bounded.insert("x-max-length".into(), AMQPValue::LongInt(REJECTS_KEPT));
    let plain =
        (0..LANES).map(|index| lane(names, index)).chain([requests(names)]).map(|name| (name, FieldTable::default()));
    for (name, arguments) in plain.chain([(rejected(names), bounded)]) {
        // A queue that exists is left as it is: it may be a quorum queue, and other arguments are an error.
        if inspect(link, &name).await?.is_none() {
            channel
                .queue_declare(name.into(), QueueDeclareOptions { durable: true, ..Default::default() }, arguments)
                .await?;
        }
    }
    Ok(channel
        .queue_bind(
            requests(names).into(),
            names.to_string().into(),
            "request".into(),
            QueueBindOptions::default(),
            FieldTable::default(),
        )
        .await?)
}
