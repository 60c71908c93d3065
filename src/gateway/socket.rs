//! One browser's WebSocket, speaking Pusher's protocol.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use tokio::{
    net::TcpStream,
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, Role, WebSocketConfig},
    },
};

use super::{apps::Apps, hub::Listener};
use crate::protocol::{
    channel::Channel,
    pusher::frame::{self, Close, Incoming, Refusal},
};

const MAX_FRAME_BYTES: usize = 4096;
const MAX_SUBSCRIPTIONS: usize = 100;

pub type Socket = WebSocketStream<TcpStream>;

pub async fn open(stream: TcpStream, already_read: Vec<u8>) -> Socket {
    // The defaults give every socket 128 KiB at once, and let it send 64 MiB.
    let config = WebSocketConfig::default()
        .read_buffer_size(256)
        .write_buffer_size(4096)
        .max_write_buffer_size(256 * 1024)
        .max_frame_size(Some(MAX_FRAME_BYTES))
        .max_message_size(Some(MAX_FRAME_BYTES));
    WebSocketStream::from_partially_read(stream, already_read, Role::Server, Some(config)).await
}

/// Says why, in a frame for clients that read it and in the close code for those that act on it.
pub async fn close(mut socket: Socket, Close(code, reason): Close) {
    let closing = async {
        socket.feed(Message::text(frame::error(Some(code), reason))).await?;
        socket.close(Some(CloseFrame { code: code.into(), reason: reason.into() })).await?;
        // Closing with unread bytes would reset the connection, and the client might lose the code.
        tokio::io::AsyncWriteExt::shutdown(socket.get_mut()).await?;
        tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await.map_err(Error::Io)
    };
    let _ = timeout(Duration::from_secs(1), closing).await;
}

/// One task a socket, which ends when either side closes it.
pub struct Session {
    socket: Socket,
    listener: Listener,
    apps: Arc<Apps>,
    ping_after: Duration,
    heard_at: Instant,
    is_pinged: bool,
    is_flushed: bool,
}

impl Session {
    /// `held` is dropped when the socket has closed.
    pub fn spawn(socket: Socket, listener: Listener, apps: Arc<Apps>, ping_after: Duration, held: impl Send + 'static) {
        listener.outbox.push(frame::established(&listener.id.to_string(), ping_after.as_secs().max(1)));
        let mut session =
            Self { socket, listener, apps, ping_after, heard_at: Instant::now(), is_pinged: false, is_flushed: true };
        tokio::spawn(async move {
            let mut silence = pin!(sleep(ping_after));
            if let Some(reason) = poll_fn(|context| session.poll(context, silence.as_mut())).await {
                Box::pin(close(session.socket, reason)).await;
            }
            drop(held);
        });
    }

    /// Ready when the socket is done, with the reason to give if it can still be given one.
    fn poll(&mut self, context: &mut Context, mut silence: Pin<&mut Sleep>) -> Poll<Option<Close>> {
        while let Poll::Ready(next) = self.socket.poll_next_unpin(context) {
            match next {
                Some(Ok(message)) => self.hear(&message),
                Some(Err(Error::Capacity(_))) => return Poll::Ready(Some(Close::TOO_BIG)),
                Some(Err(_)) | None => return Poll::Ready(None),
            }
        }
        // The timer is moved only when it fires, not on every frame.
        while silence.as_mut().poll(context).is_ready() {
            let is_silent = self.heard_at.elapsed() >= self.ping_after;
            if is_silent && std::mem::replace(&mut self.is_pinged, true) {
                return Poll::Ready(Some(Close::NO_PONG));
            }
            if is_silent {
                self.listener.outbox.push(frame::PING);
            }
            silence.as_mut().reset(if is_silent { Instant::now() } else { self.heard_at } + self.ping_after);
        }
        let closed = self.listener.outbox.poll_closed(context);
        if let Poll::Ready(Err(_)) = self.write(context) {
            return Poll::Ready(None);
        }
        closed.map(Some)
    }

    fn write(&mut self, context: &mut Context) -> Poll<Result<(), Error>> {
        loop {
            ready!(self.socket.poll_ready_unpin(context))?;
            let Some(frame) = self.listener.outbox.pop() else { break };
            self.is_flushed = false;
            self.socket.start_send_unpin(Message::Text(frame))?;
        }
        if !self.is_flushed {
            ready!(self.socket.poll_flush_unpin(context))?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    fn hear(&mut self, message: &Message) {
        (self.heard_at, self.is_pinged) = (Instant::now(), false);
        let obeyed = match message {
            Message::Text(text) => Incoming::parse(text).and_then(|incoming| self.obey(incoming)),
            Message::Binary(_) => Err(Refusal(None, "Frames must be text".into())),
            _ => Ok(()),
        };
        if let Err(Refusal(code, message)) = obeyed {
            self.listener.outbox.push(frame::error(code, &message));
        }
    }

    fn obey(&mut self, incoming: Incoming) -> Result<(), Refusal> {
        match incoming {
            Incoming::Ping => self.listener.outbox.push(frame::PONG),
            Incoming::Pong => {}
            Incoming::Unsubscribe(channel) => self.listener.unsubscribe(channel),
            Incoming::Subscribe { channel, .. } if channel.is_presence() => {
                return Err(Refusal(None, "Presence channels are not supported: use a full Pusher server".into()));
            }
            Incoming::Subscribe { channel, auth } if channel.is_private() && !self.is_authorised(&channel, &auth) => {
                return Err(Refusal(Some(4009), format!("Invalid signature for {channel}")));
            }
            Incoming::Subscribe { channel, .. }
                if self.listener.channels.len() >= MAX_SUBSCRIPTIONS && !self.listener.channels.contains(&channel) =>
            {
                return Err(Refusal(None, format!("A socket may have at most {MAX_SUBSCRIPTIONS} subscriptions")));
            }
            Incoming::Subscribe { channel, .. } => self.listener.subscribe(channel),
        }
        Ok(())
    }

    /// By the app's secrets as they are now, not as they were when the socket opened.
    fn is_authorised(&self, channel: &Channel, auth: &str) -> bool {
        let Some((key, signature)) = auth.split_once(':').filter(|(key, _)| *key == self.listener.app.terms.key) else {
            return false;
        };
        self.apps.by_key(key).is_some_and(|app| app.has_signed(&format!("{}:{channel}", self.listener.id), signature))
    }
}
