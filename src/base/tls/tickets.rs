//! TLS sessions to resume. rustls keeps eight tickets a server and each is good once, so a burst of connections to one
//! server would mostly verify its certificates anew.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use rustls::{
    NamedGroup,
    client::{ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue},
    pki_types::ServerName,
};

/// Over all servers, since each holds a copy of a certificate chain, which may be 64 KiB.
const MAX_TICKETS: usize = 512;

pub static TICKETS: LazyLock<Arc<Tickets>> = LazyLock::new(|| {
    Arc::new(Tickets { newest_first: Mutex::default(), the_rest: ClientSessionMemoryCache::new(1024) })
});

#[derive(Debug)]
pub struct Tickets {
    newest_first: Mutex<VecDeque<(ServerName<'static>, Tls13ClientSessionValue)>>,
    the_rest: ClientSessionMemoryCache,
}

impl ClientSessionStore for Tickets {
    fn insert_tls13_ticket(&self, server: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut tickets = self.newest_first.lock();
        tickets.truncate(MAX_TICKETS - 1);
        tickets.push_front((server, ticket));
    }

    fn take_tls13_ticket(&self, server: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut tickets = self.newest_first.lock();
        let index = tickets.iter().position(|(issuer, _)| issuer == server)?;
        tickets.remove(index).map(|(_, ticket)| ticket)
    }

    fn set_kx_hint(&self, server: ServerName<'static>, group: NamedGroup) {
        self.the_rest.set_kx_hint(server, group);
    }

    fn kx_hint(&self, server: &ServerName<'_>) -> Option<NamedGroup> {
        self.the_rest.kx_hint(server)
    }

    fn set_tls12_session(&self, server: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.the_rest.set_tls12_session(server, session);
    }

    fn tls12_session(&self, server: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.the_rest.tls12_session(server)
    }

    fn remove_tls12_session(&self, server: &ServerName<'static>) {
        self.the_rest.remove_tls12_session(server);
    }
}
