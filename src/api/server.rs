//! Accepting connections, within a limit, and serving routes on them.

use std::{sync::Arc, time::Duration};

use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

/// The time to send a request's head, and so also the time that a connection may lie idle.
const HANDSHAKE: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 * 1024;
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// In each request's extensions. A WebSocket keeps it, and so stays counted.
#[derive(Clone)]
pub struct Connection {
    pub peer: std::net::IpAddr,
    _counted: Arc<OwnedSemaphorePermit>,
}

pub fn listen(address: std::net::SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // Room for the browsers of a gateway that has just stopped.
    socket.listen(4096)
}

pub async fn serve(listener: TcpListener, routes: Router, max_connections: usize, stop: CancellationToken) {
    let (room, connections) = (Arc::new(Semaphore::new(max_connections)), TaskTracker::new());
    let accepting = async {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let (routes, stop, connection) =
                (routes.clone(), stop.clone(), Connection { peer: peer.ip(), _counted: Arc::new(permit) });
            let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(connection.clone());
                routes.clone().oneshot(request)
            });
            connections.spawn(async move {
                let mut builder = http1::Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE).max_buf_size(MAX_HEAD_BYTES);
                let mut serving =
                    std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
                if stop.run_until_cancelled(serving.as_mut()).await.is_none() {
                    serving.as_mut().graceful_shutdown();
                    let _ = serving.await;
                }
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    connections.close();
    let _ = timeout(LAST_ANSWERS, connections.wait()).await;
}
