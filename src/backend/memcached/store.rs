//! memcached servers: connecting, logging in, reconnecting, and sending each key to its server.

use std::{io, ops::Range, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::{mpsc, oneshot},
};
use tokio_rustls::TlsConnector;

use super::{
    pipeline::{self, Batch, PATIENCE},
    ring::{Address, Ring},
};
use crate::{
    backend::store::{Command, Reply, Store, Unavailable},
    base::{backoff::Backoff, tls::Stream},
    ops::health::Health,
};

const NAME: &str = "memcached";
/// A value of this size fits memcached's default item limit, whatever the key.
pub const ITEM_BYTES: usize = 1_048_517 - 250;
/// Larger values are written, and read when they are known to be large, on a connection of their own, so that they
/// hold up no lease.
const BULK_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Settings {
    pub servers: Vec<Address>,
    pub login: Option<Login>,
    pub tls: Option<TlsConnector>,
}

/// The text protocol has no login command. Each kind of server reads one out of a first `set`.
#[derive(Clone)]
pub enum Login {
    Stock(String, String),
    MemCachier(String, String),
}

pub struct Memcached {
    servers: Vec<Server>,
    ring: Ring,
    /// Up while any server is.
    health: Health,
}

struct Server {
    health: Health,
    /// Unbounded, but each batch has a caller that waits for it, and callers are bounded.
    small: mpsc::UnboundedSender<Batch>,
    bulk: mpsc::UnboundedSender<Batch>,
}

impl Memcached {
    /// Starts one task a server, which lasts as long as the process.
    pub fn start(settings: Settings) -> Arc<Self> {
        let (servers, inboxes): (Vec<_>, Vec<_>) = (settings.servers.iter())
            .map(|address| {
                let ((small, small_batches), (bulk, bulk_batches)) =
                    (mpsc::unbounded_channel(), mpsc::unbounded_channel());
                (
                    Server { health: Health::new(format!("memcached at {address}")), small, bulk },
                    [small_batches, bulk_batches],
                )
            })
            .unzip();
        let memcached = Arc::new(Self { servers, ring: Ring::new(&settings.servers), health: Health::quiet() });
        for (index, inboxes) in inboxes.into_iter().enumerate() {
            tokio::spawn(memcached.clone().keep_connected(index, settings.clone(), inboxes));
        }
        memcached
    }

    async fn keep_connected(
        self: Arc<Self>,
        index: usize,
        settings: Settings,
        [mut small, mut bulk]: [mpsc::UnboundedReceiver<Batch>; 2],
    ) {
        let (health, address, mut backoff) =
            (&self.servers[index].health, &settings.servers[index], Backoff::default());
        loop {
            let session = async {
                let (first, second) = tokio::try_join!(connect(address, &settings), connect(address, &settings))?;
                health.set_up();
                self.health.set_up();
                backoff = Backoff::default();
                tokio::try_join!(pipeline::serve(first, &mut small), pipeline::serve(second, &mut bulk))
            };
            let Err(cause) = session.await else { return };
            health.set_down(cause);
            if self.servers.iter().all(|server| server.health.is_down()) {
                self.health.set_down("no memcached server is left");
            }
            while small.try_recv().or_else(|_| bulk.try_recv()).is_ok() {}
            backoff.wait().await;
        }
    }

    /// Sends commands that share a server. One that has not been tried yet counts as alive.
    async fn send(&self, commands: &Arc<[Command]>, range: Range<usize>) -> Result<Vec<Reply>, Unavailable> {
        let is_alive = |index: usize| !self.servers[index].health.is_down();
        let index = match self.servers.len() {
            1 => is_alive(0).then_some(0),
            _ => self.ring.server_for(commands[range.start].key().as_str(), is_alive),
        };
        let server = &self.servers[index.ok_or(Unavailable(NAME))?];
        let is_bulk = commands[range.clone()].iter().any(|command| match command {
            Command::Put { value, .. } => value.len() > BULK_BYTES,
            Command::Peek(_, up_to) => *up_to > ITEM_BYTES,
            _ => false,
        });
        let (replies, replied) = oneshot::channel();
        let _ = if is_bulk { &server.bulk } else { &server.small }.send(Batch {
            commands: commands.clone(),
            range,
            replies,
        });
        replied.await.map_err(|_| Unavailable(NAME))
    }

    /// Servers keep no order between them, so only reads may go side by side.
    async fn spread(&self, commands: Arc<[Command]>) -> Result<Vec<Reply>, Unavailable> {
        let mut replies = Vec::with_capacity(commands.len());
        for run in commands.chunk_by(|left, right| left.is_read() && right.is_read()) {
            let sent = (replies.len()..replies.len() + run.len()).map(|index| self.send(&commands, index..index + 1));
            replies.extend(try_join_all(sent).await?.into_iter().flatten());
        }
        Ok(replies)
    }
}

impl Store for Memcached {
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>> {
        match self.servers.len() {
            1 => async move { self.send(&commands, 0..commands.len()).await }.boxed(),
            _ => self.spread(commands).boxed(),
        }
    }

    fn health(&self) -> &Health {
        &self.health
    }

    fn item_limit(&self) -> usize {
        ITEM_BYTES
    }

    fn name(&self) -> &'static str {
        NAME
    }
}

/// A connection that has answered once: a frozen server still accepts them.
pub async fn connect(address: &Address, settings: &Settings) -> io::Result<Box<dyn Stream>> {
    let connecting = async {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> = match &settings.tls {
            Some(tls) => Box::new(tls.connect(address.host.clone().try_into().map_err(io::Error::other)?, tcp).await?),
            None => Box::new(tcp),
        };
        let refused = |cause| io::Error::new(io::ErrorKind::PermissionDenied, cause);
        let in_url = address.login.clone().map(|(user, password)| Login::Stock(user, password));
        if let Some(login) = in_url.as_ref().or(settings.login.as_ref()) {
            let (key, value) = match login {
                Login::Stock(user, password) => ("login", format!("{user} {password}")),
                Login::MemCachier(user, password) => (user.as_str(), password.clone()),
            };
            // Already expired, so that a server without logins does not keep the password.
            if ask(&mut stream, &format!("set {key} 0 -1 {}\r\n{value}\r\n", value.len())).await? != "STORED" {
                return Err(refused("the user name or password was refused"));
            }
        }
        match ask(&mut stream, "get sidefetch:ping\r\n").await?.as_str() {
            "END" => Ok(stream),
            line if line.starts_with("CLIENT_ERROR") => Err(refused("the server wants a user name and password")),
            _ => Err(io::Error::other("it did not answer in memcached's text protocol; does it need TLS?")),
        }
    };
    tokio::time::timeout(PATIENCE, connecting).await.map_err(|_| io::Error::other("no answer in 3 s"))?
}

async fn ask(stream: &mut Box<dyn Stream>, command: &str) -> io::Result<String> {
    stream.write_all(command.as_bytes()).await?;
    stream.flush().await?;
    let mut line = String::new();
    BufReader::new(stream.take(1024)).read_line(&mut line).await?;
    Ok(line.trim_end().into())
}
