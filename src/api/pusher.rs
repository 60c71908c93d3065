//! Pusher's HTTP API, as the official server libraries call it.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Request, State},
};
use futures_util::future::try_join_all;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    problem::{Problem, through},
    state::Api,
    upload,
};
use crate::{
    base::clock,
    gateway::apps::{App, Tally},
    protocol::{
        channel::Channel,
        event::{Event, Trigger},
        pusher::{MAX_CHANNELS, signature},
    },
};

const MAX_BATCH: usize = 10;
const MAX_DATA_BYTES: usize = 10 * 1024;
const MAX_NAME_BYTES: usize = 200;
const MAX_BODY_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
struct Wire {
    #[serde(flatten)]
    trigger: Trigger,
    channel: Option<Channel>,
    #[serde(default)]
    channels: Vec<Channel>,
}

pub async fn events(
    State(api): State<Arc<Api>>,
    Path(id): Path<String>,
    request: Request,
) -> Result<Json<Value>, Problem> {
    let (app, wire) = authenticate(&api, &id, request).await?;
    publish(&api, &app, vec![wire]).await
}

pub async fn batch_events(
    State(api): State<Arc<Api>>,
    Path(id): Path<String>,
    request: Request,
) -> Result<Json<Value>, Problem> {
    #[derive(Deserialize)]
    struct Batch {
        batch: Vec<Wire>,
    }
    let (app, Batch { batch }) = authenticate(&api, &id, request).await?;
    if batch.len() > MAX_BATCH {
        return Err(Problem::invalid_request(format!("a batch may hold at most {MAX_BATCH} events")));
    }
    publish(&api, &app, batch).await
}

pub async fn unsupported() -> Problem {
    Problem::not_found(
        "only POST events and batch_events are supported: use a full Pusher server for presence, channel lists and webhooks",
    )
}

async fn authenticate<T: DeserializeOwned>(api: &Api, id: &str, request: Request) -> Result<(Arc<App>, T), Problem> {
    let (head, body) = request.into_parts();
    let body = upload::read(body, MAX_BODY_BYTES, &mut api.charge()).await?;
    let signed = signature::parse(head.uri.path(), head.uri.query().unwrap_or_default(), &body, clock::now() / 1000)
        .map_err(Problem::unauthorized)?;
    let app = api
        .unless_incomplete(api.apps.by_key(&signed.key))?
        .filter(|app| app.terms.public_id == id && app.has_signed(&signed.text, &signed.signature));
    let app = app.ok_or_else(|| Problem::unauthorized("the app id, key or signature is wrong"))?;
    Ok((app, serde_json::from_slice(&body).map_err(Problem::invalid_request)?))
}

async fn publish(api: &Api, app: &App, triggers: Vec<Wire>) -> Result<Json<Value>, Problem> {
    let mut events = Vec::new();
    for Wire { trigger, channel, mut channels } in triggers {
        channels.extend(channel);
        channels.sort_unstable();
        channels.dedup();
        check(&trigger, &channels)?;
        events.extend(channels.into_iter().map(|channel| Event {
            channel,
            app: app.id,
            pusher: Some(Box::new(trigger.clone())),
        }));
    }
    super::fetch::spend(app, events.len())?;
    through(api.events.name(), try_join_all(events.chunks(MAX_CHANNELS).map(|some| api.events.send(some)))).await?;
    Tally::count(&app.tally.events, events.len());
    Ok(Json(json!({})))
}

fn check(trigger: &Trigger, channels: &[Channel]) -> Result<(), Problem> {
    if trigger.data.len() > MAX_DATA_BYTES {
        Err(Problem::too_large(format!("an event's data may be at most {MAX_DATA_BYTES} bytes")))
    } else if !(1..=MAX_CHANNELS).contains(&channels.len()) {
        Err(Problem::invalid_request(format!("an event needs 1 to {MAX_CHANNELS} channels")))
    } else if !(1..=MAX_NAME_BYTES).contains(&trigger.name.len())
        || trigger.name.starts_with("pusher:")
        || trigger.name.starts_with("pusher_internal:")
    {
        Err(Problem::invalid_request(format!(
            "an event's name is 1 to {MAX_NAME_BYTES} bytes, and not one of Pusher's own"
        )))
    } else if trigger.socket_id.as_ref().is_some_and(|id| id.len() > 50) {
        Err(Problem::invalid_request("socket_id is not a socket's id"))
    } else {
        Ok(())
    }
}
