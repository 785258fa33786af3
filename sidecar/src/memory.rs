//! Bounds the bytes that all sessions hold together.
//!
//! There are three pools, so that no holder waits for the pool that it holds: a request may wait
//! for the response to a lookup, and both may wait for room for what they rewrite.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use crate::wire::MAX_SIZE;

/// A message of the largest size still leaves room for others.
const POOL_SIZE: usize = MAX_SIZE + (8 << 20);

pub type Lease = OwnedSemaphorePermit;

#[derive(Clone, Copy)]
pub enum Pool {
    Requests,
    Responses,
    Rewritten,
}

pub struct Memory {
    pools: [Arc<Semaphore>; 3],
    waiting: AtomicUsize,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Memory {
    pub fn new() -> Self {
        let pools = std::array::from_fn(|_| Arc::new(Semaphore::new(POOL_SIZE)));
        Self {
            pools,
            waiting: AtomicUsize::new(0),
        }
    }

    /// Waits until there is room. `None` for more than the pool could ever give.
    pub async fn lease(&self, pool: Pool, bytes: usize) -> Option<Lease> {
        if bytes > POOL_SIZE {
            return None;
        }
        let pool = &self.pools[pool as usize];
        if let Ok(lease) = pool.clone().try_acquire_many_owned(bytes as u32) {
            return Some(lease);
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        pool.clone().acquire_many_owned(bytes as u32).await.ok()
    }

    /// Runs `work`, which holds memory, but gives up once it has taken longer than `timeout` and
    /// another session needs the room. A stall that harms nobody may last.
    pub async fn unless_stalled<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let wanted = async {
            sleep(timeout).await;
            while self.waiting.load(Ordering::Relaxed) == 0 {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = wanted => None,
        }
    }
}

/// Room for what one message is rewritten to. Most is reserved at once, since messages that each
/// held a part and waited for more would block one another.
pub struct Reservation {
    expected: usize,
    spent: usize,
    lease: Option<Lease>,
    /// When the message came.
    pub arrival: Instant,
    /// When to stop waiting for room, schemas and keys.
    pub deadline: Instant,
}

impl Reservation {
    /// Well inside the request timeout of any client.
    const MAX_WAIT: Duration = Duration::from_secs(10);

    pub fn new(expected: usize) -> Self {
        let arrival = Instant::now();
        Self {
            expected: expected.min(MAX_SIZE),
            spent: 0,
            lease: None,
            arrival,
            deadline: arrival + Self::MAX_WAIT,
        }
    }

    pub async fn reserve(&mut self, memory: &Memory) {
        if self.lease.is_none() {
            self.lease = memory.lease(Pool::Rewritten, self.expected).await;
            self.deadline = Instant::now() + Self::MAX_WAIT;
        }
    }

    /// False if there was no room by the deadline.
    pub async fn spend(&mut self, memory: &Memory, bytes: usize) -> bool {
        let held = self.lease.as_ref().map_or(0, Lease::num_permits);
        if self.spent + bytes > POOL_SIZE {
            return false;
        }
        if self.spent + bytes > held {
            let more = memory.lease(Pool::Rewritten, self.spent + bytes - held);
            match (timeout_at(self.deadline, more).await, &mut self.lease) {
                (Ok(Some(more)), Some(lease)) => lease.merge(more),
                (Ok(Some(more)), lease) => *lease = Some(more),
                _ => return false,
            }
        }
        self.spent += bytes;
        true
    }

    /// A lease on what was spent. The rest returns to the pool.
    pub fn into_lease(self) -> Option<Lease> {
        self.lease?.split(self.spent)
    }
}
