//! Calls on an HTTP/1.1 connection that has been taken over from reqwest.
//!
//! A waiting call holds 32 KiB in reqwest and hyper: two buffers, a channel and their futures. Here it holds only its
//! connection, and hyper is set up once the answer begins, to read it.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use http::Method;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    task::coop,
};
use url::Position;

use crate::base::tls::Stream;

/// Also the most that is read at once.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;
/// hyper hands over one read at a time. A body that has arrived is read in one go, so that few are half read at once.
const STEPS_A_TURN: usize = 12;

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub is_reused: bool,
}

/// A connection whose answer has begun.
pub struct Answering {
    stream: Box<dyn Stream>,
    first_byte: Option<u8>,
    is_head: bool,
    /// hyper reads an answer only after it has written a request, so it is given one to write to nowhere.
    has_asked: bool,
}

/// The types of the URL and the headers rule out line breaks, so nothing can be smuggled in.
fn encode(request: &reqwest::Request) -> Vec<u8> {
    let (method, url) = (request.method().as_str(), request.url());
    let target = &url[Position::BeforePath..Position::AfterQuery];
    let start = [method, " ", target, " HTTP/1.1\r\nhost: ", super::authority(url)].map(str::as_bytes);
    let fields =
        request.headers().iter().flat_map(|(name, value)| [&b"\r\n"[..], name.as_ref(), b": ", value.as_bytes()]);
    let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
    start.into_iter().chain(fields).chain([b"\r\n\r\n", body]).collect::<Vec<_>>().concat()
}

/// Holds no borrow of the request, so that a caller with no more use for it can drop it.
pub fn send(connection: Connection, request: &reqwest::Request) -> impl Future<Output = io::Result<Answering>> + use<> {
    write_and_wait(connection.stream, encode(request), request.method() == Method::HEAD)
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
    Ok(Answering { stream, first_byte: Some(first_byte), is_head, has_asked: false })
}

impl Answering {
    /// Also gives the connection back, if it is fit for another call.
    pub async fn receive<F: Future>(
        self,
        read: impl FnOnce(http::Response<Incoming>) -> F,
    ) -> hyper::Result<(F::Output, Option<Connection>)> {
        let mut request = http::Request::new(String::new());
        if self.is_head {
            *request.method_mut() = Method::HEAD;
        }
        let (mut sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .handshake(TokioIo::new(self))
            .await?;
        let (head, mut driver) = (sender.send_request(request), Some(driver));
        let mut reading = pin!(async { hyper::Result::Ok(read(head.await?).await) });
        let mut step = |context: &mut Context| {
            let output = reading.poll_unpin(context);
            // Dropping it once it is done ends whatever it left unfinished.
            driver.take_if(|driver| driver.poll_unpin(context).is_ready());
            output
        };
        let output =
            poll_fn(|context| (0..STEPS_A_TURN).map(|_| step(context)).find(Poll::is_ready).unwrap_or(Poll::Pending))
                .await?;
        let parts = driver.filter(|_| sender.is_ready()).map(http1::Connection::into_parts);
        Ok((
            output,
            parts
                .filter(|parts| parts.read_buf.is_empty())
                .map(|parts| Connection { stream: parts.io.into_inner().stream, is_reused: true }),
        ))
    }
}

impl AsyncRead for Answering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.has_asked {
            return Poll::Pending;
        }
        let first_byte = self.first_byte.take();
        buffer.put_slice(first_byte.as_slice());
        let rest = Pin::new(&mut self.stream).poll_read(context, buffer);
        // tokio gives a task so many reads a turn. Counting a large one as several keeps the turn short, also for
        // bytes that never become a body, such as endless 1xx answers.
        for _ in 0..buffer.filled().len() / 4096 {
            let _ = coop::poll_proceed(context).map(|spent| spent.made_progress());
        }
        if first_byte.is_some() && rest.is_pending() { Poll::Ready(Ok(())) } else { rest }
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
