//! The routes for operators: health, metrics and the dashboard.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderMap, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::prelude::*;
use serde_json::json;

use super::{
    assets,
    fetch::bearer,
    problem::{Problem, through},
};
use crate::{
    backend::queue::{Backlog, Queue},
    base::{clock, secret},
    coordination::fleet::Fleet,
    ops::metrics::METRICS,
};

/// Says what is missing, if anything is.
pub type Readiness = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub struct Operator {
    /// Without one, nobody gets in.
    pub secret: Option<String>,
    pub readiness: Readiness,
    pub queue: Arc<dyn Queue>,
    pub fleet: Arc<Fleet>,
}

pub fn routes(operator: Arc<Operator>, with_dashboard: bool) -> Router {
    let mut routes = Router::new().route("/metrics", get(metrics));
    if with_dashboard {
        routes = routes
            .route("/dashboard", get(async || assets::page(include_str!("../../assets/dashboard.html"))))
            .route("/dashboard/data", get(dashboard_data));
    }
    let ready = get(async |State(operator): State<Arc<Operator>>| {
        (operator.readiness)().map(|()| "ready\n").map_err(Problem::unavailable)
    });
    routes
        .route_layer(middleware::from_fn_with_state(operator.clone(), require_secret))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", ready.clone())
        // Kamal looks here.
        .route("/up", ready)
        .with_state(operator)
}

/// Takes the secret as a bearer token, or from a browser as the password of any user.
async fn require_secret(State(operator): State<Arc<Operator>>, request: Request, next: Next) -> Response {
    let given = bearer(request.headers()).map(String::from).or_else(|| basic_password(request.headers()));
    if operator.secret.as_ref().zip(given).is_some_and(|(secret, given)| secret::same(secret, &given)) {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Sidefetch", charset="UTF-8""#)];
    (challenge, Problem::unauthorized("give SIDEFETCH_SECRET as a bearer token, or as the password of any user"))
        .into_response()
}

fn basic_password(headers: &HeaderMap) -> Option<String> {
    let login = BASE64_STANDARD.decode(headers.get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    Some(str::from_utf8(&login).ok()?.split_once(':')?.1.into())
}

impl Operator {
    async fn backlog(&self) -> Option<Backlog> {
        through(self.queue.name(), self.queue.backlog()).await.ok()
    }
}

async fn metrics(State(operator): State<Arc<Operator>>) -> impl IntoResponse {
    if let Some(backlog) = operator.backlog().await {
        METRICS.backlog.set(backlog.queued as i64);
        METRICS.backlog_parked.set(backlog.parked as i64);
    }
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.text())
}

async fn dashboard_data(State(operator): State<Arc<Operator>>) -> impl IntoResponse {
    let (backlog, processes) = tokio::join!(operator.backlog(), operator.fleet.gather((operator.readiness)().is_ok()));
    (
        [(header::CACHE_CONTROL, "no-store")],
        Json(json!({"now": clock::now(), "backlog": backlog, "processes": processes})),
    )
}
