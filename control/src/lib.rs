//! What a data path needs from outside: policy, schemas, keys, and a place for events.
//!
//! [`Control`] is the interface. [`Direct`] serves it from manifests, a registry, a keyring and
//! Kafka; [`OperatorClient`] asks the operator, which serves the same parts over HTTPS. A data path
//! holds an [`Inspector`], which compiles the policy, keeps what it has fetched through outages,
//! and hands out a [`Topic`] on which records are inspected without waiting. [`Topic::drive`] is the
//! one loop that looks up what a batch lacks.

mod audit;
mod client;
mod credentials;
mod direct;
mod events;
mod features;
mod http;
mod inspector;
mod interface;
mod kafka;
mod keys;
mod module;
mod policy;
mod registry;
mod report;
mod streams;
pub mod telemetry;

pub use audit::{
    AUDIT_INTERVAL, AuditEvent, AuditKind, Auditor, Counts, MAX_USAGES_PER_REQUEST, OTHER_REASON,
    Subject, Usage, add_unread, reason_name,
};
pub use client::{CONNECTION_HEADER, OperatorClient, PURPOSE_HEADER};
pub use credentials::{
    Credentials, CredentialsError, Hidden, Identity, Login, OAuth, OAuthToken, ScramHash,
    SecretData, broker_tls,
};
pub use direct::{Direct, DirectOptions, check_rules};
pub use events::{
    Event, EventFolder, MAX_EVENTS_PER_REQUEST, Origin, Tally, Violation, ViolationDetail,
    log_events,
};
pub use features::{FEATURES_HEADER, Feature, Features};
pub use inspector::{
    Batch, BatchOptions, Fallback, Inspector, Lack, Needs, Topic, Uninspected, UnreadCounts,
};
pub use interface::{Control, ControlError, GenerationAnswer};
pub use kafka::{KafkaContext, KafkaPublisher, kafka_config};
pub use keys::{KeyFile, Keyring, Keysmith, Material, StoredGeneration};
pub use module::check_module;
pub use policy::{
    BrokerTls, Connection, Policy, PolicyGrant, PolicyRuleSet, Restriction, grants_of,
    restrictions_of,
};
pub use registry::Registry;
pub use report::{HeldRuleSet, Report, Unread, Warning, Workload};
pub use streams::internal_topic_globs;

/// Every value behind our locks is valid between statements, so a poisoned lock is still usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
