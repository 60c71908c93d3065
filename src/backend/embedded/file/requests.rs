//! The table of requests. It is read only at the start, since the queue is also in memory.

use rusqlite::{Connection, Result};

use super::open::PAGE_BYTES;
use crate::backend::queue::{Message, QueueId};

pub type RowId = i64;
pub type Row = (RowId, QueueId, Message);

/// SQLite zeroes what it deletes, but not the copies that it leaves when it moves rows between pages. It never moves
/// an overflow page, so this much padding puts the whole message on those. The rule is under "Cell Payload Overflow"
/// in SQLite's file format: a row keeps only `kept` bytes in its own page, if the rest nearly fills its last one.
fn padding(message_bytes: usize) -> usize {
    let (kept, overflow_page) = ((PAGE_BYTES - 12) * 32 / 255 - 23, PAGE_BYTES - 4);
    let room_for_header = 16;
    kept + (message_bytes + room_for_header).next_multiple_of(overflow_page) - message_bytes - room_for_header
}

fn checksum(packed: &[u8]) -> [u8; 4] {
    crc32fast::hash(packed).to_be_bytes()
}

/// A damaged one has no body, so the worker rejects it, which deletes its row.
fn unpack(stored: &[u8]) -> Message {
    match stored.split_first_chunk() {
        Some((sum, packed)) if *sum == checksum(packed) => Message::unpack(packed.to_vec().into()),
        _ => {
            tracing::warn!("a request in the data file is damaged, and is dropped");
            Message::default()
        }
    }
}

pub fn add(database: &Connection, to: QueueId, packed: &[u8]) -> Result<RowId> {
    let packed = [&checksum(packed), packed].concat();
    let mut insert =
        database.prepare_cached("INSERT INTO requests (line, padding, message) VALUES (?, zeroblob(?), ?)")?;
    insert.insert((to.line() as i64, padding(packed.len()) as i64, packed))
}

pub fn remove(database: &Connection, id: RowId) -> Result<()> {
    database.prepare_cached("DELETE FROM requests WHERE id = ?")?.execute([id]).map(drop)
}

/// Deliveries are not written down, so any of these may have had one.
pub fn all(database: &Connection) -> Result<Vec<Row>> {
    let read = |row: &rusqlite::Row| {
        let line = QueueId::all().get(row.get::<_, u32>(1)? as usize).copied().unwrap_or(QueueId::Requests);
        Ok((row.get(0)?, line, Message { redelivered: true, ..unpack(row.get_ref(2)?.as_blob()?) }))
    };
    database.prepare("SELECT id, line, message FROM requests ORDER BY id")?.query_map([], read)?.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::embedded::file::open::open;

    #[test]
    fn no_copy_of_a_request_stays_in_the_file_while_its_neighbours_do() {
        let path = std::env::temp_dir().join(format!("sidefetch-requests-{}", fastrand::u64(..)));
        let (database, mut random, mut live) = (open(&path).unwrap(), fastrand::Rng::with_seed(1), Vec::new());
        for round in 0..20 {
            database.execute_batch("BEGIN").unwrap();
            for number in round * 200..(round + 1) * 200 {
                let longest = if number % 20 == 0 { 1000 } else { 80 };
                let secret = format!("secret{number:04}").repeat(random.usize(1..longest));
                live.push((add(&database, QueueId::Requests, secret.as_bytes()).unwrap(), format!("{number:04}")));
            }
            random.shuffle(&mut live);
            live.drain(60..).for_each(|(id, _)| remove(&database, id).unwrap());
            database.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();

            let file = std::fs::read(&path).unwrap();
            let found = memchr::memmem::find_iter(&file, "secret").map(|at| &file[at + 6..at + 10]);
            let found: Vec<_> = found.filter(|number| number.iter().all(u8::is_ascii_digit)).collect();
            let is_live = |number: &&[u8]| live.iter().any(|(_, live)| live.as_bytes() == *number);
            assert!(!found.is_empty() && found.iter().all(is_live), "round {round}");
        }
        drop(database);
        std::fs::remove_file(path).unwrap();
    }
}
