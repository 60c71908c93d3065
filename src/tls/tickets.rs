//! TLS sessions to resume. rustls keeps eight tickets a server and each is good once, so a burst of connections to one
//! server would mostly verify its certificates anew.

use std::collections::VecDeque;

use hashlink::LruCache;
use parking_lot::Mutex;
use rustls::{
    NamedGroup,
    client::{ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue},
    pki_types::ServerName,
};

const SERVERS: usize = 128;
const TICKETS_A_SERVER: usize = 64;

#[derive(Debug)]
pub struct Tickets {
    tickets: Mutex<LruCache<ServerName<'static>, VecDeque<Tls13ClientSessionValue>>>,
    the_rest: ClientSessionMemoryCache,
}

impl Default for Tickets {
    fn default() -> Self {
        Self { tickets: Mutex::new(LruCache::new(SERVERS)), the_rest: ClientSessionMemoryCache::new(8 * SERVERS) }
    }
}

impl ClientSessionStore for Tickets {
    fn insert_tls13_ticket(&self, server: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut servers = self.tickets.lock();
        let mut newest_first = servers.remove(&server).unwrap_or_default();
        newest_first.truncate(TICKETS_A_SERVER - 1);
        newest_first.push_front(ticket);
        servers.insert(server, newest_first);
    }

    fn take_tls13_ticket(&self, server: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.tickets.lock().get_mut(server)?.pop_front()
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
