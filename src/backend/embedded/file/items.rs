//! The table of items. When records fill their share, the expired go first, and then the oldest.

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension, Params, Result};

use super::open::PAGE_BYTES;
use crate::{
    backend::store::{Command, ITEM_OVERHEAD, Item, Reply, Version, first_line},
    base::clock::Millis,
    protocol::key::Key,
};

/// SQLite takes no row of 1,000 MB.
const LARGEST_VALUE: usize = 900_000_000;
/// Deleted beyond need in one transaction, so that one after a long rest is not a long one.
const SWEEP: usize = 256;

pub struct Items {
    limit: usize,
    /// The sum of the costs. After a rollback it must be counted again.
    bytes: i64,
    /// The versions that failed their checksums. They count as missing, so a write may replace them.
    damaged: HashSet<i64>,
}

/// On average a row leaves less than half a page unused, and a small row less than its own size.
fn cost(size: usize) -> usize {
    size + size.min(PAGE_BYTES / 2) + ITEM_OVERHEAD
}

pub fn item_limit(limit: usize) -> usize {
    limit.saturating_sub(PAGE_BYTES / 2 + ITEM_OVERHEAD).min(LARGEST_VALUE)
}

fn stored(time: Millis) -> i64 {
    time.try_into().unwrap_or(i64::MAX)
}

impl Items {
    pub fn count(database: &Connection, limit: usize) -> Result<Self> {
        let sum = "SELECT coalesce(sum(cost), 0) FROM items INDEXED BY items_by_expiry";
        Ok(Self { limit, bytes: database.query_row(sum, [], |row| row.get(0))?, damaged: HashSet::new() })
    }

    pub fn count_again(&mut self, database: &Connection) -> Result<()> {
        Self::count(database, self.limit).map(|counted| self.bytes = counted.bytes)
    }

    pub fn apply(&mut self, database: &Connection, command: &Command, now: Millis) -> Result<Reply> {
        let (key, now) = (command.key(), stored(now));
        match command {
            Command::Get(_) => return self.read(database, key, usize::MAX, now),
            Command::Peek(_, up_to) => return self.read(database, key, *up_to, now),
            _ if command.is_over(item_limit(self.limit)) => return Ok(Reply::TooLarge),
            _ => {}
        }
        let mut find = database.prepare_cached("SELECT version, until FROM items WHERE key = ?")?;
        let row: Option<(i64, i64)> = find.query_row([key.as_str()], |row| row.try_into()).optional()?;
        let live = row.filter(|(version, until)| now < *until && !self.damaged.contains(version));
        if command.conflicts_with(live.map(|(version, _)| Version(version as u64))) {
            return Ok(Reply::Conflict);
        }
        if let Some((version, _)) = row {
            self.remove_one(database, "SELECT version, cost FROM items WHERE version = ?", [version])?;
        }
        if let Command::Put { value, until, .. } = command {
            let (head, rest) = value.split_at(first_line(value).len());
            let cost = if command.is_on_record() { cost(value.len()) as i64 } else { 0 };
            self.make_room(database, cost, now)?;
            database
                .prepare_cached(
                    "INSERT INTO items (key, until, cost, head_checksum, rest_checksum, head, rest)
                     VALUES (?, ?, ?, ?, ?, ?, ?)",
                )?
                .execute((
                    key.as_str(),
                    stored(*until),
                    cost,
                    head_checksum(key, head),
                    crc32fast::hash(rest),
                    head,
                    rest,
                ))?;
            self.bytes += cost;
        }
        Ok(Reply::Done)
    }

    fn read(&mut self, database: &Connection, key: &Key, up_to: usize, now: i64) -> Result<Reply> {
        let mut query = database.prepare_cached(
            "SELECT version, length(head) + length(rest), head, iif(length(head) + length(rest) <= ?, rest, x''),
             head_checksum, rest_checksum FROM items WHERE key = ? AND until > ?",
        )?;
        let reply = query.query_row((i64::try_from(up_to).unwrap_or(i64::MAX), key.as_str(), now), |row| {
            let (version, size) = (row.get::<_, i64>(0)?, row.get::<_, i64>(1)? as usize);
            let (head, rest) = (row.get_ref(2)?.as_blob()?, row.get_ref(3)?.as_blob()?);
            let is_sound = row.get::<_, i64>(4)? == i64::from(head_checksum(key, head))
                && (size > up_to || row.get::<_, i64>(5)? == i64::from(crc32fast::hash(rest)));
            if !is_sound && self.damaged.insert(version) {
                tracing::warn!(key = key.as_str(), "a record in the data file is damaged, and counts as missing");
            }
            if self.damaged.contains(&version) {
                return Ok(Reply::Missing);
            }
            Ok(Reply::Found(Item { value: [head, rest].concat().into(), version: Version(version as u64), size }))
        });
        Ok(reply.optional()?.unwrap_or(Reply::Missing))
    }

    pub fn sweep(&mut self, database: &Connection, now: Millis) -> Result<()> {
        for _ in 0..SWEEP {
            if !self.remove_expired(database, stored(now))? {
                break;
            }
        }
        Ok(())
    }

    fn make_room(&mut self, database: &Connection, cost: i64, now: i64) -> Result<()> {
        let oldest = "SELECT version, cost FROM items WHERE cost > 0 ORDER BY version LIMIT 1";
        while self.bytes + cost > self.limit as i64
            && (self.remove_expired(database, now)? || self.remove_one(database, oldest, [])?)
        {}
        Ok(())
    }

    fn remove_expired(&mut self, database: &Connection, now: i64) -> Result<bool> {
        self.remove_one(database, "SELECT version, cost FROM items WHERE until <= ? ORDER BY until LIMIT 1", [now])
    }

    /// Whether the query found one.
    fn remove_one(&mut self, database: &Connection, query: &str, values: impl Params) -> Result<bool> {
        let found: Option<(i64, i64)> =
            database.prepare_cached(query)?.query_row(values, |row| row.try_into()).optional()?;
        let Some((version, cost)) = found else { return Ok(false) };
        database.prepare_cached("DELETE FROM items WHERE version = ?")?.execute([version])?;
        self.bytes -= cost;
        Ok(true)
    }
}

fn head_checksum(key: &Key, head: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.as_str().as_bytes());
    hasher.update(head);
    hasher.finalize()
}
