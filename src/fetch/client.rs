//! Calls through reqwest, behind the address guard.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, header};
use ipnet::IpNet;
use tokio::time::timeout_at;
use url::{Host, Position, Url};

use super::{
    Answer, Blame, Call, CallError, Web, body,
    budget::Budget,
    dial::{DIALS, Dialler, Dials, TakenOver},
    dns::{Blocked, Guard, Names},
    http1,
    idle::IDLE_TIMEOUT,
    origins::Origins,
};
use crate::{
    base::{
        errors::{causes, root_cause},
        tls,
    },
    protocol::record::Code,
};

#[derive(Clone)]
pub struct Settings {
    pub allowed_networks: Vec<IpNet>,
    pub proxy: Option<Url>,
    pub max_response: usize,
    pub body_budget: usize,
    /// Most connections that may lie idle in the pools.
    pub kept_connections: usize,
}

pub struct Client {
    settings: Settings,
    budget: Arc<Budget>,
    /// One a policy, because a pooled connection does not pass the guard again.
    usual: Pool,
    public_only: Pool,
}

struct Pool {
    guard: Guard,
    origins: Origins,
    keeping: reqwest::Client,
    /// For calls past the bound on kept connections.
    closing: reqwest::Client,
}

impl Pool {
    fn new(guard: Guard, settings: &Settings) -> Result<Self> {
        let client = |kept: usize| {
            let builder = tls::http_client()?
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(kept)
                // A silently dead HTTP/2 connection would otherwise swallow every call to its origin.
                .http2_keep_alive_interval(Duration::from_secs(15))
                .http2_keep_alive_timeout(Duration::from_secs(10))
                // What a body that waits for the budget can pile up, beyond the budget's sight.
                .http2_initial_stream_window_size(256 * 1024)
                .http2_initial_connection_window_size(64 << 20)
                .connector_layer(tower::layer::layer_fn(Dialler));
            let builder = match &settings.proxy {
                Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?),
                None => builder.dns_resolver(guard.clone()),
            };
            anyhow::Ok(builder.build()?)
        };
        Ok(Self {
            keeping: client(usize::MAX)?,
            closing: client(0)?,
            origins: Origins::new(settings.kept_connections / 2),
            guard,
        })
    }

    fn request(&self, mut call: Call) -> reqwest::Result<reqwest::Request> {
        for (name, default) in [
            (header::ACCEPT, "*/*"),
            (header::ACCEPT_ENCODING, "gzip, br, deflate"),
            (header::USER_AGENT, tls::USER_AGENT),
        ] {
            call.headers.entry(name).or_insert(HeaderValue::from_static(default));
        }
        call.headers.extend(call.body.as_ref().map(|body| (header::CONTENT_LENGTH, body.len().into())));
        let mut request = self.keeping.request(call.method, call.url).headers(call.headers).build()?;
        *request.body_mut() = call.body.map(Into::into);
        Ok(request)
    }
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let names = Arc::new(Names::default());
        let pool = |allowed: &[IpNet]| Pool::new(Guard { names: names.clone(), allowed: allowed.into() }, &settings);
        Ok(Self {
            usual: pool(&settings.allowed_networks)?,
            public_only: pool(&[])?,
            budget: Arc::new(Budget::new(settings.body_budget)),
            settings,
        })
    }

    /// Ends when the answer begins.
    async fn send(&self, call: Box<Call>) -> Result<(Begun, Arc<()>), CallError> {
        let pool = if call.public_only { &self.public_only } else { &self.usual };
        // A literal never reaches the resolver, and behind a proxy nor does a name.
        match call.url.host() {
            Some(Host::Ipv4(address)) => pool.guard.check(address.into()).map_err(|blocked| classify(&blocked))?,
            Some(Host::Ipv6(address)) => pool.guard.check(address.into()).map_err(|blocked| classify(&blocked))?,
            Some(Host::Domain(name)) if self.settings.proxy.is_some() => {
                pool.guard.check_name(name.into()).boxed().await.map_err(|error| classify(&*error))?;
            }
            _ => {}
        }
        let mut request = Box::new(pool.request(*call).map_err(refused)?);
        let kept = pool.origins.enter(&request.url()[..Position::AfterPort]);
        let client = if kept.is_some() { &pool.keeping } else { &pool.closing };
        let (counted, dials) = kept.unwrap_or_default();
        let mut source = dials.clone();
        loop {
            let connection = match source.idle.take() {
                Some(connection) => connection,
                None => {
                    let copy =
                        request.try_clone().ok_or_else(|| classify(&io::Error::other("the body is a stream")))?;
                    match DIALS.scope(source, client.execute(copy)).boxed().await {
                        Ok(response) => return Ok((Begun::InReqwest(Box::new(response)), counted)),
                        Err(error) => TakenOver::within(&error).ok_or_else(|| refused(error))?,
                    }
                }
            };
            let is_reused = connection.is_reused;
            let sending = http1::send(connection, &request);
            let spare = is_reused.then_some(request);
            match (sending.await, spare) {
                (Ok(answering), _) => return Ok((Begun::TakenOver(answering, dials), counted)),
                (Err(error), None) => return Err(classify(&error)),
                // A kept connection may have died unseen, and all its fellows with it. That says nothing of the host.
                (Err(_), Some(spare)) => (request, source) = (spare, Arc::default()),
            }
        }
    }

    async fn read(&self, begun: Begun, share: &str, limits: body::Limits) -> Result<Answer, CallError> {
        match begun {
            Begun::InReqwest(response) => {
                body::read(http::Response::from(*response), share, limits, &self.budget).await
            }
            Begun::TakenOver(answering, dials) => {
                let read = |response| body::read(response, share, limits, &self.budget);
                let (answer, connection) = answering.receive(read).await.map_err(|error| classify(&error))?;
                connection.into_iter().for_each(|connection| dials.give_back(connection));
                answer
            }
        }
    }
}

enum Begun {
    InReqwest(Box<reqwest::Response>),
    TakenOver(http1::Answering, Arc<Dials>),
}

impl Web for Client {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>> {
        let limits = body::Limits {
            keep: call.max_bytes,
            refuse_over: self.settings.max_response,
            has_body: call.method != http::Method::HEAD,
        };
        let (deadline, share, call) = (call.deadline, call.share.clone(), Box::new(call));
        async move {
            let silent = |_| Blame::Host.of(Code::Timeout.because("The service did not answer in time"));
            let (begun, _counted) = timeout_at(deadline, self.send(call)).await.map_err(silent)??;
            // Boxed, so that a call that waits does not yet pay for a decoder's state.
            timeout_at(deadline, self.read(begun, &share, limits).boxed())
                .await
                .map_err(|_| Blame::Nobody.of(Code::Timeout.because("The service did not finish its answer in time")))?
        }
        .boxed()
    }
}

fn refused(error: reqwest::Error) -> CallError {
    classify(&error.without_url())
}

fn classify(error: &(dyn std::error::Error + 'static)) -> CallError {
    const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];
    let cause = root_cause(error);
    let os_error = cause.downcast_ref::<io::Error>();
    if cause.is::<Blocked>() {
        Blame::Nobody.of(Code::Blocked.because(cause.to_string()))
    } else if causes(error).any(|cause| cause.is::<rustls::Error>()) {
        Blame::Host.of(Code::Tls.because(format!("The TLS handshake failed: {cause}")))
    } else if causes(error).any(|cause| cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse)) {
        Blame::Nobody.of(Code::BadResponse.because(format!("The answer is not HTTP: {cause}")))
    } else if error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_builder) {
        Blame::Nobody.of(Code::InvalidRequest.because(format!("The request cannot be sent: {cause}")))
    } else if os_error.is_some_and(|error| {
        error.kind() == io::ErrorKind::AddrNotAvailable
            || error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code))
    }) {
        Blame::Nobody.of(Code::Unreachable.because(format!("The worker could not open a connection: {cause}")))
    } else {
        Blame::Connection.of(Code::Unreachable.because(format!("The service could not be reached: {cause}")))
    }
}
