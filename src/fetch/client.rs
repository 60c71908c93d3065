//! Calls through reqwest, behind the address guard.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, header};
use ipnet::IpNet;
use tokio::time::timeout_at;
use url::{Host, Url};

use super::{
    Answer, Blame, Call, CallError, Web, body,
    budget::Budget,
    dial::{DIALS, Dialler},
    dns::{Blocked, Guard, Names},
    origins::{IDLE_TIMEOUT, Origins},
};
use crate::{
    outage::{causes, root_cause},
    record::Code,
    tls,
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

    fn send(&self, mut call: Call) -> impl Future<Output = Result<(reqwest::Response, Arc<()>), CallError>> {
        let pool = if call.public_only { &self.public_only } else { &self.usual };
        // A literal never reaches the resolver, and behind a proxy nor does a name.
        let literal = match call.url.host() {
            Some(Host::Ipv4(address)) => Some(IpAddr::V4(address)),
            Some(Host::Ipv6(address)) => Some(IpAddr::V6(address)),
            _ => None,
        };
        let proxied_name =
            self.settings.proxy.as_ref().and(call.url.domain()).map(|name| pool.guard.check_name(name.into()).boxed());
        let kept = pool.origins.enter(super::authority(&call.url));
        let client = if kept.is_some() { &pool.keeping } else { &pool.closing };
        let (counted, dials) = kept.unwrap_or_default();
        call.headers.entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static("gzip, br, deflate"));
        let mut request = client.request(call.method, call.url).headers(call.headers);
        if let Some(body) = call.body {
            request = request.body(body);
        }
        // Nothing is dialled until this is polled.
        let sending = DIALS.scope(dials, request.send());
        async move {
            literal.map_or(Ok(()), |address| pool.guard.check(address)).map_err(|blocked| classify(&blocked))?;
            if let Some(check) = proxied_name {
                check.await.map_err(|error| classify(&*error))?;
            }
            Ok((sending.await.map_err(|error| classify(&error.without_url()))?, counted))
        }
    }
}

impl Web for Client {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>> {
        let limits = body::Limits {
            keep: call.max_bytes,
            refuse_over: self.settings.max_response,
            has_body: call.method != http::Method::HEAD,
        };
        let deadline = call.deadline;
        let sending = self.send(call);
        async move {
            let silent = |_| Blame::Host.of(Code::Timeout.because("The service did not answer in time"));
            let (response, _counted) = timeout_at(deadline, sending).await.map_err(silent)??;
            // Boxed, so that a call that waits does not yet pay for a decoder's state.
            let reading = body::read(response, limits, &self.budget).boxed();
            timeout_at(deadline, reading)
                .await
                .map_err(|_| Blame::Nobody.of(Code::Timeout.because("The service did not finish its answer in time")))?
        }
        .boxed()
    }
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
