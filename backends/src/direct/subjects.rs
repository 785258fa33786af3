//! People's keys for a process without Kubernetes, which goes to the store itself.

use std::sync::Arc;

use async_trait::async_trait;
use topicveil_api::{
    ControlError, Erasures, Holder, LastErasure, SecretsAnswer, SecretsRequest, SubjectControl,
    WritersAnswer, WritersRequest,
};
use topicveil_engine::{Generation, GenerationId, SubjectDigest};
use topicveil_rules::KeyUse;

use super::Direct;
use crate::{KeyGenerations, LocalSubjects, StoredGeneration, SubjectKeys, SubjectLog};

type Result<T> = std::result::Result<T, ControlError>;

struct DirectKey<'a> {
    direct: &'a Direct,
    name: &'a str,
    log: Arc<SubjectLog>,
    store_name: Option<String>,
}

impl DirectKey<'_> {
    fn people(&self) -> SubjectKeys<'_> {
        SubjectKeys::new(&*self.log.store, self.name, self).only_in(self.store_name.as_deref())
    }
}

#[async_trait]
impl KeyGenerations for DirectKey<'_> {
    async fn current(&self) -> Result<Generation> {
        let existing = self.direct.existing_generation(self.name).await?;
        existing.ok_or_else(|| ControlError::Invalid(format!("there is no key {}", self.name)))
    }

    fn is_lost(&self, id: GenerationId) -> bool {
        if let Some(held) = &self.direct.options.held_keys {
            return held.latest().lost.contains(&id);
        }
        let file = self.direct.keyring.as_ref().and_then(|it| it.read().ok());
        file.is_some_and(|file| file.find(&id).is_some_and(StoredGeneration::is_lost))
    }

    async fn get(&self, id: GenerationId) -> Result<Option<Generation>> {
        let held = self.direct.find_generation(&id).await?;
        match held
            .filter(|it| it.key == self.name)
            .map(|it| (it.is_destroyed, it.stored))
        {
            Some((true, _)) => Ok(None),
            Some((_, Some(stored))) => self.direct.open(&stored).await.map(Some),
            _ => Err(ControlError::Unavailable(
                StoredGeneration::missing_message(self.name, id),
            )),
        }
    }
}

impl Direct {
    fn key_with_subjects<'a>(&'a self, name: &'a str) -> Result<DirectKey<'a>> {
        let (log, store_name) = match (&self.options.held_keys, &self.keyring) {
            (Some(held), _) => held.subjects(name)?,
            (None, Some(keyring)) => (
                keyring.subjects().log()?,
                keyring.read()?.stores.get(name).cloned(),
            ),
            (None, None) => {
                return Err(ControlError::Invalid(format!(
                    "people's secrets under the key {name:?} are kept beside a keyring: pass --keyring FILE"
                )));
            }
        };
        Ok(DirectKey {
            direct: self,
            name,
            log,
            store_name,
        })
    }

    /// Makes the key and its store, if they are not there yet.
    pub(super) async fn prepare_subjects(&self, name: &str) -> Result<()> {
        self.generation_for(name, KeyUse::Subjects).await?;
        let key = self.key_with_subjects(name)?;
        let store = key.people().initialise().await?;
        match self.keyring.as_ref().filter(|_| key.store_name.is_none()) {
            Some(keyring) => keyring.note_store(name, &store),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl SubjectControl for Direct {
    async fn writers(&self, name: &str, request: &WritersRequest) -> Result<WritersAnswer> {
        self.generation_for(name, KeyUse::Subjects).await?;
        // This process may have begun as a reader.
        if self.key_with_subjects(name)?.store_name.is_none() {
            self.prepare_subjects(name).await?;
        }
        let key = self.key_with_subjects(name)?;
        key.people()
            .writers(&request.writer, &request.subjects)
            .await
    }

    async fn secrets(&self, name: &str, request: &SecretsRequest) -> Result<SecretsAnswer> {
        if !self.is_granted(name) {
            return Err(ControlError::Refused(format!(
                "the key {name} is not granted"
            )));
        }
        let key = self.key_with_subjects(name)?;
        key.people().secrets(&request.secrets).await
    }

    async fn follow(&self, name: &str, holder: &Holder) -> Result<Erasures> {
        if holder.writes {
            self.prepare_subjects(name).await?;
        }
        let log = self.key_with_subjects(name)?.log;
        log.follow(name, LocalSubjects::holder_name(), holder).await
    }

    async fn last_erasures(
        &self,
        name: &str,
        subjects: &[SubjectDigest],
    ) -> Result<Vec<Option<LastErasure>>> {
        let key = self.key_with_subjects(name)?;
        key.people().last_erasures(subjects).await
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{DirectOptions, HeldKeys, KeyFile, SqliteStore};

    #[tokio::test]
    async fn a_held_key_tells_a_lost_generation_from_a_destroyed_one() {
        let [lost, destroyed] = [(); 2].map(|()| Generation::random(false).unwrap().id());
        let marker = |id| StoredGeneration::lost("k", id, "", Timestamp::now());
        let mut file = KeyFile::default();
        file.merge(marker(lost));
        file.merge(marker(destroyed).tombstone("", Timestamp::now()));
        let options = DirectOptions {
            held_keys: Some(HeldKeys::recognising(&file).into()),
            ..DirectOptions::default()
        };
        let key = DirectKey {
            direct: &Direct::start(options).await.unwrap(),
            name: "k",
            log: SubjectLog::new(SqliteStore::in_memory().unwrap()).into(),
            store_name: None,
        };
        assert!(key.is_lost(lost) && !key.is_lost(destroyed));
    }
}
