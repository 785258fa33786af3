//! What the operator and pods say to each other: policy, keys, credentials, events and reports.
//!
//! [`Control`] is all that a data path needs from outside. [`OperatorClient`] asks the operator for
//! it over HTTPS. Sidecars of any age read these types, so their JSON only ever gains fields.

mod audit;
mod client;
mod credentials;
mod events;
mod features;
pub mod frames;
pub mod http;
mod interface;
mod later_discoveries;
mod module;
mod packed;
mod policy;
mod policy_change;
mod receipt;
mod report;
mod rule_digests;
mod streams;
mod subject_commands;
mod subjects;
mod workload;

pub use audit::{
    AUDIT_INTERVAL, AuditContext, AuditEvent, AuditKind, AuditedResource, Auditor, Counts,
    MAX_USAGES_PER_REQUEST, OTHER_REASON, Transfer, Usage, add_unread, reason_name,
};
pub use client::{
    CALLER_HEADER, CALLER_TOKEN_HEADER, CONNECTION_HEADER, CallerToken, OperatorClient,
    PURPOSE_HEADER, SOURCE_NAMESPACE_HEADER, ServiceClient,
};
pub use credentials::{
    Authenticator, Conversation, Credentials, CredentialsError, Extensions, Hidden, Identity,
    Kerberos, Login, MskIam, OAuth, OAuthToken, ScramHash, SecretData, broker_tls, connect_tls,
};
pub use events::{Event, MAX_EVENTS_PER_REQUEST, Origin, Violation, ViolationDetail, log_events};
pub use features::{FEATURES_HEADER, Feature, Features};
pub use interface::{Control, ControlError, GenerationAnswer};
pub use later_discoveries::LaterDiscoveries;
pub use module::check_module;
pub use policy::{
    BrokerTls, Connection, Policy, PolicyGrant, PolicyRuleSet, Restriction, grants_of,
    restrictions_of,
};
pub use policy_change::{POLICY_CHANGES_HEADER, PolicyChange};
pub use receipt::{ErasedSecret, Receipt};
pub use report::{HeldRuleSet, MonitorReport, Report, Unread, Warning};
pub use rule_digests::{RuleDigest, RuleDigests};
pub use streams::internal_topic_globs;
pub use subject_commands::{ExportedSecret, SubjectCommand, SubjectOutcome};
pub use subjects::{
    Erasures, Holder, LastErasure, LogPosition, MAX_SUBJECTS_PER_REQUEST, PersonalKey,
    SUBJECT_LEASE, SecretState, SecretsAnswer, SecretsRequest, SubjectControl, WritersAnswer,
    WritersRequest,
};
pub use workload::Workload;

/// Every value behind our locks is valid between statements, so a poisoned lock is still usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[deprecated(note = "renamed to `AuditContext`")]
pub type Subject = AuditContext;
