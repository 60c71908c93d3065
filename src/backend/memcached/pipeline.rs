//! Many callers' commands on one memcached connection.
//!
//! Callers only hold a channel, so none can leave a reply half read for the next to take as its own.

use std::{
    io::{self, ErrorKind},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{mpsc, oneshot},
};

use super::codec;
use crate::{
    backend::store::{Command, Reply},
    base::clock,
};

pub const PATIENCE: Duration = Duration::from_secs(3);
/// What is read before the rest of the process gets a turn.
const TURN_BYTES: usize = 4 << 20;
const WRITE_BYTES: usize = 64 * 1024;

pub struct Batch {
    pub commands: Arc<[Command]>,
    pub range: Range<usize>,
    /// Dropped if the connection fails.
    pub replies: oneshot::Sender<Vec<Reply>>,
}

/// Serves batches until the connection fails, stalls or says anything odd. It is then never used again.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite,
    batches: &mut mpsc::UnboundedReceiver<Batch>,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    // As long as the callers are many: each waits for its batch.
    let (sent, awaited) = mpsc::unbounded_channel();
    tokio::select! {
        biased;
        ended = read_replies(reader, awaited) => ended,
        ended = write_commands(writer, batches, sent) => ended,
    }
}

async fn write_commands(
    mut writer: impl AsyncWrite + Unpin,
    batches: &mut mpsc::UnboundedReceiver<Batch>,
    sent: mpsc::UnboundedSender<Batch>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    while let Some(first) = batches.recv().await {
        let (mut next, now) = (Some(first), clock::now());
        while let Some(batch) = next {
            codec::encode(&batch.commands[batch.range.clone()], now, &mut bytes);
            let _ = sent.send(batch);
            next = if bytes.len() < WRITE_BYTES { batches.try_recv().ok() } else { None };
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        bytes.clear();
        bytes.shrink_to(2 << 20);
    }
    Ok(())
}

async fn read_replies(reader: impl AsyncRead + Unpin, mut awaited: mpsc::UnboundedReceiver<Batch>) -> io::Result<()> {
    let (mut reader, mut read) = (BufReader::with_capacity(16 * 1024, reader), 0);
    loop {
        // Reading while idle notices at once that memcached has gone.
        let batch = tokio::select! {
            biased;
            batch = awaited.recv() => batch,
            unasked = reader.fill_buf() => return Err(unasked.err().unwrap_or_else(|| io::Error::other("the connection was closed"))),
        };
        let batch = batch.ok_or(ErrorKind::BrokenPipe)?;
        let mut replies = Vec::with_capacity(batch.range.len());
        let reading = async {
            for command in &batch.commands[batch.range.clone()] {
                replies.push(codec::decode(command, &mut reader).await?);
            }
            io::Result::Ok(())
        };
        tokio::time::timeout(PATIENCE, reading).await.map_err(|_| io::Error::other("no reply in 3 s"))??;
        read += replies.iter().map(|reply| if let Reply::Found(item) = reply { item.size } else { 0 }).sum::<usize>();
        let _ = batch.replies.send(replies);
        if read >= TURN_BYTES {
            read = 0;
            tokio::task::yield_now().await;
        }
    }
}
