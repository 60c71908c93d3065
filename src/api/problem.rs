//! How every route refuses: a status, a code and a sentence.

use std::time::Duration;

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::backend::store::Unavailable;

/// How long a route waits for the queue, the bus or Pusher.
const SERVICE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub status: StatusCode,
    error: &'static str,
    pub message: String,
}

macro_rules! problems {
    ($($name:ident: $status:ident,)*) => {
        impl Problem {
            $(pub fn $name(message: impl ToString) -> Self {
                Self { status: StatusCode::$status, error: stringify!($name), message: message.to_string() }
            })*
        }
    };
}

problems! {
    invalid_request: BAD_REQUEST,
    unauthorized: UNAUTHORIZED,
    forbidden: FORBIDDEN,
    not_found: NOT_FOUND,
    too_slow: REQUEST_TIMEOUT,
    too_large: PAYLOAD_TOO_LARGE,
    over_quota: TOO_MANY_REQUESTS,
    unavailable: SERVICE_UNAVAILABLE,
}

impl Problem {
    pub fn short_of_memory() -> Self {
        Self::unavailable("the gateway's memory budget, SIDEFETCH_BODY_BUDGET, is used up")
    }
}

impl From<Unavailable> for Problem {
    fn from(cause: Unavailable) -> Self {
        Self::unavailable(cause)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let is_passing = matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        (
            self.status,
            is_passing.then_some([(header::RETRY_AFTER, "1")]),
            Json(json!({"error": self.error, "message": self.message})),
        )
            .into_response()
    }
}

/// A 503 if `service` fails or hangs. The cause is for the operator's log, not for the caller.
pub async fn through<T>(service: &str, work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    let ended = tokio::time::timeout(SERVICE_PATIENCE, work).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    ended.map_err(|cause| {
        tracing::debug!(service, %cause, "refused a call");
        Problem::unavailable(format!("{service} is not answering"))
    })
}
