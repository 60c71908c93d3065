//! From a message to a request that a worker can work on.

use std::time::Duration;

use super::flight::job::Job;
use crate::{
    backend::queue::Message,
    base::clock,
    ops::health::{Seldom, check_clock},
    protocol::{
        channel::Channel,
        key::Digest,
        party::Party,
        request::{Ask, Malformed, Request},
    },
};

pub struct Arrival {
    pub job: Job,
    pub ask: Ask,
    pub channel: Option<Channel>,
}

pub fn read(message: &mut Message, default_timeout: Duration) -> Result<Arrival, Malformed> {
    let (mut request, app, is_new) = (Request::parse(&message.body)?, message.app(), message.parked_at.is_none());
    let first_seen = *message.first_seen.get_or_insert_with(clock::now);
    let (ask, url) = (request.ask(first_seen, clock::millis(default_timeout)), request.parse_url());
    check_clock("asked_at", request.asked_at().unwrap_or(first_seen));
    static WARNING: Seldom = Seldom::new();
    if is_new && ask.asked_at < ask.deadline && ask.deadline <= first_seen && WARNING.is_due() {
        let age_ms = first_seen - ask.asked_at;
        tracing::warn!(age_ms, "a request arrived after its timeout: the queue is behind, or the app's clock is");
    }
    let (digest, party) = (Digest::of_request(app, &request), Party::new(app, url.as_ref().ok(), Some(&request)));
    let (channel, is_redelivered) = (request.channel.take(), message.redelivered || message.backup_id.is_some());
    let job =
        Job { digest, request, grant: message.grant.clone(), url, party, size: message.body.len(), is_redelivered };
    Ok(Arrival { job, ask, channel })
}
