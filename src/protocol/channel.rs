//! A Pusher channel's name.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Channel(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("a channel name is 1 to 164 of A-Z a-z 0-9 _ - = @ , . ;")]
pub struct BadChannel;

impl TryFrom<String> for Channel {
    type Error = BadChannel;

    fn try_from(name: String) -> Result<Self, BadChannel> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-=@,.;".contains(&byte);
        if (1..=164).contains(&name.len()) && name.bytes().all(legal) { Ok(Self(name.into())) } else { Err(BadChannel) }
    }
}

impl Channel {
    pub fn is_private(&self) -> bool {
        self.0.starts_with("private-")
    }

    pub fn is_presence(&self) -> bool {
        self.0.starts_with("presence-")
    }

    /// Whether a new subscriber is given the last event.
    pub fn is_cache(&self) -> bool {
        ["cache-", "private-cache-", "private-encrypted-cache-"].iter().any(|prefix| self.0.starts_with(prefix))
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
