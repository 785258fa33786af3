//! A local key file: `{"version": 1, "keys": {"<name>": [<generation>, ...]}}`, oldest first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use topicveil_engine::{Generation, GenerationId};

use crate::ControlError;

const VERSION: u32 = 1;

/// Read afresh for each question, since other processes may share the file.
pub(super) struct Keyring {
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u32,
    keys: BTreeMap<String, Vec<Generation>>,
}

impl Keyring {
    /// The key's name and the generation with this ID.
    pub fn find(&self, id: &GenerationId) -> Result<Option<(String, Generation)>, ControlError> {
        Ok(self
            .read()?
            .keys
            .into_iter()
            .find_map(|(name, generations)| {
                Some((
                    name,
                    generations
                        .into_iter()
                        .find(|generation| generation.id() == *id)?,
                ))
            }))
    }

    /// The key's newest generation. A new key is on disk before this returns.
    pub fn current(&self, name: &str, deterministic: bool) -> Result<Generation, ControlError> {
        let newest = |contents: &Contents| contents.keys.get(name)?.last().cloned();
        if let Some(generation) = newest(&self.read()?) {
            return Ok(generation);
        }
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
        let mut contents = self.read()?;
        if let Some(generation) = newest(&contents) {
            return Ok(generation);
        }
        let generation = Generation::random(deterministic).map_err(|error| self.failure(error))?;
        contents.keys.insert(name.into(), vec![generation.clone()]);
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(folder_path)?;
            file.write_all(&serde_json::to_vec_pretty(&contents)?)?;
            file.write_all(b"\n")?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            folder.sync_all()
        };
        replace().map_err(|error: io::Error| self.failure(error))?;
        Ok(generation)
    }

    pub fn check(&self) -> Result<(), ControlError> {
        self.read().map(drop)
    }

    fn read(&self) -> Result<Contents, ControlError> {
        let text = match std::fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            other => other.map_err(|error| self.failure(error))?,
        };
        // `mktemp` and `touch` leave an empty file, and some editors a byte-order mark.
        let text = text.trim_start_matches('\u{feff}');
        if text.is_empty() {
            return Ok(Contents {
                version: VERSION,
                keys: BTreeMap::new(),
            });
        }
        match serde_json::from_str::<Contents>(text) {
            Ok(contents) if contents.version == VERSION => Ok(contents),
            Ok(contents) => Err(self.failure(format!("version {} needs a newer topicveil", contents.version))),
            // serde's own text may quote a key.
            Err(error) => Err(self.failure(format!(
                "line {} is not part of a keyring that this release can read; restore the file from a backup, or upgrade",
                error.line()
            ))),
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> ControlError {
        ControlError::Invalid(format!("keyring {}: {cause}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn writers_that_race_all_keep_their_keys() {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring {
            path: folder.path().join("keys.json"),
        };
        let made: Vec<_> = std::thread::scope(|scope| {
            let keyring = &keyring;
            let make = |index| {
                scope.spawn(move || {
                    keyring
                        .current(&format!("key-{}", index % 4), false)
                        .unwrap()
                        .id()
                })
            };
            (0..16)
                .map(make)
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        for (index, id) in made.iter().enumerate() {
            assert_eq!(
                keyring.find(id).unwrap().unwrap().0,
                format!("key-{}", index % 4)
            );
        }
        assert_eq!(
            keyring.path.metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_damaged_or_newer_keyring_is_neither_overwritten_nor_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring {
            path: folder.path().join("keys.json"),
        };
        for text in [
            r#"{"version": 1, "keys": "s3cret"}"#,
            r#"{"version": 2, "keys": {}}"#,
        ] {
            std::fs::write(&keyring.path, text).unwrap();
            assert!(
                !keyring
                    .current("default", false)
                    .unwrap_err()
                    .to_string()
                    .contains("s3cret")
            );
            assert_eq!(std::fs::read_to_string(&keyring.path).unwrap(), text);
        }
    }
}
