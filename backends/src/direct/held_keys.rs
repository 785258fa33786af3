//! Keys that a command holds in memory in place of a keyring. None is ever made or stored for it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;
use topicveil_api::{ControlError, SecretData};
use topicveil_crds::{Manifests, Resource};
use topicveil_engine::{Generation, GenerationId};
use topicveil_rules::DEFAULT_KEY;

use super::key_names::named_keys;
use crate::{KeyFile, Material, StoredGeneration, lock};
use crate::{PostgresLogs, SqliteStore, SubjectLog};

/// A long run follows a rotation this soon.
const MAX_AGE: Duration = Duration::from_secs(30);

/// The keys at one moment.
#[derive(Clone, Default)]
pub struct KeySet {
    pub generations: HashMap<GenerationId, HeldGeneration>,
    /// Those that are declared lost, and otherwise count as destroyed.
    pub lost: HashSet<GenerationId>,
    /// By key, the generation that writers use.
    pub current: BTreeMap<String, GenerationId>,
    /// By key, the credentials of its store of people's secrets, and that store's name.
    pub subjects: BTreeMap<String, (SecretData, String)>,
}

#[derive(Clone)]
pub struct HeldGeneration {
    pub key: String,
    pub is_destroyed: bool,
    /// `None` if it can only be recognised.
    pub stored: Option<StoredGeneration>,
}

/// Where a [`KeySet`] is read again.
#[async_trait]
pub trait KeySetReader: Send + Sync {
    async fn read(&self) -> Result<KeySet, ControlError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyUse {
    /// Envelopes of the set's generations are told from plaintext.
    Recognise,
    /// Every well-formed envelope is taken for ciphertext.
    RecogniseAny,
    Write,
    /// As `Write`, and refuses a writer what the operator would.
    Simulate,
}

pub struct HeldKeys {
    pub(super) usage: KeyUse,
    reader: Option<tokio::sync::Mutex<Box<dyn KeySetReader>>>,
    /// With the time at which reading it began.
    latest: Mutex<(Arc<KeySet>, Instant)>,
    postgres: PostgresLogs,
    throwaway_subjects: OnceLock<Result<Arc<SubjectLog>, ControlError>>,
}

impl HeldKeys {
    fn fixed(usage: KeyUse, set: KeySet) -> Self {
        Self {
            usage,
            reader: None,
            latest: Mutex::new((set.into(), Instant::now())),
            postgres: PostgresLogs::default(),
            throwaway_subjects: OnceLock::new(),
        }
    }

    /// Takes every well-formed envelope for ciphertext, whoever's key it names.
    pub fn recognising_any() -> Self {
        Self::fixed(KeyUse::RecogniseAny, KeySet::default())
    }

    /// Knows the file's generations, and keeps only the material that tells pseudonyms from plaintext.
    pub fn recognising(file: &KeyFile) -> Self {
        let known = file.generations.iter().map(|it| {
            let generation = HeldGeneration {
                key: it.key.clone(),
                is_destroyed: it.is_gone(),
                stored: Some(it.clone())
                    .filter(|it| it.is_deterministic() == Some(true) && it.kms().is_none()),
            };
            (it.id, generation)
        });
        let current = file
            .generations
            .iter()
            .filter_map(|it| file.current(&it.key));
        let lost = file.generations.iter().filter(|it| it.is_lost());
        let set = KeySet {
            lost: lost.map(|it| it.id).collect(),
            generations: known.collect(),
            current: current.map(|it| (it.key.clone(), it.id)).collect(),
            ..KeySet::default()
        };
        Self::fixed(KeyUse::Recognise, set)
    }

    /// Follows the reader. Unless it `writes`, it only recognises.
    pub async fn following(
        reader: Box<dyn KeySetReader>,
        writes: bool,
    ) -> Result<Self, ControlError> {
        let usage = if writes {
            KeyUse::Write
        } else {
            KeyUse::Recognise
        };
        let first = Self::fixed(usage, reader.read().await?);
        Ok(Self {
            reader: Some(reader.into()),
            ..first
        })
    }

    /// Random keys that end with the process: `default` and those that the manifests declare, or
    /// `with_undeclared`, also those that they only name.
    pub fn throwaway(manifests: &Manifests, with_undeclared: bool) -> Result<Self, ControlError> {
        let mut keys = BTreeMap::from([(DEFAULT_KEY.to_owned(), false)]);
        if with_undeclared {
            let named = manifests.documents.iter().flat_map(named_keys);
            for named in named {
                let makes_pseudonyms = named.usage == Some(topicveil_rules::KeyUse::Pseudonyms);
                *keys.entry(named.name).or_default() |= makes_pseudonyms;
            }
        }
        for document in &manifests.documents {
            if let Resource::EncryptionKey(spec) = &document.resource {
                keys.insert(document.name.clone(), spec.deterministic);
            }
        }
        let mut set = KeySet::default();
        for (key, deterministic) in keys {
            let generation = Generation::random(deterministic)
                .map_err(|error| ControlError::Unavailable(error.to_string()))?;
            let (id, material) = (generation.id(), Material::Plain(generation));
            let generation = HeldGeneration {
                key: key.clone(),
                is_destroyed: false,
                stored: Some(StoredGeneration::new(&key, id, Timestamp::now(), material)),
            };
            set.generations.insert(id, generation);
            set.current.insert(key, id);
        }
        Ok(Self::fixed(KeyUse::Simulate, set))
    }

    /// The name of the key that has this generation.
    pub fn key_of(&self, id: &GenerationId) -> Option<String> {
        Some(self.latest().generations.get(id)?.key.clone())
    }

    /// The key's store of people's secrets, and its name if it must be that very one.
    pub(super) fn subjects(
        &self,
        key: &str,
    ) -> Result<(Arc<SubjectLog>, Option<String>), ControlError> {
        if self.usage == KeyUse::Simulate {
            let make = || Ok(SubjectLog::new(SqliteStore::in_memory()?).into());
            return Ok((self.throwaway_subjects.get_or_init(make).clone()?, None));
        }
        let (credentials, name) = self.latest().subjects.get(key).cloned().ok_or_else(|| {
            ControlError::Invalid(format!(
                "the EncryptionKey {key} has no `subjects`, or is not ready: see its status"
            ))
        })?;
        Ok((self.postgres.get(key, credentials)?, Some(name)))
    }

    pub(super) fn has_material(&self) -> bool {
        matches!(self.usage, KeyUse::Write | KeyUse::Simulate)
    }

    pub(super) fn latest(&self) -> Arc<KeySet> {
        lock(&self.latest).0.clone()
    }

    /// A failure leaves the last set in use.
    pub(super) async fn refresh_if_old(&self) {
        if self.has_material()
            && lock(&self.latest).1.elapsed() > MAX_AGE
            && let Err(error) = self.refresh().await
        {
            tracing::warn!("a rotation of the keys would go unnoticed: {error}");
            lock(&self.latest).1 = Instant::now();
        }
    }

    /// A generation may be newer than the last reading. To call it unknown would have its
    /// envelopes encrypted twice, or counted as plaintext.
    pub(super) async fn find(
        &self,
        id: &GenerationId,
    ) -> Result<Option<HeldGeneration>, ControlError> {
        if !self.latest().generations.contains_key(id) {
            self.refresh().await?;
        }
        Ok(self.latest().generations.get(id).cloned())
    }

    /// Callers that wait together share one reading.
    async fn refresh(&self) -> Result<(), ControlError> {
        let Some(reader) = &self.reader else {
            return Ok(());
        };
        let asked = Instant::now();
        let reader = reader.lock().await;
        if lock(&self.latest).1 <= asked {
            let began = Instant::now();
            let set = reader.read().await?;
            *lock(&self.latest) = (set.into(), began);
        }
        Ok(())
    }
}

impl fmt::Debug for HeldKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "HeldKeys({:?})", self.usage)
    }
}
