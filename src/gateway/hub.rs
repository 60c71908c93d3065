//! Who listens on which channel.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::{
    apps::{App, Held, Outdated, Peer, Tally},
    outbox::Outbox,
    recent::{AppChannel, Cursor, Recent},
};
use crate::{
    base::clock,
    ops::metrics::METRICS,
    protocol::{
        app::AppId,
        channel::Channel,
        event::{Event, HINT_NAME},
        pusher::frame::{self, Close},
    },
};

pub struct Hub {
    state: Mutex<State>,
    max_listeners: usize,
    remembered_something: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    listeners: HashMap<SocketId, (AppId, Arc<Outbox>)>,
    channels: HashMap<AppChannel, HashMap<SocketId, Arc<Outbox>>>,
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
        let _held = match app.hold_connection(Peer::Browser) {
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

    /// Takes a message from the bus.
    pub fn hear(&self, body: &[u8]) {
        match serde_json::from_slice(body) {
            Ok(event) => self.deliver(&event),
            Err(_) => tracing::warn!(
                bytes = body.len(),
                "ignored a message on the hint exchange: it must be JSON with a legal `channel`"
            ),
        }
    }

    fn deliver(&self, event: &Event) {
        let (app_channel, frame) = (
            (event.app, event.channel.clone()),
            Utf8Bytes::from(frame::event(event.name(), &event.channel, event.data())),
        );
        let mut state = self.state.lock();
        for (id, outbox) in state.channels.get(&app_channel).into_iter().flatten() {
            if event.excluded_socket().is_none_or(|excluded| excluded != id.to_string()) {
                outbox.push(frame.clone());
                METRICS.deliveries.inc();
            }
        }
        let (is_hint, is_cache) = (event.name() == HINT_NAME, event.channel.is_cache());
        if is_hint || is_cache {
            state.recent.remember(app_channel, is_cache.then_some(frame), is_hint, clock::now());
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

impl Listener {
    /// Subscribing and the replay are one step, so that no event falls between them or comes twice.
    pub fn subscribe(&mut self, channel: Channel) {
        let (app_channel, mut state) = ((self.app.id, channel.clone()), self.hub.state.lock());
        self.outbox.push(frame::subscribed(&channel));
        if channel.is_cache() {
            self.outbox.push(
                state
                    .recent
                    .get(&app_channel)
                    .and_then(|last| last.frame.clone())
                    .unwrap_or_else(|| frame::cache_miss(&channel).into()),
            );
        }
        if state.channels.entry(app_channel).or_default().insert(self.id, self.outbox.clone()).is_none() {
            self.channels.push(channel);
        }
        METRICS.channels.set(state.channels.len() as i64);
    }

    pub fn unsubscribe(&mut self, channel: Channel) {
        self.channels.retain(|subscribed| *subscribed != channel);
        self.hub.state.lock().leave((self.app.id, channel), self.id);
    }

    pub fn cursor(&self, channel: &Channel) -> Cursor {
        self.hub.state.lock().recent.get(&(self.app.id, channel.clone())).map(|last| last.cursor).unwrap_or_default()
    }
}

impl State {
    fn leave(&mut self, app_channel: AppChannel, id: SocketId) {
        if let Entry::Occupied(mut subscribers) = self.channels.entry(app_channel) {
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
