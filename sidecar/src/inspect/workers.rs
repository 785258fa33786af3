//! Decides when, and on which thread, a batch is inspected.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};
use topicveil_runtime::{BatchOptions, Needs, TopicPolicy};

use super::records::{Scratch, Verdicts};
use super::{BatchOutcome, Inspection, Job, LARGE_SIZE, QUICK_SIZE};
use crate::memory::{Memory, Reservation};
use crate::wire::Spares;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::compression::Codec;

const MAX_WORKERS: usize = 4;
/// How long a thread that serves connections inspects before they get a turn. Most batches take less.
const TURN: Duration = Duration::from_millis(1);
/// How long a batch may wait for schemas and keys while another session needs its memory.
const LOOKUP_TIMEOUT_UNDER_PRESSURE: Duration = Duration::from_millis(200);

/// Batches wait only for others of their kind.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Runs on a thread that serves connections.
    Quick,
    Ordinary,
    /// Runs users' code.
    Processed,
    Large,
}

/// Limits how many batches are inspected at once, and keeps their buffers.
pub struct WorkerPool {
    pub(super) workers: usize,
    permits: [Semaphore; 4],
    pub(super) scratches: Spares<Scratch>,
}

impl WorkerPool {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = cores.min(MAX_WORKERS);
        Self {
            workers,
            permits: [MAX_WORKERS, workers, workers, 1].map(Semaphore::new),
            scratches: Spares::new(),
        }
    }

    /// As many as are free just now, for ordinary batches.
    pub(super) fn idle_workers(&self, most: usize) -> Vec<SemaphorePermit<'_>> {
        let permits = &self.permits[Kind::Ordinary as usize];
        (0..most)
            .map_while(|_| permits.try_acquire().ok())
            .collect()
    }

    pub async fn inspect(
        &self,
        policy: &mut TopicPolicy,
        batch: Result<Batch<'_>, BatchError>,
        job: Job<'_>,
        memory: &Memory,
        reservation: &mut Reservation,
    ) -> Inspection {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => return BatchOutcome::Unreadable(error).into(),
        };
        let enforces = job.is_enforced_by(policy);
        if enforces {
            reservation.reserve(memory).await;
        }
        let options = BatchOptions {
            arrival: reservation.arrival,
            deadline: Some(reservation.deadline),
            fingerprint: Some(batch.fingerprint()),
        };
        let (held, may_make_way) = (reservation.held(), enforces && reservation.may_make_way);
        let is_looking_up = &AtomicBool::new(false);
        let must_make_way = async {
            loop {
                sleep(LOOKUP_TIMEOUT_UNDER_PRESSURE).await;
                if is_looking_up.load(Ordering::Relaxed) {
                    memory.wanted(&held).await;
                    if is_looking_up.load(Ordering::Relaxed) {
                        return;
                    }
                }
            }
        };
        let mut run = BatchRun {
            workers: self,
            batch,
            job,
            enforces,
            memory,
            reservation,
            kind: match batch.size() {
                size if size > LARGE_SIZE => Kind::Large,
                _ if policy.rules().has_processors() => Kind::Processed,
                ..=QUICK_SIZE => Kind::Quick,
                _ => Kind::Ordinary,
            },
            is_looking_up,
        };
        tokio::select! {
            biased;
            driven = policy.drive(&mut run, options) => {
                driven.unwrap_or_else(|lack| BatchOutcome::from(lack).into())
            }
            () = must_make_way, if may_make_way => {
                reservation.deadline = Instant::now();
                let cause = "a schema or key is slow to come, and other clients need the memory";
                BatchOutcome::Unavailable(cause.into(), None).into()
            }
        }
    }
}

struct BatchRun<'a> {
    workers: &'a WorkerPool,
    batch: Batch<'a>,
    job: Job<'a>,
    enforces: bool,
    memory: &'a Memory,
    reservation: &'a mut Reservation,
    kind: Kind,
    is_looking_up: &'a AtomicBool,
}

impl BatchRun<'_> {
    fn limit(&self) -> usize {
        let most = self.memory.max_batch_size;
        match self.kind {
            Kind::Quick => most.min(4 * QUICK_SIZE),
            Kind::Ordinary | Kind::Processed => most.min(LARGE_SIZE),
            Kind::Large => most,
        }
    }

    fn inspect(
        &self,
        policy: &TopicPolicy,
        needs: &mut Needs,
        turn: Option<Duration>,
    ) -> Result<(Inspection, Option<Verdicts>), BatchError> {
        let task = (self.batch, self.job);
        let mut work =
            |scratch: &mut Scratch| scratch.inspect(policy, needs, task, self.limit(), turn);
        match self.kind {
            Kind::Large => work(&mut Scratch::default()),
            _ => self.workers.scratches.with(work),
        }
    }
}

impl topicveil_runtime::Batch for BatchRun<'_> {
    type Output = Inspection;

    async fn run(&mut self, policy: &TopicPolicy, needs: &mut Needs) -> Inspection {
        let has_looked_up = self.is_looking_up.swap(false, Ordering::Relaxed);
        let is_uncompressed = self.batch.codec() == Ok(Codec::None);
        if has_looked_up {
            // The first record of a new schema compiles the rules for it.
            if self.kind == Kind::Quick {
                self.kind = Kind::Ordinary;
            }
            if self.enforces {
                self.reservation.reserve(self.memory).await;
            }
        }
        let started = Instant::now();
        let inspected = loop {
            let permit = self.workers.permits[self.kind as usize].acquire().await;
            let result = match self.kind {
                Kind::Quick => self.inspect(policy, needs, None),
                Kind::Ordinary if is_uncompressed && !has_looked_up => {
                    self.inspect(policy, needs, Some(TURN))
                }
                _ => run_blocking(|| self.inspect(policy, needs, None)),
            };
            let size = match (result, self.kind) {
                (Ok(mut done), _) => {
                    // The permit is held until the result has a lease of its own.
                    if done.0.charge_to(self.reservation, self.memory) {
                        break done;
                    }
                    done.0.memory()
                }
                (Err(BatchError::TooLarge(_)), Kind::Quick) => {
                    self.kind = Kind::Ordinary;
                    continue;
                }
                (Err(BatchError::TooLarge(_)), Kind::Ordinary | Kind::Processed) => {
                    self.kind = Kind::Large;
                    continue;
                }
                (Err(error), _) => return BatchOutcome::Unreadable(error).into(),
            };
            // Those who hold the room may be waiting for this permit, so the work is done again later.
            drop(permit);
            if !self
                .reservation
                .enlarge(self.memory, self.batch.size(), size)
                .await
            {
                return BatchOutcome::Unavailable("the proxy is short of memory".into(), None)
                    .into();
            }
        };
        let (inspection, Some(verdicts)) = inspected else {
            self.reservation.release_unspent();
            self.is_looking_up.store(true, Ordering::Relaxed);
            return inspected.0;
        };
        verdicts.publish();
        // A message may hold thousands of batches, and other connections must get their turn.
        if matches!(self.kind, Kind::Quick | Kind::Ordinary) && is_turn_over(started.elapsed()) {
            tokio::task::yield_now().await;
        }
        inspection
    }
}

/// Adds to this thread's turn. To yield wakes another thread, which is too dear for every batch.
fn is_turn_over(more: Duration) -> bool {
    thread_local!(static TAKEN: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    let taken = TAKEN.take() + more;
    if taken < TURN {
        TAKEN.set(taken);
    }
    taken >= TURN
}

/// Hands this thread's other connections to another thread while `work` runs.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
