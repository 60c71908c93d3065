//! Hints through the HTTP API of Pusher, or of a server like it.

use std::{str::FromStr, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use url::Url;

use super::outlet::{Outlet, Refused};
use crate::{
    base::{clock, errors::root_cause, secret, tls},
    protocol::{
        event::{Event, HINT_DATA, HINT_NAME},
        pusher::signature,
    },
};

const REASON_BYTES: usize = 300;

#[derive(Clone)]
pub struct Account {
    /// `…/apps/ID/events`: the one route that every Pusher-like server has.
    pub events: Url,
    pub key: String,
    pub secret: String,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as https://KEY:SECRET@host/apps/ID";
        let url: Url = text.parse().map_err(|_| FORM)?;
        let names_app = url.path().trim_end_matches('/').rsplit('/').nth(1) == Some("apps");
        if !matches!(url.scheme(), "http" | "https") || url.username().is_empty() || !names_app {
            return Err(FORM);
        }
        Ok(Self {
            events: format!("{}/events", secret::bare_url(&url).trim_end_matches('/')).parse().map_err(|_| FORM)?,
            key: secret::unescape(url.username()),
            secret: secret::unescape(url.password().ok_or(FORM)?),
        })
    }
}

pub struct PusherApi {
    account: Account,
    client: reqwest::Client,
}

impl PusherApi {
    pub fn new(account: Account) -> Result<Self> {
        Ok(Self { account, client: tls::http_client()?.timeout(Duration::from_secs(3)).build()? })
    }

    async fn trigger(&self, hints: &[Event]) -> Result<()> {
        let channels: Vec<_> = hints.iter().map(|hint| &hint.channel).collect();
        let body = format!(
            r#"{{"name":"{HINT_NAME}","data":"{HINT_DATA}","channels":{}}}"#,
            serde_json::to_string(&channels)?
        );
        let Account { events, key, secret } = &self.account;
        let mut url = events.clone();
        url.set_query(Some(&signature::signed_query(key, secret, events.path(), body.as_bytes(), clock::now() / 1000)));
        let sent = self.client.post(url).header("content-type", "application/json").body(body).send().await;
        let mut response = sent.map_err(|error| anyhow!(root_cause(&error.without_url()).to_string()))?;
        // Read to the end, or the connection is not used again.
        let mut reason = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await {
            reason.extend(chunk.iter().take(REASON_BYTES - reason.len()));
        }
        // It may quote our signed query.
        let reason = String::from_utf8_lossy(&reason);
        let said =
            |status| format!("it answered {status}: {}", reason.split("auth_key=").next().unwrap_or_default().trim());
        match response.status().as_u16() {
            200..300 => Ok(()),
            // Its reason would quote the signed query.
            401 => Err(anyhow!("it answered 401: the key or secret is wrong, or this machine's clock is")),
            404 => Err(anyhow!("it answered 404: it knows no such app id")),
            status @ (400 | 413 | 422) => Err(Refused(said(status)).into()),
            status => Err(anyhow!(said(status))),
        }
    }
}

impl Outlet for PusherApi {
    fn send<'a>(&'a self, events: &'a [Event]) -> BoxFuture<'a, Result<()>> {
        self.trigger(events).boxed()
    }

    fn name(&self) -> &'static str {
        "the Pusher API"
    }
}
