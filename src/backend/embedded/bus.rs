//! The bus within one process, where publishing is a call to each listener.

use std::sync::{Arc, Weak};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::backend::bus::{Bus, Hear, Topic};

#[derive(Default)]
pub struct LocalBus(Mutex<Vec<(Topic, Weak<Hear>)>>);

impl Bus for LocalBus {
    fn publish<'a>(&'a self, topic: Topic, bodies: &'a [Vec<u8>]) -> BoxFuture<'a, Result<()>> {
        let listeners = self.0.lock().clone();
        for hear in listeners.iter().filter(|(wanted, _)| *wanted == topic).filter_map(|(_, hear)| hear.upgrade()) {
            bodies.iter().for_each(|body| hear(body));
        }
        std::future::ready(Ok(())).boxed()
    }

    fn listen<'a>(&'a self, topic: Topic, on_ready: &'a (dyn Fn() + Sync), hear: Hear) -> BoxFuture<'a, anyhow::Error> {
        async move {
            let listening = Arc::new(hear);
            self.0.lock().push((topic, Arc::downgrade(&listening)));
            on_ready();
            std::future::pending().await
        }
        .boxed()
    }

    fn name(&self) -> &'static str {
        "the embedded gateway"
    }
}
