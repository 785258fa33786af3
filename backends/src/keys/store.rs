//! Where generations are kept. A keyring is one such place; the operator's crate has the cluster's.

use std::error::Error;

use async_trait::async_trait;
use jiff::Timestamp;
use topicveil_api::{AuditEvent, AuditKind, log_events};
use topicveil_engine::Generation;

use super::{KeyFile, KeyWrapper, Keyring, StoredGeneration};

pub type StoreError = Box<dyn Error + Send + Sync>;

/// Does as it is told. [`KeyOperations`](super::KeyOperations) decides what is allowed.
#[async_trait]
pub trait GenerationStore: Send + Sync {
    async fn read(&self) -> Result<KeyFile, StoreError>;

    /// None of them is here yet.
    async fn add(&self, generations: &[&StoredGeneration]) -> Result<(), StoreError>;

    /// Returns the new generation's ID.
    async fn rotate(&self, key: &str) -> Result<String, StoreError>;

    async fn destroy(&self, generation: &StoredGeneration) -> Result<(), StoreError>;

    /// Creates the EncryptionKey unless it exists. False if the store has no such resources.
    async fn declare(&self, _key: &str, _spec: &serde_json::Value) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Records that an export holds the key's generations up to `at`.
    async fn note_export(&self, _key: &str, _at: Timestamp) -> Result<(), StoreError> {
        Ok(())
    }

    /// Workloads that would not learn of a destruction.
    async fn disconnected_workloads(&self) -> Result<Vec<String>, StoreError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl GenerationStore for Keyring {
    async fn read(&self) -> Result<KeyFile, StoreError> {
        Ok(KeyFile::clone(&*Keyring::read(self)?))
    }

    async fn add(&self, generations: &[&StoredGeneration]) -> Result<(), StoreError> {
        Ok(self.update(|file| {
            file.generations
                .extend(generations.iter().map(|&it| it.clone()));
            file.generations
                .sort_by_key(|it| (it.is_deterministic() != Some(true)).then_some(it.created));
        })?)
    }

    async fn rotate(&self, key: &str) -> Result<String, StoreError> {
        let file = Keyring::read(self)?;
        let current = file
            .current(key)
            .ok_or_else(|| format!("the keyring has no key {key}"))?;
        let generation = Generation::random(false)?;
        let stored = KeyWrapper::from_env()
            .seal(key, &generation, Timestamp::now(), current.kms())
            .await?;
        self.update(|file| file.merge(stored))?;
        Ok(generation.id().to_string())
    }

    async fn destroy(&self, generation: &StoredGeneration) -> Result<(), StoreError> {
        let by = std::env::var("USER").unwrap_or_else(|_| "unknown".into());
        self.update(|file| file.merge(generation.tombstone(&by, Timestamp::now())))?;
        log_events(&[AuditEvent {
            by: Some(by),
            ..AuditEvent::of_key(
                AuditKind::KeyDestroyed,
                &generation.key,
                Some(generation.id),
            )
        }]);
        Ok(())
    }
}
