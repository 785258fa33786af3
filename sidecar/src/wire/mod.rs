//! The parts of Kafka's protocol that the proxy reads, as pure functions of bytes.
//!
//! A message is never decoded into a tree. A walk notes where the few interesting fields lie, and a
//! [`Patch`] replaces them, so all other bytes go on as they came. No count on the wire sizes an
//! allocation.

pub mod addresses;
pub mod api;
pub mod batch;
pub mod compression;
pub mod fetch;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod lookups;
mod patch;
pub mod produce;
mod reader;
pub mod record;
#[cfg(test)]
pub mod samples;
pub mod sasl;
mod spares;
#[cfg(test)]
mod tests;
pub mod versions;
mod writer;

pub use patch::Patch;
pub use reader::{Located, Reader};
pub use spares::Spares;
pub use writer::Writer;

/// The most topics, partitions or brokers that one message may list.
pub const MAX_ENTRIES: usize = 50_000;
const MAX_VARINT_SIZE: usize = 10;

pub type TopicId = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(&'a TopicId),
}

impl<'a> TopicRef<'a> {
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Name(name) => name.as_bytes(),
            Self::Id(id) => id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("a length or count does not fit in it")]
    Length,
    #[error("it lists more than {MAX_ENTRIES} entries")]
    TooMany,
    #[error("a name is not UTF-8")]
    Text,
    #[error("bytes follow its last field")]
    Trailing,
}

fn push_bounded<T>(list: &mut Vec<T>, entry: T) -> Result<(), WireError> {
    if list.len() == MAX_ENTRIES {
        return Err(WireError::TooMany);
    }
    list.push(entry);
    Ok(())
}

/// Kafka's error codes, as far as the proxy gives or reads them.
pub mod code {
    pub const UNKNOWN_SERVER_ERROR: i16 = -1;
    pub const NONE: i16 = 0;
    pub const CORRUPT_MESSAGE: i16 = 2;
    pub const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    pub const REQUEST_TIMED_OUT: i16 = 7;
    pub const MESSAGE_TOO_LARGE: i16 = 10;
    pub const RECORD_LIST_TOO_LARGE: i16 = 18;
    pub const NOT_ENOUGH_REPLICAS: i16 = 19;
    pub const NOT_ENOUGH_REPLICAS_AFTER_APPEND: i16 = 20;
    pub const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    pub const UNSUPPORTED_SASL_MECHANISM: i16 = 33;
    pub const UNSUPPORTED_VERSION: i16 = 35;
    pub const UNSUPPORTED_FOR_MESSAGE_FORMAT: i16 = 43;
    pub const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
    pub const DUPLICATE_SEQUENCE_NUMBER: i16 = 46;
    pub const KAFKA_STORAGE_ERROR: i16 = 56;
    pub const INVALID_RECORD: i16 = 87;
    pub const UNKNOWN_TOPIC_ID: i16 = 100;

    /// Whether producers answer it by sending the same batch again: the errors of leaders, replicas,
    /// disks, coordinators, the network and unknown topics.
    pub fn is_retriable(error: i16) -> bool {
        matches!(
            error,
            3 | 5..=7 | 13..=16 | 19 | 20 | 51 | 56 | 74 | 75 | 100 | 103
        )
    }

    /// Whether a producer takes it to mean that its batch may be in the log.
    pub fn may_be_appended(error: i16) -> bool {
        matches!(error, REQUEST_TIMED_OUT | NOT_ENOUGH_REPLICAS_AFTER_APPEND)
    }

    /// Past the topic's `max.message.bytes`, or its `segment.bytes`.
    pub fn is_too_large(error: i16) -> bool {
        matches!(error, MESSAGE_TOO_LARGE | RECORD_LIST_TOO_LARGE)
    }
}
