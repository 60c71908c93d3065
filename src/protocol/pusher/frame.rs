//! The frames of Pusher's WebSocket protocol 7.
//!
//! `data` is a JSON string in every frame that we send but `pusher:error`, where it is an object.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::channel::Channel;

pub const PING: &str = r#"{"event":"pusher:ping","data":"{}"}"#;
pub const PONG: &str = r#"{"event":"pusher:pong","data":"{}"}"#;

/// Why a socket is closed. Clients give up below 4100, back off below 4200, and else reconnect at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Close(pub u16, pub &'static str);

impl Close {
    pub const UNKNOWN_APP: Self = Self(4001, "No app has this key");
    pub const APP_DISABLED: Self = Self(4003, "The app is disabled");
    pub const BAD_PROTOCOL: Self = Self(4007, "Only protocol versions 5 to 7 are supported");
    pub const NO_PROTOCOL: Self = Self(4008, "No protocol version was given");
    pub const NOT_READING: Self = Self(4100, "The client is not reading its events");
    pub const RECONNECT: Self = Self(4200, "Please reconnect");
    pub const NO_PONG: Self = Self(4201, "No reply to a ping");
    pub const TOO_BIG: Self = Self(1009, "A frame may be at most 4 KiB");
}

#[derive(Debug, PartialEq)]
pub enum Incoming {
    Subscribe { channel: Channel, auth: String },
    Unsubscribe(Channel),
    Ping,
    Pong,
}

/// A frame that is answered with `pusher:error`, and leaves its socket open.
#[derive(Debug, PartialEq)]
pub struct Refusal(pub Option<u16>, pub String);

impl Incoming {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Frame {
            event: String,
            #[serde(default)]
            data: Value,
        }
        let refuse = |message: &str| Refusal(None, message.into());
        let Frame { event, data } =
            serde_json::from_str(text).map_err(|_| refuse("A frame must be a JSON object with an `event`"))?;
        // Some clients encode `data` a second time.
        let data = data.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(data);
        let field = |name: &str| data[name].as_str().unwrap_or_default().to_owned();
        let channel =
            || Channel::try_from(field("channel")).map_err(|error| refuse(&format!("Invalid channel: {error}")));
        match event.as_str() {
            "pusher:subscribe" => Ok(Self::Subscribe { channel: channel()?, auth: field("auth") }),
            "pusher:unsubscribe" => Ok(Self::Unsubscribe(channel()?)),
            "pusher:ping" => Ok(Self::Ping),
            "pusher:pong" => Ok(Self::Pong),
            _ if event.starts_with("client-") => {
                Err(Refusal(Some(4301), "Client events are not supported: use a full Pusher server".into()))
            }
            _ => Err(refuse("This event is not supported")),
        }
    }
}

pub fn established(socket_id: &str, activity_timeout_seconds: u64) -> String {
    let data = json!({"socket_id": socket_id, "activity_timeout": activity_timeout_seconds}).to_string();
    json!({"event": "pusher:connection_established", "data": data}).to_string()
}

pub fn error(code: Option<u16>, message: &str) -> String {
    json!({"event": "pusher:error", "data": {"code": code, "message": message}}).to_string()
}

pub fn subscribed(channel: &Channel) -> String {
    event("pusher_internal:subscription_succeeded", channel, "{}")
}

pub fn cache_miss(channel: &Channel) -> String {
    event("pusher:cache_miss", channel, "{}")
}

pub fn event(event: &str, channel: &Channel, data: &str) -> String {
    #[derive(Serialize)]
    struct Frame<'a> {
        event: &'a str,
        channel: &'a Channel,
        data: &'a str,
    }
    serde_json::to_string(&Frame { event, channel, data }).unwrap_or_default()
}
