//! Every error with which the proxy answers a produced batch.

use std::fmt::Display;

use crate::wire::batch::BatchError;
use crate::wire::code;

pub const UNKNOWN_CLEANUP_POLICY: &str = "nothing is quarantined in a topic whose cleanup.policy is \
                                          not known: allow this login DescribeConfigs on it";
pub(super) const OVER_LIMIT: &str =
    "A record exceeds max.message.bytes once protected: raise the topic's limit";

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: i16,
    /// A metric's label.
    pub reason: &'static str,
    pub message: String,
    /// The indexes of the records at fault, in order, with the reasons.
    pub records: Vec<(i32, String)>,
}

impl Refusal {
    fn new(code: i16, reason: &'static str, message: impl Display) -> Self {
        Self {
            code,
            reason,
            message: format!("Topicveil: {message}"),
            records: Vec::new(),
        }
    }

    pub(super) fn held_back(error: i16) -> Self {
        let message = "an earlier batch of this producer was refused";
        Self::new(error, "out_of_order", message)
    }

    /// Producers answer this error by starting a new epoch.
    pub(super) fn numbers_reused() -> Self {
        let message =
            "a part of a failed batch of this producer is stored under these sequence numbers";
        Self::new(code::OUT_OF_ORDER_SEQUENCE_NUMBER, "out_of_order", message)
    }

    pub(super) fn unknown_topic() -> Self {
        let message = "the broker gives no name for this topic ID";
        Self::new(code::UNKNOWN_TOPIC_ID, "unknown_topic", message)
    }

    pub(super) fn blocked(mut records: Vec<(i32, String)>, cannot_quarantine: bool) -> Self {
        if cannot_quarantine {
            for (_, reason) in &mut records {
                *reason = format!("{reason} ({UNKNOWN_CLEANUP_POLICY})");
            }
        }
        let first = records.first().map_or("", |(_, reason)| reason);
        let refusal = Self::new(code::INVALID_RECORD, "blocked", first);
        Self { records, ..refusal }
    }

    /// Adds a cure for blocked records, to the first of them too: Java shows only a record's own reason.
    pub fn advise(&mut self, advice: impl FnOnce() -> Option<String>) {
        if let Some((_, first)) = self.records.first_mut()
            && let Some(advice) = advice()
        {
            *first = format!("{first}. {advice}");
            self.message = format!("{}. {advice}", self.message);
        }
    }

    pub(super) fn over_limit(topic: &str, size: usize) -> Self {
        let message = format!("{OVER_LIMIT} (it takes {size} bytes in {topic})");
        Self::new(code::MESSAGE_TOO_LARGE, "too_large", message)
    }

    pub(super) fn unreadable(topic: &str, error: BatchError) -> Self {
        let code = match error {
            BatchError::Crc => code::CORRUPT_MESSAGE,
            BatchError::OldFormat => code::UNSUPPORTED_FOR_MESSAGE_FORMAT,
            BatchError::TooLarge(_) | BatchError::TooManyLookups(_) => code::MESSAGE_TOO_LARGE,
            BatchError::Malformed(_) | BatchError::Compression => code::INVALID_RECORD,
        };
        Self::new(code, "unreadable", format!("{topic}: {error}"))
    }

    /// Clients take most errors to mean that nothing was written. In a transaction that comes true, since
    /// a final error aborts it.
    pub(super) fn admit_stored_part(&mut self, is_transactional: bool) {
        self.code = match self.code {
            error if code::is_retriable(error) => code::REQUEST_TIMED_OUT,
            _ if is_transactional => return,
            _ => code::UNKNOWN_SERVER_ERROR,
        };
        self.message += ". The first records of the batch may be stored";
        // Java would show these in place of the message.
        self.records.clear();
    }

    /// With an error that clients retry.
    pub(super) fn unavailable(cause: &str) -> Self {
        Self::new(code::NOT_ENOUGH_REPLICAS, "unavailable", cause)
    }

    /// With the broker's own error.
    pub(super) fn piece_failed(error: i16) -> Self {
        let message =
            format!("the batch had to be split, and the broker refused a piece with error {error}");
        Self::new(error, "part_failed", message)
    }
}
