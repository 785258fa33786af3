//! Runs the rules over one batch.
//!
//! The work on a batch never waits: if a schema or key is missing, it ends, and the driver starts it
//! again once they are there. So the buffers that it needs are few, and an outage ties up none.

mod records;
mod resize;

use std::sync::{Arc, Mutex};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use topicveil_api::Counts;
use topicveil_engine::{Finding, Need};
use topicveil_rules::{Action, Part};
use topicveil_runtime::{BatchOptions, Lack, Needs, Tally, TopicPolicy, Uninspected, UnreadCounts};

use records::Scratch;
pub use resize::Resize;

use crate::lock;
use crate::memory::{Memory, Reservation};
use crate::wire::MAX_SIZE;
use crate::wire::batch::{Batch, BatchError};

/// Batches that hold more than this are inspected one at a time, off the threads that serve connections.
const LARGE_SIZE: usize = 2 << 20;
const MAX_WORKERS: usize = 4;
/// After a batch of this size, other connections get their turn.
const YIELD_SIZE: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Job {
    Produce(Resize),
    Fetch,
}

pub enum BatchOutcome {
    Unchanged,
    /// One batch or, for a produced batch that was split, several.
    Rewritten(Vec<Vec<u8>>),
    /// The indexes of produced records that a rule blocks, in order, with the reasons.
    Blocked(Vec<(i32, String)>),
    /// A produced batch of this size, once rewritten, that cannot be made to fit its topic's limit.
    OverLimit(usize),
    Unreadable(BatchError),
    /// Why the rules cannot be applied just now, and what they lack.
    Unavailable(String, Option<Need>),
}

impl BatchOutcome {
    /// Why the rules were not run, if they were not.
    pub fn uninspected(&self) -> Option<Uninspected> {
        match self {
            Self::Unreadable(BatchError::TooLarge | BatchError::TooManyLookups(_)) => {
                Some(Uninspected::TooLarge)
            }
            Self::Unreadable(_) => Some(Uninspected::Corrupt),
            Self::Unavailable(..) => Some(Uninspected::OutOfReach),
            _ => None,
        }
    }
}

impl From<Lack> for BatchOutcome {
    fn from(lack: Lack) -> Self {
        match lack.why {
            Uninspected::TooLarge => {
                Self::Unreadable(BatchError::TooManyLookups(Lack::MAX_PER_BATCH))
            }
            _ => Self::Unavailable(lack.to_string(), Some(lack.need)),
        }
    }
}

pub struct Inspection {
    pub outcome: BatchOutcome,
    pub tally: Tally,
    /// Among the records that go on, if the batch does.
    pub unread: UnreadCounts,
    /// Of a fetched batch.
    pub counts: Counts,
    /// No record is left at a fetched batch's last offset, because some were withheld.
    pub ends_withheld: bool,
}

impl From<BatchOutcome> for Inspection {
    fn from(outcome: BatchOutcome) -> Self {
        Self {
            outcome,
            tally: Tally::default(),
            unread: UnreadCounts::default(),
            counts: Counts::default(),
            ends_withheld: false,
        }
    }
}

/// A batch that passes uninspected. One whose header cannot be read counts as a single record.
pub fn all_unread(batch: Result<Batch, BatchError>, why: Uninspected) -> UnreadCounts {
    UnreadCounts::of_batch(why, batch.map_or(1, |it| it.count().max(1) as u64))
}

/// A finding about a whole batch, which no one rule is behind.
pub fn batch_finding(action: Action, message: String) -> Arc<Finding> {
    let (rule, field) = (String::new(), String::new());
    Arc::new(Finding {
        rule,
        part: Part::Payload,
        record: None,
        field,
        message,
        action,
        dry_run: false,
    })
}

pub fn unreadable_finding(action: Action, error: BatchError) -> Arc<Finding> {
    batch_finding(action, format!("{}{error}", Uninspected::PREFIX))
}

/// Limits how many batches are inspected at once, and keeps their buffers.
pub struct WorkerPool {
    permits: Semaphore,
    scratches: Mutex<Vec<Scratch>>,
    large_permit: Semaphore,
}

impl WorkerPool {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let permits = Semaphore::new(cores.min(MAX_WORKERS));
        Self {
            permits,
            scratches: Mutex::default(),
            large_permit: Semaphore::new(1),
        }
    }

    pub async fn inspect(
        &self,
        policy: &mut TopicPolicy,
        batch: Result<Batch<'_>, BatchError>,
        job: Job,
        memory: &Memory,
        reservation: &mut Reservation,
    ) -> Inspection {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => return BatchOutcome::Unreadable(error).into(),
        };
        let enforces = match job {
            Job::Produce(_) => policy.enforces_produce(),
            Job::Fetch => policy.enforces_fetch(),
        };
        if enforces {
            reservation.reserve(memory).await;
        }
        let options = BatchOptions {
            arrival: reservation.arrival,
            deadline: Some(reservation.deadline),
            fingerprint: Some(batch.fingerprint()),
        };
        let mut run = BatchRun {
            workers: self,
            batch,
            job,
            memory,
            reservation,
            is_large: batch.size() > LARGE_SIZE,
        };
        let driven = policy.drive(&mut run, options).await;
        driven.unwrap_or_else(|lack| BatchOutcome::from(lack).into())
    }
}

struct BatchRun<'a> {
    workers: &'a WorkerPool,
    batch: Batch<'a>,
    job: Job,
    memory: &'a Memory,
    reservation: &'a mut Reservation,
    is_large: bool,
}

impl topicveil_runtime::Batch for BatchRun<'_> {
    type Output = Inspection;

    async fn run(&mut self, policy: &TopicPolicy, needs: &mut Needs) -> Inspection {
        let Self {
            workers,
            batch,
            job,
            ..
        } = *self;
        let (permit, inspection) = loop {
            let permit = if self.is_large {
                &workers.large_permit
            } else {
                &workers.permits
            }
            .acquire()
            .await;
            let result = if self.is_large {
                run_blocking(|| Scratch::default().inspect(policy, needs, batch, job, MAX_SIZE))
            } else {
                let mut scratch = lock(&workers.scratches).pop().unwrap_or_default();
                let result = scratch.inspect(policy, needs, batch, job, LARGE_SIZE);
                lock(&workers.scratches).push(scratch);
                result
            };
            match result {
                Err(BatchError::TooLarge) if !self.is_large => self.is_large = true,
                Err(error) => return BatchOutcome::Unreadable(error).into(),
                Ok(inspection) => break (permit, inspection),
            }
        };
        // The permit is held until the result has a lease of its own.
        if let BatchOutcome::Rewritten(batches) = &inspection.outcome {
            let size = batches.iter().map(Vec::len).sum();
            if !self.reservation.spend(self.memory, size).await {
                return BatchOutcome::Unavailable("the proxy is short of memory".into(), None)
                    .into();
            }
        }
        drop(permit);
        if batch.size() > YIELD_SIZE {
            tokio::task::yield_now().await;
        }
        inspection
    }
}

/// Hands this thread's other connections to another thread while `work` runs.
fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
