//! `sidefetch get`

use anyhow::{Result, bail};
use base64::prelude::*;

use super::{
    output::print,
    request::{RequestArgs, ask_gateway},
};
use crate::config::Config;

pub async fn run(config: &Config, arguments: &RequestArgs) -> Result<()> {
    let mut request = arguments.to_json()?;
    let mut reply = ask_gateway(config, "wait=25", &request).await?;
    while reply["state"] == "pending" {
        request["asked_at"] = reply["asked_at"].take();
        reply = ask_gateway(config, "wait=25&publish=false", &request).await?;
    }
    let text = |name: &str| reply[name].as_str().unwrap_or_default();
    print([text("body").as_bytes(), &BASE64_STANDARD.decode(text("body_base64"))?].concat())?;
    if reply["state"] == "failed" {
        bail!("{}: {}", text("error"), text("message"));
    }
    Ok(())
}
