//! Whose request, key or channel something is.

use serde::{Deserialize, Serialize};

use crate::protocol::host::Pattern;

/// Zero is the operator's own app, which the environment describes. The rest are hosted apps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AppId(pub i64);

impl AppId {
    pub const OWN: Self = Self(0);

    pub fn is_own(&self) -> bool {
        *self == Self::OWN
    }
}

/// What a hosted app may fetch. It travels with each request, so that workers need no database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub app: AppId,
    /// Empty allows any host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Pattern>,
    /// Whether `SIDEFETCH_ALLOW_NETWORKS` applies.
    #[serde(default)]
    pub private_networks: bool,
}

impl Grant {
    pub fn allows_host(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|pattern| pattern.matches(host))
    }
}
