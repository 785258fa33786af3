//! What `topicveil subjects` asks of whoever holds the store.

use serde::{Deserialize, Serialize};
use topicveil_engine::{SecretId, SubjectDigest};

use crate::{AuditEvent, AuditKind, ErasedSecret, Receipt, SecretState, packed};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SubjectCommand {
    Erase(#[serde(with = "packed")] Vec<SubjectDigest>),
    /// Of one person.
    Export(#[serde(with = "packed")] Vec<SubjectDigest>),
    /// Changes nothing. It comes before a replay, after which the store could no longer answer it.
    CheckReplay(Vec<ErasedSecret>),
    /// After the store has been restored.
    Replay(Vec<ErasedSecret>),
    /// Readers stop waiting for these, and take them for erased.
    DeclareLost(Vec<SecretId>),
}

impl SubjectCommand {
    /// The verb that Kubernetes must allow on `encryptionkeys/subjects`.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Export(_) => "export",
            _ => "erase",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SubjectOutcome {
    Erased(Receipt),
    /// None if the person has no secret.
    Exported(Option<ExportedSecret>),
    /// Secrets that a replay will leave although they may be older than their person's erasure, with its time.
    Doubtful(Vec<ErasedSecret>),
    Replayed {
        /// How many of the secrets were in the store.
        deleted: usize,
        unreached: Vec<String>,
    },
    DeclaredLost(Receipt),
}

#[derive(Serialize, Deserialize)]
pub struct ExportedSecret {
    pub id: SecretId,
    #[serde(with = "packed")]
    pub secret: Vec<SecretState>,
}

impl SubjectOutcome {
    pub fn audit_event(&self, key: &str, by: &str) -> Option<AuditEvent> {
        let (kind, receipt, secret) = match self {
            Self::Erased(receipt) => (AuditKind::SubjectsErased, Some(receipt), None),
            Self::DeclaredLost(receipt) => (AuditKind::SecretsDeclaredLost, Some(receipt), None),
            Self::Exported(secret) => (AuditKind::SubjectExported, None, secret.as_ref()),
            Self::Doubtful(_) => return None,
            Self::Replayed { .. } => (AuditKind::ErasuresReplayed, None, None),
        };
        Some(AuditEvent {
            by: Some(by.into()),
            receipt: receipt.cloned(),
            secret: secret.map(|it| it.id),
            ..AuditEvent::of_key(kind, key, None)
        })
    }
}
