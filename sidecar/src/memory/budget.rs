//! A number of bytes that sessions lease, and the queue for them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::lock;

/// Time enough for a session that has made way to return its lease.
const RELEASE_TIME: Duration = Duration::from_millis(2);

pub struct Budget {
    shared: Arc<Shared>,
    pub size: usize,
    /// Stalled holders take turns, so that no more of them make way than need to.
    turn: tokio::sync::Mutex<()>,
}

struct Shared {
    state: Mutex<State>,
    has_waiters: watch::Sender<bool>,
}

struct State {
    free: usize,
    waiters: VecDeque<(usize, oneshot::Sender<()>)>,
    /// The oldest waiter and the smallest, or the newest of equals, are served in turn. So nobody starves,
    /// and a client does not wait for a crowd that will stall, one after another, once it is served.
    serves_smallest: bool,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *lock(&self.state);
        change(state);
        loop {
            let newest_first = state.waiters.iter().enumerate().rev();
            let next = match state.serves_smallest {
                true => newest_first.min_by_key(|(_, it)| it.0).map_or(0, |it| it.0),
                false => 0,
            };
            if state.waiters.get(next).is_none_or(|it| it.0 > state.free) {
                break;
            }
            if let Some((bytes, waiter)) = state.waiters.remove(next)
                && waiter.send(()).is_ok()
            {
                state.free -= bytes;
                state.serves_smallest ^= true;
            }
        }
        let has_waiters = !state.waiters.is_empty();
        self.has_waiters
            .send_if_modified(|it| std::mem::replace(it, has_waiters) != has_waiters);
    }
}

impl Budget {
    pub fn new(size: usize) -> Self {
        let state = State {
            free: size,
            waiters: VecDeque::new(),
            serves_smallest: false,
        };
        let shared = Shared {
            state: Mutex::new(state),
            has_waiters: watch::Sender::new(false),
        };
        Self {
            shared: Arc::new(shared),
            size,
            turn: tokio::sync::Mutex::new(()),
        }
    }

    /// Waits until there is room. Safe to cancel.
    pub async fn lease(&self, bytes: usize) -> Lease {
        let (shared, bytes) = (&self.shared, bytes.min(self.size));
        let (waiter, granted) = oneshot::channel();
        let mut waiting = Waiting {
            shared,
            bytes,
            granted: Some(granted),
        };
        shared.change(|state| state.waiters.push_back((bytes, waiter)));
        if let Some(granted) = &mut waiting.granted {
            let _ = granted.await;
        }
        waiting.granted = None;
        Lease {
            shared: shared.clone(),
            bytes,
        }
    }

    /// Goes ahead of those who wait, for a session that has already done the work.
    pub fn try_lease(&self, bytes: usize) -> Option<Lease> {
        let mut state = lock(&self.shared.state);
        state.free = state.free.checked_sub(bytes)?;
        let shared = self.shared.clone();
        Some(Lease { shared, bytes })
    }

    pub fn lease_if_spare(&self, bytes: usize) -> Option<Lease> {
        let mut state = lock(&self.shared.state);
        let is_spare = |free: &usize| *free >= self.size / 2 && state.waiters.is_empty();
        state.free = state.free.checked_sub(bytes).filter(is_spare)?;
        let shared = self.shared.clone();
        Some(Lease { shared, bytes })
    }

    /// Ends when somebody waits for room, and it is the caller's turn to make it.
    pub async fn wanted(&self) {
        let _turn = self.turn.lock().await;
        tokio::time::sleep(RELEASE_TIME).await;
        let _ = self.shared.has_waiters.subscribe().wait_for(|it| *it).await;
    }
}

/// Leaves the queue, and returns what it may have been granted, if the wait is cancelled.
struct Waiting<'a> {
    shared: &'a Shared,
    bytes: usize,
    granted: Option<oneshot::Receiver<()>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(mut granted) = self.granted.take() {
            self.shared.change(|state| {
                granted.close();
                state.free += granted.try_recv().map_or(0, |()| self.bytes);
                state.waiters.retain(|(_, waiter)| !waiter.is_closed());
            });
        }
    }
}

pub struct Lease {
    shared: Arc<Shared>,
    bytes: usize,
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes over another lease of the same budget.
    pub fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Moves up to `bytes` to a lease of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self {
            shared: self.shared.clone(),
            bytes,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.shared.change(|state| state.free += self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn queue(budget: &Budget, bytes: usize) -> impl Future<Output = Lease> + Unpin {
        let mut waiting = Box::pin(budget.lease(bytes));
        assert!((&mut waiting).now_or_never().is_none());
        waiting
    }

    #[test]
    fn the_newest_and_the_oldest_waiters_are_served_in_turn() {
        let budget = Budget::new(10);
        let mut lease = budget.lease(10).now_or_never().unwrap();
        let mut waiters: Vec<_> = (0..4).map(|it| (it, queue(&budget, 10))).collect();
        for expected in [3, 0, 2, 1] {
            drop(lease);
            let at = waiters.iter().position(|it| it.0 == expected).unwrap();
            lease = waiters.remove(at).1.now_or_never().unwrap();
        }
    }

    #[test]
    fn a_small_waiter_in_the_midst_of_large_ones_is_served_first() {
        let budget = Budget::new(10);
        let lease = budget.lease(10).now_or_never().unwrap();
        let [_before, small, _after] = [10, 1, 10].map(|bytes| queue(&budget, bytes));
        drop(lease);
        assert!(small.now_or_never().is_some());
    }

    #[test]
    fn a_cancelled_wait_takes_nothing_whether_or_not_it_was_granted() {
        let budget = Budget::new(10);
        let lease = budget.lease(6).now_or_never().unwrap();
        let (first, second) = (queue(&budget, 7), queue(&budget, 8));
        drop(second);
        drop(lease);
        drop(first);
        assert!(budget.lease(10).now_or_never().is_some());
    }

    #[test]
    fn only_half_is_ever_spare_and_none_while_somebody_waits() {
        let budget = Budget::new(10);
        let _spare = budget.lease_if_spare(3).unwrap();
        assert!(budget.lease_if_spare(3).is_none());
        let waiter = queue(&budget, 8);
        assert!(budget.lease_if_spare(1).is_none());
        drop(waiter);
        assert!(budget.lease_if_spare(2).is_some());
    }

    #[tokio::test]
    async fn a_holder_makes_way_only_while_somebody_waits() {
        let budget = Budget::new(10);
        let wanted = || tokio::time::timeout(10 * RELEASE_TIME, budget.wanted());
        let lease = budget.lease(10).await;
        assert!(wanted().await.is_err());
        let _waiter = queue(&budget, 1);
        budget.wanted().await;
        drop(lease);
        assert!(wanted().await.is_err());
    }
}
