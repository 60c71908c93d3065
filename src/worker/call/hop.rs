//! What is sent on the first call and on each redirect.

use std::{borrow::Cow, collections::HashMap};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tokio::time::Instant;
use url::Url;

use super::cookies::Cookies;
use crate::{
    base::secret,
    fetch::{
        call::{Answer, Call},
        credentials::{credential::Credential, redact::Secrets},
    },
    protocol::{
        party::Party,
        record::{Code, Failure, Head, State},
    },
    worker::flight::job::Job,
};

/// The only headers of the caller's that another origin sees.
const HARMLESS: [&str; 5] = ["accept", "accept-language", "user-agent", "range", "if-range"];
/// These describe the connection. A caller that set them could smuggle in a second request.
const OURS_TO_SET: [&str; 8] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "keep-alive", "proxy-authorization"];

pub struct Hop<'a> {
    job: &'a Job,
    pub url: Cow<'a, Url>,
    pub party: Cow<'a, Party>,
    pub credential: Option<&'a Credential>,
    /// False once a redirect has turned a POST into a GET.
    keeps_method: bool,
    /// False for good once a redirect has left the first origin.
    is_home: bool,
    cookies: Option<Box<Cookies>>,
}

impl<'a> Hop<'a> {
    pub fn first(job: &'a Job, credentials: &'a HashMap<String, Credential>) -> Result<Self, Failure> {
        let url = job.url.as_ref().map_err(|error| invalid(format!("The URL is not valid: {error}")))?;
        check_target(job, url, Code::InvalidRequest)?;
        let credential = job.request.credential.as_ref().map(|name| {
            let known = credentials.get(name).filter(|credential| credential.apps.contains(&job.app()));
            // Not quoted, since someone will put the secret itself here.
            let known = known
                .ok_or_else(|| invalid("The worker's configuration has no such credential for this app".into()))?;
            if known.origins.contains(&url.origin()) {
                Ok(known)
            } else {
                Err(invalid(format!("The credential `{name}` is not for this origin")))
            }
        });
        Ok(Self {
            job,
            url: Cow::Borrowed(url),
            party: Cow::Borrowed(&job.party),
            credential: credential.transpose()?,
            keeps_method: true,
            is_home: true,
            cookies: None,
        })
    }

    /// `secrets` are taken out of a URL that leaves the origin. On it they stay, or the URL would be another.
    pub fn follow(mut self, redirect: &Answer, secrets: &Secrets) -> Result<Self, Failure> {
        let location = redirect.headers.get(header::LOCATION).map(HeaderValue::as_bytes).unwrap_or_default();
        let mut url = self.resolve(location)?;
        let is_same_origin = url.origin() == self.url.origin();
        if !is_same_origin {
            url = self.resolve(secrets.redact_text(url.as_str(), false).as_bytes())?;
        } else if url.username().is_empty() && url.password().is_none() {
            let _ = (url.set_username(self.url.username()), url.set_password(self.url.password()));
        }
        check_target(self.job, &url, Code::Blocked)?;
        let request = &self.job.request;
        let keeps_method = self.keeps_method && (request.method != Method::POST || redirect.status >= 307);
        let is_home = self.is_home && is_same_origin;
        if !is_home && keeps_method && request.method == Method::POST && request.body.is_some() {
            return Err(Code::Blocked.because("The service redirected the request's body to another origin"));
        }
        if redirect.headers.contains_key(header::SET_COOKIE) {
            self.cookies.get_or_insert_default().keep(&redirect.headers, &self.url);
        }
        let party = if is_home { self.party } else { Cow::Owned(Party::new(self.job.app(), Some(&url), None)) };
        let credential = self.credential.filter(|_| is_home);
        Ok(Self { url: Cow::Owned(url), party, credential, keeps_method, is_home, ..self })
    }

    /// Bytes outside ASCII are escaped as they are, as browsers do, since they need not be UTF-8.
    fn resolve(&self, location: &[u8]) -> Result<Url, Failure> {
        let escaped = || percent_encoding::percent_encode(location, percent_encoding::CONTROLS).into();
        self.url.join(&str::from_utf8(location).map_or_else(|_| escaped(), Cow::Borrowed)).map_err(|error| {
            Code::BadResponse.because(format!("The service redirected to a URL that is not valid: {error}"))
        })
    }

    pub fn is_redirected(&self) -> bool {
        matches!(self.url, Cow::Owned(_))
    }

    /// The headers that ask whether `previous` still holds, if it came from here.
    pub fn validators(&self, previous: Option<&Head>) -> HeaderMap {
        let asks_itself = self.job.request.is_conditional();
        let Some(previous) = previous
            .filter(|head| head.state == State::Ready && self.job.request.method != Method::POST && !asks_itself)
        else {
            return HeaderMap::new();
        };
        // A record does not keep a redirect's query, so with one we cannot tell that the URL is the same.
        let is_same_url = match &previous.url {
            Some(url) => self.is_redirected() && self.url.query().is_none() && *url == secret::bare_url(&self.url),
            None => !self.is_redirected(),
        };
        let pairs = [(header::IF_NONE_MATCH, "etag"), (header::IF_MODIFIED_SINCE, "last-modified")];
        pairs
            .into_iter()
            .filter(|_| is_same_url)
            .filter_map(|(asks, about)| Some((asks, previous.header(about)?.parse().ok()?)))
            .collect()
    }

    /// Called last, since a credential may have a cookie too.
    pub fn add_cookies(&self, call: &mut Call) {
        self.cookies.iter().for_each(|cookies| cookies.add_to(&mut call.headers, &self.url));
    }

    pub fn call(&self, mut headers: HeaderMap, deadline: Instant) -> Result<Call, Failure> {
        let Job { request, grant, .. } = self.job;
        for (name, value) in &request.headers {
            let name = HeaderName::try_from(name).map_err(|_| invalid("A header's name is not valid".into()))?;
            let value = HeaderValue::try_from(value.trim()).map_err(|_| {
                invalid(format!("The value of the header `{name}` has a line break or control character"))
            })?;
            if OURS_TO_SET.contains(&name.as_str()) {
                return Err(invalid(format!("A request may not set the header `{name}`")));
            }
            if (self.is_home || HARMLESS.contains(&name.as_str()))
                && (self.keeps_method || name != header::CONTENT_TYPE)
            {
                headers.insert(name, value);
            }
        }
        let method = if self.keeps_method { request.method.clone() } else { Method::GET };
        // Some servers refuse a POST that states no length.
        let body = request
            .body
            .clone()
            .filter(|_| self.keeps_method && self.is_home)
            .or_else(|| (method == Method::POST).then(String::new));
        let public_only = request.public_only || grant.as_ref().is_some_and(|grant| !grant.private_networks);
        Ok(Call {
            method,
            url: self.url.clone().into_owned(),
            headers,
            body: body.map(Into::into),
            public_only,
            max_bytes: request.max_bytes,
            deadline,
            owner: self.party.caller.short(),
        })
    }
}

fn check_target(job: &Job, url: &Url, bad_scheme: Code) -> Result<(), Failure> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(bad_scheme.because("Only http and https URLs are fetched"));
    }
    match &job.grant {
        Some(grant) if !grant.allows_host(url.host_str().unwrap_or_default()) => {
            Err(Code::Blocked.because("The host is not among this app's allowed hosts"))
        }
        _ => Ok(()),
    }
}

fn invalid(message: String) -> Failure {
    Code::InvalidRequest.because(message)
}
