//! A body that a peer is sending, charged for what has arrived and not for what was declared.

use super::ledger::{Charge, FREE_BYTES};

/// The HTTP library reads ahead of us, in buffers that grow with the body up to this.
const READ_AHEAD: usize = 128 * 1024;

pub struct Buffer<'a> {
    pub bytes: Vec<u8>,
    pub charge: &'a mut Charge,
    declared: Option<usize>,
    limit: usize,
    last_chunk: usize,
}

impl<'a> Buffer<'a> {
    /// Keeps no more than `limit` bytes.
    pub fn new(charge: &'a mut Charge, declared: Option<usize>, limit: usize) -> Self {
        Self { bytes: Vec::new(), charge, declared, limit: declared.unwrap_or(limit).min(limit), last_chunk: 0 }
    }

    /// `None` if the peer stalls while the memory is needed.
    pub async fn await_peer<T>(&mut self, next: impl Future<Output = T>) -> Option<T> {
        self.charge.await_peer(std::mem::take(&mut self.last_chunk), next).await
    }

    /// `besides` is what else the body's holder keeps meanwhile.
    pub async fn push(&mut self, chunk: &[u8], besides: usize) {
        let chunk = &chunk[..chunk.len().min(self.limit - self.bytes.len())];
        let needed = self.bytes.len() + chunk.len();
        if needed > self.bytes.capacity() || self.bytes.is_empty() {
            // A declared length is believed step by step, which saves most of the copying.
            let factor = if self.declared.is_some() { 8 } else { 2 };
            let capacity = needed.saturating_mul(factor).min(self.limit);
            let cost =
                |capacity: usize| capacity + if capacity > FREE_BYTES { capacity.min(READ_AHEAD) } else { 0 } + besides;
            self.charge.grow_to(cost(capacity), cost(self.limit)).await;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        self.last_chunk = chunk.len();
    }

    pub fn finish(self) -> Vec<u8> {
        self.charge.end_transfer();
        self.charge.set(self.bytes.capacity());
        self.bytes
    }
}
