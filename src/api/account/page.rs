//! Turning a template, or a failure, into a response.

use askama::Template;
use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};

use crate::{accounts, api::assets};

pub type Page = Result<Response, Halt>;

/// Why a page is not the one that was asked for.
pub enum Halt {
    SignedOut,
    Notice(StatusCode, String),
}

#[derive(Template)]
#[template(path = "notice.html")]
struct Notice<'a> {
    title: &'a str,
    sentence: &'a str,
}

/// A form that is shown again with a `problem` is not a success.
pub fn render(template: &impl Template, problem: &Option<String>) -> Page {
    let status = if problem.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    Ok((status, assets::page(template.render().map_err(Halt::unavailable)?)).into_response())
}

pub fn redirect(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

/// Parts a refusal, which goes back onto its form, from a failure.
pub fn refusal<T>(result: accounts::error::Result<T>) -> Result<Result<T, String>, Halt> {
    match result {
        Err(accounts::error::Error::Refused(sentence)) => Ok(Err(sentence)),
        result => Ok(Ok(result?)),
    }
}

impl Halt {
    pub fn unavailable(cause: impl std::fmt::Display) -> Self {
        tracing::warn!(%cause, "an account page failed");
        let sentence = "Accounts cannot be reached just now. Your apps are still being served. Try again in a minute.";
        Self::Notice(StatusCode::SERVICE_UNAVAILABLE, sentence.into())
    }
}

impl From<accounts::error::Error> for Halt {
    fn from(error: accounts::error::Error) -> Self {
        match error {
            accounts::error::Error::Refused(sentence) => Self::Notice(StatusCode::FORBIDDEN, sentence),
            accounts::error::Error::Failed(_) => Self::unavailable(error),
        }
    }
}

impl From<tower_sessions::session::Error> for Halt {
    fn from(cause: tower_sessions::session::Error) -> Self {
        Self::unavailable(cause)
    }
}

impl IntoResponse for Halt {
    fn into_response(self) -> Response {
        let Self::Notice(status, sentence) = self else { return Redirect::to("/account/sign-in").into_response() };
        let notice = Notice { title: status.canonical_reason().unwrap_or_default(), sentence: &sentence };
        (status, assets::page(notice.render().unwrap_or_default())).into_response()
    }
}
