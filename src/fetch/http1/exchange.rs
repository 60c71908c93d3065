//! One request and its answer, on a connection that has been taken over.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use http::Method;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep},
};
use tokio_util::sync::PollSemaphore;
use url::Position;

use super::framing::Framing;
use crate::{base::tls::Stream, protocol::host::authority};

/// Also the most that is read at once.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;
/// What is read before other requests get a turn, since decrypting is done on the event loop. It counts every byte,
/// also those that never become a body, such as endless 1xx answers.
const TURN_BYTES: usize = 512 * 1024;
/// What hyper reads at first. With more it would double its buffer.
const LONG_HEAD_BYTES: usize = 8192;
/// A head lies in hyper's buffer, out of the ledger's sight, so only so many long ones may be unfinished at once.
static LONG_HEADS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(512)));

/// A connection whose answer has begun.
pub struct Answering {
    stream: Box<dyn Stream>,
    first_byte: Option<u8>,
    is_head: bool,
    /// hyper reads an answer only after it has written a request, so it is given one to write to nowhere.
    has_asked: bool,
    framing: Framing,
    long_head: Option<(PollSemaphore, Option<OwnedSemaphorePermit>)>,
    bytes_read: Arc<AtomicUsize>,
    rest: Option<Pin<Box<Sleep>>>,
}

/// The types of the URL and the headers rule out line breaks, so nothing can be smuggled in.
fn encode(request: &reqwest::Request) -> Vec<u8> {
    let (url, body) = (request.url(), request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let mut bytes = Vec::with_capacity(512 + body.len());
    let target = &url[Position::BeforePath..Position::AfterQuery];
    for part in [request.method().as_str(), " ", target, " HTTP/1.1\r\nHost: ", authority(url)] {
        bytes.extend_from_slice(part.as_bytes());
    }
    for (name, value) in request.headers() {
        bytes.extend_from_slice(b"\r\n");
        // Some servers know a name only as browsers write it.
        for byte in name.as_str().bytes() {
            bytes.push(if matches!(bytes.last(), Some(b'\n' | b'-')) { byte.to_ascii_uppercase() } else { byte });
        }
        bytes.extend_from_slice(b": ");
        bytes.extend_from_slice(value.as_bytes());
    }
    bytes.extend_from_slice(b"\r\n\r\n");
    bytes.extend_from_slice(body);
    bytes
}

/// Holds no borrow of the request, so that a caller with no more use for it can drop it.
pub fn send(
    stream: Box<dyn Stream>,
    request: &reqwest::Request,
) -> impl Future<Output = io::Result<Answering>> + use<> {
    write_and_wait(stream, encode(request), request.method() == Method::HEAD)
}

async fn write_and_wait(mut stream: Box<dyn Stream>, request: Vec<u8>, is_head: bool) -> io::Result<Answering> {
    // A service that refuses a body may answer and close before it is all written, so only reading can fail.
    if stream.write_all(&request).await.is_ok() {
        let _ = stream.flush().await;
    }
    drop(request);
    let first_byte = stream.read_u8().await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection with no answer"),
        _ => error,
    })?;
    Ok(Answering {
        stream,
        first_byte: Some(first_byte),
        is_head,
        has_asked: false,
        framing: Framing::default(),
        long_head: None,
        bytes_read: Arc::default(),
        rest: None,
    })
}

impl Answering {
    /// Also gives the connection back, if it is fit for another call.
    pub async fn receive<F: Future>(
        self,
        read: impl FnOnce(http::Response<Incoming>) -> F,
    ) -> hyper::Result<(F::Output, Option<Box<dyn Stream>>)> {
        let (mut request, bytes_read) = (http::Request::new(String::new()), self.bytes_read.clone());
        if self.is_head {
            *request.method_mut() = Method::HEAD;
        }
        let (mut sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(self))
            .await?;
        let (head, mut driver) = (sender.send_request(request), Some(driver));
        let mut reading = pin!(async { hyper::Result::Ok(read(head.await?).await) });
        // hyper hands over one read at a time. What has arrived is read in one go, so that few bodies are half read at once.
        let output = poll_fn(|context| {
            loop {
                let before = bytes_read.load(Ordering::Relaxed);
                // Dropping it once it is done ends whatever it left unfinished.
                driver.take_if(|driver| driver.poll_unpin(context).is_ready());
                let output = reading.poll_unpin(context);
                if output.is_ready() || bytes_read.load(Ordering::Relaxed) == before {
                    return output;
                }
            }
        });
        let output = output.await?;
        // It learns only now that the body has been taken to its end.
        poll_fn(|context| Poll::Ready(driver.take_if(|driver| driver.poll_unpin(context).is_ready()))).await;
        let parts = driver.filter(|_| sender.is_ready()).map(http1::Connection::into_parts);
        Ok((output, parts.filter(|parts| parts.read_buf.is_empty()).map(|parts| parts.io.into_inner().stream)))
    }

    fn poll_turn(&mut self, context: &mut Context) -> Poll<()> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.poll_unpin(context));
            self.rest = None;
        }
        if !self.framing.is_done() && self.bytes_read.load(Ordering::Relaxed) >= LONG_HEAD_BYTES {
            let (line, permit) = self.long_head.get_or_insert_with(|| (PollSemaphore::new(LONG_HEADS.clone()), None));
            if permit.is_none() {
                *permit = ready!(line.poll_acquire(context));
            }
        }
        Poll::Ready(())
    }
}

impl AsyncRead for Answering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.has_asked {
            return Poll::Pending;
        }
        ready!(self.poll_turn(context));
        let (start, first_byte) = (buffer.filled().len(), self.first_byte.take());
        buffer.put_slice(first_byte.as_slice());
        let polled = Pin::new(&mut self.stream).poll_read(context, buffer);
        let read = &buffer.filled()[start..];
        self.framing.see(read).map_err(io::Error::other)?;
        if self.framing.is_done() {
            self.long_head = None;
        }
        if self.bytes_read.fetch_add(read.len(), Ordering::Relaxed) % TURN_BYTES + read.len() >= TURN_BYTES {
            // Not a yield: a task that hyper keeps waking would run again before any socket was looked at.
            self.rest = Some(Box::pin(sleep(Duration::from_micros(1))));
        }
        if first_byte.is_some() && polled.is_pending() { Poll::Ready(Ok(())) } else { polled }
    }
}

impl AsyncWrite for Answering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.has_asked = true;
        context.waker().wake_by_ref();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
