//! The connections that are kept for each origin, within one bound over all of them.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::{
    io::AsyncReadExt,
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::unconstrained,
    time::{Instant, sleep},
};

use crate::base::tls::Stream;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// Handshakes with one origin at once. One needs more memory than the connection that it makes, and the calls that
/// wait meanwhile can take a connection that has come free.
const HANDSHAKES: u32 = 32;
/// Calls on one HTTP/2 connection. Servers allow 100 or more, and a call past their limit would wait behind the others.
const STREAMS: usize = 96;

pub struct Origins {
    /// For idle HTTP/1.1 connections, and as much again for those that reqwest keeps.
    limit: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The least recently used first.
    origins: LinkedHashMap<Arc<str>, Arc<Origin>>,
    idle: usize,
    in_reqwest: usize,
    is_swept: bool,
}

/// Each call holds a clone.
pub struct Origin {
    handshakes: Arc<Semaphore>,
    given_back: Notify,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Each with the time to close it, the soonest first.
    idle: VecDeque<(Box<dyn Stream>, Instant)>,
    /// At most this many of its connections are in reqwest's pools.
    in_reqwest: usize,
    speaks_http2: bool,
    wants_http1: bool,
    /// One for each HTTP/2 connection. Each call on it holds a clone.
    streams: Vec<Arc<()>>,
    /// Sweeps that have found it unused, in a row.
    unused: u32,
}

pub enum Way {
    Kept(Box<dyn Stream>),
    /// A turn to dial, which is given back at once if reqwest has a connection.
    ThroughReqwest(OwnedSemaphorePermit),
}

impl Origins {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Arc::default() }
    }

    pub fn get(&self, name: &str) -> Arc<Origin> {
        let mut state = self.state.lock();
        if let Some(origin) = state.origins.to_back(name) {
            origin.known.lock().unused = 0;
            return origin.clone();
        }
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES as usize));
        let origin = Arc::new(Origin { handshakes, given_back: Notify::new(), known: Mutex::default() });
        state.origins.insert(name.into(), origin.clone());
        if !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.state)));
        }
        origin
    }

    /// Waits for a kept connection, if `may_reuse`, or else for a turn to dial.
    pub async fn way_to(&self, origin: &Origin, may_reuse: bool) -> Option<Way> {
        let kept = || may_reuse.then(|| self.take(origin)).flatten().map(Way::Kept);
        if let Some(kept) = kept() {
            return Some(kept);
        }
        // One HTTP/2 connection will serve all who wait for it.
        let weight = if origin.known.lock().speaks_http2 { HANDSHAKES } else { 1 };
        let mut turn = Box::pin(origin.handshakes.clone().acquire_many_owned(weight));
        loop {
            tokio::select! {
                biased;
                turn = &mut turn => return kept().or(turn.ok().map(Way::ThroughReqwest)),
                () = origin.given_back.notified(), if may_reuse => if let Some(kept) = kept() {
                    return Some(kept);
                }
            }
        }
    }

    /// The last one used, which is the least likely to have been closed. One that has anything to read is dropped:
    /// that is its end, or bytes that would pass for the next call's answer.
    fn take(&self, origin: &Origin) -> Option<Box<dyn Stream>> {
        let (mut state, mut known) = (self.state.lock(), origin.known.lock());
        std::iter::from_fn(|| known.idle.pop_back().inspect(|_| state.idle -= 1))
            .find_map(|(mut stream, _)| unconstrained(stream.read_u8()).now_or_never().is_none().then_some(stream))
    }

    /// At the limit, the origin that has gone longest unused loses one.
    pub fn keep(&self, origin: &Origin, stream: Box<dyn Stream>) {
        let mut state = self.state.lock();
        origin.known.lock().idle.push_back((stream, Instant::now() + IDLE_TIMEOUT));
        origin.given_back.notify_one();
        if state.idle < self.limit {
            state.idle += 1;
        } else {
            state.origins.values().find_map(|origin| origin.known.lock().idle.pop_front());
        }
    }

    /// Whether reqwest may keep a connection to this origin. We cannot close those, so we must bound them beforehand.
    pub fn may_pool(&self, origin: &Origin) -> bool {
        self.state.lock().in_reqwest < self.limit || origin.known.lock().in_reqwest > 0
    }

    pub fn note_pooled(&self, origin: &Arc<Origin>, speaks_http2: bool) {
        let (mut state, mut known) = (self.state.lock(), origin.known.lock());
        let most = if speaks_http2 { known.streams.len().max(1) } else { Arc::strong_count(origin) };
        let more = usize::from(known.in_reqwest < most);
        (state.in_reqwest, known.in_reqwest, known.speaks_http2) =
            (state.in_reqwest + more, known.in_reqwest + more, speaks_http2);
    }
}

impl Origin {
    pub fn wants_http1(&self) -> bool {
        self.known.lock().wants_http1
    }

    pub fn note_wants_http1(&self) {
        let mut known = self.known.lock();
        (known.wants_http1, known.speaks_http2) = (true, false);
    }

    /// Which HTTP/2 connection, from `first` on, has room for a call; and what to hold while that runs.
    pub fn stream(&self, first: usize) -> (usize, Arc<()>) {
        let Known { streams, speaks_http2, .. } = &mut *self.known.lock();
        let is_full = |calls: &&Arc<()>| *speaks_http2 && Arc::strong_count(calls) > STREAMS;
        let index = first + streams.iter().skip(first).take_while(is_full).count();
        streams.resize_with(streams.len().max(index + 1), Arc::default);
        (index, streams[index].clone())
    }
}

/// One task, which ends when no origin is left.
async fn sweep(state: Weak<Mutex<State>>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(state) = state.upgrade() else { return };
        let State { origins, idle, in_reqwest, is_swept } = &mut *state.lock();
        origins.retain(|_, origin| {
            let (is_used, mut known) = (Arc::strong_count(origin) > 1, origin.known.lock());
            while known.idle.pop_front_if(|(_, due)| *due <= Instant::now()).is_some() {
                *idle -= 1;
            }
            known.unused = if is_used { 0 } else { known.unused + 1 };
            let is_kept = is_used
                || !known.idle.is_empty()
                || known.in_reqwest > 0 && SWEEP_EVERY * known.unused <= 2 * IDLE_TIMEOUT;
            *in_reqwest -= if is_kept { 0 } else { known.in_reqwest };
            is_kept
        });
        *is_swept = !origins.is_empty();
        if !*is_swept {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    fn keep(origins: &Origins, name: &str) -> DuplexStream {
        let (ours, theirs) = duplex(64);
        origins.keep(&origins.get(name), Box::new(ours));
        theirs
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_was_closed_spoke_unasked_or_grew_old_is_not_used() {
        let origins = Origins::new(10);
        let [mut quiet, closed, mut chatty] = ["a"; 3].map(|name| keep(&origins, name));
        drop(closed);
        chatty.write_all(b"HTTP/1.1 200 OK").await.unwrap();
        let mut taken = origins.take(&origins.get("a")).unwrap();
        taken.write_u8(7).await.unwrap();
        assert_eq!(quiet.read_u8().await.unwrap(), 7);

        let kept_at = Instant::now();
        origins.keep(&origins.get("a"), taken);
        assert!(quiet.read_u8().await.is_err() && kept_at.elapsed() >= IDLE_TIMEOUT);
        assert!(origins.state.lock().origins.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn at_the_limit_the_origin_that_was_used_longest_ago_loses_its_connection() {
        let origins = Origins::new(2);
        let _open = ["a", "b", "c"].map(|name| keep(&origins, name));
        assert_eq!(["a", "b", "c"].map(|name| origins.take(&origins.get(name)).is_some()), [false, true, true]);
    }
}
