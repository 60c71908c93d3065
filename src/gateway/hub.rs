//! Who listens on which channel.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::{
    apps::{App, Held, Holder, Outdated, Tally},
    outbox::Outbox,
    recent::{Cursor, Recent},
};
use crate::{
    app::AppId,
    channel::Channel,
    clock,
    event::{Event, HINT_NAME},
    hint::Outlet,
    metrics::METRICS,
    pusher::frame::{self, Close},
};

pub type Topic = (AppId, Channel);

pub struct Hub {
    state: Mutex<State>,
    max_listeners: usize,
    remembered_something: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    listeners: HashMap<SocketId, (AppId, Arc<Outbox>)>,
    channels: HashMap<Topic, HashMap<SocketId, Arc<Outbox>>>,
    recent: Recent,
    is_closing: bool,
}

/// Random, so that ids differ between gateways and one socket's signature is no use to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SocketId(u32, u32);

impl std::fmt::Display for SocketId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

pub enum NoRoom {
    Gateway,
    AppQuota,
}

/// A socket or a long poll. Dropping it leaves nothing behind.
pub struct Listener {
    hub: Arc<Hub>,
    pub app: Arc<App>,
    pub id: SocketId,
    pub outbox: Arc<Outbox>,
    pub channels: Vec<Channel>,
    _held: Held,
}

impl Hub {
    pub fn new(max_listeners: usize) -> Self {
        Self { state: Mutex::default(), max_listeners, remembered_something: Notify::new(), emptied: Notify::new() }
    }

    pub fn admit(self: &Arc<Self>, app: Arc<App>) -> Result<Listener, NoRoom> {
        let mut state = self.state.lock();
        let bits = getrandom::u64().map_err(|_| NoRoom::Gateway)?;
        let id = SocketId((bits >> 32) as u32, bits as u32);
        let is_full = state.is_closing || state.listeners.len() >= self.max_listeners;
        let _held = match app.hold_connection(Holder::Browser) {
            Some(held) if !is_full => held,
            held => {
                METRICS.sockets_refused.inc();
                return Err(if held.is_none() { NoRoom::AppQuota } else { NoRoom::Gateway });
            }
        };
        let outbox = Arc::<Outbox>::default();
        state.listeners.insert(id, (app.id, outbox.clone()));
        Tally::count(&app.tally.connections, 1);
        METRICS.sockets.inc();
        Ok(Listener { hub: self.clone(), app, id, outbox, channels: Vec::new(), _held })
    }

    pub fn deliver(&self, event: &Event) {
        let (topic, frame) = (
            (event.app, event.channel.clone()),
            Utf8Bytes::from(frame::event(event.name(), &event.channel, event.data())),
        );
        let mut state = self.state.lock();
        for (id, outbox) in state.channels.get(&topic).into_iter().flatten() {
            if event.excluded_socket().is_none_or(|excluded| excluded != id.to_string()) {
                outbox.push(frame.clone());
                METRICS.deliveries.inc();
            }
        }
        let (is_hint, is_cache) = (event.name() == HINT_NAME, event.channel.is_cache());
        if is_hint || is_cache {
            state.recent.remember(topic, is_cache.then_some(frame), is_hint, clock::now());
            self.remembered_something.notify_one();
        }
    }

    /// Never ends, and sleeps while there is nothing to forget.
    pub async fn forget_old_events(&self) {
        loop {
            let next = self.state.lock().recent.forget_old(clock::now());
            match next {
                Some(due) => sleep(clock::until(due) + Duration::from_secs(1)).await,
                None => self.remembered_something.notified().await,
            }
        }
    }

    pub fn close_apps(&self, outdated: &Outdated) {
        if outdated.is_empty() {
            return;
        }
        for (app, outbox) in self.state.lock().listeners.values() {
            outdated.get(app).into_iter().for_each(|reason| outbox.close(*reason));
        }
    }

    /// Asks browsers to reconnect, a few at a time so that they do not all arrive elsewhere at once.
    pub async fn disperse(&self) {
        const STEP: Duration = Duration::from_millis(100);
        const STEPS: usize = 50;
        let outboxes: Vec<_> = {
            let mut state = self.state.lock();
            state.is_closing = true;
            state.listeners.values().map(|(_, outbox)| outbox.clone()).collect()
        };
        for some in outboxes.chunks(outboxes.len().div_ceil(STEPS).max(1)) {
            some.iter().for_each(|outbox| outbox.close(Close::RECONNECT));
            sleep(STEP).await;
        }
        let emptied = self.emptied.notified();
        if !self.state.lock().listeners.is_empty() {
            let _ = tokio::time::timeout(Duration::from_secs(1), emptied).await;
        }
    }
}

/// In embedded mode events go straight to the hub.
impl Outlet for Hub {
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, anyhow::Result<()>> {
        events.iter().for_each(|event| self.deliver(event));
        std::future::ready(Ok(())).boxed()
    }

    fn name(&self) -> &'static str {
        "the embedded gateway"
    }
}

impl Listener {
    /// Subscribing and the replay are one step, so that no event falls between them or comes twice.
    pub fn subscribe(&mut self, channel: Channel) {
        let (topic, mut state) = ((self.app.id, channel.clone()), self.hub.state.lock());
        self.outbox.push(frame::subscribed(&channel));
        if channel.is_cache() {
            self.outbox.push(
                state
                    .recent
                    .get(&topic)
                    .and_then(|memory| memory.frame.clone())
                    .unwrap_or_else(|| frame::cache_miss(&channel).into()),
            );
        }
        if state.channels.entry(topic).or_default().insert(self.id, self.outbox.clone()).is_none() {
            self.channels.push(channel);
        }
        METRICS.channels.set(state.channels.len() as i64);
    }

    pub fn unsubscribe(&mut self, channel: Channel) {
        self.channels.retain(|subscribed| *subscribed != channel);
        self.hub.state.lock().leave((self.app.id, channel), self.id);
    }

    pub fn cursor(&self, channel: &Channel) -> Cursor {
        self.hub
            .state
            .lock()
            .recent
            .get(&(self.app.id, channel.clone()))
            .map(|memory| memory.cursor)
            .unwrap_or_default()
    }
}

impl State {
    fn leave(&mut self, topic: Topic, id: SocketId) {
        if let Entry::Occupied(mut subscribers) = self.channels.entry(topic) {
            subscribers.get_mut().remove(&id);
            if subscribers.get().is_empty() {
                subscribers.remove();
            }
        }
        METRICS.channels.set(self.channels.len() as i64);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut state = self.hub.state.lock();
        self.channels.drain(..).for_each(|channel| state.leave((self.app.id, channel), self.id));
        state.listeners.remove(&self.id);
        METRICS.sockets.dec();
        if state.listeners.is_empty() {
            self.hub.emptied.notify_waiters();
        }
    }
}
