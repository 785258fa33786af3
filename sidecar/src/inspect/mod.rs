//! Runs the rules over one batch.
//!
//! The work on a batch never waits: if a schema or key is missing, it ends, and starts again once
//! they have been fetched. So the buffers that it needs are few, and an outage ties up none.

mod fit;
mod walk;

use std::sync::{Arc, Mutex};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use topicveil_control::{Tally, Topic};
use topicveil_crds::{Action, Part};
use topicveil_engine::{Finding, Need};

pub use fit::Fit;
use walk::{Bench, Walked};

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

pub struct Inspection {
    pub verdict: Verdict,
    pub tally: Tally,
}

impl From<Verdict> for Inspection {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            tally: Tally::default(),
        }
    }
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
        let mut is_heavy = batch.size() > LIGHT_SIZE;
        loop {
            let lane = if is_heavy {
                &self.heavy_lane
            } else {
                &self.lanes
            }
            .acquire()
            .await;
            let walked = if is_heavy {
                aside(|| Bench::default().walk(rules, batch, job, MAX_SIZE))
            } else {
                let mut bench = lock(&self.benches).pop().unwrap_or_default();
                let walked = bench.walk(rules, batch, job, LIGHT_SIZE);
                lock(&self.benches).push(bench);
                walked
            };
            match walked {
                Err(BatchError::TooLarge) if !is_heavy => is_heavy = true,
                Err(error) => return Verdict::Unreadable(error).into(),
                Ok(Walked::Lacking(needs)) => {
                    drop(lane);
                    for need in needs {
                        if let Err(reason) = fetch(rules, &need, allowance.deadline).await {
                            return Verdict::Unavailable(reason, Some(need)).into();
                        }
                    }
                }
                Ok(Walked::Done(inspection)) => {
                    // The lane is held until the result has a lease of its own.
                    if let Verdict::Rewritten(batches) = &inspection.verdict
                        && !allowance
                            .spend(memory, batches.iter().map(Vec::len).sum())
                            .await
                    {
                        return Verdict::Unavailable("the proxy is short of memory".into(), None)
                            .into();
                    }
                    drop(lane);
                    if batch.size() > YIELD_SIZE {
                        tokio::task::yield_now().await;
                    }
                    return inspection;
                }
            }
        }
    }
}

async fn fetch(rules: &mut Topic, need: &Need, by: Instant) -> Result<(), String> {
    let late = format!("timed out waiting for {need}");
    if Instant::now() >= by {
        return Err(late);
    }
    timeout_at(by, rules.resolve(need.clone()))
        .await
        .or(Err(late))?
        .map_err(|error| error.to_string())
}

/// Hands this thread's other connections to another thread while `work` runs.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
