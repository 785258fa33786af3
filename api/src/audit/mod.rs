//! Who was given or refused what, how much they used it, and who changed the rules.

mod auditor;
mod transfer;
mod unread;

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use topicveil_engine::{GenerationId, SecretId};

pub use auditor::{AUDIT_INTERVAL, AuditContext, Auditor};
pub use transfer::Transfer;
pub use unread::{OTHER_REASON, add_unread, reason_name};

use crate::events::Event;
use crate::{Receipt, Workload};

/// The most topics in one call of the control API.
pub const MAX_USAGES_PER_REQUEST: usize = 2000;

/// In records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub read: u64,
    pub decrypted: u64,
    pub written: u64,
    pub withheld: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read = self.read.saturating_add(other.read);
        self.decrypted = self.decrypted.saturating_add(other.decrypted);
        self.written = self.written.saturating_add(other.written);
        self.withheld = self.withheld.saturating_add(other.withheld);
    }
}

/// What one process did with one topic since its last report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub topic: String,
    pub counts: Counts,
    /// `TopicGranted` or `TopicRefused`, if an AccessPolicy applied to a read.
    pub access: Option<AuditKind>,
    /// Records that passed with some part unread, by the name of the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, u64>,
    /// That of the data service's read or write which it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// This read has been opened, which is recorded at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<Box<Transfer>>,
    /// Likewise, this file has been written, with `counts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<Box<Transfer>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditKind {
    Usage,
    TopicGranted,
    TopicRefused,
    KeyGranted,
    KeyRefused,
    KeyCreated,
    KeyRewrapped,
    KeyExported,
    KeyDestroyed,
    KeyImported,
    KeyRotationRequested,
    KeySecretDeleted,
    KeyDeclaredLost,
    KeyRecovered,
    ResourceCreated,
    ResourceChanged,
    ResourceDeleted,
    ResourceLost,
    ResourceDiscarded,
    SubjectsErased,
    SubjectExported,
    ErasuresReplayed,
    SecretsDeclaredLost,
    KeyRescued,
    ReadOpened,
    FileWritten,
}

/// One of our resources, or a CustomResourceDefinition of ours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditedResource {
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    /// Its `metadata.generation`.
    pub generation: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    pub audit: AuditKind,
    pub timestamp: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Workload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<GenerationId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<AuditedResource>,
    /// The resource's new spec, or its last if it is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<serde_json::Value>,
    /// Who made the change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// That of the person who was exported, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretId>,
    /// When the counting began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// How many replicas were counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<Counts>,
    /// Records that passed with some part unread, by the name of the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, u64>,
    /// That of a read or a write of the data service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Box<Transfer>>,
}

impl AuditEvent {
    fn new(audit: AuditKind) -> Self {
        Self {
            audit,
            timestamp: Timestamp::now(),
            workload: None,
            purpose: None,
            topic: None,
            key: None,
            generation: None,
            resource: None,
            spec: None,
            by: None,
            receipt: None,
            secret: None,
            since: None,
            pods: None,
            records: None,
            unread: BTreeMap::new(),
            id: None,
            transfer: None,
        }
    }

    pub fn of_resource(
        audit: AuditKind,
        kind: &str,
        namespace: Option<&str>,
        name: &str,
        generation: i64,
    ) -> Self {
        let resource = AuditedResource {
            kind: kind.into(),
            namespace: namespace.map(str::to_owned),
            name: name.into(),
            generation,
        };
        Self {
            resource: Some(resource),
            ..Self::new(audit)
        }
    }

    pub fn of_key(audit: AuditKind, key: &str, generation: Option<GenerationId>) -> Self {
        Self {
            key: Some(key.into()),
            generation,
            ..Self::new(audit)
        }
    }
}

impl Event for AuditEvent {
    fn about(&self) -> &str {
        self.topic
            .as_deref()
            .or(self.key.as_deref())
            .or(self.resource.as_ref().map(|it| it.name.as_str()))
            .unwrap_or_default()
    }
}
