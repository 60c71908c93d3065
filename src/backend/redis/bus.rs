//! The bus on Redis: a pub/sub channel for each topic.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};

use super::link::Redis;
use crate::backend::bus::{Bus, Hear, Topic};

pub struct RedisBus(pub Arc<Redis>);

impl RedisBus {
    fn channel(&self, topic: Topic) -> String {
        self.0.channel(match topic {
            Topic::Events => "hints",
            Topic::RollCall => "roll-call",
            Topic::Reports => "reports",
        })
    }
}

impl Bus for RedisBus {
    fn publish<'a>(&'a self, topic: Topic, bodies: &'a [Vec<u8>]) -> BoxFuture<'a, Result<()>> {
        async move {
            let (channel, mut commands) = (self.channel(topic), redis::pipe());
            for body in bodies {
                commands.publish(&channel, body);
            }
            if bodies.is_empty() { Ok(()) } else { self.0.commands.connection().await?.send_all(&commands).await }
        }
        .boxed()
    }

    fn listen<'a>(&'a self, topic: Topic, on_ready: &'a (dyn Fn() + Sync), hear: Hear) -> BoxFuture<'a, anyhow::Error> {
        async move {
            let connection = self.0.listening.connection().await?;
            let mut messages = connection.subscribe(&self.channel(topic)).await?;
            on_ready();
            loop {
                tokio::select! {
                    Some(body) = messages.recv() => hear(&body),
                    cause = connection.failed() => return Err::<std::convert::Infallible, _>(cause),
                }
            }
        }
        .map(|Err(cause)| cause)
        .boxed()
    }

    fn name(&self) -> &'static str {
        "the hint channel"
    }
}
