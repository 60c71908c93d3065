//! Deciding when reqwest may open a connection, and taking over those that speak HTTP/1.1.
//!
//! Its pool dials for every request that finds no idle connection, and finishes the dial in the
//! background even when one comes free a moment later. Under load that opens several times the
//! connections needed, each at the price of a TLS handshake. Here a dial waits while those under way
//! are enough for the requests that still lack a connection.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use hyper_util::{client::legacy::connect, rt::TokioIo};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tower::{BoxError, Service, ServiceExt};

use super::{http1::Connection, idle::Idle};
use crate::base::errors::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Handshakes with one origin at once, or an eighth of those wanted if that is more. A handshake
/// needs more memory than the connection that it makes.
const HANDSHAKES: usize = 16;
/// A new origin starts with these, and gains one for every four that end. Later ones can then resume a TLS session,
/// or find that the origin speaks HTTP/2 and needs no more.
const FIRST_HANDSHAKES: usize = 10;
/// Pacing saves memory when many origins are dialled at once. Below this many handshakes in all it only delays calls.
const UNPACED_HANDSHAKES: usize = 128;
static ALL_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// A finished HTTP/2 dial takes a few turns of the event loop to reach the request that waits for it.
const HAND_OVER: Duration = Duration::from_millis(1);

tokio::task_local! {
    /// Set only in a request's own task. A dial that does not find it has been left to the background.
    pub static DIALS: Arc<Dials>;
}

/// One origin's dials.
#[derive(Default)]
pub struct Dials {
    counts: Mutex<Counts>,
    ended: Notify,
    pub idle: Idle,
}

/// How a connection leaves reqwest: as the cause of its request's failure, before anything has been sent.
#[derive(thiserror::Error)]
#[error("the connection was taken over")]
pub struct TakenOver(Mutex<Option<Connection>>);

impl TakenOver {
    fn error(connection: Connection) -> BoxError {
        Box::new(Self(Mutex::new(Some(connection))))
    }

    pub fn within(error: &reqwest::Error) -> Option<Connection> {
        causes(error).find_map(|cause| cause.downcast_ref::<Self>())?.0.lock().take()
    }
}

impl std::fmt::Debug for TakenOver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("TakenOver")
    }
}

#[derive(Default)]
struct Counts {
    wanted: usize,
    under_way: usize,
    ended: usize,
    speaks_http1: bool,
}

impl Counts {
    fn needs_another(&self) -> bool {
        let pace = HANDSHAKES.max(self.wanted / 8).min(FIRST_HANDSHAKES + self.ended / 4);
        let is_unpaced = self.speaks_http1 && ALL_UNDER_WAY.load(Ordering::Relaxed) < UNPACED_HANDSHAKES;
        self.under_way < self.wanted && (self.under_way < pace || is_unpaced)
    }
}

struct Wanted<'a>(&'a Dials);

impl Drop for Wanted<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().wanted -= 1;
    }
}

struct UnderWay<'a>(&'a Dials);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        (counts.under_way, counts.ended) = (counts.under_way - 1, counts.ended + 1);
        ALL_UNDER_WAY.fetch_sub(1, Ordering::Relaxed);
        self.0.ended.notify_one();
    }
}

/// Passes a wake-up on to the next dial, whether this one went ahead or was given up.
struct InLine<'a>(&'a Dials);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        if self.0.counts.lock().needs_another() {
            self.0.ended.notify_one();
        }
    }
}

fn is_abandoned() -> bool {
    DIALS.try_with(|_| ()).is_err()
}

impl Dials {
    /// Offers a connection to the calls that wait for one.
    pub fn give_back(&self, connection: Connection) {
        self.idle.keep(connection);
        self.ended.notify_one();
    }

    async fn turn(&self) -> Result<UnderWay<'_>, BoxError> {
        let _in_line = InLine(self);
        loop {
            {
                let mut counts = self.counts.lock();
                if counts.needs_another() {
                    counts.under_way += 1;
                    ALL_UNDER_WAY.fetch_add(1, Ordering::Relaxed);
                    return Ok(UnderWay(self));
                }
            }
            self.ended.notified().await;
            if let Some(connection) = self.idle.take() {
                return Err(TakenOver::error(connection));
            }
            if !self.counts.lock().speaks_http1 {
                Box::pin(sleep(HAND_OVER)).await;
            }
        }
    }

    async fn dial<T>(&self, connect: impl FnOnce() -> BoxFuture<'static, Result<T, BoxError>>) -> Result<T, BoxError> {
        self.counts.lock().wanted += 1;
        let mut wanted = Some(Wanted(self));
        let _under_way = {
            let mut turn = pin!(self.turn());
            poll_fn(|context| if is_abandoned() { Poll::Ready(None) } else { turn.poll_unpin(context).map(Some) })
                .await
                .ok_or("no longer needed")??
        };
        let mut connecting = connect();
        poll_fn(|context| {
            wanted.take_if(|_| is_abandoned());
            connecting.poll_unpin(context)
        })
        .await
    }
}

/// Wraps reqwest's connector.
#[derive(Clone)]
pub struct Dialler<S>(pub S);

impl<S, Target> Service<Target> for Dialler<S>
where
    S: Service<Target, Error = BoxError, Future: Send> + Clone + Send + 'static,
    S::Response: hyper::rt::Read + hyper::rt::Write + connect::Connection + Send + Unpin,
    Target: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Target) -> Self::Future {
        let (connector, dials) = (self.0.clone(), DIALS.try_with(Arc::clone).unwrap_or_default());
        let connect = move || {
            async move { timeout(CONNECT_TIMEOUT, connector.oneshot(target)).await.map_err(|_| "no connection in 10 s")? }.boxed()
        };
        async move {
            let connection = dials.dial(connect).await?;
            let about = connect::Connection::connected(&connection);
            // Without a tunnel a proxy wants requests in a form of its own, which is left to reqwest.
            let is_ours = !about.is_negotiated_h2() && !about.is_proxied();
            dials.counts.lock().speaks_http1 = is_ours;
            if !is_ours {
                return Ok(connection);
            }
            Err(TakenOver::error(Connection { stream: Box::new(TokioIo::new(connection)), is_reused: false }))
        }
        .boxed()
    }
}
