//! HTTP routes and pages.

pub mod account;
pub mod assets;
mod browser;
mod fetch;
mod in_flight;
pub mod operator;
mod problem;
mod pusher;
pub mod question;
pub mod server;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    routing::{get, post},
};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{queue::Queue, store::StoreClient},
    coordination::watcher::Watcher,
    gateway::{apps::Apps, hub::Hub},
    hint::outlet::Outlet,
};

pub use self::{in_flight::InFlight, problem::Problem};

/// What a gateway's routes work with.
pub struct Api {
    pub apps: Arc<Apps>,
    pub hub: Arc<Hub>,
    pub queue: Arc<dyn Queue>,
    pub store: StoreClient,
    pub watcher: Watcher,
    pub in_flight: Arc<InFlight>,
    /// Reaches every gateway, this one included.
    pub events: Arc<dyn Outlet>,
    /// Where the operator's own app's browsers listen.
    pub own_hints: Arc<dyn Outlet>,
    pub timeout: Duration,
    pub ping_after: Duration,
    pub stopping: CancellationToken,
}

impl Api {
    /// Before the accounts are read a stranger may be a customer, who must be told to try again, not to give up.
    fn unless_incomplete<T>(&self, found: Option<T>) -> Result<Option<T>, Problem> {
        if found.is_none() && !self.apps.is_complete() {
            return Err(Problem::unavailable("the accounts database has not been read yet"));
        }
        Ok(found)
    }
}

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
