//! Finding the database, opening it, and bringing its tables up to date.

use std::{os::unix::fs::OpenOptionsExt, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Context;
use sqlx::{
    ConnectOptions, Connection, PgPool, SqlSafeStr, SqlitePool,
    migrate::{Migration, MigrationType, Migrator},
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use tokio::sync::OnceCell;
use url::Url;

use super::error::Result;
use crate::base::{backoff::Backoff, clock};

/// In order. One that has been released is never edited, since its checksum is in users' databases.
const MIGRATIONS: [(&str, &str); 1] = [("accounts", include_str!("../../migrations/0001_accounts.sql"))];

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const FORM: &str = "write the path of a SQLite file, or postgres://USER:PASSWORD@host:port/DATABASE";
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            return text.parse().map(Self::Postgres).map_err(|_| FORM);
        }
        let path = match text.strip_prefix("sqlite:") {
            Some(rest) => rest.trim_start_matches("//").split('?').next().unwrap_or_default(),
            None => text,
        };
        // Each connection would get a `:memory:` database of its own.
        if path.contains("://") || path == ":memory:" {
            return Err(FORM);
        }
        std::path::absolute(path).map(Self::Sqlite).map_err(|_| FORM)
    }
}

#[derive(Debug)]
pub struct Database {
    pool: Pool,
    migrated: OnceCell<()>,
}

/// Not sqlx's `Any`, which cannot be given the options that PgBouncer needs.
#[derive(Debug)]
pub(super) enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Runs `$work` in a transaction on whichever database this is, and commits unless it returns early.
///
/// Even a single query needs one behind PgBouncer: sqlx prepares and runs it in two exchanges, which could otherwise
/// reach different servers.
macro_rules! transaction {
    ($database:expr, |$connection:ident| $work:expr) => {
        match $database.pool().await? {
            $crate::accounts::database::Pool::Sqlite(pool) => transaction!(@on pool, $connection, $work),
            $crate::accounts::database::Pool::Postgres(pool) => transaction!(@on pool, $connection, $work),
        }
    };
    (@on $pool:ident, $connection:ident, $work:expr) => {{
        let mut transaction = $pool.begin().await?;
        let $connection = &mut *transaction;
        let outcome = $work;
        transaction.commit().await?;
        Ok(outcome)
    }};
}
pub(super) use transaction;

impl Database {
    /// Connects only when it is first used, so that a gateway can start while PostgreSQL is down.
    pub fn open(location: &Location) -> anyhow::Result<Self> {
        fn options<D: sqlx::Database>() -> PoolOptions<D> {
            PoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(3))
        }
        let pool = match location {
            // PgBouncer refuses the first of these, and would mix up the named statements of a cache.
            Location::Postgres(url) => Pool::Postgres(options().connect_lazy_with(
                PgConnectOptions::from_url(url)?.extra_float_digits(None).statement_cache_capacity(0),
            )),
            Location::Sqlite(path) => {
                // It holds the apps' secrets, and SQLite would make it readable by all.
                let file = std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path);
                file.with_context(|| format!("cannot open {}", path.display()))?;
                Pool::Sqlite(options().connect_lazy_with(SqliteConnectOptions::new().filename(path)))
            }
        };
        Ok(Self { pool, migrated: OnceCell::new() })
    }

    pub(super) async fn pool(&self) -> Result<&Pool> {
        let migrating = || async {
            // SQLite has no lock for migrations, so a process that meets another's fails, and then finds it done.
            let mut backoff = Backoff::default();
            for _ in 0..if matches!(self.pool, Pool::Sqlite(_)) { 3 } else { 0 } {
                if self.migrate().await.is_ok() {
                    return Ok(());
                }
                backoff.wait().await;
            }
            self.migrate().await
        };
        self.migrated.get_or_try_init(migrating).await?;
        Ok(&self.pool)
    }

    /// On a connection of its own: the pool would try a refused one again until its timeout, and then not say why.
    async fn migrate(&self) -> sqlx::Result<()> {
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        // The database may be shared with an app that uses the same library.
        migrator.dangerous_set_table_name("sidefetch_migrations");
        // During a deploy, older gateways meet the newer ones' migrations.
        migrator.set_ignore_missing(true);
        // The library's lock belongs to a session, which PgBouncer does not keep.
        migrator.set_locking(false);
        match &self.pool {
            Pool::Sqlite(pool) => {
                let mut connection = pool.connect_options().connect().await?;
                // Readers then never wait for a writer. The file remembers the mode.
                sqlx::query("PRAGMA journal_mode = WAL").execute(&mut connection).await?;
                migrator.run_direct(None, &mut connection, false).await?;
                connection.close().await
            }
            Pool::Postgres(pool) => {
                let mut connection = pool.connect_options().connect().await?;
                let mut transaction = connection.begin().await?;
                sqlx::query("SELECT pg_advisory_xact_lock(hashtext('sidefetch_migrations'))")
                    .execute(&mut *transaction)
                    .await?;
                migrator.run_direct(None, &mut *transaction, false).await?;
                transaction.commit().await?;
                connection.close().await
            }
        }
    }
}

/// Numeric, as Pusher's libraries need, and random, so that ids tell nothing of how many there are.
pub(super) fn new_id() -> i64 {
    fastrand::i64(100_000_000_000..1_000_000_000_000)
}

pub(super) fn now() -> i64 {
    clock::now() as i64
}
