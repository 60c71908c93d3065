//! The one thread that uses the data file. All that is waiting goes in one transaction, and so shares one sync.
//! Large records go one to a transaction, so that a crowd of them delays no small write by more than one.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use rusqlite::Connection;
use tokio::{sync::oneshot, task::spawn_blocking, time::sleep};

pub use super::requests::{Row, RowId};
use super::{
    items::Items,
    open::{Error, open},
    requests,
};
use crate::{
    backend::{
        queue::{Message, QueueId},
        store::{Command, Reply},
    },
    base::clock::{self, Millis},
    ops::health::Health,
};

pub const NAME: &str = "the data file";
const BATCH_BYTES: usize = 8 << 20;
const LARGE_BYTES: usize = 256 << 10;
/// A large record gives way to smaller ones that came later, by a millisecond for so many of its bytes.
const BYTES_A_MILLISECOND: usize = 4096;
const BATCH_OPERATIONS: usize = 4096;
/// SQLite's log holds a finished request until it is emptied, which is after this much quiet or at the latest.
const SCRUB_WHEN_QUIET: Duration = Duration::from_millis(50);
const SCRUB_AT_LATEST: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Writing is taken up again only once there is this much room, beyond what did not fit.
const SPARE_BYTES: usize = 256 << 10;

pub struct DataFile {
    /// Unbounded, but an operation either has a caller that waits for it or ends a request.
    operations: mpsc::Sender<Operation>,
    /// Down while nothing can be written, though reads then go on.
    pub(super) health: Arc<Health>,
}

/// An operation that fails is dropped, and its caller learns of it that way.
enum Operation {
    Run(Vec<Command>, Millis, oneshot::Sender<Vec<Reply>>),
    Add(QueueId, Vec<u8>, Box<dyn FnOnce(RowId) + Send>),
    Remove(RowId),
    Close(oneshot::Sender<()>),
}

impl DataFile {
    /// Waits for as long as another process has the file, and then also gives the requests that are in it.
    pub async fn open(path: &Path, store_size: usize) -> Result<(Arc<Self>, Vec<Row>)> {
        let mut has_said = false;
        let (mut writer, requests) = loop {
            let owned = path.to_owned();
            match spawn_blocking(move || Writer::open(owned, store_size)).await? {
                Err(Error::InUse) if has_said => {}
                Err(Error::InUse) => {
                    tracing::warn!(path = %path.display(), "waiting for another process to let go of the data file")
                }
                opened => break opened?,
            }
            has_said = true;
            sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        };
        tracing::info!(path = %path.display(), requests = requests.len(), "opened the data file");
        let ((operations, inbox), health) = (mpsc::channel(), writer.health.clone());
        health.set_up();
        std::thread::Builder::new().name("data file".into()).spawn(move || {
            let closer = writer.run(&inbox);
            drop((writer, closer));
        })?;
        Ok((Arc::new(Self { operations, health }), requests))
    }

    pub(super) async fn run(&self, commands: Vec<Command>) -> Option<Vec<Reply>> {
        let (replies, replied) = oneshot::channel();
        let _ = self.operations.send(Operation::Run(commands, clock::now(), replies));
        replied.await.ok()
    }

    /// Calls `then` once the request is on disk, whether or not anybody still waits for that.
    pub fn add(&self, to: QueueId, message: &Message, then: impl FnOnce(RowId) + Send + 'static) {
        let _ = self.operations.send(Operation::Add(to, message.pack(), Box::new(then)));
    }

    pub fn remove(&self, id: RowId) {
        let _ = self.operations.send(Operation::Remove(id));
    }

    /// Ends once all earlier operations are written and the file is free for another process.
    pub async fn close(&self) {
        let (closer, closed) = oneshot::channel();
        let _ = self.operations.send(Operation::Close(closer));
        let _ = closed.await;
    }
}

struct Writer {
    database: Connection,
    items: Items,
    health: Arc<Health>,
    /// Requests that are done, and not yet deleted.
    finished: Vec<RowId>,
    /// Large writes that wait for their turn: when it is due, and their bytes.
    large: Vec<(Millis, usize, Operation)>,
    state: State,
    /// The time of the latest command.
    now: Millis,
}

#[derive(Clone, Copy)]
enum State {
    Clean,
    /// The log has held a finished request since then.
    Unscrubbed(Instant),
    /// A write of so many bytes failed then.
    Failed(Instant, usize),
    /// Writing to it could destroy what can still be saved.
    Damaged,
}

type Then = Box<dyn FnOnce()>;

impl Writer {
    fn open(path: PathBuf, store_size: usize) -> Result<(Self, Vec<Row>), Error> {
        let database = open(&path)?;
        let (items, requests) = (Items::count(&database, store_size)?, requests::all(&database)?);
        let health = Arc::new(Health::new(format!("{NAME} {}", path.display())));
        let state = State::Unscrubbed(Instant::now());
        Ok((Self { database, items, health, finished: Vec::new(), large: Vec::new(), state, now: 0 }, requests))
    }

    /// Runs until it is closed, or the `DataFile` is dropped.
    fn run(&mut self, inbox: &Receiver<Operation>) -> Option<oneshot::Sender<()>> {
        loop {
            let is_busy = !self.large.is_empty();
            let first = match self.state {
                _ if is_busy => inbox.try_recv().map_err(|_| RecvTimeoutError::Timeout),
                State::Clean | State::Damaged => inbox.recv().map_err(RecvTimeoutError::from),
                State::Unscrubbed(_) => inbox.recv_timeout(SCRUB_WHEN_QUIET),
                State::Failed(..) => inbox.recv_timeout(RETRY_EVERY),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return None;
            }
            let is_quiet = first.is_err() && !is_busy;
            let closer = self.serve(first.into_iter().chain(inbox.try_iter()).take(BATCH_OPERATIONS));
            if closer.is_some() {
                return closer;
            }
            match self.state {
                State::Unscrubbed(since) if is_quiet || since.elapsed() >= SCRUB_AT_LATEST => {
                    self.attempt(0, Self::scrub);
                }
                State::Failed(at, bytes) if at.elapsed() >= RETRY_EVERY => {
                    self.attempt(bytes, |writer| writer.try_room(bytes + SPARE_BYTES));
                }
                _ => {}
            }
        }
    }

    /// Reads are answered first, so that they wait for no sync and see nothing that may yet be rolled back.
    fn serve(&mut self, operations: impl Iterator<Item = Operation>) -> Option<oneshot::Sender<()>> {
        let (mut writes, mut bytes, mut closer) = (Vec::new(), 0, None);
        for operation in operations {
            match operation {
                Operation::Run(commands, now, caller) if commands.iter().all(Command::is_read) => {
                    let replies = self.attempt(0, |writer| writer.apply(&commands, now));
                    replies.map(|replies| caller.send(replies));
                }
                Operation::Remove(id) => self.finished.push(id),
                Operation::Close(caller) => closer = Some(caller),
                Operation::Run(ref commands, now, _) => match commands.iter().map(Command::bytes_written).sum() {
                    size @ LARGE_BYTES.. => {
                        self.large.push((now + (size / BYTES_A_MILLISECOND) as Millis, size, operation))
                    }
                    size => {
                        bytes += size;
                        writes.push(operation);
                    }
                },
                Operation::Add(_, ref packed, _) => {
                    bytes += packed.len();
                    writes.push(operation);
                }
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        self.large.sort_by_key(|(due, ..)| *due);
        let taken = if closer.is_some() { self.large.len() } else { self.large.len().min(1) };
        for (_, size, operation) in self.large.drain(..taken) {
            bytes += size;
            writes.push(operation);
        }
        if self.health.is_up() && !(writes.is_empty() && self.finished.is_empty()) {
            self.attempt(bytes, |writer| writer.commit(writes)).into_iter().flatten().for_each(|then| then());
        }
        closer
    }

    fn apply(&mut self, commands: &[Command], now: Millis) -> rusqlite::Result<Vec<Reply>> {
        self.now = now;
        commands.iter().map(|command| self.items.apply(&self.database, command, now)).collect()
    }

    fn commit(&mut self, writes: Vec<Operation>) -> rusqlite::Result<Vec<Then>> {
        self.database.execute_batch("BEGIN")?;
        self.finished.iter().try_for_each(|id| requests::remove(&self.database, *id))?;
        self.items.sweep(&self.database, self.now)?;
        let mut afterwards: Vec<Then> = Vec::with_capacity(writes.len());
        for operation in writes {
            match operation {
                Operation::Run(commands, now, caller) => {
                    let replies = self.apply(&commands, now)?;
                    afterwards.push(Box::new(move || drop(caller.send(replies))));
                }
                Operation::Add(to, packed, then) => {
                    let id = requests::add(&self.database, to, &packed)?;
                    afterwards.push(Box::new(move || then(id)));
                }
                Operation::Remove(_) | Operation::Close(_) => {}
            }
        }
        self.database.execute_batch("COMMIT")?;
        if matches!(self.state, State::Clean) && !self.finished.is_empty() {
            self.state = State::Unscrubbed(Instant::now());
        }
        self.finished.clear();
        Ok(afterwards)
    }

    fn scrub(&mut self) -> rusqlite::Result<()> {
        self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        self.state = State::Clean;
        Ok(())
    }

    /// Ends an outage if so many bytes can be written.
    fn try_room(&mut self, bytes: usize) -> rusqlite::Result<()> {
        self.items.count_again(&self.database)?;
        self.scrub()?;
        self.commit(Vec::new())?;
        self.database.execute_batch(&format!(
            "BEGIN; INSERT INTO requests VALUES (-1, 0, zeroblob({bytes}), x''); DELETE FROM requests WHERE id = -1; COMMIT"
        ))?;
        self.scrub()?;
        self.health.set_up();
        Ok(())
    }

    /// A failure starts an outage.
    fn attempt<T>(&mut self, bytes: usize, work: impl FnOnce(&mut Self) -> rusqlite::Result<T>) -> Option<T> {
        let cause = match work(self) {
            Ok(value) => return Some(value),
            Err(cause) => Error::from(cause),
        };
        // SQLite has rolled back by itself after some errors, and then refuses this.
        let _ = self.database.execute_batch("ROLLBACK");
        self.state = match (&cause, self.state) {
            (Error::Damaged, _) | (_, State::Damaged) => State::Damaged,
            _ => State::Failed(Instant::now(), bytes),
        };
        self.health.set_down_or_full(&cause, matches!(cause, Error::DiskFull));
        None
    }
}
