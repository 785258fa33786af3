//! Where generations are kept. A keyring is one such place; the operator's crate has the cluster's.

use std::error::Error;

use async_trait::async_trait;
use jiff::Timestamp;
use topicveil_api::{AuditEvent, AuditKind, ControlError, log_events};
use topicveil_crds::KmsSpec;
use topicveil_engine::{Generation, GenerationId};

use super::{KeyFile, KeyWrapper, Keyring, StoredGeneration, Wrapping};
use crate::KeyringKey;

pub type StoreError = Box<dyn Error + Send + Sync>;

/// Does as it is told. [`KeyOperations`](super::KeyOperations) decides what is allowed.
#[async_trait]
pub trait GenerationStore: Send + Sync {
    async fn read(&self) -> Result<KeyFile, StoreError>;

    /// None of them is here yet, except as lost.
    async fn add(&self, generations: &[&StoredGeneration]) -> Result<(), StoreError>;

    /// Returns the new generation's ID.
    async fn rotate(&self, key: &str) -> Result<String, StoreError>;

    async fn destroy(&self, generation: &StoredGeneration) -> Result<(), StoreError>;

    /// Returns once the present version of a KMS's key wraps every generation: of `kms` if it is
    /// given, or else of the one that the key has.
    async fn rewrap(&self, _key: &str, _kms: Option<&KmsSpec>) -> Result<(), StoreError> {
        Err("this store of keys cannot rewrap them".into())
    }

    /// Takes a later wrapping of a generation that is here. The earlier goes only once it opens.
    async fn take_wrapping(&self, _later: &StoredGeneration) -> Result<(), StoreError> {
        Err("this store of keys cannot rewrap them".into())
    }

    /// Returns once readers are being told.
    async fn declare_lost(&self, key: &str, id: GenerationId) -> Result<(), StoreError> {
        let marker = StoredGeneration::lost(key, id, &local_user(), Timestamp::now());
        self.add(&[&marker]).await
    }

    /// Generations that are known to have been used and are not here, each with its key.
    async fn missing(&self) -> Result<Vec<(String, GenerationId)>, StoreError> {
        Ok(Vec::new())
    }

    /// Records what was done, in a store that has no audit of its own.
    fn audit(&self, _kind: AuditKind, _key: &str, _generation: Option<GenerationId>) {}

    /// Whether an operator acts on the store's EncryptionKeys.
    fn obeys_specs(&self) -> bool {
        true
    }

    /// Creates the EncryptionKey unless it exists. False if the store cannot hold one.
    async fn declare(&self, _key: &str, _spec: &serde_json::Value) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// The same for a key that has had this store of people's secrets.
    async fn declare_with_store(
        &self,
        key: &str,
        spec: &serde_json::Value,
        _store: &str,
    ) -> Result<bool, StoreError> {
        self.declare(key, spec).await
    }

    /// Records which store of people's secrets an imported key has had.
    async fn note_store(&self, _key: &str, _store: &str) -> Result<(), StoreError> {
        Ok(())
    }

    /// Records that an export holds the key's generations up to `at`.
    async fn note_export(&self, _key: &str, _at: Timestamp) -> Result<(), StoreError> {
        Ok(())
    }

    /// Why the generation must not be destroyed yet, if it may wrap people's secrets.
    async fn wraps_secrets(
        &self,
        _generation: &StoredGeneration,
    ) -> Result<Option<String>, StoreError> {
        Ok(None)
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
            for &new in generations {
                // Last, so that a deterministic key goes on writing with its successor.
                file.generations
                    .retain(|it| it.id != new.id || !it.is_lost());
                if file.find(&new.id).is_none() {
                    file.generations.push(new.clone());
                }
            }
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
        let replaced = file
            .generations
            .iter()
            .filter(|it| it.key == key && !it.is_gone());
        let replaced: Vec<_> = replaced.map(|it| it.id).collect();
        let rewrapped = async { KeyringKey::new(self, key)?.release(&replaced).await };
        rewrapped.await.map_err(|error| {
            format!("{key} is rotated, and people's secrets are still wrapped by its earlier generations: {error}")
        })?;
        Ok(generation.id().to_string())
    }

    async fn destroy(&self, generation: &StoredGeneration) -> Result<(), StoreError> {
        let key = KeyringKey::new(self, &generation.key)?;
        key.release(&[generation.id]).await?;
        self.update(|file| file.merge(generation.tombstone(&local_user(), Timestamp::now())))?;
        Ok(())
    }

    async fn rewrap(&self, key: &str, kms: Option<&KmsSpec>) -> Result<(), StoreError> {
        let (file, wrapper) = (Keyring::read(self)?, KeyWrapper::from_env());
        // Finds a sealed export, or a file that cannot be written, before any call to the KMS.
        self.update(|_| ())?;
        let (mut failures, mut failed) = (Vec::new(), Vec::new());
        for stored in file.generations.iter().filter(|it| it.key == key) {
            if failed.contains(&stored.kms()) {
                continue;
            }
            let wrapping = match next_copy(&wrapper, stored, kms).await {
                Ok(wrapping) => wrapping,
                // Those under another KMS can still be saved.
                Err(error) => {
                    failed.push(stored.kms());
                    failures.push(error.to_string());
                    continue;
                }
            };
            match wrapping {
                Wrapping::Current | Wrapping::Outdated => {}
                Wrapping::Followed(copy) | Wrapping::Rescued(copy) => {
                    if self.update(|file| file.merge(copy))? {
                        self.audit(AuditKind::KeyRewrapped, key, Some(stored.id));
                    }
                }
                // The others can still be saved.
                Wrapping::Unreadable(error) => {
                    failures.push(StoredGeneration::unreadable_message(key, stored.id, error));
                }
            }
        }
        if let Some(kms) = kms {
            self.update(|file| file.note_move(key, kms))?;
        }
        match failures.is_empty() {
            true => Ok(()),
            false => Err(failures.join("\n").into()),
        }
    }

    async fn take_wrapping(&self, later: &StoredGeneration) -> Result<(), StoreError> {
        KeyWrapper::from_env().prove(later).await?;
        self.update(|file| file.merge(later.clone()))?;
        Ok(())
    }

    fn obeys_specs(&self) -> bool {
        false
    }

    async fn declare(&self, key: &str, spec: &serde_json::Value) -> Result<bool, StoreError> {
        self.update(|file| {
            file.keys.entry(key.into()).or_insert(spec.clone());
        })?;
        Ok(true)
    }

    async fn note_store(&self, key: &str, store: &str) -> Result<(), StoreError> {
        Ok(Keyring::note_store(self, key, store)?)
    }

    fn audit(&self, kind: AuditKind, key: &str, generation: Option<GenerationId>) {
        log_events(&[AuditEvent {
            by: Some(local_user()),
            ..AuditEvent::of_key(kind, key, generation)
        }]);
    }
}

async fn next_copy(
    wrapper: &KeyWrapper,
    stored: &StoredGeneration,
    wanted: Option<&KmsSpec>,
) -> Result<Wrapping, ControlError> {
    if let Some((from, to)) = stored.kms().zip(wanted) {
        wrapper.check_move(from, to)?;
    }
    match wanted.or(stored.kms()).filter(|_| !stored.is_gone()) {
        None => Ok(Wrapping::Current),
        Some(kms) if stored.kms() == Some(kms) => {
            let version = wrapper.version(stored).await?;
            wrapper.check(stored, &[], &version, true).await
        }
        Some(kms) => match wrapper.open(stored, wanted).await {
            Ok(_) => wrapper.move_to(stored, kms).await.map(Wrapping::Followed),
            Err(error) => Ok(Wrapping::Unreadable(error)),
        },
    }
}

pub fn local_user() -> String {
    std::env::var("USER").unwrap_or_else(|_| "unknown".into())
}
