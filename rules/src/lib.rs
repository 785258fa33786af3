//! The plain types of rules, grants and connections, and the names that pods and processes share.
//!
//! Nothing here knows Kubernetes; `topicveil-crds` makes resources of these types. Their doc comments
//! are the text of `kubectl explain`. Specs refuse fields they do not know, so a process that is
//! older than a rule says so instead of applying half of it.

mod access;
mod choice;
mod connection;
mod detector;
mod error;
mod glob;
mod monitor;
mod period;
mod person;
pub mod pod;
mod processor;
mod rule;
mod rule_set;

pub use access::{AccessPolicySpec, Grant, Ungranted, covers_account, is_account, is_purpose};
pub use connection::{
    ConnectionTls, DEFAULT_CONNECTION, Framing, KafkaConnectionSpec, SchemaRegistry, split_address,
};
pub use detector::Detector;
pub use error::SpecError;
pub use glob::{check_topic_globs, check_topic_name, glob_matches, topics_match};
pub use monitor::{Discovery, PartitionOffset, StartFrom, TopicState, TopicStatus};
pub use period::{parse_period, parse_retention};
pub use person::{check_group, check_user};
pub use processor::{ConfigMapEntry, Processor};
pub use rule::{Action, DEFAULT_KEY, Direction, Encrypt, Mask, MatchType, Part, Rule};
pub use rule::{DatePrecision, KeySubject, KeyUse, Pseudonym, PseudonymFormat};
pub use rule_set::{OnUnreadable, PiiRuleSpec};

/// Keeps defaults out of serialized specs, so that older readers meet only fields in use.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
