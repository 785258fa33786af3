//! Re-exports only, so that code written against this crate keeps building. New code depends on
//! `topicveil-api`, `topicveil-runtime`, `topicveil-backends` or `topicveil-telemetry`.

pub use topicveil_api::{
    AUDIT_INTERVAL, AuditEvent, AuditKind, Auditor, BrokerTls, CONNECTION_HEADER, Connection,
    Control, ControlError, Counts, Credentials, CredentialsError, Event, FEATURES_HEADER, Feature,
    Features, GenerationAnswer, HeldRuleSet, Hidden, Identity, Login, MAX_EVENTS_PER_REQUEST,
    MAX_USAGES_PER_REQUEST, OAuth, OAuthToken, OTHER_REASON, OperatorClient, Origin,
    PURPOSE_HEADER, Policy, PolicyGrant, PolicyRuleSet, Report, Restriction, ScramHash, SecretData,
    Unread, Usage, Violation, ViolationDetail, Warning, Workload, add_unread, broker_tls,
    check_module, grants_of, internal_topic_globs, log_events, reason_name, restrictions_of,
};
pub use topicveil_backends::{
    Direct, DirectOptions, KafkaContext, KafkaPublisher, KeyFile, Keyring, Material, Registry,
    StoredGeneration, check_rules, kafka_config,
};
pub use topicveil_runtime::{
    Batch, BatchOptions, Fallback, Inspector, Lack, Needs, Tally, Uninspected, UnreadCounts,
};
pub use topicveil_telemetry as telemetry;

#[deprecated(note = "use `topicveil_runtime::EventAggregator`")]
pub type EventFolder = topicveil_runtime::EventAggregator;

#[deprecated(note = "use `topicveil_backends::KeyWrapper`")]
pub type Keysmith = topicveil_backends::KeyWrapper;

#[deprecated(note = "use `topicveil_api::AuditContext`")]
pub type Subject = topicveil_api::AuditContext;

#[deprecated(note = "use `topicveil_runtime::TopicPolicy`")]
pub type Topic = topicveil_runtime::TopicPolicy;
