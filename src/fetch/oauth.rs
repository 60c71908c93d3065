//! OAuth 2 client credentials: one refresh at a time, and before the token runs out.

use std::{sync::Arc, time::Duration};

use base64::prelude::*;
use http::{HeaderMap, HeaderValue, Method, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::{Url, form_urlencoded};

use super::{Call, Web};
use crate::protocol::record::{Code, Failure};

const USUAL_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: f64 = 30.0 * 86_400.0;
/// For this long a failed refresh is given to every request, and not tried again by each.
const REST: Duration = Duration::from_secs(1);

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
    pub fn new(token_url: Url, id: &str, secret: &str, scope: Option<&str>, auth: ClientAuth) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(scope.map(|scope| ("scope", scope)));
        match auth {
            ClientAuth::Body => drop(form.append_pair("client_id", id).append_pair("client_secret", secret)),
            ClientAuth::Basic => {
                let [id, secret] =
                    [id, secret].map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
                headers.extend(basic.parse().ok().map(|value| (header::AUTHORIZATION, value)));
            }
        }
        Self { token_url, headers, form: form.finish().into(), token: Mutex::default(), refreshing: Default::default() }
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
        // A short limit, so that an early refresh that hangs leaves its request time to use the old token.
        let deadline = deadline.min(asked + Duration::from_secs(10));
        let (url, headers, body) = (self.token_url.clone(), self.headers.clone(), Some(self.form.clone()));
        let share = super::authority(&url).into();
        let call = Call {
            method: Method::POST,
            url,
            headers,
            body,
            public_only: false,
            max_bytes: Some(64 * 1024),
            deadline,
            share,
        };
        let answer = web
            .call(call)
            .await
            .map_err(|error| error.failure.code.because(format!("No OAuth token: {}", error.failure)))?;
        if !(200..300).contains(&answer.status) {
            return Err(
                Code::Unreachable.because(format!("No OAuth token: the token service answered {}", answer.status))
            );
        }
        let fields: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let value =
            fields["access_token"].as_str().filter(|token| !token.is_empty() && HeaderValue::from_str(token).is_ok());
        let value = value.ok_or_else(|| {
            Code::BadResponse.because("No OAuth token: the token service's answer has no access_token")
        })?;
        // Some services quote the number.
        let seconds = fields["expires_in"].as_f64().or_else(|| fields["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.min(LONGEST_LIFETIME)).ok())
            .unwrap_or(USUAL_LIFETIME);
        Ok(Token { value: value.into(), refresh_at: asked + lifetime.mul_f64(0.8), expires_at: asked + lifetime })
    }
}
