//! Bounds the bytes that all sessions hold together.
//!
//! There are three pools, so that no holder waits for the pool that it holds: a request may wait
//! for the response to a lookup, and both may wait for room for what they rewrite.

mod budget;
mod reservation;

use std::time::Duration;

use tokio::time::sleep;

use budget::Budget;
pub use budget::Lease;
pub use reservation::Reservation;

/// So many bytes need no lease, so heartbeats and small batches never wait for memory.
const UNLEASED_SIZE: usize = 24 << 10;
/// What each pool holds besides the largest batch.
pub const SPARE_SIZE: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Pool {
    Requests,
    Responses,
    Rewritten,
}

/// How many bytes a session holds in a pool.
pub type Held = (Pool, usize);

pub struct Memory {
    pools: [Budget; 3],
    /// The most bytes in a batch that is inspected: as sent, decompressed or rewritten.
    pub max_batch_size: usize,
}

impl Memory {
    pub fn new(max_batch_size: usize) -> Self {
        Self {
            pools: std::array::from_fn(|_| Budget::new(max_batch_size + SPARE_SIZE)),
            max_batch_size,
        }
    }

    /// The largest request or response that is read whole.
    pub fn max_message_size(&self) -> usize {
        self.max_batch_size + SPARE_SIZE / 2
    }

    /// Waits until there is room. `None` for so little that it needs no lease.
    pub async fn lease(&self, pool: Pool, bytes: usize) -> Option<Lease> {
        if bytes <= UNLEASED_SIZE {
            return None;
        }
        Some(self.pools[pool as usize].lease(bytes).await)
    }

    /// For what a session can do without. It leaves half of the pool free, and goes ahead of nobody.
    pub fn lease_if_spare(&self, pool: Pool, bytes: usize) -> Option<Lease> {
        self.pools[pool as usize].lease_if_spare(bytes)
    }

    /// Ends when a session that holds this much, and is getting nowhere, should make way for another.
    pub async fn wanted(&self, held: &[Held]) {
        let leased = held.iter().filter(|(_, bytes)| *bytes > UNLEASED_SIZE);
        let wanted: Vec<_> = leased
            .map(|(pool, _)| Box::pin(self.pools[*pool as usize].wanted()))
            .collect();
        if wanted.is_empty() {
            std::future::pending::<()>().await;
        }
        futures::future::select_all(wanted).await;
    }

    /// Runs `work`, but gives up once it has taken longer than `timeout` and another session needs
    /// the room. A stall that harms nobody may last.
    pub async fn unless_stalled<T>(
        &self,
        timeout: Duration,
        held: &[Held],
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = async { sleep(timeout).await; self.wanted(held).await } => None,
        }
    }
}
