//! The resources of `topicveil.dev/v1alpha1`, built on `topicveil-rules`, and reading manifests.
//!
//! Doc comments on these types are the text of `kubectl explain`. Specs refuse fields they do not
//! know, so a process that is older than a rule says so instead of applying half of it.
//!
//! Without the default feature `kube`, there are the specs and [`Manifests`] and no resource types.

#[cfg(feature = "kube")]
mod access;
#[cfg(feature = "kube")]
mod connection;
#[cfg(feature = "kube")]
mod definitions;
mod k8s;
mod key;
mod located;
mod manifests;
mod monitor;
mod reach;
#[cfg(feature = "kube")]
mod resource;
mod rule_set;
mod status;

#[cfg(feature = "kube")]
pub use access::AccessPolicy;
#[cfg(feature = "kube")]
pub use connection::KafkaConnection;
#[cfg(feature = "kube")]
pub use definitions::definitions;
pub use key::{
    AwsKms, EncryptionKeySpec, KeyStatus, KmsSpec, Plugin, Postgres, Subjects, SubjectsStatus,
    Vault,
};
pub use manifests::{Document, ManifestError, Manifests, Resource};
pub use monitor::{MonitorStatus, TopicMonitorSpec};
pub use reach::{Labels, NAMESPACE_NAME_LABEL, Reach};
pub use rule_set::{ClusterPiiRuleSpec, RuleStatus};
pub use status::Status;
pub use topicveil_rules::{
    AccessPolicySpec, Action, ConfigMapEntry, ConnectionTls, DEFAULT_CONNECTION, DEFAULT_KEY,
    Detector, Direction, Discovery, Encrypt, Framing, Grant, KafkaConnectionSpec, Mask, MatchType,
    OnUnreadable, Part, PiiRuleSpec, Processor, Rule, SchemaRegistry, SpecError, StartFrom,
    Ungranted, glob_matches, is_purpose, parse_period, parse_retention, pod, split_address,
    topics_match,
};
#[cfg(feature = "kube")]
pub use {
    key::EncryptionKey,
    monitor::TopicMonitor,
    rule_set::{ClusterPiiRule, PiiRule},
};

pub const GROUP: &str = "topicveil.dev";
pub const API_VERSION: &str = "topicveil.dev/v1alpha1";

/// Keeps defaults out of serialized specs, so that older readers meet only fields in use.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
