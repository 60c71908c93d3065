//! Where the session library keeps its records, so that every gateway knows who has signed in.

use std::sync::Arc;

use tower_sessions::{
    SessionStore,
    session::{Id, Record},
    session_store,
};

use super::{Database, Error, now};
use crate::protocol::key::Digest;

#[derive(Clone, Debug)]
pub struct Sessions(pub Arc<Database>);

/// The id itself is not stored, so a copy of the table signs nobody in.
fn digest(id: &Id) -> String {
    Digest::of_text(&id.to_string()).to_string()
}

fn failed(cause: impl Into<Error>) -> session_store::Error {
    session_store::Error::Backend(cause.into().to_string())
}

#[async_trait::async_trait]
impl SessionStore for Sessions {
    async fn create(&self, record: &mut Record) -> session_store::Result<()> {
        let sweep = sqlx::query("DELETE FROM sidefetch_sessions WHERE expires_at <= $1").bind(now());
        sweep.execute(self.0.pool().await.map_err(failed)?).await.map_err(failed)?;
        self.save(record).await
    }

    async fn save(&self, record: &Record) -> session_store::Result<()> {
        let text = serde_json::to_string(&Record { id: Id(0), ..record.clone() });
        let write = sqlx::query(
            "INSERT INTO sidefetch_sessions (digest, record, expires_at) VALUES ($1, $2, $3)
             ON CONFLICT (digest) DO UPDATE SET record = $2, expires_at = $3",
        )
        .bind(digest(&record.id))
        .bind(text.map_err(|cause| session_store::Error::Encode(cause.to_string()))?)
        .bind(record.expiry_date.unix_timestamp() * 1000);
        write.execute(self.0.pool().await.map_err(failed)?).await.map(drop).map_err(failed)
    }

    async fn load(&self, id: &Id) -> session_store::Result<Option<Record>> {
        let select = sqlx::query_scalar("SELECT record FROM sidefetch_sessions WHERE digest = $1 AND expires_at > $2");
        let pool = self.0.pool().await.map_err(failed)?;
        let text: Option<String> = select.bind(digest(id)).bind(now()).fetch_optional(pool).await.map_err(failed)?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).map(|record| Record { id: *id, ..record }))
    }

    async fn delete(&self, id: &Id) -> session_store::Result<()> {
        let delete = sqlx::query("DELETE FROM sidefetch_sessions WHERE digest = $1").bind(digest(id));
        delete.execute(self.0.pool().await.map_err(failed)?).await.map(drop).map_err(failed)
    }
}
