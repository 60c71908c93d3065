//! What a gateway's routes work with.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{in_flight::InFlight, problem::Problem};
use crate::{
    backend::{queue::Queue, store::StoreClient},
    coordination::watcher::Watcher,
    gateway::{apps::Apps, hub::Hub},
    hint::outlet::Outlet,
    resources::ledger::{Charge, Ledger},
};

pub struct Api {
    pub apps: Arc<Apps>,
    pub hub: Arc<Hub>,
    pub queue: Arc<dyn Queue>,
    pub store: StoreClient,
    pub watcher: Watcher,
    pub ledger: Arc<Ledger>,
    pub in_flight: Arc<InFlight>,
    /// Reaches every gateway, this one included.
    pub events: Arc<dyn Outlet>,
    /// Where the operator's own app's browsers listen.
    pub own_hints: Arc<dyn Outlet>,
    pub timeout: Duration,
    pub ping_after: Duration,
    pub stopping: CancellationToken,
}

impl Api {
    /// Each call is an owner by itself, so that one that stalls gives way to its app's others.
    pub fn charge(&self) -> Charge {
        self.ledger.charge(fastrand::u64(..))
    }

    /// Before the accounts are read a stranger may be a customer, who must be told to try again, not to give up.
    pub(super) fn unless_incomplete<T>(&self, found: Option<T>) -> Result<Option<T>, Problem> {
        if found.is_none() && !self.apps.is_complete() {
            return Err(Problem::unavailable("the accounts database has not been read yet"));
        }
        Ok(found)
    }
}
