//! A request as a worker holds it: what to fetch, and who waits for it.

use std::sync::Arc;

use url::Url;

use super::window::Seat;
use crate::{
    backend::queue::Delivery,
    base::secret,
    fetch::authority,
    protocol::{
        app::{AppId, Grant},
        channel::Channel,
        key::Digest,
        request::{Ask, Request},
    },
};

/// What every request with one key has in common.
pub struct Job {
    pub digest: Digest,
    pub request: Request,
    pub grant: Option<Arc<Grant>>,
    pub url: Result<Url, url::ParseError>,
    pub host: Arc<str>,
    /// Whose share of the window it takes.
    pub share: Arc<str>,
}

pub struct Waiter {
    pub delivery: Delivery,
    pub channel: Option<Channel>,
    pub ask: Ask,
    pub role: Role,
}

pub enum Role {
    /// It started the flight, whose slot covers it.
    Leader,
    Seated {
        _seat: Seat,
    },
    /// A follower with no seat, which is parked unless the flight ends soon.
    Standing,
}

impl Job {
    pub fn new(digest: Digest, request: Request, grant: Option<Arc<Grant>>) -> Self {
        let url = Url::parse(&request.url);
        let app = grant.as_ref().map_or(AppId::OWN, |grant| grant.app);
        let host = host_name(app, url.as_ref().ok());
        Self { share: share_name(app, &host), host, digest, request, grant, url }
    }

    pub fn app(&self) -> AppId {
        self.grant.as_ref().map_or(AppId::OWN, |grant| grant.app)
    }

    /// Whom a pause that the job's own host asks for applies to.
    pub fn caller(&self) -> Digest {
        Digest::of_caller(&self.host, self.url.as_ref().ok().map(|url| (&self.request, url)))
    }

    /// Fit for a log.
    pub fn bare_url(&self) -> String {
        self.url.as_ref().map(|url| secret::clip(&secret::bare_url(url), 300).to_owned()).unwrap_or_default()
    }
}

/// What breakers and pauses are kept by. Apps share none, so one cannot cut a host off for another.
pub fn host_name(app: AppId, url: Option<&Url>) -> Arc<str> {
    let host = secret::clip(url.map_or("", authority), 260);
    if app.is_own() { host.into() } else { format!("{host} (app {})", app.0).into() }
}

/// What the window is shared by. A hosted app has one share for all its hosts, or it could take the whole window by
/// naming many.
pub fn share_name(app: AppId, host: &Arc<str>) -> Arc<str> {
    if app.is_own() { host.clone() } else { format!("app {}", app.0).into() }
}
