//! A request, as `get` and `explain` take it from the command line.

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value, json};

use crate::{
    base::{errors::root_cause, tls},
    config::{Config, settings},
};

#[derive(clap::Args)]
pub struct RequestArgs {
    /// The URL, or a whole request as JSON
    #[arg(value_name = "URL")]
    target: String,
    /// A header, as "Name: value"
    #[arg(short = 'H', long = "header")]
    headers: Vec<String>,
    /// POST this body. The call must be safe to repeat
    #[arg(short = 'd', long)]
    body: Option<String>,
    /// A credential from the worker's configuration
    #[arg(long)]
    credential: Option<String>,
    /// Seconds of age to accept
    #[arg(long)]
    ttl: Option<f64>,
}

impl RequestArgs {
    pub fn to_json(&self) -> Result<Value> {
        let mut request = match self.target.trim() {
            whole if whole.starts_with('{') => serde_json::from_str(whole).context("the request is not JSON")?,
            url => json!({"url": url}),
        };
        let header = |line: &String| {
            line.split_once(':')
                .map(|(name, value)| (name.trim().to_owned(), value.trim().into()))
                .context("write a header as \"Name: value\"")
        };
        if !self.headers.is_empty() {
            request["headers"] = self.headers.iter().map(header).collect::<Result<Map<_, _>>>()?.into();
        }
        if let Some(body) = &self.body {
            (request["method"], request["idempotent"], request["body"]) =
                ("POST".into(), true.into(), body.as_str().into());
        }
        for (name, value) in [("credential", json!(self.credential)), ("ttl", json!(self.ttl))]
            .into_iter()
            .filter(|(_, value)| !value.is_null())
        {
            request[name] = value;
        }
        Ok(request)
    }
}

/// Calls a gateway's `/v1/fetch`. Each error names the setting to look at.
pub async fn ask_gateway(config: &Config, query: &str, request: &Value) -> Result<Value> {
    let secret = config.secret.as_ref().ok_or_else(|| settings::SECRET.wrong("set it to the deployment's secret"))?;
    let client = tls::http_client()?
        .connect_timeout(std::time::Duration::from_secs(5))
        .timeout(std::time::Duration::from_secs(35))
        .build()?;
    let unreachable = |error: reqwest::Error| {
        settings::URL.wrong(format!("no gateway answers there: {}", root_cause(&error.without_url())))
    };
    let sent = client
        .post(format!("{}/v1/fetch?{query}", config.gateway_url()))
        .bearer_auth(secret)
        .body(request.to_string())
        .send();
    let response = sent.await.map_err(unreachable)?;
    let status = response.status().as_u16();
    match (status, serde_json::from_slice::<Value>(&response.bytes().await.map_err(unreachable)?)) {
        (200 | 202, Ok(reply)) => Ok(reply),
        (401, Ok(_)) => Err(settings::SECRET.wrong("the gateway refused it")),
        (_, Ok(Value::Object(problem))) if status != 404 => Err(anyhow!(
            "the gateway answered {status}: {}",
            problem.get("message").and_then(Value::as_str).unwrap_or_default()
        )),
        _ => Err(settings::URL.wrong(format!("what answered {status} there is not a gateway"))),
    }
}
