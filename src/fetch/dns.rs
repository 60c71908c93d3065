//! Names to addresses, and the guard that every address passes before it is dialled.
//!
//! The system's resolver takes a thread a lookup and cannot be cancelled, so a few dozen slow names would hold up all
//! the rest. This one reads the same two files, /etc/hosts and /etc/resolv.conf, and waits on sockets.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hashlink::{LinkedHashMap, LruCache};
use hickory_resolver::{
    Hosts, TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig},
    net::runtime::TokioRuntimeProvider,
    proto::{
        op::Query,
        rr::{self, RecordType},
    },
    system_conf::read_system_conf,
};
use ipnet::IpNet;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use tower::BoxError;

use crate::policy::address;

const KEPT: usize = 10_000;
/// So long after it began, a lookup gives way to a name's first lookup.
const SLOW: Duration = Duration::from_millis(400);
/// And only after this to a name that has given way before, or a crowd of those would leave no place for new names.
const VERY_SLOW: Duration = Duration::from_secs(2);

type Places = LinkedHashMap<u64, (Instant, oneshot::Sender<()>)>;

pub struct Names {
    hosts: Hosts,
    resolver: TokioResolver,
    /// The oldest first. Dropping a sender gives its lookup up.
    lookups: Mutex<(u64, Places)>,
    most_lookups: usize,
    /// Addresses that have taken a connection, which are tried before their name's others.
    proven: Mutex<LruCache<IpAddr, ()>>,
}

struct UnderWay<'a>(&'a Names, u64);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.lookups.lock().1.remove(&self.1);
    }
}

impl Names {
    /// With no `nameservers`, the system's.
    pub fn new(nameservers: &[SocketAddr], most_lookups: usize) -> anyhow::Result<Self> {
        let only = |addresses: &[SocketAddr]| {
            (ResolverConfig::from_name_servers(addresses.iter().map(nameserver).collect()), Default::default())
        };
        let (config, mut options) = match nameservers {
            // resolv.conf(5): with none listed, the local machine's is used.
            [] => read_system_conf().unwrap_or_else(|_| only(&[(Ipv4Addr::LOCALHOST, 53).into()])),
            _ => only(nameservers),
        };
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = KEPT as u64;
        (options.positive_min_ttl, options.positive_max_ttl) =
            (Some(Duration::from_secs(5)), Some(Duration::from_secs(300)));
        options.negative_max_ttl = Some(Duration::from_secs(2));
        Ok(Self {
            hosts: Hosts::from_system().unwrap_or_default(),
            resolver: TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options)
                .build()?,
            lookups: Mutex::default(),
            most_lookups,
            proven: Mutex::new(LruCache::new(KEPT)),
        })
    }

    pub fn note_connected(&self, address: IpAddr) {
        self.proven.lock().insert(address, ());
    }

    async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, BoxError> {
        let name = rr::Name::from_ascii(name)?;
        // The resolver would ask a nameserver for whichever family the file does not list.
        let listed = [RecordType::A, RecordType::AAAA]
            .map(|kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let mut found: Vec<_> = listed
            .iter()
            .flatten()
            .flat_map(|lookup| lookup.answers())
            .filter_map(|record| record.data.ip_addr())
            .collect();
        if found.is_empty() {
            found = Box::pin(self.look_up(name)).await?;
        }
        let proven = self.proven.lock();
        found.sort_by_key(|address| !proven.contains_key(address));
        Ok(found)
    }

    /// At the limit a lookup waits for a place. A slow one gives up its own, and asks again later.
    async fn look_up(&self, name: rr::Name) -> Result<Vec<IpAddr>, BoxError> {
        let (began, mut patience) = (Instant::now(), SLOW);
        loop {
            if let Some((_under_way, given_up)) = self.take_place(patience) {
                tokio::select! {
                    found = self.resolver.lookup_ip(name.clone()) => return match found {
                        Ok(found) => Ok(found.iter().collect()),
                        Err(error) if error.is_no_records_found() => Err("its name has no address".into()),
                        Err(error) => Err(format!("its name could not be looked up: {error}").into()),
                    },
                    _ = given_up => patience = VERY_SLOW,
                }
            }
            // Those that have waited longer try less often, so a newcomer is not kept behind a crowd of slow names.
            sleep(Duration::from_millis(2) + began.elapsed().mul_f64(fastrand::f64() / 2.0)).await;
        }
    }

    fn take_place(&self, patience: Duration) -> Option<(UnderWay<'_>, oneshot::Receiver<()>)> {
        let (count, under_way) = &mut *self.lookups.lock();
        if under_way.len() >= self.most_lookups {
            under_way.front().filter(|(_, (began, _))| began.elapsed() >= patience)?;
            under_way.pop_front();
        }
        let (sender, given_up) = oneshot::channel();
        *count += 1;
        under_way.insert(*count, (Instant::now(), sender));
        Some((UnderWay(self, *count), given_up))
    }
}

fn nameserver(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

#[derive(Debug, thiserror::Error)]
#[error("The address is not public ({0}), and SIDEFETCH_ALLOW_NETWORKS does not open it to this request")]
pub struct Blocked(&'static str);

#[derive(Clone)]
pub struct Guard {
    pub names: Arc<Names>,
    pub allowed: Arc<[IpNet]>,
}

impl Guard {
    pub fn check(&self, address: IpAddr) -> Result<(), Blocked> {
        address::check(address, &self.allowed).map_err(Blocked)
    }

    /// For a proxy, which chooses among a name's addresses itself: all must pass.
    pub async fn check_name(&self, name: &str) -> Result<(), BoxError> {
        Ok(self.names.addresses(name).await?.iter().try_for_each(|address| self.check(*address))?)
    }
}

/// reqwest dials only what this gives it, so the address checked is the address dialled.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found = guard.names.addresses(name.as_str()).await?;
            let open: Vec<_> = found
                .iter()
                .filter(|address| guard.check(**address).is_ok())
                .map(|address| SocketAddr::new(*address, 0))
                .collect();
            if let ([], [refused, ..]) = (&open[..], &found[..]) {
                guard.check(*refused)?;
            }
            Ok(Box::new(open.into_iter()) as Addrs)
        })
    }
}
