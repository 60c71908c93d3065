//! One connection to Redis, from its handshake to its first failure.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, InfoDict, Pipeline, PushInfo, PushKind, RedisError,
    RedisResult, Value, aio::MultiplexedConnection,
};
use tokio::{
    net::TcpStream,
    sync::{SetOnce, mpsc},
    time::timeout,
};

use super::{scripts, settings::Settings};
use crate::base::tls::Stream;

const PATIENCE: Duration = Duration::from_secs(5);
/// A command gets a second more for each of these that it carries.
const BYTES_A_SECOND: usize = 1 << 20;
/// Messages kept for a listener that has fallen behind.
const BACKLOG: usize = 100_000;

/// No wait will mend this.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not supported: use one server of Redis 7 or later, or of Valkey")]
pub struct Unsupported(String);

/// The connection is sound, but the server takes no more data for now.
#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("Redis is full: raise its maxmemory, free some of it, or lower SIDEFETCH_STORE_SIZE")]
    Memory,
    #[error("Redis cannot write to its disk, which may be full")]
    Disk,
}

type Listeners = Mutex<Vec<(String, mpsc::Sender<Vec<u8>>)>>;

pub struct Connection {
    redis: MultiplexedConnection,
    listeners: Arc<Listeners>,
    failure: Arc<SetOnce<String>>,
    /// Such as `redis 7.0.15`.
    pub server: String,
    /// Empty for a user who may not run `INFO`.
    pub info: InfoDict,
}

impl Connection {
    /// Starts one task, which ends when the connection fails or is dropped.
    pub async fn open(settings: &Settings) -> Result<Self> {
        timeout(PATIENCE, Self::handshake(settings)).await.map_err(|_| anyhow!("no answer in 5 s"))?
    }

    async fn handshake(settings: &Settings) -> Result<Self> {
        let tcp = TcpStream::connect((settings.host.as_str(), settings.port)).await?;
        tcp.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match settings.tls()? {
            Some(tls) => Box::new(tls.connect(settings.host.clone().try_into()?, tcp).await.context(
                "TLS failed; for a private authority set SSL_CERT_FILE, and for a self-signed certificate \
                 SIDEFETCH_REDIS_TLS_VERIFY=false",
            )?),
            None => Box::new(tcp),
        };
        let (listeners, failure) = (Arc::<Listeners>::default(), Arc::new(SetOnce::new()));
        let hearing = listeners.clone();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(move |push| {
            pass_on(&hearing, push);
            Ok::<_, Infallible>(())
        });
        let (mut redis, driver) =
            MultiplexedConnection::new_with_config(&settings.login, stream, config).await.map_err(explain)?;
        let ending = failure.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = driver => drop(ending.set("the connection was closed".to_owned())),
                _ = ending.wait() => {}
            }
        });
        let server = supported_server(redis::cmd("HELLO").query_async(&mut redis).await.map_err(explain)?)?;
        // Only now, since a cluster would refuse it without saying that it is one.
        if settings.database != 0 {
            redis::cmd("SELECT").arg(settings.database).exec_async(&mut redis).await.map_err(explain)?;
        }
        let info = redis::cmd("INFO").query_async(&mut redis).await.unwrap_or_else(|_| InfoDict::new(""));
        for source in scripts::STORE.sources.iter().chain(&scripts::QUEUE.sources) {
            redis::cmd("SCRIPT").arg("LOAD").arg(source).exec_async(&mut redis).await.map_err(explain)?;
        }
        Ok(Self { redis, listeners, failure, server, info })
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let bytes = command.args_iter().map(|arg| if let redis::Arg::Simple(bytes) = arg { bytes.len() } else { 0 });
        self.watch(bytes.sum(), command.query_async(&mut self.redis.clone())).await
    }

    pub async fn send_all(&self, commands: &Pipeline) -> Result<()> {
        self.watch(0, commands.exec_async(&mut self.redis.clone())).await
    }

    /// Any error but `NoRoom` ends the connection. A new one finds a new primary, and loads the scripts again.
    async fn watch<T>(&self, bytes: usize, reply: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let patience = PATIENCE + Duration::from_secs((bytes / BYTES_A_SECOND) as u64);
        let cause = match timeout(patience, reply).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => explain(error),
            Err(_) => anyhow!("no answer in {} s", patience.as_secs()),
        };
        if !cause.is::<NoRoom>() {
            self.close(&cause);
        }
        Err(cause)
    }

    /// What is published on `channel` from now on.
    pub async fn subscribe(&self, channel: &str) -> Result<mpsc::Receiver<Vec<u8>>> {
        let (sender, messages) = mpsc::channel(BACKLOG);
        self.listeners.lock().push((channel.into(), sender));
        self.watch(0, self.redis.clone().subscribe(channel)).await?;
        Ok(messages)
    }

    pub fn close(&self, cause: &anyhow::Error) {
        let _ = self.failure.set(cause.to_string());
    }

    pub async fn failed(&self) -> anyhow::Error {
        anyhow!(self.failure.wait().await.clone())
    }
}

fn pass_on(listeners: &Listeners, push: PushInfo) {
    if let (PushKind::Message, [Value::BulkString(channel), Value::BulkString(body)]) = (push.kind, &push.data[..]) {
        let mut listeners = listeners.lock();
        listeners.retain(|(_, sender)| !sender.is_closed());
        for (_, sender) in listeners.iter().filter(|(wanted, _)| wanted.as_bytes() == channel) {
            let _ = sender.try_send(body.clone());
        }
    }
}

fn supported_server(mut hello: HashMap<String, Value>) -> Result<String> {
    let [server, version, mode] = ["server", "version", "mode"]
        .map(|name| hello.remove(name).and_then(|value| String::from_redis_value(value).ok()).unwrap_or_default());
    if mode != "standalone" {
        bail!(Unsupported(format!("Redis in {mode} mode")));
    }
    if version.split('.').next().and_then(|major| major.parse().ok()) < Some(7) {
        bail!(Unsupported(format!("Redis {version}")));
    }
    Ok(format!("{server} {version}"))
}

/// The server's own words are left out where they could repeat a password.
fn explain(error: RedisError) -> anyhow::Error {
    match (error.kind(), error.code()) {
        (_, Some("OOM")) => NoRoom::Memory.into(),
        (_, Some("MISCONF")) => NoRoom::Disk.into(),
        (_, Some("READONLY")) => anyhow!("the server is a replica, not the primary"),
        (_, Some("NOAUTH")) => anyhow!("the server wants a password"),
        (ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS")) => {
            anyhow!("the user name or password was refused")
        }
        (ErrorKind::RESP3NotSupported, _) => Unsupported("A server without RESP3".into()).into(),
        _ if error.to_string().contains("unknown command") => Unsupported("A server that lacks commands".into()).into(),
        _ if error.is_connection_dropped() => anyhow!("the connection was closed"),
        _ => anyhow!("{error}"),
    }
}
