//! Sharing out the process's file descriptors, so that no part can leave another without.

use crate::policy::admission::{MIN_CONCURRENCY, most_calls};

/// For RabbitMQ, memcached, Pusher and the like.
const SERVICES: usize = 128;
/// A lookup asks for two kinds of address, and asks again on a new socket while it waits.
const SOCKETS_A_LOOKUP: usize = 6;
const USUAL_LOOKUPS: usize = 512;
/// At about 4 KiB each, these fit a 512 MB dyno with room to spare.
const USUAL_SOCKETS: usize = 50_000;
const USUAL_KEPT_CONNECTIONS: usize = 8192;

#[derive(Debug, Default)]
pub struct Descriptors {
    pub concurrency: usize,
    pub calls: usize,
    pub lookups: usize,
    pub kept_connections: usize,
    pub sockets: usize,
    /// More than `sockets`, so that publishing works when they are all taken.
    pub inbound: usize,
}

impl Descriptors {
    /// `concurrency` is `None` without a worker, and `sockets` without a gateway.
    pub fn share(limit: usize, concurrency: Option<usize>, sockets: Option<Option<usize>>) -> Self {
        let mut left = limit.saturating_sub(SERVICES.min(limit / 4));
        let mut shares = Self { inbound: 16, ..Self::default() };
        if let Some(wanted) = concurrency {
            let for_worker = if sockets.is_some() { left / 2 } else { left };
            shares.concurrency = wanted.min(for_worker * 2 / 3).max(MIN_CONCURRENCY);
            shares.calls = most_calls(shares.concurrency).min(for_worker * 2 / 3).max(shares.concurrency);
            let spare = for_worker.saturating_sub(shares.calls);
            shares.lookups = (spare / 3 / SOCKETS_A_LOOKUP).clamp(1, USUAL_LOOKUPS);
            shares.kept_connections =
                spare.saturating_sub(shares.lookups * SOCKETS_A_LOOKUP).min(USUAL_KEPT_CONNECTIONS.max(2 * wanted));
            left = left.saturating_sub(shares.of_worker());
        }
        if let Some(wanted) = sockets {
            let for_calls = (left / 8).clamp(1, 4096);
            shares.sockets = wanted.unwrap_or(USUAL_SOCKETS).min(left.saturating_sub(for_calls));
            shares.inbound = shares.sockets + for_calls;
        }
        shares
    }

    fn of_worker(&self) -> usize {
        self.calls + self.lookups * SOCKETS_A_LOOKUP + self.kept_connections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_never_pass_the_limit() {
        crate::checks::support::for_each_seed(2000, |random| {
            let limit = random.usize(128..100_000);
            let shares = Descriptors::share(
                limit,
                random.bool().then(|| random.usize(10..60_000)),
                random.bool().then_some(None),
            );
            assert!(shares.of_worker() + shares.inbound < limit, "{shares:?}");
            assert!(shares.inbound > shares.sockets);
        });
    }
}
