//! Whether a service that we depend on is answering.

use std::{fmt::Display, time::Duration};

use tokio::sync::watch;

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

/// Jittered waits between tries, from 50 ms up to 2 s.
#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        let longest = (100 << self.tries).min(2000);
        self.tries = (self.tries + 1).min(5);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
    }
}

/// The innermost cause of an error. reqwest's outer ones print the whole URL.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    causes(error).last().unwrap_or(error)
}

/// Like following `source`, but it also looks inside `io::Error`, whose `source` skips what it wraps.
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => error.source(),
        }
    })
}
