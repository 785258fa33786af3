//! The resources of `topicveil.dev/v1alpha1`, and the names that pods and processes share.
//!
//! Doc comments on these types are the text of `kubectl explain`. Specs refuse fields they do not
//! know, so a process that is older than a rule says so instead of applying half of it.

mod access;
mod choice;
mod connection;
mod definitions;
mod detector;
mod glob;
mod key;
mod located;
mod manifests;
mod monitor;
mod period;
pub mod pod;
mod processor;
mod rule;
mod rule_set;
mod status;

pub use access::{AccessPolicy, AccessPolicySpec, Grant, Ungranted, is_purpose};
pub use connection::{
    ConnectionTls, DEFAULT_CONNECTION, Framing, KafkaConnection, KafkaConnectionSpec,
    SchemaRegistry, split_address,
};
pub use definitions::definitions;
pub use detector::Detector;
pub use glob::{glob_matches, topics_match};
pub use key::{AwsKms, DEFAULT_KEY, EncryptionKey, EncryptionKeySpec, KeyStatus, KmsSpec, Vault};
pub use manifests::{Document, ManifestError, Manifests, Resource};
pub use monitor::{Discovery, MonitorStatus, StartFrom, TopicMonitor, TopicMonitorSpec};
pub use period::{parse_period, parse_retention};
pub use processor::{ConfigMapEntry, Processor};
pub use rule::{Action, Direction, Encrypt, Mask, MatchType, Part, Rule};
pub use rule_set::{
    ClusterPiiRule, ClusterPiiRuleSpec, OnUnreadable, PiiRule, PiiRuleSpec, RuleStatus,
};
pub use status::{SpecError, Status};

pub const GROUP: &str = "topicveil.dev";
pub const API_VERSION: &str = "topicveil.dev/v1alpha1";

/// Keeps defaults out of serialized specs, so that older readers meet only fields in use.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
