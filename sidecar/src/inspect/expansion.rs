//! How much longer a response may become, so that its batches need not be compressed again.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::memory::{Lease, Memory, Pool};

/// Bytes that the batches of one response share.
pub struct Expansion<'a> {
    left: AtomicUsize,
    memory: &'a Memory,
}

impl<'a> Expansion<'a> {
    pub fn new(bytes: usize, memory: &'a Memory) -> Self {
        let left = bytes.into();
        Self { left, memory }
    }

    /// The memory for a batch that came as `sent_size` to leave as `plain_size`, if it may. What its
    /// response has reserved is left for the batches that may not, or they would wait for each other.
    pub fn admit(&self, sent_size: usize, plain_size: usize) -> Option<Lease> {
        let growth = plain_size.saturating_sub(sent_size);
        let take = |left: usize| (left > growth).then(|| left - growth);
        (self
            .left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take))
        .ok()?;
        self.memory.lease_if_spare(Pool::Rewritten, plain_size)
    }
}
