//! `sidefetch doctor`: try each configured service as a worker or gateway would.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use lapin::uri::AMQPUri;
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use super::{output::print, request::ask_gateway};
use crate::{
    backend::{
        memcached::{
            ring::Address,
            store::{self, ITEM_BYTES, Login, Memcached},
        },
        rabbit::{bus::RabbitBus, client::Amqp, topology},
        store::{Command, Reply, StoreClient},
    },
    base::{clock, tls},
    config::{Config, settings::*},
    hint::{gateways::Gateways, outlet::Outlet, pusher},
    protocol::{app::AppId, event::Event, key::Digest},
};

const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    async fn check(&mut self, what: &str, trying: impl Future<Output = Result<String>>) -> Result<()> {
        let outcome = timeout(PATIENCE, trying).await.unwrap_or_else(|_| Err(anyhow!("no answer in 8 s")));
        self.failures += usize::from(outcome.is_err());
        print(
            outcome.map_or_else(|cause| format!("FAIL  {what}: {cause:#}\n"), |seen| format!("ok    {what}: {seen}\n")),
        )
    }
}

pub async fn run(config: &Config) -> Result<()> {
    let mut report = Report::default();
    let mode = config.backend().map(|choice| {
        if choice.is_shared() {
            "RabbitMQ and memcached"
        } else {
            "no servers are set, so only `serve` and `demo` will run"
        }
    });
    report.check("mode", async { mode.map(String::from) }).await?;
    report
        .check("hosts and credentials", async {
            config.file().map(|file| format!("{} and {}", file.host_rules.len(), file.credentials.len()))
        })
        .await?;
    report.check("certificate authorities", async { tls::client_config().map(|_| "found".into()) }).await?;
    if let Some(uri) = &config.amqp {
        report
            .check("RabbitMQ", async {
                rabbitmq(config, uri).await.map_err(|cause| AMQP_URL.wrong(format!("{cause:#}")))
            })
            .await?;
    }
    if let Some(settings) = &config.memcached {
        for address in &settings.servers {
            report.check(&format!("memcached at {address}"), memcached_server(config, settings, address)).await?;
        }
    }
    if config.database.is_some() {
        report.check("accounts", accounts(config)).await?;
    }
    if let Some(account) = &config.pusher {
        report
            .check("Pusher", async {
                hint(&pusher::PusherApi::new(account.clone())?).await.map_err(|cause| PUSHER_URL.wrong(cause))
            })
            .await?;
    }
    if let Some(proxy) = &config.proxy {
        let connecting = async { TcpStream::connect(&*proxy.socket_addrs(|| None)?).await };
        report
            .check("proxy", async {
                connecting.await.map(|_| "takes connections".into()).map_err(|cause| PROXY.wrong(cause))
            })
            .await?;
    }
    if config.url.is_some() {
        report
            .check("gateway", async {
                ask_gateway(config, "publish=false", &json!([])).await.map(|_| "takes the secret".into())
            })
            .await?;
    }
    if report.failures > 0 {
        bail!("{} of the checks failed", report.failures);
    }
    Ok(())
}

async fn accounts(config: &Config) -> Result<String> {
    let apps = config.database()?.context("it is not set")?.apps().await.map_err(|cause| DATABASE_URL.wrong(cause))?;
    Ok(format!("hosted apps: {}", apps.len()))
}

async fn rabbitmq(config: &Config, uri: &AMQPUri) -> Result<String> {
    let amqp = Arc::new(Amqp::new(uri, config.names.clone()));
    topology::declare(&amqp.consuming, &config.names).await.map_err(|cause| match cause.to_string() {
        text if text.contains("ACCESS_REFUSED") || text.contains("ACCESS-REFUSED") => {
            anyhow!("the user name or password is wrong, or the user lacks permission ({text})")
        }
        text if text.contains("NOT_ALLOWED") || text.contains("NOT-ALLOWED") => {
            anyhow!("the vhost does not exist, or the user may not use it ({text})")
        }
        text => anyhow!("{}:{}: {text}", uri.authority.host, uri.authority.port),
    })?;
    let queue = topology::inspect(&amqp.consuming, &topology::requests(&config.names))
        .await?
        .context("the request queue is gone")?;
    let sent = timeout(Duration::from_secs(3), hint(&Gateways(Arc::new(RabbitBus(amqp.clone()))))).await;
    sent.context("RabbitMQ is not taking messages, as in a memory or disk alarm")??;
    amqp.close().await;
    Ok(format!("workers consuming: {}, requests waiting: {}", queue.consumer_count(), queue.message_count()))
}

async fn hint(outlet: &dyn Outlet) -> Result<String> {
    outlet.send(&[Event::hint(AppId::OWN, "sidefetch-doctor".to_owned().try_into()?)]).await?;
    Ok("took a hint".into())
}

async fn memcached_server(config: &Config, settings: &store::Settings, address: &Address) -> Result<String> {
    store::connect(address, settings).await.map_err(|cause| match (cause.kind(), &settings.login) {
        (ErrorKind::PermissionDenied, Some(Login::MemCachier(..))) => {
            anyhow!("MEMCACHIER_USERNAME, MEMCACHIER_PASSWORD: {cause}")
        }
        (ErrorKind::PermissionDenied, _) => anyhow!("MEMCACHE_USERNAME, MEMCACHE_PASSWORD: {cause}"),
        (ErrorKind::ConnectionRefused, _) => MEMCACHE_SERVERS.wrong(cause),
        _ => anyhow!("MEMCACHE_SERVERS, MEMCACHE_TLS: {cause}"),
    })?;
    let store = StoreClient {
        names: config.names.clone(),
        backend: Memcached::start(store::Settings { servers: vec![address.clone()], ..settings.clone() }),
    };
    let key = store.names.key("doctor", Digest::of_text(&crate::base::secret::random_hex::<8>()?));
    let put =
        Command::Put { key: key.clone(), value: vec![0; ITEM_BYTES].into(), over: None, until: clock::now() + 5000 };
    match store
        .run([put, Command::Get(key.clone()), Command::Delete(key)])
        .await
        .map_err(|cause| MEMCACHE_SERVERS.wrong(cause))?
    {
        [Reply::TooLarge, ..] => {
            Err(MEMCACHE_SERVERS.wrong("the server's item limit is too small: start memcached with `-I 1m` or more"))
        }
        [_, Reply::Found(item), _] if item.version.0 == 0 => {
            Err(MEMCACHE_SERVERS.wrong("the server has `cas` turned off: start memcached without `-C`"))
        }
        [_, Reply::Found(_), _] => Ok("stores items of 1 MiB".into()),
        _ => Err(MEMCACHE_SERVERS.wrong("the server did not keep an item: it may be out of memory")),
    }
}
