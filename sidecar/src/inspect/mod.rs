//! Runs the rules over one batch.
//!
//! The work on a batch never waits: if a schema or key is missing, it ends, and the driver starts it
//! again once they are there. So the buffers that it needs are few, and an outage ties up none.

mod fit;
mod walk;

use std::sync::{Arc, Mutex};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use topicveil_api::Counts;
use topicveil_engine::{Finding, Need};
use topicveil_rules::{Action, Part};
use topicveil_runtime::{BatchOptions, Needs, Tally, Topic, Uninspected, UnreadCounts};

pub use fit::Fit;
use walk::Bench;

use crate::lock;
use crate::memory::{Allowance, Memory};
use crate::wire::MAX_SIZE;
use crate::wire::batch::{Batch, BatchError};

/// Batches that hold more than this take turns, off the threads that serve connections.
const LIGHT_SIZE: usize = 2 << 20;
const MAX_LANES: usize = 4;
/// After a batch of this size, other connections get their turn.
const YIELD_SIZE: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Job {
    Produce(Fit),
    Fetch,
}

pub enum Verdict {
    Unchanged,
    /// One batch or, for a produced batch that was split, several.
    Rewritten(Vec<Vec<u8>>),
    /// The indexes of produced records that a rule blocks, in order, with the reasons.
    Blocked(Vec<(i32, String)>),
    /// The size that a produced batch could not be brought under its limit from.
    Outgrown(usize),
    Unreadable(BatchError),
    /// Why the rules cannot be applied just now, and what they lack.
    Unavailable(String, Option<Need>),
}

impl Verdict {
    /// Why the rules were not run, if they were not.
    pub fn uninspected(&self) -> Option<Uninspected> {
        match self {
            Self::Unreadable(BatchError::TooLarge) => Some(Uninspected::TooLarge),
            Self::Unreadable(_) => Some(Uninspected::Corrupt),
            Self::Unavailable(..) => Some(Uninspected::OutOfReach),
            _ => None,
        }
    }
}

pub struct Inspection {
    pub verdict: Verdict,
    pub tally: Tally,
    /// Among the records that go on, if the batch does.
    pub unread: UnreadCounts,
    /// Of a fetched batch.
    pub counts: Counts,
    /// No record is left at a fetched batch's last offset, because some were withheld.
    pub ends_withheld: bool,
}

impl From<Verdict> for Inspection {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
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

pub struct Workshop {
    lanes: Semaphore,
    benches: Mutex<Vec<Bench>>,
    heavy_lane: Semaphore,
}

impl Workshop {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let lanes = Semaphore::new(cores.min(MAX_LANES));
        Self {
            lanes,
            benches: Mutex::default(),
            heavy_lane: Semaphore::new(1),
        }
    }

    pub async fn inspect(
        &self,
        rules: &mut Topic,
        batch: Batch<'_>,
        job: Job,
        memory: &Memory,
        allowance: &mut Allowance,
    ) -> Inspection {
        let enforces = match job {
            Job::Produce(_) => rules.enforces_produce(),
            Job::Fetch => rules.enforces_fetch(),
        };
        if enforces {
            allowance.reserve(memory).await;
        }
        let options = BatchOptions {
            arrival: allowance.arrival,
            deadline: Some(allowance.deadline),
            fingerprint: Some(batch.fingerprint()),
        };
        let mut work = Work {
            workshop: self,
            batch,
            job,
            memory,
            allowance,
            is_heavy: batch.size() > LIGHT_SIZE,
        };
        let driven = rules.drive(&mut work, options).await;
        driven.unwrap_or_else(|lack| Verdict::Unavailable(lack.to_string(), Some(lack.need)).into())
    }
}

struct Work<'a> {
    workshop: &'a Workshop,
    batch: Batch<'a>,
    job: Job,
    memory: &'a Memory,
    allowance: &'a mut Allowance,
    is_heavy: bool,
}

impl topicveil_runtime::Batch for Work<'_> {
    type Output = Inspection;

    async fn run(&mut self, rules: &Topic, needs: &mut Needs) -> Inspection {
        let Self {
            workshop,
            batch,
            job,
            ..
        } = *self;
        let (lane, inspection) = loop {
            let lane = if self.is_heavy {
                &workshop.heavy_lane
            } else {
                &workshop.lanes
            }
            .acquire()
            .await;
            let walked = if self.is_heavy {
                aside(|| Bench::default().walk(rules, needs, batch, job, MAX_SIZE))
            } else {
                let mut bench = lock(&workshop.benches).pop().unwrap_or_default();
                let walked = bench.walk(rules, needs, batch, job, LIGHT_SIZE);
                lock(&workshop.benches).push(bench);
                walked
            };
            match walked {
                Err(BatchError::TooLarge) if !self.is_heavy => self.is_heavy = true,
                Err(error) => return Verdict::Unreadable(error).into(),
                Ok(inspection) => break (lane, inspection),
            }
        };
        // The lane is held until the result has a lease of its own.
        if let Verdict::Rewritten(batches) = &inspection.verdict {
            let size = batches.iter().map(Vec::len).sum();
            if !self.allowance.spend(self.memory, size).await {
                return Verdict::Unavailable("the proxy is short of memory".into(), None).into();
            }
        }
        drop(lane);
        if batch.size() > YIELD_SIZE {
            tokio::task::yield_now().await;
        }
        inspection
    }
}

/// Hands this thread's other connections to another thread while `work` runs.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
