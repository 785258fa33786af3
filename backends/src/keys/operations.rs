//! Export, import, rotation, rewrapping, destruction and loss, with the checks that hold for every store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use topicveil_api::{AuditKind, ControlError};
use topicveil_crds::{EncryptionKeySpec, KmsSpec};
use topicveil_engine::GenerationId;

use super::{GenerationStore, KeyFile, Keyring, StoreError, StoredGeneration};

#[derive(Debug, thiserror::Error)]
pub enum KeyOperationError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] ControlError),
    #[error("{} exists, and may hold other keys: name a new file", .0.display())]
    ExportExists(PathBuf),
    #[error("{0} is deterministic, and never rotates: equal values would stop being equal")]
    Deterministic(String),
    #[error("{key} has no generation {id} to destroy: see `topicveil keys list`")]
    NoSuchGeneration { key: String, id: GenerationId },
    #[error("writers still use generation {id}: run `topicveil keys rotate {key}` first")]
    InUse { key: String, id: GenerationId },
    #[error("generation {id} may still wrap people's secrets, which would be lost with it: {cure}")]
    WrapsSecrets { id: GenerationId, cure: String },
    #[error("there is no key {0}: see `topicveil keys list`")]
    NoSuchKey(String),
    #[error("generation {id} of {key} is {state}, so there is nothing to declare")]
    NotMissing {
        key: String,
        id: GenerationId,
        state: &'static str,
    },
    #[error("generation {id} belongs to the key {key}")]
    OfAnotherKey { key: String, id: GenerationId },
    #[error("no KMS wraps {0}: name one in its EncryptionKey, which a keyring takes with -f")]
    NotWrapped(String),
}

/// One reading of a store. Each operation consumes it, so that none is judged by stale contents.
pub struct KeyOperations<'a> {
    store: &'a dyn GenerationStore,
    held: KeyFile,
    read_at: Timestamp,
}

pub struct Imported {
    pub added: usize,
    pub already_held: usize,
    /// Of those already held, how many had a later wrapping in the export.
    pub rewrapped: usize,
    pub warnings: Vec<String>,
}

pub struct Rewrapped {
    pub rewrapped: usize,
    pub already_current: usize,
    /// The new generation, if writers had one that was stored in clear.
    pub rotated: Option<String>,
    pub warnings: Vec<String>,
}

/// A destruction that is allowed, and waits to be confirmed.
#[must_use = "nothing is destroyed until it is confirmed"]
pub struct Destruction<'a> {
    store: &'a dyn GenerationStore,
    generation: StoredGeneration,
    pub warnings: Vec<String>,
}

impl<'a> KeyOperations<'a> {
    pub async fn read(store: &'a dyn GenerationStore) -> Result<Self, KeyOperationError> {
        let read_at = Timestamp::now();
        let held = store.read().await?;
        Ok(Self {
            store,
            held,
            read_at,
        })
    }

    pub fn held(&self) -> &KeyFile {
        &self.held
    }

    /// Writes a new file, and returns how many generations were read back from it.
    pub async fn export(self, path: &Path, plaintext: bool) -> Result<usize, KeyOperationError> {
        if path.exists() {
            return Err(KeyOperationError::ExportExists(path.into()));
        }
        let export = if plaintext {
            self.held.clone()
        } else {
            self.held.seal()?
        };
        Keyring::new(path.into()).update(|file| *file = export)?;
        let count = Keyring::existing(path)?.read()?.generations.len();
        let generations = self.held.generations.iter();
        let times = generations.flat_map(|it| it.rewrapped.into_iter().chain([it.created]));
        let at = times.fold(self.read_at, Timestamp::max);
        for name in self.held.keys.keys() {
            self.store.note_export(name, at).await?;
        }
        let names: BTreeSet<_> = self.held.generations.iter().map(|it| &it.key).collect();
        for name in names {
            self.store.audit(AuditKind::KeyExported, name, None);
        }
        Ok(count)
    }

    /// Adds what the store lacks or has declared lost, and later wrappings. It replaces no material.
    pub async fn import(self, export: &KeyFile) -> Result<Imported, KeyOperationError> {
        let Self { store, held, .. } = self;
        // Only `keys destroy` and `destroyAfter` destroy, so a tombstone never replaces material.
        let new: Vec<_> = export
            .generations
            .iter()
            .filter(|it| {
                held.find(&it.id)
                    .is_none_or(|held| held.is_lost() && !it.is_lost())
            })
            .collect();
        store.add(&new).await?;
        for it in &new {
            store.audit(AuditKind::KeyImported, &it.key, Some(it.id));
        }
        let missing = store.missing().await?.into_iter();
        let mut warnings: Vec<_> = missing
            .map(|(key, id)| StoredGeneration::missing_message(&key, id))
            .collect();
        // A store from an old backup may have only wrappings that the KMS has since given up.
        let (later, elsewhere): (Vec<_>, Vec<_>) = (export.generations.iter())
            .filter(|it| {
                held.find(&it.id).is_some_and(|held| {
                    let are_wrapped = it.kms().is_some() && held.kms().is_some();
                    are_wrapped && it.key == held.key && it.rank(None) > held.rank(None)
                })
            })
            .partition(|it| held.find(&it.id).is_some_and(|held| held.kms() == it.kms()));
        // Taking those would move a key to a KMS that this store may never reach.
        for key in BTreeSet::from_iter(elsewhere.iter().map(|it| &it.key)) {
            warnings.push(format!(
                "the export's later wrappings of {key} are under another KMS, and are not taken: if a generation here no longer opens, delete its Secret and import again, or import into a new keyring"
            ));
        }
        let mut rewrapped = 0;
        for it in later {
            let StoredGeneration { key, id, .. } = it;
            match store.take_wrapping(it).await {
                Ok(()) => {
                    store.audit(AuditKind::KeyImported, key, Some(*id));
                    rewrapped += 1;
                }
                Err(error) => warnings.push(format!(
                    "the export's later wrapping of generation {id} of {key} is not taken: {error}"
                )),
            }
        }
        for (name, spec) in &export.keys {
            let differs = held.keys.get(name).is_some_and(|kept| kept != spec);
            let is_declared = match export.stores.get(name) {
                Some(its_store) => store.declare_with_store(name, spec, its_store).await?,
                None => store.declare(name, spec).await?,
            };
            if is_declared && differs {
                warnings.push(format!(
                    "the EncryptionKey {name} keeps the spec it has here; the export's is {spec}"
                ));
            }
        }
        let lacks_spec = |key: &str| {
            store.obeys_specs() && !export.keys.contains_key(key) && !held.keys.contains_key(key)
        };
        let arrived = new.iter().filter(|it| !it.is_gone()).map(|it| &it.key);
        for key in BTreeSet::from_iter(arrived.filter(|key| lacks_spec(key))) {
            warnings.push(format!(
                "neither the export nor the cluster has the EncryptionKey {key}, so only its generations are restored: apply it, with the `deterministic`, `writers`, `subjects` and KMS that it had"
            ));
        }
        for (key, name) in &export.stores {
            if !held.stores.contains_key(key) {
                match store.note_store(key, name).await {
                    // The other keys' stores can still be noted.
                    Err(error) if lacks_spec(key) => warnings.push(error.to_string()),
                    noted => noted?,
                }
            } else if held.stores.get(key) != Some(name) {
                warnings.push(format!(
                    "{key} keeps the store of people's secrets that it has here, so what the export's store protected will not open: restore that store where {key} does not exist yet, and import there"
                ));
            }
        }
        for stored in &new {
            if stored.is_deterministic() == Some(true) && held.current(&stored.key).is_some() {
                warnings.push(format!(
                    "{} already has a generation here and keeps writing with it, so old and new ciphertext will not be equal",
                    stored.key
                ));
            }
        }
        Ok(Imported {
            added: new.len(),
            already_held: export.generations.len() - new.len(),
            rewrapped,
            warnings,
        })
    }

    /// The keys that a KMS wraps, or is to.
    pub fn wrapped_keys(&self) -> BTreeSet<String> {
        let specs = self.held.keys.iter().filter(|_| self.store.obeys_specs());
        let declared = specs.filter(|(_, spec)| {
            EncryptionKeySpec::deserialize(*spec).is_ok_and(|it| it.kms().is_some())
        });
        let wrapped = self.held.generations.iter().filter(|it| it.kms().is_some());
        (wrapped
            .map(|it| &it.key)
            .chain(declared.map(|it| it.0))
            .cloned())
        .collect()
    }

    /// Has the present version of a KMS's key wrap every generation. `kms` moves a keyring's key
    /// to that KMS.
    pub async fn rewrap(
        self,
        key: &str,
        kms: Option<&KmsSpec>,
    ) -> Result<Rewrapped, KeyOperationError> {
        let (store, before) = (self.store, &self.held);
        if before.current(key).is_none() && !before.keys.contains_key(key) {
            return Err(KeyOperationError::NoSuchKey(key.into()));
        }
        if kms.is_none() && !self.wrapped_keys().contains(key) {
            return Err(KeyOperationError::NotWrapped(key.into()));
        }
        store.rewrap(key, kms).await?;
        let after = Self::read(store).await?;
        let generations = after.held.generations.iter();
        let (changed, same): (Vec<_>, Vec<_>) = generations
            .filter(|it| it.key == key && it.kms().is_some())
            .partition(|it| before.find(&it.id).is_some_and(|old| old != *it));
        let mut done = Rewrapped {
            rewrapped: changed.len(),
            already_current: same.len(),
            rotated: None,
            warnings: Vec::new(),
        };
        let exposed = after.held.current(key).filter(|it| it.exposed);
        match exposed.and_then(StoredGeneration::is_deterministic) {
            Some(true) => {
                (done.warnings).push(format!("{key}: {}", EncryptionKeySpec::WAS_IN_CLEAR))
            }
            Some(false) => done.rotated = Some(after.rotate(key).await?),
            None => {}
        }
        Ok(done)
    }

    /// Returns the new generation's ID.
    pub async fn rotate(self, key: &str) -> Result<String, KeyOperationError> {
        let current = self.held.current(key);
        if current.is_some_and(|it| it.is_deterministic() == Some(true)) {
            return Err(KeyOperationError::Deterministic(key.into()));
        }
        let id = self.store.rotate(key).await?;
        self.store
            .audit(AuditKind::KeyCreated, key, id.parse().ok());
        Ok(id)
    }

    /// Checks that the generation may be declared lost, changes nothing, and returns warnings.
    pub async fn check_loss(
        &self,
        key: &str,
        id: GenerationId,
    ) -> Result<Vec<String>, KeyOperationError> {
        let missing = self.store.missing().await?;
        let owner = missing.iter().find(|it| it.1 == id).map(|it| it.0.clone());
        if let Some(held) = self.held.find(&id) {
            let state = match (held.is_lost(), held.is_destroyed()) {
                (true, _) => "declared lost already",
                (_, true) => "destroyed",
                _ => "stored",
            };
            let key = held.key.clone();
            return Err(KeyOperationError::NotMissing { key, id, state });
        }
        let mut stored = self
            .held
            .generations
            .iter()
            .filter(|it| it.key == key)
            .peekable();
        let spec = self.held.keys.get(key);
        let mut warnings = Vec::new();
        match owner {
            Some(owner) if owner != key => {
                return Err(KeyOperationError::OfAnotherKey { key: owner, id });
            }
            Some(_) => {}
            None if spec.is_none() && stored.peek().is_none() => {
                return Err(KeyOperationError::NoSuchKey(key.into()));
            }
            None => warnings.push(format!(
                "nothing here shows that {key} had a generation {id}: check the ID"
            )),
        }
        if spec.is_some_and(|it| it["deterministic"] == true)
            || stored.any(|it| it.is_deterministic() == Some(true))
        {
            warnings.push(format!(
                "{key} is deterministic: what it writes from now on will not equal what this generation wrote, which breaks joins and compaction"
            ));
        }
        Ok(warnings)
    }

    /// Readers stop waiting for the generation, and get its envelopes as they are. An import of its
    /// material undoes that.
    pub async fn declare_lost(self, key: &str, id: GenerationId) -> Result<(), KeyOperationError> {
        self.check_loss(key, id).await?;
        self.store.declare_lost(key, id).await?;
        self.store.audit(AuditKind::KeyDeclaredLost, key, Some(id));
        Ok(())
    }

    /// Checks that the generation may be destroyed, and changes nothing.
    pub async fn prepare_destruction(
        self,
        key: &str,
        id: GenerationId,
    ) -> Result<Destruction<'a>, KeyOperationError> {
        let key = key.to_owned();
        let found = self.held.find(&id);
        let Some(stored) = found.filter(|it| it.key == key && !it.is_gone()) else {
            return Err(KeyOperationError::NoSuchGeneration { key, id });
        };
        if self.held.current(&key) == Some(stored) && stored.is_deterministic() == Some(false) {
            return Err(KeyOperationError::InUse { key, id });
        }
        if let Some(cure) = self.store.wraps_secrets(stored).await? {
            return Err(KeyOperationError::WrapsSecrets { id, cure });
        }
        let warning = |workload| {
            format!(
                "{workload} cannot reach the operator, and may go on writing with this generation: restart it first"
            )
        };
        let disconnected = self.store.disconnected_workloads().await?;
        Ok(Destruction {
            store: self.store,
            generation: stored.clone(),
            warnings: disconnected.into_iter().map(warning).collect(),
        })
    }
}

impl Destruction<'_> {
    /// Nothing that the generation encrypted can be read again.
    pub async fn confirm(self) -> Result<(), KeyOperationError> {
        let StoredGeneration { key, id, .. } = &self.generation;
        self.store.destroy(&self.generation).await?;
        self.store.audit(AuditKind::KeyDestroyed, key, Some(*id));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;
    use topicveil_engine::Generation;

    use super::*;
    use crate::Material;

    fn keyring_with_key(deterministic: bool) -> (TempDir, Keyring, GenerationId) {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring::new(folder.path().join("keys.json"));
        let generation = Generation::random(deterministic).unwrap();
        let (id, material) = (generation.id(), Material::Plain(generation));
        let stored = StoredGeneration::new("key", id, Timestamp::now(), material);
        keyring.update(|file| file.merge(stored)).unwrap();
        (folder, keyring, id)
    }

    async fn on(keyring: &Keyring) -> KeyOperations<'_> {
        KeyOperations::read(keyring).await.unwrap()
    }

    #[tokio::test]
    async fn a_generation_is_destroyed_only_once_replaced_and_confirmed() {
        let (_folder, keyring, id) = keyring_with_key(false);
        let prepare = async |key| on(&keyring).await.prepare_destruction(key, id).await;
        let is_destroyed = || keyring.read().unwrap().find(&id).unwrap().is_destroyed();
        assert!(matches!(
            prepare("key").await,
            Err(KeyOperationError::InUse { .. })
        ));
        on(&keyring).await.rotate("key").await.unwrap();
        assert!(matches!(
            prepare("other").await,
            Err(KeyOperationError::NoSuchGeneration { .. })
        ));
        let destruction = prepare("key").await.unwrap();
        assert!(!is_destroyed());
        destruction.confirm().await.unwrap();
        assert!(is_destroyed());
    }

    #[tokio::test]
    async fn an_imported_deterministic_generation_does_not_displace_the_one_in_use() {
        let (_folder, older, _) = keyring_with_key(true);
        let (_other_folder, keyring, id) = keyring_with_key(true);
        let export = older.read().unwrap();
        let imported = on(&keyring).await.import(&export).await.unwrap();
        assert_eq!((imported.added, imported.warnings.len()), (1, 1));
        assert_eq!(keyring.read().unwrap().current("key").unwrap().id, id);
        let rotated = on(&keyring).await.rotate("key").await;
        assert!(matches!(rotated, Err(KeyOperationError::Deterministic(_))));
    }

    #[tokio::test]
    async fn only_what_is_absent_is_declared_lost_and_its_material_replaces_the_marker() {
        for deterministic in [false, true] {
            let (_folder, backup, lost) = keyring_with_key(deterministic);
            let (_other_folder, keyring, id) = keyring_with_key(deterministic);
            let declare = async |key, id| on(&keyring).await.declare_lost(key, id).await;
            let stored = declare("key", id).await;
            assert!(matches!(stored, Err(KeyOperationError::NotMissing { .. })));
            let misspelt = declare("kye", lost).await;
            assert!(matches!(misspelt, Err(KeyOperationError::NoSuchKey(_))));

            declare("key", lost).await.unwrap();
            let marked = keyring.read().unwrap();
            assert!(marked.find(&lost).unwrap().is_lost());
            assert_eq!(marked.current("key").unwrap().id, id);

            let export = backup.read().unwrap();
            assert_eq!(on(&keyring).await.import(&export).await.unwrap().added, 1);
            assert_eq!(on(&keyring).await.import(&marked).await.unwrap().added, 0);
            let recovered = keyring.read().unwrap();
            assert!(recovered.find(&lost) == export.find(&lost));
            assert_eq!(recovered.current("key").unwrap().id, id);
            assert_ne!(
                StoredGeneration::withdrawals(&marked.generations),
                StoredGeneration::withdrawals(&recovered.generations)
            );
        }
    }

    #[tokio::test]
    async fn a_keyring_carries_the_first_spec_of_a_key_and_does_not_obey_it() {
        let (folder, source, _) = keyring_with_key(false);
        let keyring = Keyring::new(folder.path().join("new.json"));
        let mut export = KeyFile::clone(&source.read().unwrap());
        let spec = serde_json::json!({"plugin": {"socket": "/absent"}, "writers": ["shop/*"]});
        for (spec, warnings) in [(spec.clone(), 0), (serde_json::json!({}), 1)] {
            export.keys.insert("key".into(), spec);
            let imported = on(&keyring).await.import(&export).await.unwrap();
            assert_eq!(imported.warnings.len(), warnings);
        }
        assert_eq!(keyring.read().unwrap().keys["key"], spec);
        let in_clear = on(&keyring).await.rewrap("key", None).await;
        assert!(matches!(in_clear, Err(KeyOperationError::NotWrapped(_))));
    }

    #[tokio::test]
    async fn an_export_never_replaces_a_file() {
        let (folder, keyring, _) = keyring_with_key(false);
        let path = folder.path().join("export.json");
        assert_eq!(on(&keyring).await.export(&path, true).await.unwrap(), 1);
        let again = on(&keyring).await.export(&path, true).await;
        assert!(matches!(again, Err(KeyOperationError::ExportExists(_))));
    }
}
