//! Names to addresses, cached, and the guard that every address passes before it is dialled.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use hashlink::LruCache;
use ipnet::IpNet;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::{sync::Semaphore, time::Instant};
use tower::BoxError;

use crate::policy::address;

/// The system's resolver does not tell a record's own lifetime.
const FOUND_FOR: Duration = Duration::from_secs(30);
const FAILED_FOR: Duration = Duration::from_secs(2);
const NAMES_KEPT: usize = 10_000;
/// Each takes a thread.
pub const LOOKUPS_AT_ONCE: usize = 64;

type Addresses = Result<Arc<[IpAddr]>, String>;
type Lookup = Shared<BoxFuture<'static, (Addresses, Instant)>>;

/// One lookup a name at a time, so a slow name costs one thread however many want it.
pub struct Names {
    lookups: Mutex<LruCache<String, Lookup>>,
    threads: Arc<Semaphore>,
    look_up: fn(String) -> BoxFuture<'static, Addresses>,
}

impl Default for Names {
    fn default() -> Self {
        let look_up = |name: String| {
            async move {
                Ok(tokio::net::lookup_host((name, 0))
                    .await
                    .map_err(|error| error.to_string())?
                    .map(|found| found.ip())
                    .collect())
            }
            .boxed()
        };
        Self {
            lookups: Mutex::new(LruCache::new(NAMES_KEPT)),
            threads: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)),
            look_up,
        }
    }
}

impl Names {
    fn addresses(&self, name: String) -> impl Future<Output = Addresses> + use<> {
        let mut lookups = self.lookups.lock();
        let current =
            lookups.get(&name).filter(|lookup| lookup.peek().is_none_or(|(_, until)| Instant::now() < *until)).cloned();
        let lookup = current.unwrap_or_else(|| {
            let (threads, looking) = (self.threads.clone(), (self.look_up)(name.clone()));
            // A task, so that the thread is counted until it ends, even if every caller has left.
            let task = tokio::spawn(async move {
                let _thread = threads.acquire().await;
                let found = looking.await;
                let until = Instant::now() + if found.is_ok() { FOUND_FOR } else { FAILED_FOR };
                (found, until)
            });
            let lookup = task
                .map(|ended| ended.unwrap_or_else(|error| (Err(error.to_string()), Instant::now())))
                .boxed()
                .shared();
            tokio::spawn(lookup.clone());
            lookups.insert(name, lookup.clone());
            lookup
        });
        lookup.map(|(addresses, _)| addresses)
    }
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
    pub async fn check_name(&self, name: String) -> Result<(), BoxError> {
        Ok(self.names.addresses(name).await?.iter().try_for_each(|address| self.check(*address))?)
    }
}

/// reqwest dials only what this gives it, so the address checked is the address dialled.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let (guard, lookup) = (self.clone(), self.names.addresses(name.as_str().into()));
        Box::pin(async move {
            let found = lookup.await?;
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_name_is_looked_up_once_and_delays_no_other() {
        static LOOKUPS: AtomicU8 = AtomicU8::new(0);
        let look_up = |name: String| {
            async move {
                let count = LOOKUPS.fetch_add(1, Ordering::Relaxed) + 1;
                tokio::time::sleep(Duration::from_secs(if name == "slow" { 20 } else { 0 })).await;
                Ok([IpAddr::from([192, 0, 2, count])].into())
            }
            .boxed()
        };
        let (names, began) = (Names { look_up, ..Names::default() }, Instant::now());
        let slow = join_all((0..500).map(|_| names.addresses("slow".into())));
        let quick = names.addresses("quick".into()).await;
        assert!(began.elapsed() < Duration::from_secs(1));
        assert!(slow.await.iter().all(Result::is_ok));
        assert_eq!(names.addresses("quick".into()).await, quick);
        assert_eq!(LOOKUPS.load(Ordering::Relaxed), 2);
        tokio::time::sleep(FOUND_FOR).await;
        assert_ne!(names.addresses("quick".into()).await, quick);
    }
}
