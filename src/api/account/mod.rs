//! The pages on which owners sign up and look after their apps.

mod apps;
mod chart;
mod guard;
mod page;
mod sign_in;
mod site;
mod throttle;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware,
    response::Redirect,
    routing::{get, post},
};
use tower_sessions::{
    Expiry, SessionManagerLayer,
    cookie::{SameSite, time::Duration},
};

use crate::accounts::sessions::Sessions;

pub use self::{site::Site, throttle::Throttle};

const MAX_FORM_BYTES: usize = 16 * 1024;

pub fn routes(site: Site) -> Router {
    let sessions = SessionManagerLayer::new(Sessions(site.database.clone()))
        .with_name("sidefetch_session")
        .with_path("/account")
        .with_same_site(SameSite::Lax)
        .with_secure(site.url.starts_with("https:"))
        .with_expiry(Expiry::OnInactivity(Duration::days(14)));
    let site = Arc::new(site);
    Router::new()
        .route("/account", get(apps::list).post(apps::create))
        .route("/account/apps/{id}", get(apps::show).post(apps::change))
        .route("/account/apps/{id}/rotate", post(apps::rotate))
        .route("/account/apps/{id}/delete", post(apps::delete))
        .route("/account/sign-in", get(sign_in::form).post(sign_in::sign_in))
        .route("/account/sign-up", get(sign_in::sign_up_form).post(sign_in::sign_up))
        .route("/account/sign-out", post(sign_in::sign_out))
        .layer(sessions)
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::from_fn_with_state(site.clone(), guard::admit))
        .with_state(site)
        .route("/", get(async || Redirect::to("/account")))
}
