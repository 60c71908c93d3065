//! The TOML file of hosts and credentials.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use toml::Spanned;

use super::values;
use crate::{
    coordination::rate::SharedRate,
    fetch::credentials::{
        credential::Credential,
        oauth::{ClientAuth, OAuth},
        redact::Secrets,
    },
    policy::secrecy,
    protocol::{app::AppId, host},
    worker::admission::rule::Rule,
};

#[derive(Default)]
pub struct File {
    pub host_rules: HashMap<String, Rule>,
    pub credentials: HashMap<String, Credential>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    #[serde(default)]
    hosts: BTreeMap<Spanned<String>, HostWire>,
    #[serde(default)]
    credentials: BTreeMap<String, CredentialWire>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostWire {
    rate: Option<Spanned<String>>,
    concurrency: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CredentialWire {
    origins: Spanned<Vec<Spanned<String>>>,
    #[serde(default)]
    apps: Vec<AppId>,
    #[serde(default)]
    headers: BTreeMap<Spanned<String>, Spanned<toml::Value>>,
    #[serde(default)]
    query: BTreeMap<String, Spanned<toml::Value>>,
    oauth2: Option<OAuthWire>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OAuthWire {
    token_url: Spanned<String>,
    client_id: Spanned<toml::Value>,
    client_secret: Spanned<toml::Value>,
    scope: Option<String>,
    audience: Option<String>,
    resource: Option<String>,
    #[serde(default)]
    params: BTreeMap<String, Spanned<toml::Value>>,
    #[serde(default)]
    client_auth: ClientAuth,
}

/// What is wrong, and at which byte.
pub struct Mistake(usize, String);

fn read<T, U, E: ToString>(spanned: &Spanned<T>, parse: impl FnOnce(&T) -> Result<U, E>) -> Result<U, Mistake> {
    parse(spanned.get_ref()).map_err(|cause| Mistake(spanned.span().start, cause.to_string()))
}

impl File {
    pub fn load(path: &str) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        Self::parse(&text).map_err(|Mistake(at, cause)| {
            anyhow!("{path}, line {}: {cause}", 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count())
        })
    }

    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let wire: Wire = toml::from_str(text).map_err(|error| {
            // The library would quote the line or the value, and either may hold a secret.
            let cause = match error.message().rsplit_once(", expected ") {
                Some((found, expected)) if found.starts_with("invalid type") => format!("expected {expected}"),
                _ => error.message().into(),
            };
            Mistake(error.span().map_or(0, |span| span.start), cause)
        })?;
        let mut file = Self::default();
        for (name, host) in &wire.hosts {
            let (bare, port) = read(name, |name| host::parse(name))?;
            let key = port.map_or(bare.clone(), |port| format!("{bare}:{port}"));
            let rate = host.rate.as_ref().map(|rate| read(rate, |rate| rate.parse())).transpose()?;
            let calls = host.concurrency.as_ref().map(|most| read(most, concurrency)).transpose()?;
            let rule = Rule::new(rate.map(|rate| SharedRate::new(&key, rate)), calls);
            if file.host_rules.insert(key, rule).is_some() {
                return Err(Mistake(name.span().start, "this host has an entry already".into()));
            }
        }
        for (name, wire) in wire.credentials {
            file.credentials.insert(name, credential(wire)?);
        }
        Ok(file)
    }
}

fn concurrency(value: &toml::Value) -> Result<usize, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    values::count(1..=u16::MAX.into())(&text).map_err(|cause| format!("`concurrency`: {cause}"))
}

fn credential(wire: CredentialWire) -> Result<Credential, Mistake> {
    let mut credential = Credential { apps: wire.apps, ..Credential::default() };
    credential.apps.push(AppId::OWN);
    if wire.origins.get_ref().is_empty() || wire.headers.is_empty() && wire.query.is_empty() && wire.oauth2.is_none() {
        return Err(Mistake(
            wire.origins.span().start,
            "a credential needs an origin, and one of `headers`, `query` and `oauth2`".into(),
        ));
    }
    for origin in wire.origins.get_ref() {
        let bare = |text: &String| {
            values::http_url(text.trim())
                .ok()
                .filter(|url| url.path() == "/" && url.query().is_none() && !text.contains('*'))
        };
        credential.origins.push(
            read(origin, |text| bare(text).ok_or("write an origin such as https://api.example.com, with no path"))?
                .origin(),
        );
    }
    let mut secrets = Secrets::default();
    let mut text_of = |name: &str, value: &Spanned<toml::Value>| {
        let (text, is_secret) = read(value, |value| text_and_secrecy(name, value))?;
        if is_secret {
            secrets.add(name, &text);
        }
        Ok(text)
    };
    for (name, value) in &wire.headers {
        let text = text_of(name.get_ref(), value)?;
        let mut header = read(value, |_| {
            HeaderValue::try_from(text).map_err(|_| "a header's value cannot hold a line break or control character")
        })?;
        header.set_sensitive(true);
        credential.headers.insert(read(name, |name| HeaderName::try_from(name))?, header);
    }
    for (name, value) in wire.query {
        let text = text_of(&name, &value)?;
        credential.query.push((name, text));
    }
    if let Some(oauth) = wire.oauth2 {
        let url = read(&oauth.token_url, |url| values::http_url(url))?;
        let (id, _) = read(&oauth.client_id, |value| text_and_secrecy("client_id", value))?;
        let named = [("scope", oauth.scope), ("audience", oauth.audience), ("resource", oauth.resource)];
        let mut fields: BTreeMap<_, _> =
            named.into_iter().filter_map(|(name, text)| Some((name.into(), text?))).collect();
        for (name, value) in &oauth.params {
            if matches!(name.as_str(), "client_id" | "client_secret")
                || fields.insert(name.clone(), text_of(name, value)?).is_some()
            {
                return Err(Mistake(value.span().start, format!("`{name}` is given beside `params` already")));
            }
        }
        let secret = text_of("client_secret", &oauth.client_secret)?;
        credential.oauth = Some(OAuth::new(url, secrets.clone(), &id, &secret, &fields, oauth.client_auth));
    }
    Ok(Credential { secrets, ..credential })
}

fn text_and_secrecy(name: &str, value: &toml::Value) -> Result<(String, bool), String> {
    const FORM: &str =
        "write a string, { env = \"NAME\" } or { value = \"TEXT\" }; the last two also take `secret = true` or `false`";
    let Some(table) = value.as_table() else {
        return value.as_str().map(|text| (text.into(), secrecy::is_secret(name, text, false))).ok_or(FORM.into());
    };
    if let Some(unknown) = table.keys().find(|key| !["env", "value", "secret"].contains(&key.as_str())) {
        return Err(format!("unknown field `{unknown}`: {FORM}"));
    }
    let text = match ["env", "value"].map(|key| table.get(key).map(toml::Value::as_str)) {
        [None, Some(Some(text))] => text.to_owned(),
        [Some(Some(variable)), None] => Some(std::env::var(variable).unwrap_or_default().trim().to_owned())
            .filter(|text| !text.is_empty())
            .ok_or(format!("the variable {variable} is not set"))?,
        _ => return Err(FORM.into()),
    };
    let marked = table.get("secret").map(|secret| secret.as_bool().ok_or(FORM)).transpose()?;
    let is_secret = marked.unwrap_or_else(|| secrecy::is_secret(name, &text, table.contains_key("env")));
    Ok((text, is_secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_located_and_no_secret_is_quoted() {
        for (text, at, cause) in [
            ("[hosts.a]\nrat = \"5/s\"", "rat", "unknown field `rat`"),
            ("[hosts.a]\nrate = \"5\"", "\"5", "calls over a period"),
            ("[hosts.\"https://a\"]", "\"https", "not a host"),
            ("[credentials.a]\norigins = [\"https://a\"]\nheaders = \"canary\"", "\"canary", "expected a map"),
            ("[credentials.a]\norigins = [\"https://a/v1\"]\nquery = { k = \"canary\" }", "\"https", "no path"),
            (
                "[credentials.a]\norigins = [\"https://a\"]\nquery = { k = { env = \"NOT_SET_ANYWHERE\" } }",
                "{ env",
                "NOT_SET_ANYWHERE is not set",
            ),
        ] {
            let Err(Mistake(found, said)) = File::parse(text) else { panic!("{text} was taken") };
            assert!(
                text[found..].starts_with(at) && said.contains(cause) && !said.contains("canary"),
                "{text}: {found} {said}"
            );
        }
    }
}
