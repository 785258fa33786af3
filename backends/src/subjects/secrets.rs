//! Finds and makes people's secrets, and gives writers and readers what each may have.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use async_trait::async_trait;
use topicveil_api::{
    ControlError, ErasedSecret, LastErasure, MAX_SUBJECTS_PER_REQUEST, PersonalKey, SecretState,
    SecretsAnswer, WritersAnswer,
};
use topicveil_engine::{
    Generation, GenerationId, KeyError, SecretId, SecretRef, SecretWrapper, SubjectDigest,
    SubjectIndex, SubjectSecret,
};

use super::store::{Index, Result, StoredSecret, SubjectStore};

/// The key of the keyed hash is stored, wrapped and rewrapped as a person's secret is, under this.
const INDEX_OF_INDEX_KEY: Index = [0; _];
/// Another round is needed only if somebody is erased, or an ID is drawn twice, meanwhile.
const MAX_ROUNDS: usize = 8;

/// The generations of one EncryptionKey.
#[async_trait]
pub trait KeyGenerations: Send + Sync {
    async fn current(&self) -> Result<Generation>;

    /// None if it has been destroyed, or declared lost.
    async fn get(&self, id: GenerationId) -> Result<Option<Generation>>;

    /// Whether somebody has declared it lost, so that its readers carry on.
    fn is_lost(&self, id: GenerationId) -> bool;
}

/// One EncryptionKey's people, for one request. It remembers nothing of the store.
pub struct SubjectKeys<'a> {
    pub(super) store: &'a dyn SubjectStore,
    pub(super) key: &'a str,
    generations: &'a dyn KeyGenerations,
    /// The store that the key has had so far.
    identity: Option<&'a str>,
    wrappers: HashMap<GenerationId, Option<SecretWrapper>>,
}

pub(super) fn failed(error: KeyError) -> ControlError {
    ControlError::Unavailable(error.to_string())
}

impl<'a> SubjectKeys<'a> {
    pub fn new(
        store: &'a dyn SubjectStore,
        key: &'a str,
        generations: &'a dyn KeyGenerations,
    ) -> Self {
        Self {
            store,
            key,
            generations,
            identity: None,
            wrappers: HashMap::new(),
        }
    }

    /// Refuses any store but the one that [`Self::initialise`] gave this name, if there is a name.
    pub fn only_in(self, identity: Option<&'a str>) -> Self {
        Self { identity, ..self }
    }

    /// Makes what the key needs in the store, unless it has a store already. Returns that store's name.
    pub async fn initialise(&mut self) -> Result<String> {
        if self.identity.is_none() {
            self.store.create().await?;
            self.find_or_make(&[INDEX_OF_INDEX_KEY]).await?;
        }
        Ok(self.stored_index_key().await?.id.to_string())
    }

    /// Whether [`Self::initialise`] has been called for this key and store.
    pub async fn has_any(&self) -> Result<bool> {
        let found = (self.store).secrets_by_index(self.key, &[INDEX_OF_INDEX_KEY]);
        Ok(!found.await?.is_empty())
    }

    pub(super) async fn stored_index_key(&self) -> Result<StoredSecret> {
        let found = (self.store).secrets_by_index(self.key, &[INDEX_OF_INDEX_KEY]);
        let is_ours = |it: &StoredSecret| self.identity.is_none_or(|id| it.id.to_string() == id);
        found.await?.pop().filter(is_ours).ok_or_else(|| {
            ControlError::Unavailable(match self.identity {
                Some(_) => format!(
                    "this is not the store that held the people's secrets of {}: restore that one, or correct its credentials",
                    self.key
                ),
                None => format!("the store holds no person's secret of the key {}: nothing was encrypted with a `subject` under it, or that was with another store", self.key),
            })
        })
    }

    pub(super) async fn index(&mut self) -> Result<SubjectIndex> {
        let stored = self.stored_index_key().await?;
        Ok(SubjectIndex::new(&self.unwrap_live(&stored).await?))
    }

    pub(super) async fn current_wrapper(&self) -> Result<SecretWrapper> {
        SecretWrapper::new(&self.generations.current().await?).map_err(failed)
    }

    async fn wrapper(&mut self, id: GenerationId) -> Result<Option<&SecretWrapper>> {
        let wrapper = match self.wrappers.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => {
                let generation = self.generations.get(id).await?;
                let wrapper = generation.as_ref().map(SecretWrapper::new).transpose();
                entry.insert(wrapper.map_err(failed)?)
            }
        };
        Ok(wrapper.as_ref())
    }

    /// None if the generation that wraps it is gone.
    pub(super) async fn unwrap(&mut self, stored: &StoredSecret) -> Result<Option<SubjectSecret>> {
        let StoredSecret { id, index, .. } = stored;
        let Some(wrapper) = self.wrapper(stored.generation).await? else {
            return Ok(None);
        };
        let secret = wrapper.unwrap(*id, index, &stored.wrapped);
        secret.map(Some).ok_or_else(|| {
            ControlError::Unavailable(format!(
                "the stored secret {id} has been altered: restore the store from a backup"
            ))
        })
    }

    pub(super) async fn unwrap_live(&mut self, stored: &StoredSecret) -> Result<SubjectSecret> {
        let StoredSecret { id, generation, .. } = stored;
        self.unwrap(stored).await?.ok_or_else(|| {
            ControlError::Unavailable(format!(
                "generation {generation} wraps the secret {id}, and is destroyed or lost: import it, or restore a later backup of the store"
            ))
        })
    }

    /// The first write wins: whoever loses reads the winner's secret, and forgets its own.
    async fn find_or_make(
        &mut self,
        indexes: &[Index],
    ) -> Result<HashMap<Index, (SecretId, SubjectSecret)>> {
        let (mut lacking, mut secrets) = (indexes.to_vec(), HashMap::with_capacity(indexes.len()));
        // Writers that take their locks in one order cannot deadlock.
        lacking.sort_unstable();
        lacking.dedup();
        for _ in 0..MAX_ROUNDS {
            for stored in self.store.secrets_by_index(self.key, &lacking).await? {
                secrets.insert(stored.index, (stored.id, self.unwrap_live(&stored).await?));
            }
            lacking.retain(|it| !secrets.contains_key(it));
            if lacking.is_empty() {
                return Ok(secrets);
            }
            let wrapper = self.current_wrapper().await?;
            let made = lacking.iter().map(|&index| {
                let (id, secret) = (SecretId::random()?, SubjectSecret::random()?);
                let stored = StoredSecret {
                    id,
                    index,
                    generation: wrapper.generation(),
                    wrapped: wrapper.wrap(id, &index, &secret)?,
                };
                Ok((stored, (index, (id, secret))))
            });
            let made: std::result::Result<(Vec<_>, Vec<_>), _> = made.collect();
            let (stored, made) = made.map_err(failed)?;
            if self.store.add(self.key, &stored).await? == stored.len() {
                secrets.extend(made);
                return Ok(secrets);
            }
        }
        Err(ControlError::Unavailable(
            "people's secrets kept changing while they were being made".into(),
        ))
    }

    /// Keys that open only what `writer` writes.
    pub async fn writers(
        &mut self,
        writer: &str,
        subjects: &[SubjectDigest],
    ) -> Result<WritersAnswer> {
        check_count(subjects.len())?;
        let position = self.store.position(self.key).await?;
        let (index, wrapper) = (self.index().await?, self.current_wrapper().await?);
        let indexes: Vec<_> = subjects.iter().map(|it| index.of(it)).collect();
        let (secrets, salt) = (
            self.find_or_make(&indexes).await?,
            index.salt_for(writer.as_bytes()),
        );
        let key = |(id, secret): &(SecretId, SubjectSecret)| {
            Ok(PersonalKey {
                id: *id,
                check: wrapper.reference(*id).check,
                key: secret.derive(&salt).map_err(failed)?,
            })
        };
        let keys = indexes.iter().filter_map(|it| secrets.get(it)).map(key);
        Ok(WritersAnswer {
            position,
            generation: wrapper.generation(),
            salt,
            keys: keys.collect::<Result<_>>()?,
        })
    }

    pub async fn secrets(&mut self, asked: &[SecretRef]) -> Result<SecretsAnswer> {
        check_count(asked.len())?;
        let position = self.store.position(self.key).await?;
        // Another store's silence would say nothing.
        self.stored_index_key().await?;
        let mut ids: Vec<_> = asked.iter().map(|it| it.id).collect();
        let mut states = HashMap::with_capacity(ids.len());
        for stored in self.store.secrets_by_id(self.key, &ids).await? {
            let state = match self.unwrap(&stored).await? {
                _ if stored.index == INDEX_OF_INDEX_KEY => SecretState::Invalid,
                Some(secret) => SecretState::Live(secret),
                None if self.generations.is_lost(stored.generation) => SecretState::Invalid,
                // The store is older than a destruction, and a later backup has it rewrapped.
                None => SecretState::Absent,
            };
            states.insert(stored.id, state);
        }
        // In this order, one that is erased meanwhile is found one way or the other.
        ids.retain(|it| !states.contains_key(it));
        if !ids.is_empty() {
            let markers = self.store.markers_by_id(self.key, &ids).await?;
            states.extend(markers.iter().map(|it| (it.id, SecretState::Erased)));
        }
        let mut secrets = Vec::with_capacity(asked.len());
        for secret in asked {
            secrets.push(match states.get(&secret.id) {
                Some(state) => state.clone(),
                None => match self.wrapper(secret.generation).await? {
                    Some(it) if it.reference(secret.id) != *secret => SecretState::Invalid,
                    _ => SecretState::Absent,
                },
            });
        }
        Ok(SecretsAnswer { position, secrets })
    }

    /// None if the person has none now.
    pub(super) async fn secret_of(
        &mut self,
        subjects: &[SubjectDigest],
    ) -> Result<Option<(SecretId, SubjectSecret)>> {
        let index = self.index().await?;
        let indexes: Vec<_> = subjects.iter().map(|it| index.of(it)).collect();
        match self.store.secrets_by_index(self.key, &indexes).await?.pop() {
            Some(stored) => Ok(Some((stored.id, self.unwrap_live(&stored).await?))),
            None => Ok(None),
        }
    }

    /// None for each who was never erased.
    pub async fn last_erasures(
        &mut self,
        subjects: &[SubjectDigest],
    ) -> Result<Vec<Option<LastErasure>>> {
        let (index, wrapper) = (self.index().await?, self.current_wrapper().await?);
        let indexes: Vec<_> = subjects.iter().map(|it| index.of(it)).collect();
        let mut markers = self.store.markers_by_index(self.key, &indexes).await?;
        markers.sort_by_key(|it| it.at);
        let last: HashMap<_, _> = markers.iter().map(|it| (&it.index, it)).collect();
        let erasure = |it: &&ErasedSecret| LastErasure {
            at: it.at,
            marker: wrapper.reference(it.id),
        };
        Ok(indexes.iter().map(|it| last.get(it).map(erasure)).collect())
    }
}

fn check_count(count: usize) -> Result<()> {
    match count {
        ..=MAX_SUBJECTS_PER_REQUEST => Ok(()),
        _ => Err(ControlError::Invalid(format!(
            "ask for at most {MAX_SUBJECTS_PER_REQUEST} people's keys at once"
        ))),
    }
}
