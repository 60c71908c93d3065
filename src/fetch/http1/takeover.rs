//! Getting a connection out of reqwest as soon as it is dialled, if it speaks HTTP/1.1.
//!
//! This assumes one thing of reqwest, which a test checks: a request that needs a new connection calls the connector
//! during its own first poll. So the connector finds that request's [`Dial`], and a request that has not called it by
//! then is on a connection that reqwest kept.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tower::{BoxError, Service, ServiceExt};

use crate::base::tls::Stream;

/// A new HTTP/2 connection takes a few turns of the event loop to reach reqwest's pool, where the next call finds it.
const POOLING: Duration = Duration::from_millis(2);

tokio::task_local! {
    static DIAL: Arc<Dial>;
}

struct Dial {
    /// Held until the handshake ends.
    turn: Mutex<Option<OwnedSemaphorePermit>>,
    taken: Mutex<Option<Box<dyn Stream>>>,
    on_connect: OnConnect,
}

type OnConnect = Box<dyn Fn(&Connected) + Send + Sync>;

pub enum Begun {
    /// Nothing has been sent on it.
    Http1(Box<dyn Stream>),
    InReqwest(Box<reqwest::Response>),
}

/// `client` must have been built with [`Connector`].
pub async fn begin(
    client: &reqwest::Client,
    request: reqwest::Request,
    turn: OwnedSemaphorePermit,
    on_connect: OnConnect,
) -> reqwest::Result<Begun> {
    let dial = Arc::new(Dial { turn: Mutex::new(Some(turn)), taken: Mutex::default(), on_connect });
    let mut executing = pin!(DIAL.scope(dial.clone(), client.execute(request)));
    let ended = poll_fn(|context| {
        let polled = executing.poll_unpin(context);
        dial.turn.lock().take();
        polled
    });
    match (ended.await, dial.taken.lock().take()) {
        (Ok(response), _) => Ok(Begun::InReqwest(Box::new(response))),
        (Err(_), Some(stream)) => Ok(Begun::Http1(stream)),
        (Err(error), None) => Err(error.without_url()),
    }
}

/// Without a tunnel a proxy wants requests in a form of its own, so those stay with reqwest, as HTTP/2 does.
pub fn stays_with_reqwest(about: &Connected) -> bool {
    about.is_negotiated_h2() || about.is_proxied()
}

/// Wraps reqwest's connector.
#[derive(Clone)]
pub struct Connector<S>(pub S);

impl<S, Target> Service<Target> for Connector<S>
where
    S: Service<Target, Error = BoxError, Future: Send> + Clone + Send + 'static,
    S::Response: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin,
    Target: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Target) -> Self::Future {
        let connecting = self.0.clone().oneshot(target);
        let Ok((dial, turn)) = DIAL.try_with(|dial| (dial.clone(), dial.turn.lock().take())) else {
            return connecting.boxed();
        };
        async move {
            let connection = connecting.await?;
            let about = connection.connected();
            (dial.on_connect)(&about);
            if stays_with_reqwest(&about) {
                tokio::spawn(tokio::time::sleep(POOLING).map(|()| drop(turn)));
                return Ok(connection);
            }
            *dial.taken.lock() = Some(Box::new(TokioIo::new(connection)));
            Err("the connection was taken over".into())
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        sync::Semaphore,
    };

    use super::*;

    #[tokio::test]
    async fn reqwest_dials_in_the_first_poll_and_sends_nothing_on_a_connection_that_is_taken() {
        let (listener, turns) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Semaphore::new(1)));
        let client = crate::base::tls::http_client()
            .unwrap()
            .connector_layer(tower::layer::layer_fn(Connector))
            .build()
            .unwrap();
        let request = client.get(format!("http://{}/", listener.local_addr().unwrap())).build().unwrap();
        let (turn, watched) = (turns.clone().try_acquire_owned().unwrap(), turns.clone());
        let the_dial_has_the_turn = Box::new(move |_: &Connected| assert_eq!(watched.available_permits(), 0));

        let begun =
            tokio::time::timeout(Duration::from_secs(10), begin(&client, request, turn, the_dial_has_the_turn)).await;

        let Ok(Ok(Begun::Http1(mut stream))) = begun else { panic!("the connection was not taken over") };
        stream.write_u8(7).await.unwrap();
        assert_eq!((listener.accept().await.unwrap().0.read_u8().await.unwrap(), turns.available_permits()), (7, 1));
    }
}
