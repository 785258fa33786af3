//! A local key file. An export is one too. This is a stored format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_api::ControlError;
use topicveil_crds::KmsSpec;
use topicveil_engine::GenerationId;

use super::StoredGeneration;
use super::passphrase::Sealed;
use super::stored::VERSION;
use crate::{LocalSubjects, lock};

const PASSPHRASE_VARIABLE: &str = "TOPICVEIL_PASSPHRASE";
const MIN_PASSPHRASE: usize = 12;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyFile {
    version: u32,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generations: Vec<StoredGeneration>,
    /// The EncryptionKeys' specs by name. A keyring only carries them, for its own exports.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, Value>,
    /// By key, the name of its store of people's secrets. No other store is taken in that one's place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, String>,
    /// Another key file, which stands for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed: Option<Sealed>,
}

impl Default for KeyFile {
    fn default() -> Self {
        Self {
            version: VERSION,
            generations: Vec::new(),
            keys: BTreeMap::new(),
            stores: BTreeMap::new(),
            sealed: None,
        }
    }
}

impl KeyFile {
    pub fn find(&self, id: &GenerationId) -> Option<&StoredGeneration> {
        self.generations.iter().find(|stored| stored.id == *id)
    }

    /// The generation that writers use. A deterministic key must go on as it began.
    pub fn current(&self, key: &str) -> Option<&StoredGeneration> {
        let mut live = self
            .generations
            .iter()
            .filter(|it| it.key == key && !it.is_gone());
        let first = live.next()?;
        live.next_back()
            .filter(|_| first.is_deterministic() != Some(true))
            .or(Some(first))
    }

    /// Adds a generation, or replaces a copy that ranks lower. Says whether anything changed.
    pub fn merge(&mut self, new: StoredGeneration) -> bool {
        match self
            .generations
            .iter_mut()
            .find(|stored| stored.id == new.id)
        {
            Some(old) if old.rank(None) >= new.rank(None) => return false,
            Some(old) => *old = new,
            None => self.generations.push(new),
        }
        true
    }

    /// Once writers' generation is under `kms`, the spec names it, or a restore would move it back.
    pub(super) fn note_move(&mut self, key: &str, kms: &KmsSpec) {
        let has_moved = self.current(key).is_some_and(|it| it.kms() == Some(kms));
        if let Some(spec) = self.keys.get_mut(key).filter(|_| has_moved) {
            // As JSON, so that a later release's fields stay.
            let mut fields = spec.as_object().cloned().unwrap_or_default();
            fields.retain(|name, _| !matches!(name.as_str(), "vault" | "awsKms" | "plugin"));
            fields.extend(json!(kms).as_object().cloned().unwrap_or_default());
            *spec = fields.into();
        }
    }

    /// The same file, under the passphrase in the environment.
    pub fn seal(&self) -> Result<Self, ControlError> {
        let passphrase = std::env::var(PASSPHRASE_VARIABLE)
            .ok()
            .filter(|it| it.chars().count() >= MIN_PASSPHRASE);
        let passphrase = passphrase.ok_or_else(|| ControlError::Invalid(format!("set {PASSPHRASE_VARIABLE} to at least {MIN_PASSPHRASE} characters, or pass --plaintext")))?;
        let sealed = Sealed::new(&passphrase, self.to_json())
            .ok_or_else(|| ControlError::Unavailable("the export could not be encrypted".into()))?;
        Ok(Self {
            sealed: Some(sealed),
            ..Self::default()
        })
    }

    fn to_json(&self) -> Vec<u8> {
        // Strings and numbers always serialize.
        [
            serde_json::to_vec_pretty(self).unwrap_or_default(),
            vec![b'\n'],
        ]
        .concat()
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        // `mktemp` and `touch` leave an empty file, and some editors a byte-order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if text.is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_slice::<Self>(text) {
            Ok(file) if file.version == VERSION => Ok(file),
            Ok(file) => Err(format!("version {} needs a newer topicveil", file.version)),
            // serde's own text may quote a key.
            Err(error) => Err(format!(
                "line {} is not part of a keyring that this release can read; restore the file from a backup, or upgrade",
                error.line()
            )),
        }
    }
}

/// Read afresh for each question, since other processes may share the file.
pub struct Keyring {
    path: PathBuf,
    subjects: LocalSubjects,
    /// Opening a sealed file is slow on purpose.
    last: Mutex<Option<(Vec<u8>, Arc<KeyFile>)>>,
}

impl Keyring {
    pub fn new(path: PathBuf) -> Self {
        Self {
            subjects: LocalSubjects::beside(&path),
            path,
            last: Mutex::default(),
        }
    }

    /// For a reader, to whom a mistyped path would pass for a keyring with no keys yet.
    pub fn existing(path: &Path) -> Result<Self, ControlError> {
        match path.metadata() {
            Ok(_) => Ok(Self::new(path.into())),
            Err(error) => Err(ControlError::Invalid(format!(
                "{}: {error}",
                path.display()
            ))),
        }
    }

    pub fn subjects(&self) -> &LocalSubjects {
        &self.subjects
    }

    pub fn read(&self) -> Result<Arc<KeyFile>, ControlError> {
        let (text, mut last) = (self.text()?, lock(&self.last));
        if let Some((_, file)) = last.as_ref().filter(|(before, _)| *before == text) {
            return Ok(file.clone());
        }
        let mut file = KeyFile::parse(&text).map_err(|cause| self.failure(cause))?;
        if let Some(sealed) = &file.sealed {
            let opened = std::env::var(PASSPHRASE_VARIABLE)
                .ok()
                .and_then(|it| sealed.open(&it));
            let opened = opened.ok_or_else(|| {
                self.failure(format!(
                    "set {PASSPHRASE_VARIABLE} to the passphrase that it was exported with"
                ))
            })?;
            file = KeyFile::parse(&opened).map_err(|cause| self.failure(cause))?;
        }
        Ok(last.insert((text, Arc::new(file))).1.clone())
    }

    /// A key keeps the first store that it has.
    pub fn note_store(&self, key: &str, store: &str) -> Result<(), ControlError> {
        self.update(|file| {
            file.stores.entry(key.into()).or_insert(store.into());
        })
    }

    /// The change is on disk before this returns.
    pub fn update<T>(&self, change: impl FnOnce(&mut KeyFile) -> T) -> Result<T, ControlError> {
        // A link must keep pointing at the keys, not be replaced by them.
        let path = self
            .path
            .canonicalize()
            .or_else(|_| std::path::absolute(&self.path));
        let path = path.map_err(|error| self.failure(error))?;
        let folder_path = path.parent().unwrap_or(Path::new("/"));
        // The file is replaced on each write, so writers take turns on its folder.
        let folder = File::open(folder_path).and_then(|folder| folder.lock().map(|()| folder));
        let folder = folder.map_err(|error| self.failure(error))?;

        let mut file = KeyFile::parse(&self.text()?).map_err(|cause| self.failure(cause))?;
        if file.sealed.is_some() {
            return Err(self.failure(
                "an export cannot be changed: `topicveil keys import` it into a keyring",
            ));
        }
        let changed = change(&mut file);
        let replace = || {
            let mut draft = tempfile::NamedTempFile::new_in(folder_path)?;
            draft.write_all(&file.to_json())?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            folder.sync_all()
        };
        replace().map_err(|error: io::Error| self.failure(error))?;
        Ok(changed)
    }

    fn text(&self) -> Result<Vec<u8>, ControlError> {
        let mut text = Vec::new();
        match File::open(&self.path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failure(error)),
            _ => Ok(text),
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> ControlError {
        ControlError::Invalid(format!("keyring {}: {cause}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use topicveil_engine::Generation;

    use super::*;
    use crate::Material;

    fn add(keyring: &Keyring) -> Result<StoredGeneration, ControlError> {
        let generation = Generation::random(false).unwrap();
        let stored = StoredGeneration::new(
            "key",
            generation.id(),
            jiff::Timestamp::now(),
            Material::Plain(generation),
        );
        keyring
            .update(|file| file.merge(stored.clone()))
            .map(|_| stored)
    }

    #[test]
    fn writers_that_race_all_keep_their_keys() {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring::new(folder.path().join("keys.json"));
        std::thread::scope(|scope| {
            (0..16).for_each(|_| drop(scope.spawn(|| add(&keyring).unwrap())))
        });
        assert_eq!(keyring.read().unwrap().generations.len(), 16);
        assert_eq!(
            keyring.path.metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_backup_does_not_bring_back_what_was_destroyed() {
        let folder = tempfile::tempdir().unwrap();
        let stored = add(&Keyring::new(folder.path().join("keys.json"))).unwrap();
        let mut file = KeyFile::default();
        assert!(file.merge(stored.clone()) && file.merge(stored.tombstone("test", stored.created)));
        assert!(!file.merge(stored) && file.current("key").is_none());
    }

    #[test]
    fn a_damaged_or_newer_keyring_is_neither_overwritten_nor_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring::new(folder.path().join("keys.json"));
        for text in [
            r#"{"version": 1, "generations": "s3cret"}"#,
            r#"{"version": 2}"#,
        ] {
            std::fs::write(&keyring.path, text).unwrap();
            assert!(!add(&keyring).err().unwrap().to_string().contains("s3cret"));
            assert_eq!(std::fs::read_to_string(&keyring.path).unwrap(), text);
        }
    }
}
