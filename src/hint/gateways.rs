//! Events for our gateways, on the bus.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};

use super::outlet::Outlet;
use crate::{
    backend::bus::{Bus, Topic},
    protocol::event::Event,
};

pub struct Gateways(pub Arc<dyn Bus>);

impl Outlet for Gateways {
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>> {
        async move {
            let bodies = events.iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
            self.0.publish(Topic::Events, &bodies).await
        }
        .boxed()
    }

    fn name(&self) -> &'static str {
        self.0.name()
    }
}
