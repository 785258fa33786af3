//! Decides what becomes of a produced batch. No I/O, and the time is an argument.
//!
//! A [`Planner`] returns one [`Step`] at a time. The executor carries it out and passes the result
//! to the method that the step names, until a step ends the batch:
//!
//! ```text
//! start ─▶ LookUpSettings ─▶ Inspect ─▶ SendPiece ... ─▶ Forward, Refuse or Discard
//! ```
//!
//! Any step before the last may be skipped. What remains is a [`BatchReport`], which decides about the
//! broker's response.

mod refusal;
mod report;
#[cfg(test)]
mod tests;

use std::time::Instant;

use topicveil_rules::Action;
use topicveil_runtime::{Fallback, Uninspected};

pub use refusal::{Refusal, UNKNOWN_CLEANUP_POLICY};
pub use report::{BatchReport, ResponseAction};

use crate::cluster::{RefusedBatches, TopicSettings};
use crate::inspect::{BatchOutcome, Inspection, Resize, all_unread};
use crate::wire::batch::{Batch, BatchError, Sequence};
use crate::wire::produce::{Edit, Request};
use crate::wire::{Patch, TopicRef, code};

/// One partition of a Produce request.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub topic: TopicRef<'a>,
    pub partition: i32,
    pub records: &'a [u8],
    pub acks: i16,
    pub coverage: Coverage,
}

/// What a topic's rules may do to produced records.
#[derive(Clone, Copy)]
pub enum Coverage {
    /// The topic's ID has no name, so its rules are not known.
    Unknown,
    Uncovered,
    Reported,
    Enforced {
        quarantines: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Then call [`Planner::on_settings`].
    LookUpSettings { needs_cleanup_policy: bool },
    /// Run the rules, then call [`Planner::on_inspection`].
    Inspect { resize: Resize, is_compacted: bool },
    /// Send a piece of a split batch in a request of its own, wait for the response, then call
    /// [`Planner::on_piece_response`]. Waiting keeps a failure from leaving a gap.
    SendPiece(Vec<u8>),
    /// The same under acks=0, where no response comes. Then call [`Planner::next_piece`].
    SendPieceWithoutAck(Vec<u8>),
    /// Leave the batch in the client's request, or put its rewritten form or last piece there.
    Forward {
        replacement: Option<Vec<u8>>,
        /// In the client's batch.
        records: u64,
    },
    /// Take the batch out of the request, and add an error to the response.
    Refuse(Refusal),
    /// The same under acks=0, where the client cannot be told.
    Discard(Refusal),
}

/// Something to log, besides what the client is told.
#[derive(Debug, PartialEq, Eq)]
pub enum LogEntry {
    /// Records were blocked that could perhaps have been quarantined.
    UnknownCleanupPolicy,
    /// Why the rules could not be run.
    Unavailable(String),
}

pub struct Planner<'a> {
    input: Input<'a>,
    batch: Result<Batch<'a>, BatchError>,
    refused: &'a RefusedBatches,
    cannot_quarantine: bool,
    unsent_pieces: std::vec::IntoIter<Vec<u8>>,
    /// In the piece whose response is awaited.
    records_in_flight: i32,
    report: Option<BatchReport>,
    log_entry: Option<LogEntry>,
}

impl<'a> Planner<'a> {
    pub fn new(input: Input<'a>, refused: &'a RefusedBatches) -> Self {
        Self {
            input,
            batch: Batch::parse(input.records),
            refused,
            cannot_quarantine: false,
            unsent_pieces: Default::default(),
            records_in_flight: 0,
            report: None,
            log_entry: None,
        }
    }

    pub fn batch(&self) -> Result<Batch<'a>, BatchError> {
        self.batch
    }

    pub fn start(&mut self, now: Instant) -> Step {
        let (topic, partition) = (self.input.topic, self.input.partition);
        if let Some(sequence) = self.sequence()
            && !self.refused.admits(topic, partition, sequence)
        {
            // Not remembered as refused: the batch that must come next is still the earlier one.
            return self.refusal_step(Refusal::out_of_order());
        }
        match self.input.coverage {
            Coverage::Unknown => self.refuse(Refusal::unknown_topic(), now),
            Coverage::Uncovered => self.forward(None),
            // No record will change, so neither the limit nor the cleanup policy matters.
            Coverage::Reported => self.on_settings(TopicSettings::default()),
            Coverage::Enforced { quarantines } => Step::LookUpSettings {
                needs_cleanup_policy: quarantines,
            },
        }
    }

    pub fn on_settings(&mut self, settings: TopicSettings) -> Step {
        self.cannot_quarantine = settings.is_compacted.is_none()
            && matches!(
                self.input.coverage,
                Coverage::Enforced { quarantines: true }
            );
        Step::Inspect {
            resize: Resize {
                limit: settings.limit,
                // A broker recognises a retry by the sequence numbers of its last five batches, and
                // pieces would use those up. Without them, a retry may duplicate records anyway.
                may_split: self.sequence().is_none(),
            },
            is_compacted: settings.is_compacted.unwrap_or(true),
        }
    }

    /// `fallback` is the policy's choice for a batch that could not be inspected.
    pub fn on_inspection(
        &mut self,
        inspection: Inspection,
        fallback: impl FnOnce(Uninspected) -> Fallback,
        now: Instant,
    ) -> Step {
        let Inspection {
            outcome,
            tally,
            mut unread,
            ..
        } = inspection;
        if matches!(outcome, BatchOutcome::Unchanged) && tally.is_empty() && unread.is_empty() {
            return self.forward(None);
        }
        let mut passes_unread = false;
        if let Some(why) = outcome.uninspected() {
            passes_unread = fallback(why) == Fallback::Pass;
            unread = all_unread(self.batch, why);
        }
        let report = self
            .report
            .insert(BatchReport::new(self.batch.ok(), tally, unread));
        match outcome {
            BatchOutcome::Unchanged => self.forward(None),
            BatchOutcome::Rewritten(pieces) => {
                self.unsent_pieces = pieces.into_iter();
                self.next_piece()
            }
            BatchOutcome::Blocked(records) => {
                let cannot_quarantine = self.cannot_quarantine;
                self.log_entry = cannot_quarantine.then_some(LogEntry::UnknownCleanupPolicy);
                self.refuse(Refusal::blocked(records, cannot_quarantine), now)
            }
            BatchOutcome::OverLimit(size) => {
                report.add_over_limit();
                self.refuse(Refusal::over_limit(self.input.records.len(), size), now)
            }
            BatchOutcome::Unreadable(error) if passes_unread => {
                report.add_unreadable(Action::Report, error);
                self.forward(None)
            }
            BatchOutcome::Unreadable(error) => {
                report.add_unreadable(Action::Block, error);
                self.refuse(Refusal::unreadable(error), now)
            }
            BatchOutcome::Unavailable(cause, _) => {
                let step = if passes_unread {
                    self.forward(None)
                } else {
                    self.refuse(Refusal::unavailable(&cause), now)
                };
                self.log_entry = Some(LogEntry::Unavailable(cause));
                step
            }
        }
    }

    pub fn on_piece_response(&mut self, error: i16, base_offset: i64, now: Instant) -> Step {
        if error != code::NONE {
            return self.refuse(Refusal::piece_failed(error), now);
        }
        if let Some(report) = &mut self.report {
            report.add_stored_piece(base_offset, self.records_in_flight);
        }
        self.next_piece()
    }

    /// The last piece, which is the only one unless the batch was split, goes in the client's request.
    pub fn next_piece(&mut self) -> Step {
        let piece = self.unsent_pieces.next().unwrap_or_default();
        if self.unsent_pieces.as_slice().is_empty() {
            if let Some(report) = &mut self.report {
                report.set_sizes(self.input.records.len(), piece.len());
            }
            self.forward(Some(piece))
        } else if self.input.acks == 0 {
            Step::SendPieceWithoutAck(piece)
        } else {
            self.records_in_flight = Batch::parse(&piece).map_or(0, |piece| piece.count());
            Step::SendPiece(piece)
        }
    }

    /// `None` if the batch is unchanged and nothing was found. Take it however the batch ends, even
    /// if the connection breaks between two steps.
    pub fn take_report(&mut self) -> Option<BatchReport> {
        self.report.take()
    }

    pub fn take_log_entry(&mut self) -> Option<LogEntry> {
        self.log_entry.take()
    }

    fn sequence(&self) -> Option<Sequence> {
        self.batch.ok()?.sequence()
    }

    fn forward(&self, replacement: Option<Vec<u8>>) -> Step {
        Step::Forward {
            replacement,
            records: self.batch.map_or(0, |batch| batch.count().max(0) as u64),
        }
    }

    fn refuse(&mut self, refusal: Refusal, now: Instant) -> Step {
        self.unsent_pieces = Default::default();
        if let Some(report) = &mut self.report {
            report.on_error(refusal.code);
        }
        if let Some(sequence) = self.sequence() {
            self.refused
                .insert(self.input.topic, self.input.partition, sequence, now);
        }
        self.refusal_step(refusal)
    }

    fn refusal_step(&self, refusal: Refusal) -> Step {
        match self.input.acks {
            0 => Step::Discard(refusal),
            _ => Step::Refuse(refusal),
        }
    }
}

/// What to do with a request, once each of its batches has ended.
pub enum RequestStep {
    Send(Patch),
    SendWithoutAck(Patch),
    /// Every batch was refused. The proxy's response must still wait for earlier ones.
    Answer,
    /// Every batch was discarded.
    Discard,
}

/// Takes one edit for each partition, in order.
pub fn plan_request(request: &Request, edits: Vec<Edit>) -> RequestStep {
    match (request.edit(edits), request.acks) {
        (Some(patch), 0) => RequestStep::SendWithoutAck(patch),
        (Some(patch), _) => RequestStep::Send(patch),
        (None, 0) => RequestStep::Discard,
        (None, _) => RequestStep::Answer,
    }
}
