//! Opening the data file: taking its lock, and making sure that it is ours and whole before writing to it.

use std::{
    fs::{self, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode};

/// "Sfch", in the place that SQLite keeps for telling whose a file is.
const APPLICATION_ID: i32 = 0x5366_6368;
const FORMAT: i32 = 1;
const OWNER_ONLY: u32 = 0o600;
/// Each request takes a page or more. At twice this size, a flow of small answers writes half as much again to disk.
pub(super) const PAGE_BYTES: usize = 2048;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another process has it")]
    InUse,
    #[error("it is damaged or is not a data file, and was left as it is; move it away to start with an empty one")]
    Damaged,
    #[error("it is another program's database, and was left as it is; name a file of Sidefetch's own")]
    Foreign,
    #[error("it is in format {0}, from a later Sidefetch, and was left as it is; this one reads format {FORMAT}")]
    Later(i32),
    #[error("its disk is full; free some of it")]
    DiskFull,
    #[error("{0}; its disk may be full or failing")]
    Disk(rusqlite::Error),
    #[error("{0}")]
    Sqlite(rusqlite::Error),
    #[error("{0}")]
    Io(io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::InUse,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged,
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::SystemIoFailure) => Self::Disk(error),
            _ => Self::Sqlite(error),
        }
    }
}

/// The file is ours alone until the connection is dropped or the process dies. `path` is absolute.
pub fn open(path: &Path) -> Result<Connection, Error> {
    OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).open(path).map_err(Error::Io)?;
    let database = Connection::open(path)?;
    database.busy_timeout(Duration::ZERO)?;
    database.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    let is_new = is_new(&database)?;
    // Requests' headers are in it. SQLite gives its log the mode of the file.
    if fs::metadata(path).map_err(Error::Io)?.permissions().mode() & 0o777 != OWNER_ONLY {
        fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY)).map_err(Error::Io)?;
    }
    database.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8192;
         PRAGMA wal_autocheckpoint = 4096; BEGIN EXCLUSIVE"
    ))?;
    if is_new {
        database.execute_batch(include_str!("schema.sql"))?;
        database.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"))?;
    }
    database.execute_batch("COMMIT")?;
    Ok(database)
}

/// Fails unless the database is empty, or is a whole data file of our format.
fn is_new(database: &Connection) -> Result<bool, Error> {
    let number = |query| database.query_row(query, [], |row| row.get::<_, i32>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(true),
        (APPLICATION_ID, FORMAT) => {
            let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict == "ok" { Ok(false) } else { Err(Error::Damaged) }
        }
        (APPLICATION_ID, format) => Err(Error::Later(format)),
        _ => Err(Error::Foreign),
    }
}
