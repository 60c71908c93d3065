//! Keeping idle connections within a bound over all origins.
//!
//! An origin's pool holds no more connections than it has had calls at once. While those peaks add up
//! to the limit, a call that would raise one is told not to keep its connection.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{dial::Dials, idle::IDLE_TIMEOUT};

pub struct Origins {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The least recently used first.
    origins: LinkedHashMap<Arc<str>, Origin>,
    peaks: usize,
}

struct Origin {
    /// Each pooled call holds a clone, so its count is the calls under way.
    calls: Arc<()>,
    dials: Arc<Dials>,
    peak: usize,
    used_at: Instant,
}

impl Origins {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    /// A token to hold until the call ends, and the origin's dials. `None` if the connection must not be kept.
    pub fn enter(&self, name: &str) -> Option<(Arc<()>, Arc<Dials>)> {
        let (State { origins, peaks }, now) = (&mut *self.state.lock(), Instant::now());
        // A call may take as long again before its connection begins to idle.
        while let Some((_, oldest)) = origins.front()
            && now - oldest.used_at > 3 * IDLE_TIMEOUT
        {
            *peaks -= oldest.peak;
            origins.pop_front();
        }
        if origins.to_back(name).is_none() && *peaks < self.limit {
            origins.insert(name.into(), Origin { calls: Arc::default(), dials: Arc::default(), peak: 0, used_at: now });
        }
        let origin = origins.get_mut(name)?;
        origin.used_at = now;
        if Arc::strong_count(&origin.calls) > origin.peak {
            if *peaks >= self.limit {
                return None;
            }
            (origin.peak, *peaks) = (origin.peak + 1, *peaks + 1);
        }
        Some((origin.calls.clone(), origin.dials.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_only_connections_that_are_already_kept_are_used_again() {
        let origins = Origins::new(3);
        drop([origins.enter("a").unwrap(), origins.enter("a").unwrap(), origins.enter("b").unwrap()]);
        assert!(origins.enter("c").is_none());
        let calls = [origins.enter("a"), origins.enter("a"), origins.enter("a")];
        assert_eq!(calls.map(|call| call.is_some()), [true, true, false]);
        tokio::time::advance(4 * IDLE_TIMEOUT).await;
        assert!(origins.enter("c").is_some());
    }
}
