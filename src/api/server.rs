//! Accepting connections, within a limit, and serving routes on them.

use std::{sync::Arc, time::Duration};

use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

/// The time for a new connection to send the head of its first request.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than proxies keep a connection, or they would send a request as it closes. Heroku's router keeps one for 90 s.
const IDLE: Duration = Duration::from_secs(120);
/// How long what was sent may go unread.
#[cfg(target_os = "linux")]
const UNREAD_MILLIS: u32 = 30_000;
const MAX_HEAD_BYTES: usize = 32 * 1024;
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// In each request's extensions. A WebSocket keeps it, and so stays counted.
#[derive(Clone)]
pub struct Connection {
    pub peer: std::net::IpAddr,
    /// Closes the connection at once.
    pub cut: CancellationToken,
    _counted: Arc<OwnedSemaphorePermit>,
}

pub fn listen(address: std::net::SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&socket, UNREAD_MILLIS)?;
    socket.bind(address)?;
    // Room for the browsers of a gateway that has just stopped.
    socket.listen(4096)
}

pub async fn serve(listener: TcpListener, routes: Router, max_connections: usize, stop: CancellationToken) {
    let (room, connections) = (Arc::new(Semaphore::new(max_connections)), TaskTracker::new());
    // Cancelled to have the connections so far close once they are idle.
    let mut retire = stop.child_token();
    let accepting = async {
        loop {
            if room.available_permits() == 0 {
                std::mem::replace(&mut retire, stop.child_token()).cancel();
            }
            let Ok(permit) = room.clone().acquire_owned().await else { return };
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let connection = Connection { peer: peer.ip(), cut: CancellationToken::new(), _counted: Arc::new(permit) };
            connections.spawn(serve_connection(stream, connection, routes.clone(), retire.clone(), stop.clone()));
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    connections.close();
    let _ = timeout(LAST_ANSWERS, connections.wait()).await;
}

async fn serve_connection(
    stream: TcpStream,
    connection: Connection,
    routes: Router,
    retire: CancellationToken,
    stop: CancellationToken,
) {
    let (cut, asked) = (connection.cut.clone(), Arc::new(Notify::new()));
    let asks = asked.clone();
    let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
        asks.notify_one();
        request.extensions_mut().insert(connection.clone());
        routes.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD_BYTES);
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    let is_to_finish = async {
        let has_asked = Box::pin(stop.run_until_cancelled(timeout(HANDSHAKE, asked.notified()))).await;
        let has_asked = matches!(has_asked, Some(Ok(())));
        if has_asked {
            retire.cancelled().await;
        }
        has_asked
    };
    let is_to_finish = tokio::select! {
        biased;
        () = cut.cancelled() => false,
        _ = serving.as_mut() => false,
        is_to_finish = is_to_finish => is_to_finish,
    };
    if is_to_finish {
        serving.as_mut().graceful_shutdown();
        cut.run_until_cancelled(serving).await;
    }
}
