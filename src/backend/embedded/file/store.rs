//! The store on the data file. What should not outlive the process stays in memory.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    items,
    writer::{DataFile, NAME},
};
use crate::{
    backend::{
        embedded::store::MemoryStore,
        store::{Command, Reply, Store, Unavailable},
    },
    ops::health::Health,
};

pub struct FileStore {
    file: Arc<DataFile>,
    memory: MemoryStore,
    size: usize,
}

impl FileStore {
    pub fn new(file: Arc<DataFile>, size: usize) -> Self {
        Self { file, memory: MemoryStore::new(0), size }
    }
}

/// A lease that was kept would have to be waited out after a restart.
fn is_kept(command: &Command) -> bool {
    command.is_on_record() || matches!(command.kind(), "pause" | "starts")
}

impl Store for FileStore {
    fn run(&self, commands: Arc<[Command]>) -> BoxFuture<'_, Result<Vec<Reply>, Unavailable>> {
        async move {
            let mut replies = Vec::with_capacity(commands.len());
            for part in commands.chunk_by(|left, right| is_kept(left) == is_kept(right)) {
                if part.first().is_some_and(is_kept) {
                    replies.extend(self.file.run(part.to_vec()).await.ok_or(Unavailable(NAME))?);
                } else {
                    replies.extend(part.iter().map(|command| self.memory.apply(command)));
                }
            }
            Ok(replies)
        }
        .boxed()
    }

    fn health(&self) -> &Health {
        &self.file.health
    }

    fn item_limit(&self) -> usize {
        items::item_limit(self.size)
    }

    fn name(&self) -> &'static str {
        NAME
    }
}
