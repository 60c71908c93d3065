//! Whether a service that we depend on is answering.

use std::{
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::sync::watch;

use crate::base::clock::{self, Millis};

/// Logs an outage when it starts and when it ends, not on every try.
pub struct Health {
    service: Option<String>,
    /// `None` until the first try has ended.
    up: watch::Sender<Option<bool>>,
}

impl Health {
    pub fn new(service: impl Into<String>) -> Self {
        Self { service: Some(service.into()), ..Self::quiet() }
    }

    /// For something whose outage is already in the log under another name.
    pub fn quiet() -> Self {
        Self { service: None, up: watch::Sender::new(None) }
    }

    pub fn is_up(&self) -> bool {
        *self.up.borrow() == Some(true)
    }

    pub fn is_down(&self) -> bool {
        *self.up.borrow() == Some(false)
    }

    pub fn set_up(&self) {
        if !self.is_up()
            && self.up.send_replace(Some(true)) == Some(false)
            && let Some(service) = &self.service
        {
            tracing::info!(service, "answering again");
        }
    }

    pub fn set_down(&self, cause: impl Display) {
        if self.up.send_replace(Some(false)) != Some(false)
            && let Some(service) = &self.service
        {
            tracing::warn!(service, cause = format!("{cause:#}"), "not answering; will keep trying");
        }
    }

    pub async fn until(&self, up: bool) {
        let _ = self.up.subscribe().wait_for(|state| *state == Some(up)).await;
    }
}

/// Keeps a warning that every request could cause to one line in ten seconds.
pub struct Seldom(AtomicU64);

impl Seldom {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn is_due(&self) -> bool {
        let now = clock::now();
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| (now.abs_diff(last) >= 10_000).then_some(now))
            .is_ok()
    }
}

/// Warns if a time that another machine wrote, in a field called `field`, has not yet come here.
pub fn check_clock(field: &str, time: Millis) {
    static WARNING: Seldom = Seldom::new();
    let ahead_ms = time.saturating_sub(clock::now());
    if ahead_ms > clock::SKEW && WARNING.is_due() {
        tracing::warn!(
            field,
            ahead_ms,
            "a time is in the future: another machine's clock is ahead, or this one's is behind"
        );
    }
}
