//! Waiting until a call may go: for the service's pause, the operator's limits and a slot, in that order, so that
//! waiting for the first two holds nothing that another caller needs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::hop::Hop;
use crate::{
    backend::store::StoreClient,
    base::clock::{self, Millis},
    coordination::pause,
    protocol::record::{Code, Failure},
    worker::admission::{
        rule::Rule,
        slots::{Slot, Slots},
    },
};

pub struct Turns {
    pub store: StoreClient,
    pub rules: HashMap<String, Rule>,
    pub slots: Arc<Slots>,
}

pub struct Turn {
    pub slot: Slot,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    /// `pause_end` is what the store has just said of the caller.
    pub fn try_take(&self, hop: &Hop, pause_end: Millis) -> Option<Turn> {
        let is_free = pause_end <= clock::now() && Rule::find(&self.rules, &hop.url).is_none();
        Some(Turn { slot: is_free.then(|| self.slots.try_take(&hop.party))??, _permit: None })
    }

    /// Fails at once on a pause that is longer than `time_left`.
    pub async fn take(
        &self,
        hop: &Hop<'_>,
        is_healthy: bool,
        time_left: impl Fn() -> Duration,
    ) -> Result<Turn, Failure> {
        let (key, mut turn) = (pause::key(&self.store, hop.party.caller), None);
        loop {
            // The pause is read again after the turn, since one may have begun meanwhile.
            let paused_for = clock::until(pause::end(&self.store, &key).await);
            match turn.take() {
                Some(turn) if paused_for.is_zero() => return Ok(turn),
                None if paused_for.is_zero() => turn = Some(self.line_up(hop, is_healthy).await?),
                _ if paused_for >= time_left() => {
                    let seconds = paused_for.as_secs();
                    return Err(Code::RateLimited
                        .because(format!("The service asked not to be called for another {seconds} s")));
                }
                unused => {
                    drop(unused);
                    sleep(paused_for + Duration::from_millis(fastrand::u64(1..50))).await;
                }
            }
        }
    }

    async fn line_up(&self, hop: &Hop<'_>, is_healthy: bool) -> Result<Turn, Failure> {
        let _permit = match Rule::find(&self.rules, &hop.url) {
            Some(rule) => rule.take_turn(&self.store, &hop.party).await,
            None => None,
        };
        let slot = match self.slots.try_take(&hop.party) {
            Some(slot) => slot,
            None => self
                .slots
                .take(&hop.party, is_healthy)
                .await
                .ok_or_else(|| Code::Overloaded.because("The worker had no room for the call"))?,
        };
        Ok(Turn { slot, _permit })
    }
}
