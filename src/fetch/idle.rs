//! One origin's HTTP/1.1 connections that wait for a call.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::AsyncReadExt,
    task::unconstrained,
    time::{Instant, sleep_until},
};

use super::http1::Connection;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Default)]
pub struct Idle(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each with the time to close it, the soonest first.
    connections: VecDeque<(Connection, Instant)>,
    is_swept: bool,
}

impl Idle {
    /// The last one used, which is the least likely to have been closed. One that has anything to read is dropped:
    /// that is its end, or bytes that would pass for the next call's answer.
    pub fn take(&self) -> Option<Connection> {
        let connections = &mut self.0.lock().connections;
        std::iter::from_fn(|| connections.pop_back()).find_map(|(mut connection, _)| {
            unconstrained(connection.stream.read_u8()).now_or_never().is_none().then_some(connection)
        })
    }

    pub fn keep(&self, connection: Connection) {
        let mut state = self.0.lock();
        state.connections.push_back((connection, Instant::now() + IDLE_TIMEOUT));
        if !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

/// One task an origin, which ends when it has no idle connection.
async fn sweep(idle: Weak<Mutex<State>>) {
    let close_old = || {
        let idle = idle.upgrade()?;
        let State { connections, is_swept } = &mut *idle.lock();
        while connections.pop_front_if(|(_, due)| *due <= Instant::now()).is_some() {}
        *is_swept = !connections.is_empty();
        connections.front().map(|(_, due)| *due)
    };
    while let Some(due) = close_old() {
        sleep_until(due + Duration::from_secs(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_was_closed_spoke_unasked_or_grew_old_is_not_used() {
        let idle = Idle::default();
        let [mut quiet, closed, mut chatty] = [(); 3].map(|()| {
            let (ours, theirs) = duplex(64);
            idle.keep(Connection { stream: Box::new(ours), is_reused: true });
            theirs
        });
        drop(closed);
        chatty.write_all(b"HTTP/1.1 200 OK").await.unwrap();
        let mut taken = idle.take().unwrap();
        taken.stream.write_u8(7).await.unwrap();
        assert_eq!(quiet.read_u8().await.unwrap(), 7);

        let kept_at = Instant::now();
        idle.keep(taken);
        assert!(quiet.read_u8().await.is_err() && kept_at.elapsed() >= IDLE_TIMEOUT);
    }
}
