//! Signing up, in and out.

use std::sync::Arc;

use askama::Template;
use axum::{
    Extension, Form,
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use tower_sessions::Session;

use super::{
    guard,
    page::{Halt, Page, redirect, refusal, render},
    site::Site,
};
use crate::{
    accounts::owners::{MIN_PASSWORD_CHARS, Owner},
    api::server::Connection,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    email: String,
    password: String,
    invitation: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    email: &'a str,
    is_sign_up_open: bool,
    problem: &'a Option<String>,
}

#[derive(Template)]
#[template(path = "sign_up.html")]
struct SignUp<'a> {
    email: &'a str,
    invitation: &'a str,
    /// The invitation sets the password of an account that exists.
    is_known: bool,
    min_password_chars: usize,
    problem: &'a Option<String>,
}

pub async fn form(State(site): State<Arc<Site>>) -> Page {
    sign_in_page(&site, "", None)
}

pub async fn sign_in(
    State(site): State<Arc<Site>>,
    Extension(connection): Extension<Connection>,
    (session, headers): (Session, HeaderMap),
    Form(Fields { email, password, .. }): Form<Fields>,
) -> Page {
    site.throttle.spend(connection.peer, &headers, &email)?;
    match refusal(site.database.sign_in(&email, password).await)? {
        Ok(owner) => welcome(&session, &owner).await,
        Err(problem) => sign_in_page(&site, &email, Some(problem)),
    }
}

pub async fn sign_up_form(State(site): State<Arc<Site>>, Query(fields): Query<Fields>) -> Page {
    sign_up_page(&site, "", &fields.invitation, None).await
}

pub async fn sign_up(
    State(site): State<Arc<Site>>,
    Extension(connection): Extension<Connection>,
    (session, headers): (Session, HeaderMap),
    Form(Fields { email, password, invitation }): Form<Fields>,
) -> Page {
    site.throttle.spend(connection.peer, &headers, &email)?;
    match refusal(site.database.sign_up(&email, password, token(&site, &invitation)?).await)? {
        Ok(owner) => welcome(&session, &owner).await,
        Err(problem) => sign_up_page(&site, &email, &invitation, Some(problem)).await,
    }
}

pub async fn sign_out(session: Session) -> Page {
    session.flush().await?;
    Err(Halt::SignedOut)
}

async fn welcome(session: &Session, owner: &Owner) -> Page {
    guard::remember(session, owner).await?;
    redirect("/account")
}

/// `None` where none was given and none is needed.
fn token<'a>(site: &Site, invitation: &'a str) -> Result<Option<&'a str>, Halt> {
    if invitation.is_empty() && !site.is_sign_up_open {
        let sentence = "Sign-up is by invitation. Ask the operator for a link.";
        return Err(Halt::Notice(StatusCode::FORBIDDEN, sentence.into()));
    }
    Ok(Some(invitation).filter(|token| !token.is_empty()))
}

fn sign_in_page(site: &Site, email: &str, problem: Option<String>) -> Page {
    render(&SignIn { email, is_sign_up_open: site.is_sign_up_open, problem: &problem }, &problem)
}

async fn sign_up_page(site: &Site, email: &str, invitation: &str, problem: Option<String>) -> Page {
    let known = match token(site, invitation)? {
        Some(token) => site.database.invited(token).await?,
        None => None,
    };
    let page = SignUp {
        email: known.as_ref().map_or(email, |owner| &owner.email),
        invitation,
        is_known: known.is_some(),
        min_password_chars: MIN_PASSWORD_CHARS,
        problem: &problem,
    };
    render(&page, &problem)
}
