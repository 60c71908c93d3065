//! OAuth 2 client credentials: one refresh at a time, and before the token runs out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::prelude::*;
use http::{HeaderMap, HeaderValue, Method, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::{Url, form_urlencoded};

use super::redact::Secrets;
use crate::{
    base::secret,
    fetch::call::{Call, Web},
    protocol::{
        key::Digest,
        record::{Code, Failure},
    },
};

const USUAL_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: f64 = 30.0 * 86_400.0;
/// For this long a failed refresh is given to every request, and not tried again by each.
const REST: Duration = Duration::from_secs(1);
/// So that a refresh which hangs while the old token still works leaves its request time to use that.
const EARLY_REFRESH: Duration = Duration::from_secs(5);

/// Where the client's id and secret go. Every server must take `Basic`, but some take only `Body`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

pub struct OAuth {
    token_url: Url,
    headers: HeaderMap,
    form: bytes::Bytes,
    secrets: Secrets,
    token: Mutex<Option<Token>>,
    /// Held during a refresh. It keeps how the last one failed.
    refreshing: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

#[derive(Clone)]
struct Token {
    value: Arc<str>,
    refresh_at: Instant,
    expires_at: Instant,
}

impl OAuth {
    /// `fields` go in the token request, and `secrets` are kept out of what the token service says of it.
    pub fn new(
        token_url: Url,
        secrets: Secrets,
        id: &str,
        secret: &str,
        fields: &BTreeMap<String, String>,
        auth: ClientAuth,
    ) -> Self {
        let (mut headers, mut secrets) = (HeaderMap::new(), secrets);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let mut form = form_urlencoded::Serializer::new(String::new());
        if !fields.contains_key("grant_type") {
            form.append_pair("grant_type", "client_credentials");
        }
        form.extend_pairs(fields);
        match auth {
            ClientAuth::Body => drop(form.append_pair("client_id", id).append_pair("client_secret", secret)),
            ClientAuth::Basic => {
                let [id, secret] =
                    [id, secret].map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
                secrets.add("authorization", &basic);
                headers.extend(basic.parse().ok().map(|value| (header::AUTHORIZATION, value)));
            }
        }
        Self {
            token_url,
            headers,
            form: form.finish().into(),
            secrets,
            token: Mutex::default(),
            refreshing: Default::default(),
        }
    }

    pub async fn token(&self, web: &dyn Web, deadline: Instant) -> Result<Arc<str>, Failure> {
        let current = |end: fn(&Token) -> Instant| {
            self.token.lock().as_ref().filter(|token| Instant::now() < end(token)).map(|token| token.value.clone())
        };
        let (young, unexpired) = (|| current(|token| token.refresh_at), || current(|token| token.expires_at));
        if let Some(token) = young() {
            return Ok(token);
        }
        let mut last_failure = match (self.refreshing.try_lock(), unexpired()) {
            (Ok(refreshing), _) => refreshing,
            (Err(_), Some(token)) => return Ok(token),
            (Err(_), None) => timeout_at(deadline, self.refreshing.lock())
                .await
                .map_err(|_| Code::Timeout.because("The token service did not answer in time"))?,
        };
        if let Some(token) = young() {
            return Ok(token);
        }
        let deadline = if unexpired().is_some() { deadline.min(Instant::now() + EARLY_REFRESH) } else { deadline };
        let failure = match last_failure.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            Some((_, failure)) => failure.clone(),
            None => match self.refresh(web, deadline).await {
                Ok(token) => return Ok(self.token.lock().insert(token).value.clone()),
                Err(failure) => last_failure.insert((Instant::now(), failure)).1.clone(),
            },
        };
        unexpired().ok_or(failure)
    }

    /// Does nothing if a refresh has replaced `refused` already.
    pub fn forget(&self, refused: &Arc<str>) {
        self.token.lock().take_if(|token| Arc::ptr_eq(&token.value, refused));
    }

    async fn refresh(&self, web: &dyn Web, deadline: Instant) -> Result<Token, Failure> {
        let asked = Instant::now();
        let (url, headers, body) = (self.token_url.clone(), self.headers.clone(), Some(self.form.clone()));
        let owner = Digest::of_text(url.as_str()).short();
        let call = Call {
            method: Method::POST,
            url,
            headers,
            body,
            public_only: false,
            max_bytes: Some(64 * 1024),
            deadline,
            owner,
        };
        let answer = web
            .call(call)
            .await
            .map_err(|error| error.failure.code.because(format!("No OAuth token: {}", error.failure)))?;
        let fields: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let refusal = |code: Code, what: &str| {
            let said: Vec<_> = ["error", "error_description"].iter().filter_map(|name| fields[name].as_str()).collect();
            let said = self.secrets.redact_text(&said.join(": "), true).replace(char::is_control, " ");
            let said = if said.is_empty() { said } else { format!(" ({})", secret::clip(&said, 200)) };
            code.because(format!("No OAuth token: the token service answered {}{what}{said}", answer.status))
        };
        if !(200..300).contains(&answer.status) {
            return Err(refusal(Code::Unreachable, ""));
        }
        let value =
            fields["access_token"].as_str().filter(|token| !token.is_empty() && HeaderValue::from_str(token).is_ok());
        let value = value.ok_or_else(|| refusal(Code::BadResponse, " with no access_token"))?;
        // Some services quote the number.
        let seconds = fields["expires_in"].as_f64().or_else(|| fields["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.min(LONGEST_LIFETIME)).ok())
            .unwrap_or(USUAL_LIFETIME);
        Ok(Token { value: value.into(), refresh_at: asked + lifetime.mul_f64(0.8), expires_at: asked + lifetime })
    }
}
