//! Where the session library keeps its records, so that every gateway knows who has signed in.

use std::sync::Arc;

use tower_sessions::{
    SessionStore,
    session::{Id, Record},
    session_store,
};

use super::{
    database::{Database, now, transaction},
    error::{Error, Result},
};
use crate::protocol::key::Digest;

#[derive(Clone, Debug)]
pub struct Sessions(pub Arc<Database>);

/// The id itself is not stored, so a copy of the table signs nobody in.
fn digest(id: &Id) -> String {
    Digest::of_text(&id.to_string()).to_string()
}

fn failed(cause: Error) -> session_store::Error {
    session_store::Error::Backend(cause.to_string())
}

impl Database {
    async fn save_session(&self, record: &Record) -> Result<()> {
        let text = serde_json::to_string(&Record { id: Id(0), ..record.clone() }).map_err(anyhow::Error::from)?;
        transaction!(self, |connection| {
            sqlx::query("DELETE FROM sidefetch_sessions WHERE expires_at <= $1")
                .bind(now())
                .execute(&mut *connection)
                .await?;
            let write = sqlx::query(
                "INSERT INTO sidefetch_sessions (digest, record, expires_at) VALUES ($1, $2, $3)
                 ON CONFLICT (digest) DO UPDATE SET record = $2, expires_at = $3",
            );
            write
                .bind(digest(&record.id))
                .bind(text)
                .bind(record.expiry_date.unix_timestamp() * 1000)
                .execute(connection)
                .await?;
        })
    }

    async fn session(&self, id: &Id) -> Result<Option<String>> {
        transaction!(self, |connection| {
            let select =
                sqlx::query_scalar("SELECT record FROM sidefetch_sessions WHERE digest = $1 AND expires_at > $2");
            select.bind(digest(id)).bind(now()).fetch_optional(connection).await?
        })
    }

    async fn delete_session(&self, id: &Id) -> Result<()> {
        transaction!(self, |connection| {
            sqlx::query("DELETE FROM sidefetch_sessions WHERE digest = $1")
                .bind(digest(id))
                .execute(connection)
                .await?;
        })
    }
}

#[async_trait::async_trait]
impl SessionStore for Sessions {
    async fn create(&self, record: &mut Record) -> session_store::Result<()> {
        self.save(record).await
    }

    async fn save(&self, record: &Record) -> session_store::Result<()> {
        self.0.save_session(record).await.map_err(failed)
    }

    async fn load(&self, id: &Id) -> session_store::Result<Option<Record>> {
        let text = self.0.session(id).await.map_err(failed)?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).map(|record| Record { id: *id, ..record }))
    }

    async fn delete(&self, id: &Id) -> session_store::Result<()> {
        self.0.delete_session(id).await.map_err(failed)
    }
}
