//! Whether a service that we depend on is answering.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use tokio::sync::watch;

use crate::base::clock::{self, Millis};

/// Logs an outage when it starts and when it ends, not on every try.
pub struct Health {
    service: Option<String>,
    /// `None` until the first try has ended.
    up: watch::Sender<Option<bool>>,
    lacks_room: AtomicBool,
}

impl Health {
    pub fn new(service: impl Into<String>) -> Self {
        Self { service: Some(service.into()), ..Self::quiet() }
    }

    /// For something whose outage is already in the log under another name.
    pub fn quiet() -> Self {
        Self { service: None, up: watch::Sender::new(None), lacks_room: false.into() }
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

    /// Whether it is down for want of memory or disk.
    pub fn is_full(&self) -> bool {
        self.is_down() && self.lacks_room.load(Ordering::Relaxed)
    }

    pub fn set_down(&self, cause: impl Display) {
        self.set_down_or_full(cause, false);
    }

    pub fn set_down_or_full(&self, cause: impl Display, is_full: bool) {
        self.lacks_room.store(is_full, Ordering::Relaxed);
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
