//! What every request with one key has in common.

use std::sync::Arc;

use url::Url;

use crate::{
    base::secret,
    protocol::{
        app::{AppId, Grant},
        key::Digest,
        party::Party,
        request::Request,
    },
};

pub struct Job {
    pub digest: Digest,
    pub request: Request,
    pub grant: Option<Arc<Grant>>,
    pub url: Result<Url, url::ParseError>,
    pub party: Party,
    /// Of its message.
    pub size: usize,
    /// Another worker may have died with it.
    pub is_redelivered: bool,
}

impl Job {
    pub fn app(&self) -> AppId {
        self.grant.as_ref().map_or(AppId::OWN, |grant| grant.app)
    }

    /// Fit for a log.
    pub fn bare_url(&self) -> String {
        self.url.as_ref().map(|url| secret::clip(&secret::bare_url(url), 300).to_owned()).unwrap_or_default()
    }
}
