//! Many callers' commands on one memcached connection.
//!
//! memcache-async writes a command and then reads its reply, so by itself it costs a round trip a
//! command. Here each command runs through it twice: over a buffer with nothing to read, which yields
//! its bytes, and later over the socket with writes discarded, which yields its reply. Callers only
//! hold a channel, so none can leave a reply half read for the next to take as its own.

use std::{
    io::{self, ErrorKind},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use memcache_async::ascii::Protocol;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{mpsc, oneshot},
    task::unconstrained,
};

use super::{Command, Item, Reply, Version};
use crate::clock::{self, Millis};

pub const PATIENCE: Duration = Duration::from_secs(3);
const WRITE_BYTES: usize = 64 * 1024;

/// memcached takes a larger expiry as a Unix time.
const LONGEST_RELATIVE_EXPIRY: u32 = 30 * 86_400;
const LONG_AGO: u32 = LONGEST_RELATIVE_EXPIRY + 1;

pub struct Job {
    pub commands: Arc<[Command]>,
    pub range: Range<usize>,
    /// Dropped if the connection fails.
    pub replies: oneshot::Sender<Vec<Reply>>,
}

/// Serves jobs until the connection fails, stalls or says anything odd. It is then never used again.
pub async fn serve(stream: impl AsyncRead + AsyncWrite, jobs: &mut mpsc::UnboundedReceiver<Job>) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    // As long as the callers are many: each waits for its job.
    let (sent, awaited) = mpsc::unbounded_channel();
    tokio::select! {
        biased;
        ended = read_replies(reader, awaited) => ended,
        ended = write_commands(writer, jobs, sent) => ended,
    }
}

async fn write_commands(
    mut writer: impl AsyncWrite + Unpin,
    jobs: &mut mpsc::UnboundedReceiver<Job>,
    sent: mpsc::UnboundedSender<Job>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    while let Some(first) = jobs.recv().await {
        let mut encoder = Protocol::new(tokio::io::join(tokio::io::empty(), &mut bytes));
        let (mut next, mut size, now) = (Some(first), 0, clock::now());
        while let Some(job) = next {
            for command in &job.commands[job.range.clone()] {
                size += 128 + if let Command::Put { value, .. } = command { value.len() } else { 0 };
                // This always ends in an error, where it would have read the reply.
                unconstrained(perform(&mut encoder, command, now)).now_or_never();
            }
            let _ = sent.send(job);
            next = if size < WRITE_BYTES { jobs.try_recv().ok() } else { None };
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        bytes.clear();
        bytes.shrink_to(super::ITEM_BYTES * 2);
    }
    Ok(())
}

async fn read_replies(reader: impl AsyncRead + Unpin, mut awaited: mpsc::UnboundedReceiver<Job>) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(256, reader);
    loop {
        // Reading while idle notices at once that memcached has gone.
        let first = tokio::select! {
            biased;
            job = awaited.recv() => job,
            unasked = reader.fill_buf() => return Err(unasked.err().unwrap_or_else(|| io::Error::other("the connection was closed"))),
        };
        let mut decoder = Protocol::new(tokio::io::join(&mut reader, tokio::io::sink()));
        let mut next = Some(first.ok_or(ErrorKind::BrokenPipe)?);
        while let Some(job) = next {
            let mut replies = Vec::with_capacity(job.range.len());
            let reading = async {
                for command in &job.commands[job.range.clone()] {
                    replies.push(perform(&mut decoder, command, 0).await?);
                }
                io::Result::Ok(())
            };
            tokio::time::timeout(PATIENCE, unconstrained(reading))
                .await
                .map_err(|_| io::Error::other("no reply in 3 s"))??;
            let _ = job.replies.send(replies);
            next = awaited.try_recv().ok();
        }
    }
}

async fn perform(
    protocol: &mut Protocol<impl AsyncRead + AsyncWrite + Unpin>,
    command: &Command,
    now: Millis,
) -> io::Result<Reply> {
    let key = command.key().as_str();
    let swapped = |done| if done { Reply::Done } else { Reply::Conflict };
    let outcome = match command {
        Command::Get(_) => protocol
            .gets_cas(key)
            .await
            .map(|(value, version)| Reply::Found(Item { value: value.into(), version: Version(version) })),
        Command::Put { value, over: None, until, .. } => {
            protocol.add(key, value, expiry(*until, now)).await.map(|()| Reply::Done)
        }
        Command::Put { value, over: Some(version), until, .. } => {
            protocol.cas(key, value, version.0, expiry(*until, now)).await.map(swapped)
        }
        Command::Release(_, version) => protocol.cas(key, b"", version.0, LONG_AGO).await.map(swapped),
        Command::Delete(_) => {
            // The library's `delete` asks for no reply, so a `get` shows that it has been done.
            protocol.delete(key).await?;
            protocol.get(key).await.map(|_| Reply::Done)
        }
    };
    outcome.or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(Reply::Missing),
        ErrorKind::AlreadyExists => Ok(Reply::Conflict),
        ErrorKind::Other => match error.to_string().trim_end() {
            "NOT_FOUND" => Ok(Reply::Conflict),
            // memcached swallows the value after these two, so the stream stays in step.
            "SERVER_ERROR object too large for cache" | "SERVER_ERROR out of memory storing object" => {
                Ok(Reply::TooLarge)
            }
            line => Err(io::Error::other(crate::secret::clip(line, 100))),
        },
        _ => Err(error),
    })
}

fn expiry(until: Millis, now: Millis) -> u32 {
    // memcached's clock ticks once a second, so an item may go a second early.
    let seconds = |millis: Millis| (millis.div_ceil(1000) + 1).min(i32::MAX as u64) as u32;
    Some(seconds(until.saturating_sub(now)))
        .filter(|relative| *relative <= LONGEST_RELATIVE_EXPIRY)
        .unwrap_or_else(|| seconds(until))
}
