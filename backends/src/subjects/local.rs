//! The store beside a keyring, and the processes of this machine that hold keys from it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use topicveil_api::{ControlError, SecretData};
use topicveil_engine::{Generation, GenerationId};

use super::store::Result;
use super::{
    HolderName, KeyGenerations, PostgresLogs, SqliteStore, StoredHolder, SubjectKeys, SubjectLog,
};
use crate::{KeyWrapper, Keyring, StoredGeneration};

/// `KEYRING.subjects` is an SQLite file. In its place, `KEYRING.postgres` may be a folder of credentials.
pub struct LocalSubjects {
    sqlite: PathBuf,
    postgres: PathBuf,
    open_sqlite: OnceLock<Arc<SubjectLog>>,
    open_postgres: PostgresLogs,
}

impl LocalSubjects {
    pub fn beside(keyring: &Path) -> Self {
        // Each link to one keyring must find one store.
        let keyring = keyring.canonicalize().unwrap_or_else(|_| keyring.into());
        Self {
            sqlite: keyring.with_added_extension("subjects"),
            postgres: keyring.with_added_extension("postgres"),
            open_sqlite: OnceLock::new(),
            open_postgres: PostgresLogs::default(),
        }
    }

    /// Where the secrets are, or how they are reached. None if there are none.
    pub fn path(&self) -> Option<&Path> {
        let paths = [&self.sqlite, &self.postgres];
        paths.into_iter().map(|it| &**it).find(|it| it.exists())
    }

    pub fn log(&self) -> Result<Arc<SubjectLog>> {
        if self.sqlite.exists() && self.postgres.exists() {
            return Err(ControlError::Invalid(format!(
                "both {} and {} exist, and people's secrets must be in one place: remove the one that holds none",
                self.sqlite.display(),
                self.postgres.display()
            )));
        }
        if self.postgres.exists() {
            return (self.open_postgres).get("", SecretData::from_folder(&self.postgres)?);
        }
        let open = || SubjectLog::new(SqliteStore::new(self.sqlite.clone())).into();
        Ok(self.open_sqlite.get_or_init(open).clone())
    }

    /// What a receipt calls this process.
    pub fn holder_name() -> HolderName {
        format!("process {} {}", std::process::id(), this_machine())
    }

    /// False for a process of another machine or container, of which nothing can be told.
    pub async fn has_ended(holder: StoredHolder) -> bool {
        let (id, machine) = (holder.name.strip_prefix("process "))
            .and_then(|it| it.split_once(' '))
            .unwrap_or_default();
        machine == this_machine()
            && Path::new("/proc/self").exists()
            && !Path::new("/proc").join(id).exists()
    }
}

/// A process ID has a meaning only in one namespace of one host.
fn this_machine() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("on {} ({})", host.trim(), namespace.display())
}

/// One key of a keyring, for a command that acts on its people.
pub struct KeyringKey<'a> {
    keyring: &'a Keyring,
    key: &'a str,
    wrapper: KeyWrapper,
    log: Arc<SubjectLog>,
    store_name: Option<String>,
}

impl<'a> KeyringKey<'a> {
    pub fn new(keyring: &'a Keyring, key: &'a str) -> Result<Self> {
        Ok(Self {
            keyring,
            key,
            wrapper: KeyWrapper::from_env(),
            log: keyring.subjects().log()?,
            store_name: keyring.read()?.stores.get(key).cloned(),
        })
    }

    pub fn people(&self) -> SubjectKeys<'_> {
        SubjectKeys::new(&*self.log.store, self.key, self).only_in(self.store_name.as_deref())
    }

    /// Moves every secret off these generations, if the key has any people.
    pub async fn release(&self, generations: &[GenerationId]) -> Result<()> {
        let mut people = self.people();
        let has_store = self.keyring.subjects().path().is_some();
        if self.store_name.is_some() || (has_store && people.has_any().await?) {
            for &generation in generations {
                while !people.release_step(generation).await? {}
            }
        }
        Ok(())
    }
}

#[async_trait]
impl KeyGenerations for KeyringKey<'_> {
    async fn current(&self) -> Result<Generation> {
        let (file, key) = (self.keyring.read()?, self.key);
        let stored = file.current(key).ok_or_else(|| {
            ControlError::Invalid(format!(
                "the keyring has no key {key}: see `topicveil keys list`"
            ))
        })?;
        self.wrapper.open(stored, None).await
    }

    fn is_lost(&self, id: GenerationId) -> bool {
        (self.keyring.read())
            .is_ok_and(|file| file.find(&id).is_some_and(StoredGeneration::is_lost))
    }

    async fn get(&self, id: GenerationId) -> Result<Option<Generation>> {
        match self
            .keyring
            .read()?
            .find(&id)
            .filter(|it| it.key == self.key)
        {
            Some(stored) if stored.is_gone() => Ok(None),
            Some(stored) => self.wrapper.open(stored, None).await.map(Some),
            None => Err(ControlError::Unavailable(
                StoredGeneration::missing_message(self.key, id),
            )),
        }
    }
}
