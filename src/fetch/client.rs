//! Real calls, behind the address guard and within their deadline.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use ipnet::IpNet;
use tokio::time::timeout_at;
use url::{Host, Url};

use super::{
    body::{self, Terms},
    call::{Answer, Blame, Call, CallError, Web},
    dns::{Guard, Names},
    errors::classify,
    origins::Origin,
    pool::{Pool, Sent},
};
use crate::{protocol::record::Code, resources::ledger::Ledger};

#[derive(Clone)]
pub struct Settings {
    pub allowed_networks: Vec<IpNet>,
    pub nameservers: Vec<SocketAddr>,
    pub proxy: Option<Url>,
    pub max_response: usize,
    pub ledger: Arc<Ledger>,
    /// Most connections that may lie idle.
    pub kept_connections: usize,
    pub lookups: usize,
}

pub struct Client {
    settings: Settings,
    usual: Pool,
    public_only: Pool,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let names = Arc::new(Names::new(&settings.nameservers, settings.lookups)?);
        let pool = |allowed: &[IpNet]| {
            Pool::new(
                Guard { names: names.clone(), allowed: allowed.into() },
                settings.proxy.clone(),
                settings.kept_connections / 2,
            )
        };
        Ok(Self { usual: pool(&settings.allowed_networks)?, public_only: pool(&[])?, settings })
    }

    async fn send(&self, pool: &Pool, call: Box<Call>) -> Result<(Sent, Arc<Origin>), CallError> {
        // A literal never reaches the resolver, and behind a proxy nor does a name.
        match call.url.host() {
            Some(Host::Ipv4(address)) => pool.guard.check(address.into()).map_err(|blocked| classify(&blocked))?,
            Some(Host::Ipv6(address)) => pool.guard.check(address.into()).map_err(|blocked| classify(&blocked))?,
            Some(Host::Domain(name)) if self.settings.proxy.is_some() => {
                pool.guard.check_name(name).boxed().await.map_err(|error| classify(&*error))?;
            }
            _ => {}
        }
        pool.send(call).await
    }

    async fn read(&self, pool: &Pool, (sent, origin): (Sent, Arc<Origin>), terms: Terms) -> Result<Answer, CallError> {
        let ledger = &self.settings.ledger;
        match sent {
            Sent::InReqwest(response, _stream) => body::read(http::Response::from(*response), terms, ledger).await,
            Sent::Http1(answering, may_keep) => {
                let received = answering.receive(|response| body::read(response, terms, ledger)).await;
                let (answer, stream) = received.map_err(|error| classify(&error))?;
                stream.into_iter().filter(|_| may_keep).for_each(|stream| pool.origins.keep(&origin, stream));
                answer
            }
        }
    }
}

impl Web for Client {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, CallError>> {
        let has_body = call.method != http::Method::HEAD;
        let terms =
            Terms { keep: call.max_bytes, refuse_over: self.settings.max_response, has_body, owner: call.owner };
        let pool = if call.public_only { &self.public_only } else { &self.usual };
        let (deadline, call) = (call.deadline, Box::new(call));
        async move {
            let silent = |_| Blame::Caller.of(Code::Timeout.because("The service did not answer in time"));
            let sent = timeout_at(deadline, self.send(pool, call)).await.map_err(silent)??;
            // Boxed, so that a call that waits does not yet pay for a reader's state.
            timeout_at(deadline, self.read(pool, sent, terms).boxed())
                .await
                .map_err(|_| Blame::Nobody.of(Code::Timeout.because("The service did not finish its answer in time")))?
        }
        .boxed()
    }
}
