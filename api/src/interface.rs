use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use topicveil_engine::{
    Generation, GenerationId, PseudonymMaterial, SchemaId, SchemaSource, WriterMaterial,
};

use crate::{Policy, Report, SubjectControl, Usage, Violation};

/// The outside world, as a data path sees it.
#[async_trait]
pub trait Control: Send + Sync {
    /// The current policy, once there is one. It is kept when its source goes away.
    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>>;

    /// `None` only if the registry said that there is no such schema.
    async fn schema(
        &self,
        connection: &str,
        id: &SchemaId,
    ) -> Result<Option<SchemaSource>, ControlError>;

    /// As [`schema`](Self::schema), for a record of this subject: `<topic>-key` or `<topic>-value`.
    /// In a registry with contexts, one ID means different schemas for different subjects.
    async fn schema_of_subject(
        &self,
        connection: &str,
        id: &SchemaId,
        _subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, ControlError> {
        self.schema(connection, id).await
    }

    /// A key with a fresh salt, derived from a generation that is already stored.
    async fn writer_key(&self, name: &str) -> Result<WriterMaterial, ControlError>;

    async fn generation(&self, id: &GenerationId) -> Result<GenerationAnswer, ControlError>;

    /// Unless it `writes`, only what recognises the key's pseudonyms.
    async fn pseudonym_key(
        &self,
        name: &str,
        _writes: bool,
    ) -> Result<PseudonymMaterial, ControlError> {
        Err(ControlError::Refused(format!(
            "nothing here can give the pseudonym key {name}"
        )))
    }

    /// None if it has no people's keys to give.
    fn subjects(&self) -> Option<&dyn SubjectControl> {
        None
    }

    /// Returns once the events are stored.
    async fn publish(&self, connection: &str, events: &[Violation]) -> Result<(), ControlError>;

    async fn report(&self, report: &Report) -> Result<(), ControlError>;

    /// A processor's module, by its SHA-256.
    async fn module(&self, sha256: &str) -> Result<Vec<u8>, ControlError>;

    /// `is_last` means that the process is about to exit.
    async fn audit(
        &self,
        connection: &str,
        usage: &[Usage],
        is_last: bool,
    ) -> Result<(), ControlError>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The caller is not allowed.
    #[error("{0}")]
    Refused(String),
    /// The request or the configuration is wrong.
    #[error("{0}")]
    Invalid(String),
}

/// What a workload may know about the generation that an envelope names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "access",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum GenerationAnswer {
    Unknown,
    Known {
        key: String,
    },
    Destroyed {
        key: String,
    },
    Granted {
        key: String,
        generation: Generation,
        lease_seconds: u64,
    },
}
