//! What travels on the hint exchange: a hint, or any other Pusher event.

use serde::{Deserialize, Serialize};

use crate::protocol::{app::AppId, channel::Channel};

pub const HINT_NAME: &str = "poll";
pub const HINT_DATA: &str = "{}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub channel: Channel,
    #[serde(default, skip_serializing_if = "AppId::is_own")]
    pub app: AppId,
    /// Absent on a hint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pusher: Option<Box<Trigger>>,
}

/// An event that came through the Pusher HTTP API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub data: String,
    /// The socket that is not to get it.
    pub socket_id: Option<String>,
}

impl Event {
    pub fn hint(app: AppId, channel: Channel) -> Self {
        Self { channel, app, pusher: None }
    }

    pub fn name(&self) -> &str {
        self.pusher.as_ref().map_or(HINT_NAME, |trigger| &trigger.name)
    }

    pub fn data(&self) -> &str {
        self.pusher.as_ref().map_or(HINT_DATA, |trigger| &trigger.data)
    }

    pub fn excluded_socket(&self) -> Option<&str> {
        self.pusher.as_ref()?.socket_id.as_deref()
    }
}
