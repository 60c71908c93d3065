//! Settling one channel's deliveries. lapin spawns a task and wakes its I/O thread for each `Acker` call, so
//! acknowledgements that fall together go to the channel itself, as one frame where they can.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use futures_util::FutureExt;
use lapin::{
    Channel,
    options::{BasicAckOptions, BasicRejectOptions},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::queue::Receipt;

pub struct Acks {
    channel: Channel,
    tags: Mutex<Tags>,
    some_done: Notify,
}

/// RabbitMQ numbers a channel's deliveries from 1, with no gaps.
#[derive(Default)]
struct Tags {
    highest: u64,
    /// With those that lapin still holds for another of the channel's consumers.
    unsettled: BTreeSet<u64>,
    done: Vec<u64>,
}

impl Tags {
    fn see(&mut self, tag: u64) {
        self.unsettled.extend(self.highest + 1..=tag);
        self.highest = self.highest.max(tag);
    }

    /// Tags to acknowledge, each with whether it stands for all before it too.
    fn take_done(&mut self) -> impl Iterator<Item = (u64, bool)> + use<> {
        let (mut done, first_unsettled) = (std::mem::take(&mut self.done), self.unsettled.first().copied());
        let last_of_run = done.extract_if(.., |tag| first_unsettled.is_none_or(|first| *tag < first)).max();
        last_of_run.map(|tag| (tag, true)).into_iter().chain(done.into_iter().map(|tag| (tag, false)))
    }
}

impl Acks {
    pub fn new(channel: Channel) -> Arc<Self> {
        Arc::new(Self { channel, tags: Mutex::default(), some_done: Notify::new() })
    }

    pub fn receipt(self: &Arc<Self>, tag: u64) -> Tag {
        self.tags.lock().see(tag);
        Tag(self.clone(), tag)
    }

    /// lapin queues a frame on the first poll. If it is never written, RabbitMQ redelivers.
    pub async fn send(&self) -> Infallible {
        loop {
            self.some_done.notified().await;
            for (tag, multiple) in self.tags.lock().take_done() {
                self.channel.basic_ack(tag, BasicAckOptions { multiple }).now_or_never();
            }
        }
    }
}

pub struct Tag(Arc<Acks>, u64);

impl Receipt for Tag {
    fn is_live(&self) -> bool {
        self.0.channel.status().connected()
    }

    fn settle(&self, done: bool) {
        let (Self(acks, tag), mut tags) = (self, self.0.tags.lock());
        if !tags.unsettled.remove(tag) {
            return;
        }
        if done {
            tags.done.push(*tag);
            acks.some_done.notify_one();
        } else {
            // At once, or a later acknowledgement of all before it would take this one too.
            acks.channel.basic_reject(*tag, BasicRejectOptions { requeue: true }).now_or_never();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_what_is_done_is_acknowledged_in_whatever_order_it_is_seen() {
        crate::checks::support::for_each_seed(500, |random| {
            let (mut tags, mut at_broker) = (Tags::default(), BTreeSet::from_iter(1..=40));
            let (mut unseen, mut held) = (Vec::from_iter((1..=40).rev()), Vec::new());
            while !at_broker.is_empty() {
                for _ in 0..random.usize(..=unseen.len().min(5)) {
                    held.push(unseen.remove(unseen.len().saturating_sub(random.usize(1..3))));
                    tags.see(held[held.len() - 1]);
                }
                for tag in held.extract_if(.., |_| random.bool()) {
                    assert!(tags.unsettled.remove(&tag));
                    tags.done.push(tag);
                }
                for (tag, multiple) in tags.take_done() {
                    assert!(at_broker.remove(&tag));
                    at_broker.retain(|other| !multiple || *other > tag);
                }
                assert_eq!(at_broker, unseen.iter().chain(&held).copied().collect());
            }
        });
    }
}
