//! One request as the HTTP API handles it: looked up, queued if need be, and waited for.

use std::{borrow::Cow, time::Duration};

use base64::prelude::*;
use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use super::{Api, Problem, problem::through};
use crate::{
    backend::{
        queue::{Message, QueueId},
        store::{Item, Version},
    },
    base::clock::{self, Millis},
    gateway::apps::{App, Tally},
    policy::answer::{Verdict, judge},
    protocol::{
        key::{Digest, Key},
        record::{Code, Head, Record},
        request::{Ask, Request},
    },
    worker::{host_name, share_name},
};

pub struct Question {
    message: Message,
    url: String,
    digest: Digest,
    pub key: Key,
    ask: Ask,
    version: Option<Version>,
    record: Option<Record>,
    verdict: Verdict,
}

/// The JSON that a caller gets.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply<'a> {
    Pending {
        state: &'static str,
        asked_at: Millis,
    },
    Answered {
        #[serde(flatten)]
        head: Cow<'a, Head>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        stale: bool,
        #[serde(flatten)]
        body: Body<'a>,
    },
}

#[derive(Serialize)]
pub enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl Question {
    pub fn new(api: &Api, app: &App, body: Bytes) -> Result<Self, Problem> {
        let (request, now) = (Request::parse(&body).map_err(Problem::invalid_request)?, clock::now());
        let (digest, ask) = (Digest::of_request(app.id, &request), request.ask(now, clock::millis(api.timeout)));
        let message = Message {
            body,
            first_seen: Some(now),
            grant: app.terms.grant.clone(),
            persistent: true,
            ..Message::default()
        };
        Ok(Self {
            message,
            url: request.url,
            digest,
            key: api.store.names.record(digest),
            ask,
            version: None,
            record: None,
            verdict: Verdict::Pending,
        })
    }

    pub fn is_pending(&self) -> bool {
        self.verdict == Verdict::Pending
    }

    pub fn reply(&self) -> Reply<'_> {
        let failed = |head| Reply::Answered { head: Cow::Owned(head), stale: false, body: Body::Text("") };
        let last_error = self.record.as_ref().and_then(|record| record.head.last_error.as_ref());
        match (self.verdict, &self.record, last_error) {
            (Verdict::Record | Verdict::Stale { .. }, Some(Record { head, body }), _) => {
                let body = str::from_utf8(body).map_or_else(|_| Body::Base64(BASE64_STANDARD.encode(body)), Body::Text);
                Reply::Answered { head: Cow::Borrowed(head), stale: self.verdict != Verdict::Record, body }
            }
            (Verdict::LastError, _, Some(last)) => {
                failed(Head { status: last.status, ..Head::failed(last.error.because(&last.message), last.at) })
            }
            (Verdict::TimedOut, ..) => failed(Head::failed(
                Code::Timeout.because("No answer came within the request's timeout"),
                self.ask.deadline,
            )),
            _ => Reply::Pending { state: "pending", asked_at: self.ask.asked_at },
        }
    }

    async fn see(&mut self, item: Option<Item>) {
        self.version = item.as_ref().map(|item| item.version);
        self.record = item.and_then(|item| Record::decode(&item.value));
        self.verdict = judge(self.record.as_ref().map(|record| &record.head), &self.ask, clock::now());
        let is_shown = matches!(self.verdict, Verdict::Record | Verdict::Stale { .. });
        if let Some(compressed) = self.record.take_if(|record| is_shown && record.head.encoding.is_some()) {
            self.record = tokio::task::spawn_blocking(|| compressed.decompressed()).await.ok().and_then(Result::ok);
        }
    }

    async fn wait(&mut self, api: &Api) {
        while self.is_pending() {
            let _ = tokio::time::timeout(clock::until(self.ask.deadline), api.watcher.changed(&self.key, self.version))
                .await;
            let Ok(mut items) = api.store.get_many([self.key.clone()]).await else { return };
            self.see(items.pop().flatten()).await;
        }
    }
}

pub async fn look_up(api: &Api, questions: &mut [Question]) -> Result<(), Problem> {
    let items = api.store.get_many(questions.iter().map(|question| question.key.clone())).await?;
    for (question, item) in questions.iter_mut().zip(items) {
        question.see(item).await;
    }
    Ok(())
}

/// Queues all that need a fetch, or none. A stale answer is worth giving even if its refresh cannot be queued.
pub async fn publish(api: &Api, app: &App, questions: &[Question]) -> Result<(), Problem> {
    let wanted: Vec<_> = questions.iter().filter(|question| question.verdict.wants_fetch()).collect();
    let queued = queue_all(api, app, &wanted).await;
    if wanted.iter().any(|question| question.is_pending()) { queued } else { Ok(()) }
}

async fn queue_all(api: &Api, app: &App, wanted: &[&Question]) -> Result<(), Problem> {
    let mut places = Vec::new();
    for question in wanted {
        let share = || share_name(app.id, &host_name(app.id, question.url.parse().ok().as_ref()));
        if !api.queue.has_room(&share) {
            return Err(Problem::unavailable("the queue is full"));
        }
        if let Some(quotas) = app.terms.quotas {
            let place = api.in_flight.enter(app.id, question.digest, quotas.in_flight).map_err(|_| {
                Tally::count(&app.tally.refused, wanted.len());
                Problem::over_quota(format!("this app may have {} fetches in flight", quotas.in_flight))
            })?;
            places.extend(place.map(|place| (place, question)));
        }
    }
    if !wanted.is_empty() {
        through(
            api.queue.name(),
            try_join_all(wanted.iter().map(|question| api.queue.publish(QueueId::Requests, &question.message))),
        )
        .await?;
    }
    Tally::count(&app.tally.queued, wanted.len());
    places.into_iter().for_each(|(place, question)| place.keep(api, question.version, question.ask.deadline));
    Ok(())
}

pub async fn wait(api: &Api, questions: &mut [Question], longest: Duration) {
    let waiting = join_all(questions.iter_mut().map(|question| question.wait(api)));
    api.stopping.run_until_cancelled(tokio::time::timeout(longest, waiting)).await;
}
