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
    choice::{Backend, Choice},
    queue::{Consumer, Delivery, Message, QueueId},
    store::{Command, Reply, Version},
};
use crate::{
    base::clock,
    policy::admission::Prefetch,
    protocol::{
        app::{AppId, Grant},
        key::{Digest, Namespace},
    },
};

#[tokio::test]
async fn the_embedded_back_end_keeps_the_contract() {
    keeps_the_contract(Choice::Embedded { queue_limit: 100, store_size: 4 << 20 }).await;
}

#[tokio::test]
#[ignore = "needs servers, which tests/backends starts"]
async fn rabbitmq_and_memcached_keep_the_contract() {
    let variable = |name| std::env::var(name).unwrap();
    let servers = vec![variable("MEMCACHE_SERVERS").parse().unwrap()];
    let memcached = super::memcached::store::Settings { servers, login: None, tls: None };
    keeps_the_contract(Choice::RabbitAndMemcached(variable("AMQP_URL").parse().unwrap(), memcached)).await;
}

async fn keeps_the_contract(choice: Choice) {
    let backend = choice.open(&Namespace::new(&format!("contract{}", fastrand::u64(..))).unwrap());
    let checks = async {
        writes_go_only_over_the_version_named(&backend).await;
        a_large_value_is_whole_unless_it_is_peeked_at(&backend).await;
        an_item_goes_when_its_time_is_up(&backend).await;
        a_message_keeps_its_notes_and_comes_back_until_it_is_acknowledged(&backend).await;
        each_queue_has_a_prefetch_of_its_own(&backend).await;
        every_listener_hears_its_topic_and_no_other(&backend).await;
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
