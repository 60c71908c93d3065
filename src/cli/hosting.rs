//! What a gateway adds when it has an accounts database.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::Router;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    accounts::sync::Sync,
    api::{account, state::Api},
    config::{Config, settings},
};

/// The account pages, and the task that keeps the apps in step until `stop`.
pub fn start(
    config: &Config,
    api: &Api,
    bound: SocketAddr,
    stop: CancellationToken,
) -> Result<Option<(Router, JoinHandle<()>)>> {
    let Some(database) = config.database()?.map(Arc::new) else { return Ok(None) };
    let url = match config.url {
        Some(_) => config.gateway_url().into(),
        None if bound.ip().is_loopback() => format!("http://{bound}"),
        None => {
            return Err(
                settings::URL.wrong("hosted apps need it: set it to the address at which they reach the gateways")
            );
        }
    };
    let sync = Arc::new(Sync::new(database.clone(), api.apps.clone(), api.hub.clone()));
    let site = account::Site {
        database,
        sync: sync.clone(),
        url,
        is_sign_up_open: config.is_sign_up_open,
        throttle: account::Throttle::default(),
    };
    Ok(Some((account::routes(site), tokio::spawn(async move { sync.run(stop).await }))))
}
