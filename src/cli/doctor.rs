//! `sidefetch doctor`: try each configured service as a worker or gateway would.

use std::{io::ErrorKind, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use lapin::uri::AMQPUri;
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use super::{output::print, request::ask_gateway};
use crate::{
    backend::{
        choice::Choice,
        embedded::file::open,
        memcached::{
            ring::Address,
            store::{self, ITEM_BYTES, Login, Memcached},
        },
        queue::Queue,
        rabbit::{bus::RabbitBus, client::Amqp, topology},
        redis::{self, bus::RedisBus, link::Redis, queue::RedisQueue, store::RedisStore},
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
    let mode = config.backend().map(|choice| match choice {
        Choice::Memory => "no servers are set, so only `serve` and `demo` will run",
        Choice::File(_) => "a data file, so only `serve` and `demo` will run",
        Choice::Redis(_) => "Redis",
        Choice::RabbitAndRedis(..) => "RabbitMQ, with Redis as the store",
        Choice::RabbitAndMemcached(..) => "RabbitMQ and memcached",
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
    if let Some(settings) = &config.redis {
        let trying =
            async { redis_server(config, settings).await.map_err(|cause| REDIS_URL.wrong(format!("{cause:#}"))) };
        report.check(&settings.to_string(), trying).await?;
    }
    if let Some(path) = &config.data {
        let trying = async { data_file(path).map_err(|cause| DATA.wrong(format!("{}: {cause}", path.display()))) };
        report.check("data file", trying).await?;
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

async fn redis_server(config: &Config, settings: &redis::settings::Settings) -> Result<String> {
    let redis = Redis::start(settings, &config.names).await?;
    let connection = redis.check().await?;
    let store = RedisStore::start(redis.clone(), config.limits.store_size);
    let store = StoreClient { names: config.names.clone(), backend: Arc::new(store) };
    let [_, Reply::Found(_), _] = store.run(write_read_delete(&store, 1)?).await? else {
        bail!("the server did not keep an item")
    };
    let mut seen = vec![connection.server.clone()];
    if config.amqp.is_none() {
        hint(&Gateways(Arc::new(RedisBus(redis.clone())))).await?;
        let backlog = RedisQueue::start(redis, config.limits.queue_limit).backlog().await?;
        seen.push(format!("requests waiting: {}", backlog.queued));
        let info = |name| connection.info.get::<String>(name).unwrap_or_default();
        if info("maxmemory_policy").starts_with("allkeys") && info("maxmemory") != "0" {
            seen.push(format!("but {} may evict queued requests: prefer noeviction", info("maxmemory_policy")));
        }
        if info("aof_enabled") == "0" {
            seen.push("with no append-only file, so a crash of Redis loses queued requests".into());
        }
    }
    Ok(seen.join(", "))
}

/// Makes no file, since one that `doctor` owned might be closed to the user who runs `serve`.
fn data_file(path: &Path) -> Result<String> {
    if !path.try_exists()? {
        let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).context("this user may not write in its folder")?;
        return Ok("not made yet, and its folder can be written".into());
    }
    match open::open(path) {
        Ok(_) => Ok("whole, and not in use".into()),
        Err(open::Error::InUse) => Ok("in use by a running process".into()),
        Err(cause) => Err(cause.into()),
    }
}

fn write_read_delete(store: &StoreClient, bytes: usize) -> Result<[Command; 3]> {
    let key = store.names.key("doctor", Digest::of_text(&crate::base::secret::random_hex::<8>()?));
    let put = Command::Put { key: key.clone(), value: vec![0; bytes].into(), over: None, until: clock::now() + 5000 };
    Ok([put, Command::Get(key.clone()), Command::Delete(key)])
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
    match store.run(write_read_delete(&store, ITEM_BYTES)?).await.map_err(|cause| MEMCACHE_SERVERS.wrong(cause))? {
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
