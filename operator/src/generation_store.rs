//! The cluster's keys, as `topicveil keys` acts on them.

use async_trait::async_trait;
use jiff::Timestamp;
use topicveil_backends::{GenerationStore, KeyFile, StoreError, StoredGeneration};
use topicveil_crds::KmsSpec;
use topicveil_engine::GenerationId;

use crate::keys::ClusterKeys;

#[async_trait]
impl GenerationStore for ClusterKeys {
    async fn read(&self) -> Result<KeyFile, StoreError> {
        Ok(ClusterKeys::read(self).await?)
    }

    async fn add(&self, generations: &[&StoredGeneration]) -> Result<(), StoreError> {
        for generation in generations {
            self.store(generation).await?;
        }
        Ok(())
    }

    async fn rotate(&self, key: &str) -> Result<String, StoreError> {
        Ok(ClusterKeys::rotate(self, key).await?)
    }

    async fn destroy(&self, generation: &StoredGeneration) -> Result<(), StoreError> {
        Ok(ClusterKeys::destroy(self, generation).await?)
    }

    async fn rewrap(&self, key: &str, kms: Option<&KmsSpec>) -> Result<(), StoreError> {
        match kms {
            Some(_) => Err(format!("apply the EncryptionKey {key} to change its KMS").into()),
            None => Ok(ClusterKeys::rewrap(self, key).await?),
        }
    }

    async fn take_wrapping(&self, later: &StoredGeneration) -> Result<(), StoreError> {
        Ok(self.store(later).await?)
    }

    async fn declare_lost(&self, key: &str, id: GenerationId) -> Result<(), StoreError> {
        Ok(ClusterKeys::declare_lost(self, key, id).await?)
    }

    async fn missing(&self) -> Result<Vec<(String, GenerationId)>, StoreError> {
        Ok(ClusterKeys::missing(self).await?)
    }

    async fn declare(&self, key: &str, spec: &serde_json::Value) -> Result<bool, StoreError> {
        ClusterKeys::declare(self, key, spec).await?;
        Ok(true)
    }

    async fn declare_with_store(
        &self,
        key: &str,
        spec: &serde_json::Value,
        store: &str,
    ) -> Result<bool, StoreError> {
        ClusterKeys::declare_with_store(self, key, spec, Some(store)).await?;
        Ok(true)
    }

    async fn note_store(&self, key: &str, store: &str) -> Result<(), StoreError> {
        Ok(ClusterKeys::note_store(self, key, store).await?)
    }

    async fn note_export(&self, key: &str, at: Timestamp) -> Result<(), StoreError> {
        Ok(ClusterKeys::note_export(self, key, at).await?)
    }

    async fn wraps_secrets(
        &self,
        generation: &StoredGeneration,
    ) -> Result<Option<String>, StoreError> {
        Ok(ClusterKeys::wraps_secrets(self, generation).await?)
    }

    async fn disconnected_workloads(&self) -> Result<Vec<String>, StoreError> {
        Ok(ClusterKeys::disconnected_workloads(self).await?)
    }
}
