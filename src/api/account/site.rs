//! What the account pages work with.

use std::sync::Arc;

use super::throttle::Throttle;
use crate::accounts::{database::Database, sync::Sync};

pub struct Site {
    pub database: Arc<Database>,
    pub sync: Arc<Sync>,
    /// Where browsers and apps reach the gateways, with no slash at the end.
    pub url: String,
    pub is_sign_up_open: bool,
    pub throttle: Throttle,
}
