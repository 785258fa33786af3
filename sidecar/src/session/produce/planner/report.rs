//! What is to be reported of one batch, and what the broker's response changes in that.

use topicveil_rules::Action;
use topicveil_runtime::{Tally, UnreadCounts};

use super::refusal::OVER_LIMIT;
use crate::cluster::StoredBatch;
use crate::inspect::{batch_finding, unreadable_finding};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::code;

pub struct BatchReport {
    pub tally: Tally,
    /// Of records that may be in the log.
    pub unread: UnreadCounts,
    /// Known if the broker has stored all the records at consecutive offsets.
    pub base_offset: Option<i64>,
    fingerprint: u64,
    is_idempotent: bool,
}

impl BatchReport {
    pub(super) fn new(batch: Option<Batch>, tally: Tally, unread: UnreadCounts) -> Self {
        Self {
            tally,
            unread,
            base_offset: None,
            fingerprint: batch.map_or(0, |batch| batch.fingerprint()),
            is_idempotent: batch.is_some_and(|batch| batch.sequence().is_some()),
        }
    }

    pub(super) fn add_over_limit(&mut self) {
        let finding = batch_finding(Action::Block, OVER_LIMIT.into());
        self.tally.add_finding(0, finding);
    }

    pub(super) fn add_unreadable(&mut self, action: Action, error: BatchError) {
        self.tally.add_finding(0, unreadable_finding(action, error));
    }

    /// For an error of the proxy or the broker. Unread records still count if some may be stored.
    pub(super) fn on_error(&mut self, error: i16) {
        if !code::may_be_appended(error) {
            self.unread = UnreadCounts::default();
        }
    }

    /// For the broker's response to the client's request.
    pub fn on_response(&mut self, error: i16, base_offset: i64) {
        match error {
            code::NONE => self.base_offset = (base_offset >= 0).then_some(base_offset),
            _ => self.on_error(error),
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
