//! Events for our gateways, on the hint exchange.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use lapin::BasicProperties;

use super::Outlet;
use crate::{
    amqp::{Amqp, Outgoing, topology},
    event::Event,
};

pub struct Exchange(pub Arc<Amqp>);

impl Outlet for Exchange {
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>> {
        async move {
            let exchange = &topology::hints(&self.0.names);
            let publish = |event| async move {
                let body = &serde_json::to_vec(event)?;
                self.0.publish(Outgoing { exchange, key: "", body, properties: BasicProperties::default() }).await
            };
            try_join_all(events.iter().map(publish)).await.map(drop)
        }
        .boxed()
    }

    fn name(&self) -> &'static str {
        "the hint exchange"
    }
}
