//! Named credentials, which only workers hold.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};
use url::{Origin, Url, form_urlencoded};

use super::{oauth::OAuth, redact::Secrets};
use crate::{
    fetch::call::{Call, Web},
    protocol::{app::AppId, record::Failure},
};

#[derive(Default)]
pub struct Credential {
    pub origins: Vec<Origin>,
    pub apps: Vec<AppId>,
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    pub oauth: Option<OAuth>,
    pub secrets: Secrets,
}

/// A credential as one call used it.
pub struct Presented<'a> {
    credential: &'a Credential,
    token: Option<Arc<str>>,
}

impl Credential {
    pub async fn present(&self, call: &mut Call, web: &dyn Web) -> Result<Presented<'_>, Failure> {
        call.headers.extend(self.headers.clone());
        if !self.query.is_empty() {
            self.add_query(&mut call.url);
        }
        let token = match &self.oauth {
            Some(oauth) => Some(oauth.token(web, call.deadline).await?),
            None => None,
        };
        if let Some(mut bearer) = token.as_ref().and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok())
        {
            bearer.set_sensitive(true);
            call.headers.insert(header::AUTHORIZATION, bearer);
        }
        Ok(Presented { credential: self, token })
    }

    /// Leaves the rest of the query exactly as it was written, and ours too where a redirect has brought it along.
    fn add_query(&self, url: &mut Url) {
        if self.query.iter().all(|(name, value)| {
            url.query_pairs().filter(|(found, _)| found == name).map(|(_, found)| found).eq([value.as_str()])
        }) {
            return;
        }
        let is_ours = |pair: &str| {
            form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| self.query.iter().any(|(ours, _)| *ours == name))
        };
        let kept: Vec<_> =
            url.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_ours(pair)).collect();
        url.set_query(Some(
            &form_urlencoded::Serializer::for_suffix(kept.join("&"), 0).extend_pairs(&self.query).finish(),
        ));
    }
}

impl Presented<'_> {
    pub fn secrets(&self) -> Secrets {
        let mut secrets = self.credential.secrets.clone();
        self.token.iter().for_each(|token| secrets.add("access_token", token));
        secrets
    }

    /// After a 401. Tells whether another try would have something new to present.
    pub fn withdraw(&self) -> bool {
        self.credential.oauth.as_ref().zip(self.token.as_ref()).map(|(oauth, token)| oauth.forget(token)).is_some()
    }
}
