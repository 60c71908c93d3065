//! HTTP routes and pages.

pub mod account;
pub mod assets;
mod browser;
mod fetch;
mod in_flight;
pub mod lookup;
pub mod operator;
pub mod problem;
mod pusher;
mod reply;
pub mod server;
pub mod state;
mod upload;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post},
};

use self::state::Api;

pub fn routes(api: Arc<Api>) -> Router {
    Router::new()
        .route("/v1/fetch", post(fetch::fetch))
        .route("/v1/forget", post(fetch::forget))
        .route("/v1/hint", post(fetch::hint))
        .route("/app/{key}", get(browser::socket))
        .route("/poll/{key}/{channel}", get(browser::long_poll))
        .route("/apps/{id}/events", post(pusher::events))
        .route("/apps/{id}/batch_events", post(pusher::batch_events))
        .route("/apps/{id}/{*rest}", axum::routing::any(pusher::unsupported))
        .with_state(api)
        .merge(assets::routes())
}
