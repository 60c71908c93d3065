//! What every back end must do. The ones that need servers are run by `tests/backends`, which starts those.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    bus::Topic,
    choice::{Backend, Choice, Limits},
    queue::{Consumer, Delivery, Message, QueueId},
    store::{Command, Reply, Version},
};
use crate::{
    base::clock,
    policy::admission::Prefetch,
    protocol::{
        app::{AppId, Grant},
        key::{Digest, Key, Namespace},
    },
};

const LIMITS: Limits = Limits { queue_limit: 10, store_size: 4 << 20 };

fn variable<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> T {
    std::env::var(name).unwrap().parse().unwrap()
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    keeps_the_contract(Choice::Memory).await;
}

#[tokio::test]
async fn the_data_file_keeps_the_contract() {
    let path = std::env::temp_dir().join(format!("sidefetch-contract-{}", fastrand::u64(..)));
    keeps_the_contract(Choice::File(path.clone())).await;
    std::fs::remove_file(path).unwrap();
}

#[tokio::test]
async fn the_data_file_keeps_requests_records_and_counts_of_crashes_but_no_lease() {
    let path = std::env::temp_dir().join(format!("sidefetch-contract-{}", fastrand::u64(..)));
    let names = Namespace::new("kept").unwrap();
    let keys = ["response", "starts", "pause", "flight"].map(|kind| names.key(kind, Digest::of_text("a")));
    let before = Choice::File(path.clone()).open(&names, LIMITS).await.unwrap();
    before.store.insist(keys.clone().map(|key| lasting(key, "a".into()))).await;
    let message = Message { body: "request".into(), first_seen: Some(1), ..Message::default() };
    before.queue.publish(QueueId::Lane(2), &message).await.unwrap();
    before.queue.close().await;

    let after = Choice::File(path.clone()).open(&names, LIMITS).await.unwrap();
    assert_eq!(
        after.store.insist(keys.map(Command::Get)).await.map(|reply| reply.item().is_some()),
        [true, true, true, false]
    );
    consuming(&after, async |deliveries| {
        let (from, Delivery { message: kept, .. }) = &deliveries.recv().await.unwrap();
        assert_eq!(
            (*from, &kept.body, kept.first_seen, kept.redelivered),
            (QueueId::Lane(2), &message.body, Some(1), true)
        );
    })
    .await;
    after.queue.close().await;
    std::fs::remove_file(path).unwrap();
}

#[tokio::test]
#[ignore = "needs servers, which tests/backends starts"]
async fn rabbitmq_and_memcached_keep_the_contract() {
    let memcached =
        super::memcached::store::Settings { servers: vec![variable("MEMCACHE_SERVERS")], login: None, tls: None };
    keeps_the_contract(Choice::RabbitAndMemcached(variable("AMQP_URL"), memcached)).await;
}

#[tokio::test]
#[ignore = "needs servers, which tests/backends starts"]
async fn redis_keeps_the_contract() {
    keeps_the_contract(Choice::Redis(variable("SIDEFETCH_REDIS_URL"))).await;
}

#[tokio::test]
#[ignore = "needs servers, which tests/backends starts"]
async fn rabbitmq_and_redis_keep_the_contract() {
    keeps_the_contract(Choice::RabbitAndRedis(variable("AMQP_URL"), variable("SIDEFETCH_REDIS_URL"))).await;
}

async fn keeps_the_contract(choice: Choice) {
    let bounds_its_store = !matches!(choice, Choice::RabbitAndMemcached(..));
    let bounds_its_queue = bounds_its_store && !matches!(choice, Choice::RabbitAndRedis(..));
    let backend =
        choice.open(&Namespace::new(&format!("contract{}", fastrand::u64(..))).unwrap(), LIMITS).await.unwrap();
    let checks = async {
        writes_go_only_over_the_version_named(&backend).await;
        a_large_value_is_whole_unless_it_is_peeked_at(&backend).await;
        an_item_goes_when_its_time_is_up(&backend).await;
        a_message_keeps_its_notes_and_comes_back_until_it_is_acknowledged(&backend).await;
        each_queue_has_a_prefetch_of_its_own(&backend).await;
        every_listener_hears_its_topic_and_no_other(&backend).await;
        if bounds_its_store {
            a_flood_of_records_takes_the_oldest_records_and_nothing_else(&backend).await;
        }
        if bounds_its_queue {
            a_full_lane_refuses_its_own_shares_and_a_full_queue_everyone(&backend).await;
        }
    };
    timeout(Duration::from_secs(60), checks).await.unwrap();
    backend.queue.close().await;
}

async fn writes_go_only_over_the_version_named(Backend { store, .. }: &Backend) {
    let key = store.names.record(Digest::of_text("versions"));
    let put = |value: &'static str, over| Command::Put {
        key: key.clone(),
        value: value.into(),
        over,
        until: clock::now() + 60_000,
    };
    let get = || Command::Get(key.clone());
    let [missing, unfounded, added, again, found] =
        store.insist([get(), put("a", Some(Version(1))), put("b", None), put("c", None), get()]).await;
    assert_eq!([missing, unfounded, added, again], [Reply::Missing, Reply::Conflict, Reply::Done, Reply::Conflict]);
    let first = found.item().unwrap();
    assert_eq!(first.value, "b");

    let over = Some(first.version);
    let replies = store.insist([put("d", over), put("e", over), Command::Release(key.clone(), first.version)]).await;
    assert_eq!(replies, [Reply::Done, Reply::Conflict, Reply::Conflict]);
    let [second, deleted, _, third] = store.insist([get(), Command::Delete(key.clone()), put("d", None), get()]).await;
    let [second, third] = [second, third].map(|reply| reply.item().unwrap());
    assert_eq!((deleted, &second.value), (Reply::Done, &third.value));
    assert!(![first.version, second.version].contains(&third.version));
    assert_eq!(
        store.insist([Command::Release(key.clone(), third.version), get()]).await,
        [Reply::Done, Reply::Missing]
    );
}

async fn a_large_value_is_whole_unless_it_is_peeked_at(Backend { store, .. }: &Backend) {
    let (key, size) = (store.names.record(Digest::of_text("large")), store.backend.item_limit().min(2 << 20));
    let value: Bytes = b"head\n".iter().copied().chain((0..=255).cycle()).take(size).collect();
    let put = Command::Put { key: key.clone(), value: value.clone(), over: None, until: clock::now() + 60_000 };
    assert_eq!(store.insist([put]).await, [Reply::Done]);
    let reads = [Command::Get(key.clone()), Command::Peek(key.clone(), size), Command::Peek(key, size - 1)];
    let [whole, within, cut] = store.insist(reads).await.map(|reply| reply.item().unwrap());
    assert!(whole.value == value && within == whole);
    assert_eq!((&cut.value[..], cut.size, cut.version), (&b"head\n"[..], size, whole.version));
}

async fn an_item_goes_when_its_time_is_up(Backend { store, .. }: &Backend) {
    let (key, began) = (store.names.lease(Digest::of_text("brief")), tokio::time::Instant::now());
    store.insist([Command::Put { key: key.clone(), value: "a".into(), over: None, until: clock::now() + 500 }]).await;
    while store.insist([Command::Get(key.clone())]).await != [Reply::Missing] {
        sleep(Duration::from_millis(20)).await;
    }
    assert!(began.elapsed() >= Duration::from_millis(490));
}

fn lasting(key: Key, value: Bytes) -> Command {
    Command::Put { key, value, over: None, until: clock::now() + 60_000 }
}

async fn a_flood_of_records_takes_the_oldest_records_and_nothing_else(Backend { store, .. }: &Backend) {
    let small = ["flight", "starts"].map(|kind| store.names.key(kind, Digest::of_text("flood")));
    store.insist(small.clone().map(|key| lasting(key, "a".into()))).await;
    let records: Vec<_> = (0..20).map(|number| store.names.record(Digest::of_text(&number.to_string()))).collect();
    for key in &records {
        assert_eq!(store.insist([lasting(key.clone(), vec![0; 500_000].into())]).await, [Reply::Done]);
    }
    let too_large = lasting(records[0].clone(), vec![0; LIMITS.store_size].into());
    assert_eq!(store.insist([too_large]).await, [Reply::TooLarge]);
    let kept: Vec<_> = store.peek_many(records, 0).await.unwrap().iter().map(Option::is_some).collect();
    assert_eq!(kept, [&[false; 12][..], &[true; 8]].concat());
    assert!(store.peek_many(small, 0).await.unwrap().iter().all(Option::is_some));
}

async fn a_full_lane_refuses_its_own_shares_and_a_full_queue_everyone(backend: &Backend) {
    let until_room_is = async |wanted| {
        while ["parked", "other"].map(|share| backend.queue.has_room(0, &|| vec![share.into()])) != wanted {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let message = Message { waits_for: Some("parked".into()), ..Message::default() };
    for (to, room) in [(QueueId::Lane(0), [false, true]), (QueueId::Requests, [false, false])] {
        for _ in 0..LIMITS.queue_limit {
            backend.queue.publish(to, &message).await.unwrap();
        }
        until_room_is(room).await;
    }
    consuming(backend, async |deliveries| {
        while !backend.queue.has_room(0, &|| vec!["parked".into()]) {
            if let Ok(Some((_, delivery))) = timeout(Duration::from_millis(20), deliveries.recv()).await {
                delivery.acknowledge();
            }
        }
    })
    .await;
}

/// Consumes for as long as `check` runs.
async fn consuming(backend: &Backend, check: impl AsyncFnOnce(&mut mpsc::UnboundedReceiver<(QueueId, Delivery)>)) {
    let (sender, mut deliveries) = mpsc::unbounded_channel();
    let consumer = Consumer {
        prefetch: Prefetch { requests: 3, each_lane: 1 },
        on_ready: &|| {},
        on_delivery: &|from, delivery| drop(sender.send((from, delivery))),
        stop: &CancellationToken::new(),
    };
    tokio::select! {
        cause = backend.queue.consume(consumer) => panic!("{cause:#}"),
        () = check(&mut deliveries) => {}
    }
}

async fn until_backlog_is(backend: &Backend, wanted: (u64, u64)) {
    while !backend.queue.backlog().await.is_ok_and(|backlog| (backlog.queued, backlog.parked) == wanted) {
        sleep(Duration::from_millis(20)).await;
    }
}

async fn a_message_keeps_its_notes_and_comes_back_until_it_is_acknowledged(backend: &Backend) {
    let message = Message {
        body: "request".into(),
        first_seen: Some(1),
        waits_for: Some("a.example".into()),
        parked_at: Some(2),
        backup_id: Some(u64::MAX),
        grant: Some(Arc::new(Grant { app: AppId(7), ..Grant::default() })),
        ..Message::default()
    };
    backend.queue.publish(QueueId::Lane(3), &message).await.unwrap();
    let mut outlived = None;
    consuming(backend, async |deliveries| {
        let (from, first) = deliveries.recv().await.unwrap();
        assert_eq!((from, &first.message.body, first.message.redelivered), (QueueId::Lane(3), &message.body, false));
        assert!(first.message.notes().eq(message.notes()) && first.is_live());
        drop(first);
        outlived = deliveries.recv().await;
    })
    .await;
    let (_, outlived) = outlived.unwrap();
    assert!(outlived.message.redelivered && !outlived.is_live());
    outlived.acknowledge();
    consuming(backend, async |deliveries| {
        deliveries.recv().await.unwrap().1.acknowledge();
        // With a prefetch of one, the next shows that the acknowledgement has been taken.
        backend.queue.publish(QueueId::Lane(3), &Message { body: "next".into(), ..Message::default() }).await.unwrap();
        let (_, next) = deliveries.recv().await.unwrap();
        assert_eq!(next.message.body, "next");
    })
    .await;
}

async fn each_queue_has_a_prefetch_of_its_own(backend: &Backend) {
    for (to, count) in [(QueueId::Requests, 5), (QueueId::Lane(3), 2)] {
        for _ in 0..count {
            backend.queue.publish(to, &Message { body: "waiting".into(), ..Message::default() }).await.unwrap();
        }
    }
    until_backlog_is(backend, (5, 3)).await;
    consuming(backend, async |deliveries| {
        let mut held = Vec::new();
        while held.len() < 4 {
            deliveries.recv_many(&mut held, 10).await;
        }
        until_backlog_is(backend, (2, 2)).await;
        assert_eq!((held.len(), held.iter().filter(|(from, _)| *from == QueueId::Requests).count()), (4, 3));
        let index = held.iter().position(|(from, _)| *from == QueueId::Requests).unwrap();
        held.remove(index).1.acknowledge();
        until_backlog_is(backend, (1, 2)).await;
    })
    .await;
}

async fn every_listener_hears_its_topic_and_no_other(Backend { bus, .. }: &Backend) {
    let (ready, (sender, mut heard)) = (tokio::sync::Semaphore::new(0), mpsc::unbounded_channel());
    let on_ready = || ready.add_permits(1);
    let listeners = [0, 1].map(|listener| {
        let sender = sender.clone();
        bus.listen(Topic::Events, &on_ready, Arc::new(move |body| drop(sender.send((listener, body.to_vec())))))
    });
    let check = async {
        drop(ready.acquire_many(2).await);
        bus.publish(Topic::Reports, &[b"other".into()]).await.unwrap();
        bus.publish(Topic::Events, &[b"a".into(), b"b".into()]).await.unwrap();
        let mut all = Vec::new();
        while all.len() < 4 {
            heard.recv_many(&mut all, 10).await;
        }
        all.sort();
        assert_eq!(all, [(0, b"a".into()), (0, b"b".into()), (1, b"a".into()), (1, b"b".into())]);
    };
    tokio::select! {
        (cause, ..) = futures_util::future::select_all(listeners) => panic!("{cause:#}"),
        () = check => {}
    }
}
