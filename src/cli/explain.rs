//! `sidefetch explain`: why is it spinning?

use std::{fmt::Write, sync::Arc, time::Duration};

use anyhow::Result;

use super::{
    output::print,
    request::{RequestArgs, ask_gateway},
};
use crate::{
    backend::{
        memcached::store::Memcached,
        queue::Queue,
        rabbit::{client::Amqp, queue::RabbitQueue},
        redis::{link::Redis, queue::RedisQueue, store::RedisStore},
        store::{Store, StoreClient},
    },
    base::clock::{self, Millis},
    config::Config,
    coordination::{lease::LeaseOwner, pause},
    policy::verdict::{Verdict, judge},
    protocol::{
        app::AppId,
        key::Digest,
        party::Party,
        record::{Head, Record},
        request::Request,
    },
};

pub async fn run(config: &Config, arguments: &RequestArgs) -> Result<()> {
    let json = arguments.to_json()?;
    let request = Request::parse(json.to_string().as_bytes())?;
    let digest = Digest::of_request(AppId::OWN, &request);
    let mut lines = vec![("key", config.names.record(digest).as_str().to_owned())];
    let (store, queue) = servers(config).await?;
    match store {
        Some(backend) => lines
            .extend(from_store(config, StoreClient { names: config.names.clone(), backend }, &request, digest).await?),
        None => {
            let head = serde_json::from_value(ask_gateway(config, "publish=false", &json).await?).ok();
            lines.extend(describe(head.as_ref()));
            lines.push((
                "fetching",
                "not known, since only the gateway was asked; if it runs on Redis or memcached, name that here too to see leases".into(),
            ));
        }
    }
    if let Some(queue) = queue {
        let backlog = queue.backlog().await;
        lines.push((
            "backlog",
            backlog.map_or_else(
                |cause| format!("not known: {cause}"),
                |backlog| format!("{} queued, {} parked", backlog.queued, backlog.parked),
            ),
        ));
    }
    print(lines.iter().fold(String::new(), |mut text, (name, line)| {
        let _ = writeln!(text, "{name:<11}{line}");
        text
    }))
}

/// Either may be set without the other here, since nothing is fetched.
async fn servers(config: &Config) -> Result<(Option<Arc<dyn Store>>, Option<Box<dyn Queue>>)> {
    let rabbit =
        config.amqp.as_ref().map(|uri| Box::new(RabbitQueue(Amqp::new(uri, config.names.clone()).into())) as _);
    let Some(settings) = &config.redis else {
        return Ok((config.memcached.clone().map(|settings| Memcached::start(settings) as _), rabbit));
    };
    let redis = Redis::start(settings, &config.names).await.map_err(|cause| config.store_setting().wrong(cause))?;
    let queue = rabbit.unwrap_or_else(|| Box::new(RedisQueue::start(redis.clone(), config.limits.queue_limit)));
    Ok((Some(Arc::new(RedisStore::start(redis, config.limits.store_size))), Some(queue)))
}

async fn from_store(
    config: &Config,
    store: StoreClient,
    request: &Request,
    digest: Digest,
) -> Result<Vec<(&'static str, String)>> {
    let caller = Party::of(AppId::OWN, request).caller;
    let items = store
        .peek_many([store.names.record(digest), store.names.lease(digest), pause::key(&store, caller)], usize::MAX)
        .await;
    let items = items.map_err(|cause| config.store_setting().wrong(format!("{cause}; `sidefetch doctor` says why")))?;
    let item = |index: usize| items.get(index).and_then(Option::as_ref);
    let (record, now) = (
        item(0).and_then(|item| Record::decode(&item.value)).filter(|record| !record.head.is_tombstone()),
        clock::now(),
    );
    let head = record.as_ref().map(|record| &record.head);

    let mut lines = describe(head);
    lines.extend(record.as_ref().map(|record| ("body", format!("{} bytes stored", record.body.len()))));
    lines.push((
        "fetching",
        item(1).map_or("nobody".into(), |lease| format!("worker {}", LeaseOwner::named_in(&lease.value))),
    ));
    lines.extend(
        Some(pause::end_in(item(2)))
            .filter(|end| *end > now)
            .map(|end| ("paused", format!("by the service, for another {}", span(end - now)))),
    );
    let gets = match judge(head, &request.ask(now, clock::millis(config.timeout)), now) {
        Verdict::Record => "this record",
        Verdict::Stale { .. } => "this record, as stale",
        Verdict::LastError => "the last error",
        Verdict::TimedOut => "the failure `timeout`",
        Verdict::Pending => "pending, until a fetch ends",
    };
    lines.push(("a caller", format!("gets {gets}")));
    Ok(lines)
}

fn describe(head: Option<&Head>) -> Vec<(&'static str, String)> {
    let (Some(head), now) = (head, clock::now()) else { return vec![("record", "none".into())] };
    let state = match head.error {
        Some(code) => format!("failed ({}): {}", <&str>::from(code), head.message.as_deref().unwrap_or_default()),
        None => format!("ready, status {}", head.status.unwrap_or_default()),
    };
    let freshness = if head.fresh_until > now {
        format!("fresh for another {}", span(head.fresh_until - now))
    } else {
        "no longer fresh".into()
    };
    let mut lines =
        vec![("record", state), ("age", format!("{}, {freshness}", span(now.saturating_sub(head.fetched_at))))];
    lines.extend(head.last_error.as_ref().map(|last| {
        (
            "last error",
            format!("{} ago ({}): {}", span(now.saturating_sub(last.at)), <&str>::from(last.error), last.message),
        )
    }));
    lines
}

fn span(millis: Millis) -> humantime::Duration {
    Duration::from_secs(millis / 1000).into()
}
