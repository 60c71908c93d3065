//! A process's three connections to Redis, each kept open and watched.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use redis::{Cmd, FromRedisValue, InfoDict};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use super::{
    connection::{Connection, NoRoom, Unsupported},
    scripts::PROBE,
    settings::Settings,
};
use crate::{base::backoff::Backoff, ops::health::Health, protocol::key::Namespace};

pub const NAME: &str = "Redis";
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A batch closes at either of these. Redis serves nobody else while it runs one.
const BATCH_ITEMS: usize = 128;
pub const BATCH_BYTES: usize = 1 << 20;

pub struct Redis {
    pub(super) names: Namespace,
    database: u32,
    pub(super) commands: Arc<Link>,
    /// For large values, so that they hold up no lease.
    pub(super) bulk: Arc<Link>,
    /// For subscriptions and for consuming.
    pub(super) listening: Arc<Link>,
}

impl Redis {
    /// Fails only if the server is of a kind that will never do. Starts three tasks, which last as long as the process.
    pub async fn start(settings: &Settings, names: &Namespace) -> Result<Arc<Self>> {
        let link = |health| Link::start(settings.clone(), format!("{names}:probe"), health);
        let [commands, bulk, listening] =
            [Health::new(settings.to_string()), Health::quiet(), Health::quiet()].map(link);
        if let Err(cause) = commands.latest().await
            && cause.is::<Unsupported>()
        {
            return Err(anyhow!("{cause}"));
        }
        Ok(Arc::new(Self { names: names.clone(), database: settings.database, commands, bulk, listening }))
    }

    /// Pub/sub knows nothing of databases, so the number is in the name.
    pub(super) fn channel(&self, name: &str) -> String {
        format!("{}:{}:{name}", self.names, self.database)
    }

    /// `wanted`, or one of so many `parts` of the server's `maxmemory` if that is less.
    pub(super) fn within_memory(&self, wanted: usize, parts: usize) -> usize {
        match self.commands.max_memory.load(Ordering::Relaxed) {
            0 => wanted,
            max_memory => wanted.min(max_memory / parts),
        }
    }

    /// The connection, if the server takes writes on it now.
    pub async fn check(&self) -> Result<Arc<Connection>> {
        let connection = self.commands.connection().await?;
        self.commands.probe(&connection).await.map(|()| connection)
    }
}

type Attempt = Result<Arc<Connection>, Arc<anyhow::Error>>;

pub(super) struct Link {
    /// Also down while the server is full, though reads then go on.
    pub health: Health,
    /// `None` until the first try has ended.
    latest: watch::Sender<Option<Attempt>>,
    max_memory: AtomicUsize,
    probe_key: String,
}

impl Link {
    fn start(settings: Settings, probe_key: String, health: Health) -> Arc<Self> {
        let link = Arc::new(Self { health, latest: watch::Sender::new(None), max_memory: 0.into(), probe_key });
        tokio::spawn(link.clone().keep_connected(settings));
        link
    }

    async fn keep_connected(self: Arc<Self>, settings: Settings) {
        let mut backoff = Backoff::default();
        loop {
            let cause = match Connection::open(&settings).await {
                Err(cause) => cause,
                Ok(connection) => {
                    let began = Instant::now();
                    let cause = self.serve(Arc::new(connection)).await;
                    if began.elapsed() > HEARTBEAT {
                        backoff = Backoff::default();
                    }
                    cause
                }
            };
            if !cause.is::<Unsupported>() || self.latest.borrow().is_some() {
                self.health.set_down(&cause);
            }
            self.latest.send_replace(Some(Err(Arc::new(cause))));
            backoff.wait().await;
        }
    }

    async fn serve(&self, connection: Arc<Connection>) -> anyhow::Error {
        self.note_max_memory(&connection.info);
        let beating = async {
            loop {
                match self.probe(&connection).await {
                    Err(cause) if !cause.is::<NoRoom>() => return cause,
                    _ => self.latest.send_replace(Some(Ok(connection.clone()))),
                };
                sleep(HEARTBEAT).await;
            }
        };
        tokio::select! {
            cause = connection.failed() => cause,
            cause = beating => cause,
        }
    }

    /// A limit that even an empty server is over is an outage, which no dropping of records would end.
    fn note_max_memory(&self, info: &InfoDict) {
        let [most, when_empty] = ["maxmemory", "used_memory_startup"].map(|name| info.get(name).unwrap_or(0));
        if most == 0 || most > when_empty {
            self.max_memory.store(most, Ordering::Relaxed);
        }
    }

    pub async fn read_max_memory(&self) -> Result<()> {
        let connection = self.connection().await?;
        if connection.info.contains_key(&"maxmemory") {
            self.note_max_memory(&connection.ask(redis::cmd("INFO").arg("memory")).await?);
        }
        Ok(())
    }

    async fn probe(&self, connection: &Connection) -> Result<()> {
        let probed = connection.ask(redis::cmd("EVAL").arg(PROBE).arg(0).arg(&self.probe_key)).await;
        probed.inspect(|()| self.health.set_up()).inspect_err(|cause| {
            self.health.set_down_or_full(cause, matches!(cause.downcast_ref(), Some(NoRoom::Memory)))
        })
    }

    async fn latest(&self) -> Attempt {
        let mut latest = self.latest.subscribe();
        let tried = latest.wait_for(Option::is_some).await.ok().and_then(|attempt| attempt.clone());
        tried.unwrap_or_else(|| Err(Arc::new(anyhow!("the process is stopping"))))
    }

    /// Fails at once during an outage.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        self.latest().await.map_err(|cause| anyhow!("{cause:#}"))
    }

    /// A full server starts an outage at once, and not at the next heartbeat.
    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let connection = self.connection().await?;
        let cause = match connection.ask(command).await {
            Err(cause) if cause.is::<NoRoom>() => cause,
            reply => return reply,
        };
        let _ = self.probe(&connection).await;
        Err(cause)
    }
}

/// Hands `send` whatever has gathered in `inbox`, with up to `at_once` batches on their way. Ends with the senders.
pub(super) async fn in_batches<T, F: Future<Output = ()>>(
    mut inbox: mpsc::UnboundedReceiver<T>,
    at_once: usize,
    bytes_of: fn(&T) -> usize,
    send: impl FnMut(Vec<T>) -> F,
) {
    let batches = stream::poll_fn(move |context| {
        inbox.poll_recv(context).map(|first| {
            let mut batch = vec![first?];
            let mut bytes = bytes_of(&batch[0]);
            while batch.len() < BATCH_ITEMS
                && bytes < BATCH_BYTES
                && let Ok(next) = inbox.try_recv()
            {
                bytes += bytes_of(&next);
                batch.push(next);
            }
            Some(batch)
        })
    });
    batches.for_each_concurrent(at_once, send).await;
}
