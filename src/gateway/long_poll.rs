//! Waiting for a hint without a socket.

use std::{future::poll_fn, task::Poll, time::Duration};

use super::hub::Listener;
use crate::protocol::channel::Channel;

pub use super::recent::Cursor;

/// Under the 30 s in which Heroku's router wants a first byte.
pub const LONGEST_HOLD: Duration = Duration::from_secs(25);

/// The new cursor, if there was a hint after `seen` or one comes in time.
pub async fn wait(mut listener: Listener, channel: Channel, seen: Cursor) -> Option<Cursor> {
    listener.subscribe(channel.clone());
    let hinted = poll_fn(|context| {
        let closed = listener.outbox.poll_closed(context);
        while listener.outbox.pop().is_some() {}
        match listener.cursor(&channel).news_since(seen) {
            Some(cursor) => Poll::Ready(Some(cursor)),
            None => closed.map(|_| None),
        }
    });
    tokio::time::timeout(LONGEST_HOLD, hinted).await.ok().flatten()
}
