//! Which new requests a queue that we bound ourselves has room for.

use std::{
    cell::LazyCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::queue::Names;

const MOST_BYTES: usize = 96 << 20;
/// What keeping a message costs besides its bytes. It makes the bound on the total one on their number too.
const MESSAGE_OVERHEAD: usize = 256;
const SMALL_REQUEST: usize = 2 << 10;
const MEDIUM_REQUEST: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Bounds {
    /// In each line.
    pub messages: usize,
    /// Of all lines, and all that consumers hold.
    pub bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub messages: usize,
    pub bytes: usize,
}

impl Load {
    pub fn weight(self) -> usize {
        self.bytes + self.messages * MESSAGE_OVERHEAD
    }
}

impl Bounds {
    pub fn new(messages: usize) -> Self {
        Self { messages, bytes: MOST_BYTES }
    }

    pub fn is_lane_full(&self, lane: Load) -> bool {
        lane.messages >= self.messages || lane.bytes >= self.bytes / 12
    }

    /// A lane that is full of much larger requests is not the doing of a small one's party, though it waits there too.
    pub fn is_lane_full_for(&self, size: usize, lane: Load) -> bool {
        self.is_lane_full(lane) && (lane.messages >= self.messages || 8 * size * lane.messages >= lane.bytes)
    }

    /// Large requests are refused first, since a few of them take the room of thousands. `total` is a weight.
    pub fn takes_size(&self, size: usize, requests: Load, total: usize) -> bool {
        let (most_in_line, most_in_all) = match size {
            ..=SMALL_REQUEST => (self.bytes, self.bytes),
            _ if size <= MEDIUM_REQUEST => (self.bytes / 4, self.bytes / 8 * 7),
            _ => (self.bytes / 6, self.bytes / 4 * 3),
        };
        requests.messages < self.messages && requests.bytes < most_in_line && total < most_in_all
    }

    /// Each of `full_lanes` tells whether a name waits in it.
    pub fn has_room(
        &self,
        (size, names): (usize, Names),
        (requests, total): (Load, usize),
        mut full_lanes: impl Iterator<Item = impl Fn(&str) -> bool>,
    ) -> bool {
        let names = LazyCell::new(names);
        self.takes_size(size, requests, total) && !full_lanes.any(|holds| names.iter().any(|name| holds(name)))
    }
}

/// The weight of the messages whose [`Weighed`] is alive.
#[derive(Default)]
pub struct Scale(Arc<AtomicUsize>);

pub struct Weighed(Arc<AtomicUsize>, usize);

impl Scale {
    pub fn add(&self, bytes: usize) -> Weighed {
        let weight = Load { messages: 1, bytes }.weight();
        self.0.fetch_add(weight, Ordering::Relaxed);
        Weighed(self.0.clone(), weight)
    }

    pub fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Weighed {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_are_refused_first_and_small_ones_last() {
        let taken = |line: usize, total: usize| {
            let requests = Load { messages: 1, bytes: line << 20 };
            [2048, 16_384, 16_385].map(|size| Bounds::new(10).takes_size(size, requests, total << 20))
        };
        assert_eq!(taken(15, 71), [true; 3]);
        assert_eq!([taken(16, 16), taken(0, 72)], [[true, true, false]; 2]);
        assert_eq!([taken(24, 24), taken(0, 84)], [[true, false, false]; 2]);
        assert_eq!(taken(0, 96), [false; 3]);
    }

    #[test]
    fn a_lane_full_of_large_requests_refuses_no_small_one() {
        let is_full = |size, messages| Bounds::new(100_000).is_lane_full_for(size, Load { messages, bytes: 10 << 20 });
        assert_eq!([is_full(200, 300), is_full(250_000, 300), is_full(200, 50_000)], [false, true, true]);
    }
}
