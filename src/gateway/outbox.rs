//! The frames that wait for one browser. Nobody who adds one ever waits for that browser.

use std::{collections::VecDeque, task::Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::{ops::metrics::METRICS, protocol::pusher::frame::Close};

const MAX_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    waker: AtomicWaker,
}

#[derive(Default)]
struct State {
    frames: VecDeque<Utf8Bytes>,
    bytes: usize,
    closing: Option<Close>,
}

impl Outbox {
    pub fn push(&self, frame: impl Into<Utf8Bytes>) {
        let (frame, mut state) = (frame.into(), self.state.lock());
        if state.closing.is_some() {
            return;
        }
        state.bytes += frame.len();
        state.frames.push_back(frame);
        if state.bytes > MAX_BYTES {
            METRICS.sockets_overflowed.inc();
            *state = State { closing: Some(Close::NOT_READING), ..State::default() };
        }
        self.waker.wake();
    }

    pub fn close(&self, reason: Close) {
        self.state.lock().closing.get_or_insert(reason);
        self.waker.wake();
    }

    pub fn pop(&self) -> Option<Utf8Bytes> {
        let mut state = self.state.lock();
        let frame = state.frames.pop_front()?;
        state.bytes -= frame.len();
        Some(frame)
    }

    /// Also has the task woken by the next frame.
    pub fn poll_closed(&self, context: &mut std::task::Context) -> Poll<Close> {
        self.waker.register(context.waker());
        self.state.lock().closing.map_or(Poll::Pending, Poll::Ready)
    }
}
