//! Sending a request on a connection that is kept, or on a new one.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use http::{HeaderValue, Method, header};
use hyper_util::client::legacy::connect::{Connected, HttpInfo};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use url::{Position, Url};

use super::{
    call::{Call, CallError},
    decode,
    dns::Guard,
    errors::{asks_for_http1, classify},
    http1::{
        exchange::{self, Answering},
        takeover::{self, Begun, Connector},
    },
    origins::{IDLE_TIMEOUT, Origin, Origins, Way},
};
use crate::base::tls;

/// hyper divides it among a name's addresses, so that one which is silent leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A stream's window is what can pile up unread, out of the ledger's sight, while its body waits for memory. It also
/// limits the speed of a distant service. So an origin's first HTTP/2 connection is wide, for so many calls in all.
const WIDE_CALLS: usize = 192;
const WIDE_WINDOW: u32 = 256 * 1024;
const NARROW_WINDOW: u32 = 16 * 1024;

/// The connections of one address policy. A kept connection does not pass the guard again, so policies share none.
pub struct Pool {
    pub guard: Guard,
    pub origins: Arc<Origins>,
    proxy: Option<Url>,
    /// Each call on a wide connection holds a clone.
    wide: Arc<()>,
    clients: Mutex<HashMap<Kind, reqwest::Client>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// A client has one HTTP/2 connection an origin, so a busy origin is spread over several.
    Keeping(usize),
    Closing,
    Http1Only,
}

/// Held for as long as a call is on a connection of reqwest's.
pub type Counts = (Arc<()>, Option<Arc<()>>);

pub enum Sent {
    InReqwest(Box<reqwest::Response>, Counts),
    /// With whether its connection may be kept afterwards.
    Http1(Answering, bool),
}

impl Pool {
    pub fn new(guard: Guard, proxy: Option<Url>, kept_connections: usize) -> anyhow::Result<Self> {
        let pool = Self {
            guard,
            proxy,
            origins: Arc::new(Origins::new(kept_connections / 2)),
            wide: Arc::default(),
            clients: Mutex::default(),
        };
        pool.client(Kind::Keeping(0))?;
        Ok(pool)
    }

    fn client(&self, kind: Kind) -> anyhow::Result<reqwest::Client> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        let builder = if kind == Kind::Http1Only { tls::http1_client() } else { tls::http_client() }?
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(if matches!(kind, Kind::Keeping(_)) { usize::MAX } else { 0 })
            .http1_title_case_headers()
            // A silently dead HTTP/2 connection would otherwise swallow every call to its origin.
            .http2_keep_alive_interval(Duration::from_secs(15))
            .http2_keep_alive_timeout(Duration::from_secs(10))
            .http2_initial_stream_window_size(if kind == Kind::Keeping(0) { WIDE_WINDOW } else { NARROW_WINDOW })
            .http2_initial_connection_window_size(64 << 20)
            .connector_layer(tower::layer::layer_fn(Connector));
        let builder = match &self.proxy {
            Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?),
            None => builder.dns_resolver(self.guard.clone()),
        };
        Ok(clients.entry(kind).or_insert(builder.build()?).clone())
    }

    /// Ends when the answer begins.
    pub async fn send(&self, call: Box<Call>) -> Result<(Sent, Arc<Origin>), CallError> {
        // A server may not read the body of a GET, and would then take it for the next request.
        let may_keep = call.body.is_none() || call.method == Method::POST;
        let origin = self.origins.get(&call.url[..Position::AfterPort]);
        let (mut request, mut may_reuse) = (Box::new(self.request(*call, may_keep)?), may_keep);
        loop {
            let (stream, is_reused) = match self.origins.way_to(&origin, may_reuse).await {
                Some(Way::Kept(stream)) => (stream, true),
                Some(Way::ThroughReqwest(turn)) => match Box::pin(self.begin(&origin, &request, turn, may_keep)).await?
                {
                    Some((Begun::InReqwest(response), stream)) => {
                        return Ok((Sent::InReqwest(response, stream), origin));
                    }
                    Some((Begun::Http1(stream), _)) => (stream, false),
                    None => continue,
                },
                None => return Err(classify(&io::Error::other("the pool was closed"))),
            };
            let sending = exchange::send(stream, &request);
            let spare = is_reused.then_some(request);
            match (sending.await, spare) {
                (Ok(answering), _) => return Ok((Sent::Http1(answering, may_keep), origin)),
                (Err(error), None) => return Err(classify(&error)),
                // A kept connection may have died unseen, and all its fellows with it. That says nothing of the host.
                (Err(_), Some(spare)) => (request, may_reuse) = (spare, false),
            }
        }
    }

    /// `None` if the service has asked for the request to be sent again over HTTP/1.1.
    async fn begin(
        &self,
        origin: &Arc<Origin>,
        request: &reqwest::Request,
        turn: OwnedSemaphorePermit,
        may_keep: bool,
    ) -> Result<Option<(Begun, Counts)>, CallError> {
        let (index, on_connection) = origin.stream(usize::from(Arc::strong_count(&self.wide) > WIDE_CALLS));
        let stream = (on_connection, (index == 0).then(|| self.wide.clone()));
        let kind = match (origin.wants_http1(), may_keep && self.origins.may_pool(origin)) {
            (true, _) => Kind::Http1Only,
            (false, true) => Kind::Keeping(index),
            (false, false) => Kind::Closing,
        };
        let (names, origins, dialled) = (self.guard.names.clone(), self.origins.clone(), origin.clone());
        let on_connect = Box::new(move |about: &Connected| {
            let mut extras = http::Extensions::new();
            about.get_extras(&mut extras);
            extras.get::<HttpInfo>().inspect(|info| names.note_connected(info.remote_addr().ip()));
            if matches!(kind, Kind::Keeping(_)) && takeover::stays_with_reqwest(about) {
                origins.note_pooled(&dialled, about.is_negotiated_h2());
            }
        });
        let client = self.client(kind).map_err(|error| classify(&*error))?;
        let copy = request.try_clone().ok_or_else(|| classify(&io::Error::other("the body is a stream")))?;
        match takeover::begin(&client, copy, turn, on_connect).await {
            Err(error) if kind != Kind::Http1Only && asks_for_http1(&error) => {
                origin.note_wants_http1();
                Ok(None)
            }
            begun => Ok(Some((begun.map_err(|error| classify(&error))?, stream))),
        }
    }

    fn request(&self, mut call: Call, may_keep: bool) -> Result<reqwest::Request, CallError> {
        // A range counts coded bytes, and a part of a coded body cannot be decoded.
        if call.headers.contains_key(header::RANGE) {
            call.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        for (name, default) in
            [(header::ACCEPT, "*/*"), (header::ACCEPT_ENCODING, decode::OFFERED), (header::USER_AGENT, tls::USER_AGENT)]
        {
            call.headers.entry(name).or_insert(HeaderValue::from_static(default));
        }
        call.headers.extend(call.body.as_ref().map(|body| (header::CONTENT_LENGTH, body.len().into())));
        call.headers.extend((!may_keep).then(|| (header::CONNECTION, HeaderValue::from_static("close"))));
        let mut request = if call.url.authority().contains('@') {
            // The builder turns the URL's login into a header, at the cost of copying all the others.
            let client = self.client(Kind::Keeping(0)).map_err(|error| classify(&*error))?;
            let request = client.request(call.method, call.url).headers(call.headers).build();
            request.map_err(|error| classify(&error.without_url()))?
        } else {
            let mut request = reqwest::Request::new(call.method, call.url);
            *request.headers_mut() = call.headers;
            request
        };
        *request.body_mut() = call.body.map(Into::into);
        Ok(request)
    }
}
