//! Whose call something is, at each of the levels at which Sidefetch shares things out and lays blame.

use std::sync::Arc;

use url::Url;

use super::{app::AppId, host::authority, key::Digest, request::Request};
use crate::base::secret;

#[derive(Clone, Debug)]
pub struct Party {
    /// What a worker is shared by: the host, or for a hosted app the whole app, which could name any number of hosts.
    pub share: Arc<str>,
    /// What breakers are kept by. Apps have none in common, so one cannot cut a host off for another.
    pub host: Arc<str>,
    /// One user of that host, as far as its rate limits can tell: a credential, a login and a set of headers.
    pub caller: Digest,
}

impl Party {
    /// With no `identity` the call is anonymous, as it is after a redirect to another origin.
    pub fn new(app: AppId, url: Option<&Url>, identity: Option<&Request>) -> Self {
        let name = secret::clip(url.map_or("", authority), 260);
        let host: Arc<str> = if app.is_own() { name.into() } else { format!("{name} (app {})", app.0).into() };
        let share = if app.is_own() { host.clone() } else { format!("app {}", app.0).into() };
        Self { share, caller: Digest::of_caller(&host, identity.zip(url)), host }
    }

    pub fn caller_name(&self) -> Arc<str> {
        self.caller.to_string().into()
    }

    pub fn of(app: AppId, request: &Request) -> Self {
        Self::new(app, request.parse_url().ok().as_ref(), Some(request))
    }
}
