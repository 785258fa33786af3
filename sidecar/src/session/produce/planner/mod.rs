//! Decides what becomes of a produced batch. No I/O, and the time is an argument.
//!
//! A [`Planner`] returns one [`Step`] at a time. The executor carries it out and passes the result
//! to the method that the step names, until a step ends the batch:
//!
//! ```text
//! start ─▶ LookUpSettings ─▶ Inspect ─┬─▶ Forward, Refuse or Discard
//!                                     └─▶ SendPiece ... ─▶ Delivered, Relay or Refuse
//! ```
//!
//! The first steps may be skipped. What remains of a forwarded batch is [`Forwarded`], which decides
//! about the broker's response.

mod delivery;
mod forwarded;
mod refusal;
mod report;
mod splitting;
#[cfg(test)]
mod tests;

use std::time::Instant;

use topicveil_rules::Action;
use topicveil_runtime::{Fallback, Uninspected};

use delivery::Delivery;
pub use forwarded::Forwarded;
pub use refusal::{Refusal, UNKNOWN_CLEANUP_POLICY};
pub use report::BatchReport;

use crate::cluster::{Producers, Progress, RefusedBatches, Sent, SizeLimit, TopicSettings};
use crate::inspect::{BatchOutcome, Inspection, Resize, all_unread};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::produce::{Edit, Request};
use crate::wire::{Patch, TopicId, TopicRef, code};

/// How many times longer a change of rules is expected to make a batch, at most.
const MOST_GROWTH: usize = 32;

/// One partition of a Produce request.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub topic: TopicRef<'a>,
    pub name: &'a str,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub records: &'a [u8],
    pub acks: i16,
    pub coverage: Coverage,
    /// See [`Resize::goes_ahead`].
    pub goes_ahead: bool,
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
    /// Send a piece in a request of its own, wait for the response, then call
    /// [`Planner::on_piece_response`]. Waiting keeps a failure from leaving a gap.
    SendPiece(Vec<u8>),
    /// The same under acks=0, where no response comes. Then call [`Planner::on_piece_sent`].
    SendPieceWithoutAck(Vec<u8>),
    /// Take the batch out of the request, and answer that it is stored.
    Delivered {
        base_offset: Option<i64>,
        records: u64,
    },
    /// Take it out, and answer with this error of the broker's, and the rest of its last answer.
    Relay(i16),
    /// Leave the batch in the client's request, or put its rewritten form there.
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
    /// Which of the proxy's own limits refused the batch.
    TooLarge(BatchError),
}

pub struct Planner<'a> {
    input: Input<'a>,
    batch: Result<Batch<'a>, BatchError>,
    /// `None` unless its producer is idempotent.
    sent: Option<Sent>,
    refused: &'a RefusedBatches,
    producers: &'a Producers,
    is_in_doubt: bool,
    was_sent: bool,
    /// Whether what is stored under its sequence numbers can only be its own records.
    may_resume: bool,
    limit: SizeLimit,
    cannot_quarantine: bool,
    delivery: Option<Delivery>,
    /// The producer's progress without the piece in flight.
    before_piece: Option<Progress>,
    /// The plain size of a batch that is forwarded longer than it came.
    grown_size: Option<usize>,
    report: Option<BatchReport>,
    log_entry: Option<LogEntry>,
}

impl<'a> Planner<'a> {
    pub fn new(input: Input<'a>, refused: &'a RefusedBatches, producers: &'a Producers) -> Self {
        let batch = Batch::parse(input.records);
        let sent = batch.ok().filter(|it| it.count() > 0).and_then(|batch| {
            let (sequence, count) = (batch.sequence()?, batch.count() as usize);
            Some(Sent::new(
                input.name,
                input.topic_id,
                input.partition,
                sequence,
                count,
            ))
        });
        Self {
            input,
            batch,
            sent,
            refused,
            producers,
            is_in_doubt: false,
            was_sent: false,
            may_resume: false,
            limit: SizeLimit::default(),
            cannot_quarantine: false,
            delivery: None,
            before_piece: None,
            grown_size: None,
            report: None,
            log_entry: None,
        }
    }

    pub fn batch(&self) -> Result<Batch<'a>, BatchError> {
        self.batch
    }

    /// Whether the batch is read for an earlier attempt's sake, and so may leave in pieces unchanged.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    pub fn sent(&self) -> Option<Sent> {
        self.sent
    }

    pub fn start(&mut self, now: Instant) -> Step {
        if let Some(sent) = self.sent {
            let (topic, partition) = (self.input.topic, self.input.partition);
            let progress = self.progress();
            let is_stored_from = |from| progress.is_stored_up_to(sent, from);
            if let Some(error) =
                self.refused
                    .hold(topic, partition, sent.sequence, now, is_stored_from)
            {
                // Not remembered as refused: the batch that must come next is still the earlier one.
                return self.refusal_step(Refusal::held_back(error));
            }
            if progress.is_abandoned(sent) {
                return self.refusal_step(Refusal::numbers_reused());
            }
            self.is_in_doubt = progress.is_in_doubt(sent);
            self.was_sent = progress.was_sent(sent);
        }
        let needs_cleanup_policy = self.may_quarantine();
        match self.input.coverage {
            Coverage::Unknown => self.refuse(Refusal::unknown_topic(), now),
            Coverage::Uncovered if !self.is_in_doubt => self.forward(None),
            // No record will change, so neither the limit nor the cleanup policy matters.
            Coverage::Reported if !self.is_in_doubt => self.on_settings(TopicSettings::default()),
            _ => Step::LookUpSettings {
                needs_cleanup_policy,
            },
        }
    }

    pub fn on_settings(&mut self, settings: TopicSettings) -> Step {
        self.cannot_quarantine = settings.is_compacted.is_none() && self.may_quarantine();
        self.limit = settings.limit.for_batch(self.input.records.len());
        if self.sent.is_some() && !self.progress().has_stored() {
            self.limit = self.limit.without_experience();
        }
        Step::Inspect {
            resize: Resize {
                limit: self.limit,
                goes_ahead: self.input.goes_ahead,
                is_in_doubt: self.is_in_doubt,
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
            plain_size,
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
            BatchOutcome::Rewritten(whole) => {
                let sent_size = self.input.records.len();
                let came_too_large = self.limit.is_known() && sent_size > self.limit.bytes;
                let has_grown = whole.len() > sent_size && !came_too_large;
                self.grown_size = has_grown.then_some(plain_size);
                self.forward(Some(whole))
            }
            BatchOutcome::InPieces(pieces) => self.begin_delivery(pieces, now),
            BatchOutcome::Blocked(records) => {
                let cannot_quarantine = self.cannot_quarantine;
                self.log_entry = cannot_quarantine.then_some(LogEntry::UnknownCleanupPolicy);
                self.refuse(Refusal::blocked(records, cannot_quarantine), now)
            }
            BatchOutcome::OverLimit(size) => self.refuse_over_limit(size, now),
            BatchOutcome::Unreadable(error) if passes_unread => {
                report.add_unreadable(Action::Report, error);
                self.forward(None)
            }
            BatchOutcome::Unreadable(error) => {
                report.add_unreadable(Action::Block, error);
                self.log_entry = error.is_too_large().then_some(LogEntry::TooLarge(error));
                self.refuse(Refusal::unreadable(self.input.name, error), now)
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

    /// After [`Step::Forward`].
    pub fn forwarded(&self) -> Forwarded {
        Forwarded {
            sent: self.sent,
            is_in_doubt: self.is_in_doubt,
            was_sent: self.was_sent,
            grown_size: self.grown_size,
        }
    }

    /// Applies to the topic's limit what the answers to pieces have shown, if any were sent.
    pub fn limit_adjustment(&self) -> Option<impl FnOnce(&mut SizeLimit)> {
        let delivery = self.delivery.as_ref()?;
        Some(|limit: &mut SizeLimit| delivery.adjust(limit))
    }

    /// `None` if the batch is unchanged and nothing was found. Take it however the batch ends, even
    /// if the connection breaks between two steps.
    pub fn take_report(&mut self) -> Option<BatchReport> {
        self.report.take()
    }

    pub fn take_log_entry(&mut self) -> Option<LogEntry> {
        self.log_entry.take()
    }

    fn may_quarantine(&self) -> bool {
        matches!(
            self.input.coverage,
            Coverage::Enforced { quarantines: true }
        )
    }

    fn progress(&self) -> Progress {
        let progress = self.sent.map(|sent| self.producers.progress(sent));
        progress.unwrap_or_default()
    }

    fn change_progress(&self, change: impl FnOnce(&mut Progress, Sent)) {
        if let Some(sent) = self.sent {
            self.producers.change(sent, |it| change(it, sent));
        }
    }

    /// Some of its records, by this attempt or an earlier one.
    fn may_be_stored(&self) -> bool {
        self.delivery.as_ref().is_some_and(|it| it.stored > 0)
            || self
                .sent
                .is_some_and(|it| self.progress().may_hold_part_of(it))
    }

    fn forward(&self, replacement: Option<Vec<u8>>) -> Step {
        if self.is_in_doubt {
            // It could not be read, so it cannot be resumed.
            self.change_progress(Progress::add_gap);
        }
        let size = self.grown_size.unwrap_or(self.input.records.len());
        self.change_progress(|progress, sent| {
            progress.add_sent(sent);
            if size.saturating_mul(MOST_GROWTH) > self.limit.bytes {
                progress.add_whole(sent);
            }
        });
        Step::Forward {
            replacement,
            records: self.batch.map_or(0, |batch| batch.count().max(0) as u64),
        }
    }

    fn refuse_over_limit(&mut self, size: usize, now: Instant) -> Step {
        if let Some(report) = &mut self.report {
            report.add_over_limit();
        }
        self.refuse(Refusal::over_limit(self.input.name, size), now)
    }

    /// Never with an error that means that nothing was written, if something may have been.
    fn refuse(&mut self, mut refusal: Refusal, now: Instant) -> Step {
        if self.may_be_stored() {
            if !code::is_retriable(refusal.code) {
                self.change_progress(|it, sent| it.abandoned = Some(sent.sequence.first));
            }
            let is_transactional = self.batch.is_ok_and(|it| it.is_transactional());
            refusal.admit_stored_part(is_transactional);
        } else if code::is_too_large(refusal.code) {
            self.change_progress(Progress::forget_sent);
        }
        self.refuse_as_is(refusal, now)
    }

    fn refuse_as_is(&mut self, refusal: Refusal, now: Instant) -> Step {
        self.note_refusal(refusal.code, now);
        self.refusal_step(refusal)
    }

    fn note_refusal(&mut self, error: i16, now: Instant) {
        let has_stored = self.delivery.as_ref().is_some_and(|it| it.stored > 0);
        if let Some(report) = self.report.as_mut().filter(|_| !has_stored) {
            report.on_error(error);
        }
        if let Some(Sent { sequence, .. }) = self.sent {
            let (topic, partition) = (self.input.topic, self.input.partition);
            self.refused.insert(topic, partition, sequence, error, now);
        }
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
    /// Every batch was refused, or has left in pieces. The proxy's response must still wait for earlier ones.
    Answer,
    /// The same under acks=0.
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
