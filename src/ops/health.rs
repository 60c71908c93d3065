//! Whether a service that we depend on is answering.

use std::fmt::Display;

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
