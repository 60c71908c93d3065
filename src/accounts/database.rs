//! Finding the database, opening it, and bringing its tables up to date.

use std::{os::unix::fs::OpenOptionsExt, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Context;
use sqlx::{
    AnyConnection, AnyPool, Connection, SqlSafeStr,
    any::AnyPoolOptions,
    migrate::{Migration, MigrationType, Migrator},
};
use tokio::sync::OnceCell;
use url::Url;

use super::Result;
use crate::base::backoff::Backoff;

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
    pool: AnyPool,
    is_sqlite: bool,
    migrated: OnceCell<()>,
}

impl Database {
    /// Connects only when it is first used, so that a gateway can start while PostgreSQL is down.
    pub fn open(location: &Location) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let url = match location {
            Location::Postgres(url) => url.to_string(),
            Location::Sqlite(path) => {
                // It holds the apps' secrets, and SQLite would make it readable by all.
                let file = std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path);
                file.with_context(|| format!("cannot open {}", path.display()))?;
                format!("sqlite://{}", Url::from_file_path(path).ok().context("the path is not valid")?.path())
            }
        };
        let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(3));
        let is_sqlite = matches!(location, Location::Sqlite(_));
        Ok(Self { pool: options.connect_lazy(&url)?, is_sqlite, migrated: OnceCell::new() })
    }

    pub(super) async fn pool(&self) -> Result<&AnyPool> {
        let migrating = || async {
            // SQLite has no lock for migrations, so a process that meets another's fails, and then finds it done.
            let mut backoff = Backoff::default();
            for _ in 0..if self.is_sqlite { 3 } else { 0 } {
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

    async fn migrate(&self) -> Result<()> {
        // The pool would try a refused connection again until its timeout, and then not say why.
        let mut connection = AnyConnection::connect_with(&self.pool.connect_options()).await?;
        if self.is_sqlite {
            // Readers then never wait for a writer. The file remembers the mode.
            sqlx::query("PRAGMA journal_mode = WAL").execute(&mut connection).await?;
        }
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        // The database may be shared with an app that uses the same library.
        migrator.dangerous_set_table_name("sidefetch_migrations");
        // During a deploy, older gateways meet the newer ones' migrations.
        migrator.set_ignore_missing(true);
        migrator.run_direct(None, &mut connection, false).await.map_err(sqlx::Error::from)?;
        Ok(connection.close().await?)
    }
}
