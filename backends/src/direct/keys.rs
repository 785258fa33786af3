//! The keys of a process without Kubernetes: a keyring, and the KMS that its manifests name.

use std::collections::BTreeSet;

use jiff::Timestamp;
use topicveil_api::{AuditKind, ControlError, GenerationAnswer, Policy};
use topicveil_crds::{EncryptionKeySpec, Resource};
use topicveil_engine::{Generation, GenerationId};

use super::Direct;
use crate::{StoredGeneration, lock};

const LEASE_SECONDS: u64 = 3600;

impl Direct {
    /// Makes or reads the keys that rules and grants write with, so that a writer fails at its start and not
    /// at its first match.
    pub async fn prepare_keys(&self) -> Result<(), ControlError> {
        for name in self.written_keys() {
            self.current_generation(&name).await?;
        }
        self.note_keys();
        Ok(())
    }

    fn written_keys(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for document in &lock(&self.manifests).documents {
            if let Some(spec) = document.resource.rule_set().filter(|it| !it.dry_run) {
                keys.extend(spec.key_names().map(String::from));
            }
        }
        if let Some(policy) = self.policies.borrow().as_ref() {
            let grants = policy.grants.iter();
            keys.extend(grants.flat_map(|it| it.streams_keys()).map(String::from));
        }
        keys
    }

    fn key_spec(&self, name: &str) -> Option<EncryptionKeySpec> {
        lock(&self.manifests)
            .documents
            .iter()
            .find_map(|document| match &document.resource {
                Resource::EncryptionKey(spec) if document.name == name => Some(spec.clone()),
                _ => None,
            })
    }

    /// Tells the data path when `topicveil keys` has rotated or destroyed something.
    pub(super) fn note_keys(&self) {
        let Some(Ok(file)) = self.keyring.as_ref().map(|keyring| keyring.read()) else {
            return;
        };
        let current = |name: String| file.current(&name).map(|stored| (name, stored.id));
        let keys = self
            .written_keys()
            .into_iter()
            .filter_map(current)
            .collect();
        let destructions = file
            .generations
            .iter()
            .filter(|it| it.is_destroyed())
            .count();
        self.policies.send_if_modified(|policy| {
            let changed = policy
                .as_mut()
                .filter(|it| (&it.keys, it.destructions) != (&keys, destructions));
            changed
                .map(|it| {
                    *it = Policy {
                        keys,
                        destructions,
                        ..Policy::clone(it)
                    }
                    .into()
                })
                .is_some()
        });
    }

    pub(super) async fn current_generation(&self, name: &str) -> Result<Generation, ControlError> {
        let keyring = self.keyring.as_ref().ok_or_else(|| {
            ControlError::Invalid(format!("a rule or a grant encrypts with the key {name:?}: pass --keyring FILE, which is made on first use"))
        })?;
        let declared = self.key_spec(name);
        let spec = declared.clone().unwrap_or_default();
        let stored = match keyring.read()?.current(name) {
            Some(stored) => stored.clone(),
            None => {
                let generation = Generation::random(spec.deterministic)
                    .map_err(|error| ControlError::Unavailable(error.to_string()))?;
                let new = self
                    .key_wrapper
                    .seal(name, &generation, Timestamp::now(), spec.kms().as_ref())
                    .await?;
                // Another process may have been quicker.
                keyring.update(|file| {
                    file.current(name).cloned().unwrap_or_else(|| {
                        file.merge(new.clone());
                        new
                    })
                })?
            }
        };
        let generation = self.open(&stored).await?;
        if declared.is_some() && spec.deterministic != generation.is_deterministic() {
            return Err(ControlError::Invalid(format!(
                "the keyring's key {name:?} was made with another `deterministic`, which cannot change: use a new key name"
            )));
        }
        if spec.rotate_every.or(spec.destroy_after).is_some()
            || (spec.vault.is_some() || spec.aws_kms.is_some()) && stored.kms().is_none()
        {
            tracing::warn!(
                key = name,
                "only the operator rotates, destroys and rewraps by itself: for a keyring, use `topicveil keys`"
            );
        }
        Ok(generation)
    }

    async fn open(&self, stored: &StoredGeneration) -> Result<Generation, ControlError> {
        let kms = self.key_spec(&stored.key).and_then(|spec| spec.kms());
        self.key_wrapper.open(stored, kms.as_ref()).await
    }

    pub(super) async fn answer_for(
        &self,
        id: &GenerationId,
    ) -> Result<GenerationAnswer, ControlError> {
        let file = self
            .keyring
            .as_ref()
            .map(|keyring| keyring.read())
            .transpose()?;
        let Some(stored) = file.as_ref().and_then(|file| file.find(id)) else {
            return Ok(GenerationAnswer::Unknown);
        };
        let key = stored.key.clone();
        if stored.is_destroyed() {
            return Ok(GenerationAnswer::Destroyed { key });
        }
        if !self
            .policies
            .borrow()
            .as_ref()
            .is_some_and(|policy| policy.grants_key(&key))
        {
            self.auditor
                .access(&self.audit_context(), AuditKind::KeyRefused, &key);
            return Ok(GenerationAnswer::Known { key });
        }
        let generation = self.open(stored).await?;
        self.auditor
            .access(&self.audit_context(), AuditKind::KeyGranted, &key);
        Ok(GenerationAnswer::Granted {
            key,
            generation,
            lease_seconds: LEASE_SECONDS,
        })
    }
}
