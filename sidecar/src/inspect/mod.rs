//! Runs the rules over one batch.
//!
//! The work on a batch never waits: if a schema or key is missing, it ends, and the driver starts it
//! again once they are there. So the buffers that it needs are few, and an outage ties up none.

mod ahead;
mod expansion;
mod pieces;
mod records;
mod resize;
mod workers;

use std::sync::Arc;

use topicveil_api::Counts;
use topicveil_engine::{Finding, Need};
use topicveil_rules::{Action, Part};
use topicveil_runtime::{Lack, Tally, TopicPolicy, Uninspected, UnreadCounts};

pub use ahead::{Ahead, Task, Topics};
pub use expansion::Expansion;
pub use pieces::{Piece, Pieces};
pub use resize::Resize;
pub use workers::{WorkerPool, run_blocking};

use crate::memory::{Lease, Memory, Reservation};
use crate::wire::batch::{Batch, BatchError};

/// Batches that hold more than this are inspected one at a time.
const LARGE_SIZE: usize = 4 << 20;
/// So little takes less time than it would to hand the thread's connections to another.
const QUICK_SIZE: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Job<'a> {
    Produce(Resize),
    Fetch(&'a Expansion<'a>),
}

impl Job<'_> {
    fn is_enforced_by(self, policy: &TopicPolicy) -> bool {
        match self {
            Self::Produce(_) => policy.enforces_produce(),
            Self::Fetch(_) => policy.enforces_fetch(),
        }
    }

    fn resize(self) -> Option<Resize> {
        match self {
            Self::Produce(resize) => Some(resize),
            Self::Fetch(_) => None,
        }
    }
}

pub enum BatchOutcome {
    Unchanged,
    Rewritten(Vec<u8>),
    /// A produced batch that leaves ahead of its request, in one piece or several.
    InPieces(Box<Pieces>),
    /// The indexes of produced records that a rule blocks, in order, with the reasons.
    Blocked(Vec<(i32, String)>),
    /// A produced record of this size, once rewritten, that cannot be made to fit its topic's limit.
    OverLimit(usize),
    Unreadable(BatchError),
    /// Why the rules cannot be applied just now, and what they lack.
    Unavailable(String, Option<Need>),
}

impl BatchOutcome {
    /// Why the rules were not run, if they were not.
    pub fn uninspected(&self) -> Option<Uninspected> {
        match self {
            Self::Unreadable(error) if error.is_too_large() => Some(Uninspected::TooLarge),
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
    /// Of the rewritten batch, without compression.
    pub plain_size: usize,
    /// Of a fetched batch.
    pub counts: Counts,
    /// No record is left at a fetched batch's last offset, because some were withheld.
    pub ends_withheld: bool,
    /// For a batch that was left uncompressed, until its message's reservation takes it over.
    pub lease: Option<Lease>,
}

impl Inspection {
    /// False if there is no room for it just now.
    fn charge_to(&mut self, reservation: &mut Reservation, memory: &Memory) -> bool {
        if let Some(lease) = self.lease.take() {
            reservation.add(lease);
        }
        reservation.spend(memory, self.memory())
    }

    /// The bytes that it holds of records.
    fn memory(&self) -> usize {
        match &self.outcome {
            BatchOutcome::Rewritten(batch) => batch.len(),
            BatchOutcome::InPieces(pieces) => pieces.memory(),
            _ => 0,
        }
    }
}

impl From<BatchOutcome> for Inspection {
    fn from(outcome: BatchOutcome) -> Self {
        Self {
            outcome,
            tally: Tally::default(),
            unread: UnreadCounts::default(),
            plain_size: 0,
            counts: Counts::default(),
            ends_withheld: false,
            lease: None,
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
