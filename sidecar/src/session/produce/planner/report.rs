//! What is to be reported of one batch, and what the broker's response changes in that.

use topicveil_rules::Action;
use topicveil_runtime::{Tally, UnreadCounts};

use super::refusal::OVER_LIMIT;
use crate::cluster::StoredBatch;
use crate::inspect::{batch_finding, unreadable_finding};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::code;

/// Clients add each record's index to the base offset. With this one, no sum looks like an offset.
const NO_OFFSET: i64 = i32::MIN as i64;

pub struct BatchReport {
    pub tally: Tally,
    /// Of records that may be in the log.
    pub unread: UnreadCounts,
    /// Known if the broker has stored all the records at consecutive offsets.
    pub base_offset: Option<i64>,
    fingerprint: u64,
    is_idempotent: bool,
    stored: StoredPieces,
    /// The size of what went in the client's request, if that is larger than the client's batch.
    grown_size: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ResponseAction {
    Relay,
    /// The broker gave the base offset of the last piece. Give the client this one.
    SetBaseOffset(i64),
    /// Relay it, and remember that the topic's limit is below this size.
    LowerLimit(usize),
}

/// The pieces of a split batch that the broker has stored so far.
#[derive(Default)]
struct StoredPieces {
    first_offset: Option<i64>,
    records: i64,
    /// Another producer's records came between two of them.
    is_interleaved: bool,
}

impl BatchReport {
    pub(super) fn new(batch: Option<Batch>, tally: Tally, unread: UnreadCounts) -> Self {
        Self {
            tally,
            unread,
            base_offset: None,
            fingerprint: batch.map_or(0, |batch| batch.fingerprint()),
            is_idempotent: batch.is_some_and(|batch| batch.sequence().is_some()),
            stored: StoredPieces::default(),
            grown_size: None,
        }
    }

    pub(super) fn set_sizes(&mut self, received: usize, forwarded: usize) {
        self.grown_size = (forwarded > received).then_some(forwarded);
    }

    pub(super) fn add_over_limit(&mut self) {
        let finding = batch_finding(Action::Block, OVER_LIMIT.into());
        self.tally.add_finding(0, finding);
    }

    pub(super) fn add_unreadable(&mut self, action: Action, error: BatchError) {
        self.tally.add_finding(0, unreadable_finding(action, error));
    }

    pub(super) fn add_stored_piece(&mut self, base_offset: i64, records: i32) {
        let stored = &mut self.stored;
        let first = *stored.first_offset.get_or_insert(base_offset);
        stored.is_interleaved |= first.checked_add(stored.records) != Some(base_offset);
        stored.records += i64::from(records);
    }

    /// For an error of the proxy or the broker. Unread records still count if some may be stored.
    pub(super) fn on_error(&mut self, error: i16) {
        let may_be_appended = matches!(
            error,
            code::REQUEST_TIMED_OUT | code::NOT_ENOUGH_REPLICAS_AFTER_APPEND
        );
        if !may_be_appended && self.stored.first_offset.is_none() {
            self.unread = UnreadCounts::default();
        }
    }

    /// For the broker's response to the client's request.
    pub fn on_response(&mut self, error: i16, base_offset: i64) -> ResponseAction {
        if error != code::NONE {
            self.on_error(error);
            if let (code::MESSAGE_TOO_LARGE, Some(size)) = (error, self.grown_size) {
                self.add_over_limit();
                return ResponseAction::LowerLimit(size);
            }
            return ResponseAction::Relay;
        }
        let was_split = self.stored.first_offset.is_some();
        self.add_stored_piece(base_offset, 0);
        let first_offset = self.stored.first_offset;
        self.base_offset = first_offset.filter(|first| *first >= 0 && !self.stored.is_interleaved);
        if was_split {
            ResponseAction::SetBaseOffset(self.base_offset.unwrap_or(NO_OFFSET))
        } else {
            ResponseAction::Relay
        }
    }

    /// What a retry has in common with this batch, if the broker stores only one of the two.
    pub fn identity<'a>(&self, topic: &'a str, partition: i32) -> Option<StoredBatch<'a>> {
        // The fingerprint covers an idempotent batch's producer and sequence, so it needs no offset.
        let base_offset = self.is_idempotent.then_some(-1).or(self.base_offset)?;
        Some(StoredBatch {
            topic,
            partition,
            base_offset,
            fingerprint: self.fingerprint,
        })
    }
}
