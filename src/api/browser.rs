//! The routes that browsers call: the WebSocket and the long poll.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Path, Query, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{problem::Problem, server::Connection, state::Api};
use crate::{
    gateway::{
        apps::Tally,
        hub::{Listener, NoRoom},
        long_poll::{self, Cursor},
        socket::{self, Session},
    },
    protocol::{channel::Channel, pusher::frame::Close},
};

#[derive(Deserialize)]
pub struct Handshake {
    protocol: Option<String>,
}

pub async fn socket(
    State(api): State<Arc<Api>>,
    Path(key): Path<String>,
    Query(handshake): Query<Handshake>,
    Extension(connection): Extension<Connection>,
    mut request: Request,
) -> Result<Response, Problem> {
    let is_upgrade =
        request.headers().get(header::UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let nonce = request.headers().get(header::SEC_WEBSOCKET_KEY).filter(|_| is_upgrade);
    let accept = derive_accept_key(
        nonce.ok_or_else(|| Problem::invalid_request("this route takes only WebSockets"))?.as_bytes(),
    );
    // A client learns that it should give up only from a close code, so these are refused after the upgrade.
    let admitted = match handshake.protocol.as_deref() {
        None => Err(Close::NO_PROTOCOL),
        Some("5" | "6" | "7") => listener(&api, &key)?.ok_or(Close::UNKNOWN_APP),
        Some(_) => Err(Close::BAD_PROTOCOL),
    };
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        // Taking the bare stream back frees hyper's buffers.
        let Ok(Ok(parts)) = upgrade.await.map(|upgraded| upgraded.downcast::<TokioIo<TcpStream>>()) else { return };
        let socket = socket::open(parts.io.into_inner(), parts.read_buf.to_vec()).await;
        match admitted {
            Ok(listener) => Session::spawn(socket, listener, api.apps.clone(), api.ping_after, connection),
            Err(reason) => Box::pin(socket::close(socket, reason)).await,
        }
    });
    let headers = [
        (header::CONNECTION, "upgrade".into()),
        (header::UPGRADE, "websocket".into()),
        (header::SEC_WEBSOCKET_ACCEPT, accept),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

#[derive(Deserialize)]
pub struct Position {
    after: Option<String>,
}

pub async fn long_poll(
    State(api): State<Arc<Api>>,
    Path((key, channel)): Path<(String, String)>,
    Query(position): Query<Position>,
) -> impl IntoResponse {
    let headers = [(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"), (header::CACHE_CONTROL, "no-store")];
    (headers, hold(&api, &key, channel, position).await)
}

async fn hold(api: &Api, key: &str, channel: String, position: Position) -> Result<Json<Value>, Problem> {
    let channel = Channel::try_from(channel).map_err(Problem::invalid_request)?;
    if channel.is_private() || channel.is_presence() {
        return Err(Problem::forbidden("a long poll has no signature, so it cannot listen on a private channel"));
    }
    let seen =
        position.after.filter(|cursor| !cursor.is_empty()).map_or(Ok(Cursor::default()), |cursor| cursor.parse());
    let seen = seen.map_err(|_| Problem::invalid_request("`after` must be a cursor from an earlier answer"))?;
    let listener = listener(api, key)?.ok_or_else(|| Problem::not_found("no app has this key"))?;
    let news = api.stopping.run_until_cancelled(long_poll::wait(listener, channel, seen)).await.flatten();
    Ok(Json(json!({"poll": news.is_some(), "cursor": news.unwrap_or(seen).to_string()})))
}

/// `None` if no app has this key.
fn listener(api: &Api, key: &str) -> Result<Option<Listener>, Problem> {
    let Some(app) = api.unless_incomplete(api.apps.by_key(key))? else { return Ok(None) };
    api.hub.admit(app.clone()).map(Some).map_err(|no_room| match no_room {
        NoRoom::Gateway => Problem::unavailable("this gateway has all the sockets that it can hold"),
        NoRoom::AppQuota => {
            Tally::count(&app.tally.refused, 1);
            Problem::over_quota("this app has all the sockets that its quota allows")
        }
    })
}
