//! How much longer a response may become, so that its batches need not be compressed again.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Bytes that the batches of one response share. The default is none.
#[derive(Default)]
pub struct Expansion(AtomicUsize);

impl Expansion {
    pub fn new(bytes: usize) -> Self {
        Self(bytes.into())
    }

    pub fn left(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Whether a batch that came as `sent_size` may leave as `plain_size`, which then takes its share.
    pub fn admits(&self, sent_size: usize, plain_size: usize) -> bool {
        let growth = plain_size.saturating_sub(sent_size);
        let take = |left: usize| (left > growth).then(|| left - growth);
        let taken = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.is_ok()
    }

    /// Admits no more batches. False if that was so already.
    pub fn withdraw(&self) -> bool {
        self.0.swap(0, Ordering::Relaxed) > 0
    }
}
