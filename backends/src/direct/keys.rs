//! The keys of a process without Kubernetes: a keyring, and the KMS that its manifests name.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use topicveil_api::{AuditKind, ControlError, GenerationAnswer, Policy};
use topicveil_crds::{EncryptionKeySpec, Manifests, Resource};
use topicveil_engine::{Generation, GenerationId};
use topicveil_rules::{KeyUse, topics_match};

use super::Direct;
use super::held_keys::{HeldGeneration, HeldKeys, KeyUse as HeldFor};
use super::key_names::{misused_keys, pseudonym_keys, undeclared_keys};
use crate::{StoredGeneration, lock};

const LEASE_SECONDS: u64 = 3600;

impl Direct {
    /// Makes or reads the keys that rules and grants write with, so that a writer fails at its start and not
    /// at its first match.
    pub async fn prepare_keys(&self) -> Result<(), ControlError> {
        self.prepare_keys_of(None).await
    }

    /// Likewise, with `topic` only for the rules that cover it.
    pub async fn prepare_keys_of(&self, topic: Option<&str>) -> Result<(), ControlError> {
        let policy = self.policies.borrow().clone().unwrap_or_default();
        self.refuse_undeclared_keys(&lock(&self.manifests), &policy)?;
        for (name, usage) in self.written_keys(topic) {
            // The rule may never match what this workload writes.
            if self.admits_workload(&name) {
                self.prepare_key(&name, usage).await?;
            }
        }
        self.note_keys();
        Ok(())
    }

    async fn prepare_key(&self, name: &str, usage: KeyUse) -> Result<(), ControlError> {
        match usage {
            KeyUse::Subjects => self.prepare_subjects(name).await,
            _ => self.generation_for(name, usage).await.map(drop),
        }
    }

    fn written_keys(&self, topic: Option<&str>) -> BTreeSet<(String, KeyUse)> {
        let policy = self.policies.borrow().clone().unwrap_or_default();
        self.keys_written_under(&lock(&self.manifests), &policy, topic)
    }

    fn keys_written_under(
        &self,
        manifests: &Manifests,
        policy: &Policy,
        topic: Option<&str>,
    ) -> BTreeSet<(String, KeyUse)> {
        let mut keys = BTreeSet::new();
        for set in self.options.select(manifests) {
            if let Some(spec) = set.document.resource.rule_set()
                && set.applies
                && !spec.dry_run
                && topic.is_none_or(|topic| topics_match(&spec.topics, topic))
            {
                keys.extend(spec.key_uses().map(|(name, usage)| (name.into(), usage)));
            }
        }
        let grants = policy.grants.iter();
        keys.extend(
            grants
                .flat_map(|it| it.streams_keys())
                .map(|it| (it.into(), KeyUse::Encryption)),
        );
        keys
    }

    /// A misspelt name would make a key that no grant names and no KMS wraps. One that the keyring
    /// already holds has data under it, and goes on working.
    pub(super) fn refuse_undeclared_keys(
        &self,
        manifests: &Manifests,
        policy: &Policy,
    ) -> Result<(), ControlError> {
        let Some(keyring) = &self.keyring else {
            return Ok(());
        };
        if let Some(mistake) = misused_keys(&manifests.documents, false).first() {
            return Err(ControlError::Invalid(mistake.to_string()));
        }
        let written = self.keys_written_under(manifests, policy, None);
        for (key, mistake) in undeclared_keys(&manifests.documents) {
            if written.iter().any(|it| it.0 == key) && keyring.read()?.current(&key).is_none() {
                return Err(ControlError::Invalid(mistake.to_string()));
            }
            tracing::warn!("{mistake}");
        }
        Ok(())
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
        if let Some(held) = &self.options.held_keys {
            let set = held.latest();
            let destroyed = set.generations.values().filter(|it| it.is_destroyed);
            // The data path asks in advance for the writer's key of each one announced.
            let current = held.has_material().then(|| set.current.clone());
            return self.announce_keys(current.unwrap_or_default(), destroyed.count());
        }
        let Some(Ok(file)) = self.keyring.as_ref().map(|keyring| keyring.read()) else {
            return;
        };
        let current = |(name, _): (String, _)| file.current(&name).map(|stored| (name, stored.id));
        let keys = self
            .written_keys(None)
            .into_iter()
            .filter_map(current)
            .collect();
        let destructions = StoredGeneration::withdrawals(&file.generations);
        self.announce_keys(keys, destructions);
    }

    fn announce_keys(&self, keys: BTreeMap<String, GenerationId>, destructions: usize) {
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

    fn admits_workload(&self, key: &str) -> bool {
        let declared = self.key_spec(key).zip(self.options.workload.as_ref());
        declared.is_none_or(|(spec, it)| spec.admits(&it.namespace, &it.service_account))
    }

    /// The generation to write with, if the key may be used so. It is made if there is none.
    pub(super) async fn generation_for(
        &self,
        name: &str,
        usage: KeyUse,
    ) -> Result<Generation, ControlError> {
        let refuse = |problem| ControlError::Refused(format!("the EncryptionKey {name} {problem}"));
        if !self.admits_workload(name) {
            return Err(refuse("does not list this workload in its `writers`"));
        }
        let mut spec = self.key_spec(name).unwrap_or_default();
        let generation = self.current_generation(name).await?;
        spec.deterministic = generation.is_deterministic();
        if let Some(problem) = spec.misuse(usage, false) {
            return Err(refuse(problem));
        }
        let is_simulated =
            (self.options.held_keys.as_ref()).is_some_and(|it| it.usage == HeldFor::Simulate);
        if is_simulated
            && spec.deterministic
            && usage == KeyUse::Encryption
            && self.options.workload.is_some()
            && !self.is_granted(name)
        {
            return Err(ControlError::Refused(format!(
                "writers of the deterministic key {name} can decrypt: grant it to this workload in an AccessPolicy"
            )));
        }
        Ok(generation)
    }

    /// None if the key has no generation, or its material is not at hand.
    pub(super) async fn existing_generation(
        &self,
        name: &str,
    ) -> Result<Option<Generation>, ControlError> {
        let stored = match (&self.options.held_keys, &self.keyring) {
            (Some(held), _) => {
                let set = held.latest();
                let current = set.current.get(name).and_then(|id| set.generations.get(id));
                current.and_then(|it| it.stored.clone())
            }
            (None, Some(keyring)) => keyring.read()?.current(name).cloned(),
            (None, None) => None,
        };
        match stored {
            Some(stored) => self.open(&stored).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn current_generation(&self, name: &str) -> Result<Generation, ControlError> {
        if let Some(held) = &self.options.held_keys {
            return self.current_held_generation(held, name).await;
        }
        let keyring = self.keyring.as_ref().ok_or_else(|| {
            ControlError::Invalid(format!("a rule or a grant encrypts with the key {name:?}: pass --keyring FILE, which is made on first use"))
        })?;
        let declared = self.key_spec(name);
        let spec = declared.clone().unwrap_or_default();
        let stored = match keyring.read()?.current(name) {
            Some(stored) => stored.clone(),
            None if self.options.makes_no_keys => {
                return Err(ControlError::Invalid(format!(
                    "the keyring has no key {name:?}, and one made here could be lost with this copy: make it where the keyring is kept, and share that file"
                )));
            }
            None => {
                // A reader asks for the rules' keys too, and was not checked at its start.
                let undeclared = undeclared_keys(&lock(&self.manifests).documents);
                if let Some((_, mistake)) = undeclared.iter().find(|it| it.0 == name) {
                    return Err(ControlError::Invalid(mistake.to_string()));
                }
                let hashes = pseudonym_keys(&lock(&self.manifests).documents).contains(name);
                let generation =
                    Generation::random(spec.deterministic || (hashes && declared.is_none()))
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
        if spec.rotation().or(spec.retention()).is_some()
            || spec.kms().is_some() && stored.kms().is_none()
        {
            tracing::warn!(
                key = name,
                "only the operator rotates, destroys and rewraps by itself: for a keyring, use `topicveil keys`"
            );
        }
        Ok(generation)
    }

    async fn current_held_generation(
        &self,
        held: &HeldKeys,
        name: &str,
    ) -> Result<Generation, ControlError> {
        let set = held.latest();
        let current = set.current.get(name).and_then(|id| set.generations.get(id));
        let usable = current.filter(|it| it.key == name && !it.is_destroyed && held.has_material());
        let stored = usable.and_then(|it| it.stored.as_ref()).ok_or_else(|| {
            ControlError::Invalid(format!(
                "the EncryptionKey {name} does not exist or is not ready"
            ))
        })?;
        self.open(stored).await
    }

    pub(super) fn is_granted(&self, key: &str) -> bool {
        let policy = self.policies.borrow();
        policy.as_ref().is_some_and(|it| it.grants_key(key))
    }

    pub(super) async fn find_generation(
        &self,
        id: &GenerationId,
    ) -> Result<Option<HeldGeneration>, ControlError> {
        match (&self.options.held_keys, &self.keyring) {
            (Some(held), _) if held.usage == HeldFor::RecogniseAny => Ok(Some(HeldGeneration {
                key: String::new(),
                is_destroyed: false,
                stored: None,
            })),
            (Some(held), _) => held.find(id).await,
            (None, Some(keyring)) => Ok(keyring.read()?.find(id).map(|it| HeldGeneration {
                key: it.key.clone(),
                is_destroyed: it.is_gone(),
                stored: Some(it.clone()),
            })),
            (None, None) => Ok(None),
        }
    }

    pub(super) async fn open(&self, stored: &StoredGeneration) -> Result<Generation, ControlError> {
        let kms = self.key_spec(&stored.key).and_then(|spec| spec.kms());
        self.key_wrapper.open(stored, kms.as_ref()).await
    }

    pub(super) async fn answer_for(
        &self,
        id: &GenerationId,
    ) -> Result<GenerationAnswer, ControlError> {
        let Some(HeldGeneration {
            key,
            is_destroyed,
            stored,
        }) = self.find_generation(id).await?
        else {
            return Ok(GenerationAnswer::Unknown);
        };
        if is_destroyed {
            return Ok(GenerationAnswer::Destroyed { key });
        }
        if !self.is_granted(&key) {
            self.auditor
                .access(&self.audit_context(), AuditKind::KeyRefused, &key);
            return Ok(GenerationAnswer::Known { key });
        }
        let stored = stored.ok_or_else(|| {
            ControlError::Unavailable(StoredGeneration::missing_message(&key, id))
        })?;
        let generation = self.open(&stored).await?;
        self.auditor
            .access(&self.audit_context(), AuditKind::KeyGranted, &key);
        Ok(GenerationAnswer::Granted {
            key,
            generation,
            lease_seconds: LEASE_SECONDS,
        })
    }
}
