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

    /// False if there was no room by the deadline.
    pub async fn spend(&mut self, memory: &Memory, bytes: usize) -> bool {
        let (total, pool) = (self.spent + bytes, &memory.pools[Pool::Rewritten as usize]);
        if total > pool.size {
            return false;
        }
        if total > self.leased().max(UNLEASED_SIZE) {
            let more = timeout_at(self.deadline, pool.lease(total - self.leased()));
            match (more.await, &mut self.lease) {
                (Ok(more), Some(lease)) => lease.merge(more),
                (Ok(more), lease) => *lease = Some(more),
                (Err(_), _) => return false,
            }
        }
        self.spent = total;
        true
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
