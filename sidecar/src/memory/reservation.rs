use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Held, Lease, Memory, Pool, UNLEASED_SIZE};

/// Well inside the request timeout of any client.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Room for what one message is rewritten to. Most is reserved at once, since messages that each
/// held a part and waited for more would block one another.
pub struct Reservation {
    message: Held,
    growth: usize,
    spent: usize,
    lease: Option<Lease>,
    /// When the message came.
    pub arrival: Instant,
    /// When to stop waiting for room, schemas and keys.
    pub deadline: Instant,
    /// Whether its client can be asked to try again at no cost, so that another gets the room.
    pub may_make_way: bool,
}

impl Reservation {
    /// For a message that is expected to become at most `growth` times as long.
    pub fn new(message: Held, growth: usize, may_make_way: bool) -> Self {
        let arrival = Instant::now();
        Self {
            message,
            growth,
            spent: 0,
            lease: None,
            arrival,
            deadline: arrival + MAX_WAIT,
            may_make_way,
        }
    }

    /// The time that this takes is not taken from lookups.
    pub async fn reserve(&mut self, memory: &Memory) {
        let (_, size) = self.message;
        if self.leased() == 0 && size > UNLEASED_SIZE {
            // A large record grows by a third at most; only small values grow severalfold.
            let expected = (size * self.growth).min(size + size / 2 + super::SPARE_SIZE / 2);
            let (expected, started) = (expected.min(memory.max_batch_size), Instant::now());
            self.lease = memory.lease(Pool::Rewritten, expected).await;
            self.deadline += started.elapsed();
        }
    }

    /// False if there is no room just now.
    pub fn spend(&mut self, memory: &Memory, bytes: usize) -> bool {
        let total = self.spent + bytes;
        if total > self.leased().max(UNLEASED_SIZE) {
            let pool = &memory.pools[Pool::Rewritten as usize];
            let Some(more) = pool.try_lease(total - self.leased()) else {
                return false;
            };
            self.add(more);
        }
        self.spent = total;
        true
    }

    /// Reserves anew, for a batch of `size` that was rewritten to `needed` bytes. False if there was no
    /// room by the deadline, which applies only to a message that holds some while it waits.
    pub async fn enlarge(&mut self, memory: &Memory, size: usize, needed: usize) -> bool {
        self.release_unspent();
        let pool = &memory.pools[Pool::Rewritten as usize];
        // The rest of the message is likely to grow alike, and ciphertext compresses differently each time.
        let likely = needed.saturating_mul(self.message.1) / size.max(1);
        let least = self.spent + needed + needed / 32;
        let wanted = likely.min(memory.max_batch_size).max(least).min(pool.size);
        let (more, started) = (pool.lease(wanted - self.leased()), Instant::now());
        if self.spent + needed > pool.size {
            return false;
        }
        if self.leased() == 0 {
            self.lease = Some(more.await);
            self.deadline += started.elapsed();
            return true;
        }
        timeout_at(self.deadline, more)
            .await
            .map(|it| self.add(it))
            .is_ok()
    }

    pub fn add(&mut self, more: Lease) {
        match &mut self.lease {
            Some(lease) => lease.merge(more),
            None => self.lease = Some(more),
        }
    }

    pub fn spent(&self) -> usize {
        self.spent
    }

    /// Makes what was spent beyond `spent` available to the message's next batch.
    pub fn refund_to(&mut self, spent: usize) {
        self.spent = self.spent.min(spent);
    }

    /// Returns what is not spent to the pool.
    pub fn release_unspent(&mut self) {
        self.lease = self.lease.take().map(|mut it| it.split(self.spent));
    }

    pub fn held(&self) -> [Held; 2] {
        [self.message, (Pool::Rewritten, self.spent)]
    }

    /// A lease on what was spent.
    pub fn into_lease(mut self) -> Option<Lease> {
        self.release_unspent();
        self.lease
    }

    fn leased(&self) -> usize {
        self.lease.as_ref().map_or(0, Lease::bytes)
    }
}
