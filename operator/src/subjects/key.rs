//! One EncryptionKey with `subjects`, as a replica's model has it.

use std::sync::Arc;

use async_trait::async_trait;
use topicveil_api::ControlError;
use topicveil_backends::{KeyGenerations, StoredGeneration, SubjectKeys, SubjectLog};
use topicveil_engine::{Generation, GenerationId};

use crate::model::Model;
use crate::services::Services;

pub(crate) struct ClusterKey<'a> {
    services: &'a Services,
    model: &'a Model,
    name: &'a str,
    pub log: Arc<SubjectLog>,
}

impl<'a> ClusterKey<'a> {
    pub fn new(
        services: &'a Services,
        model: &'a Model,
        name: &'a str,
    ) -> Result<Self, ControlError> {
        let subjects = model.keys.spec(name).and_then(|it| it.subjects.as_ref());
        let subjects = subjects.ok_or_else(|| {
            ControlError::Unavailable(format!("there is no EncryptionKey {name} with `subjects`"))
        })?;
        let secret = &subjects.postgres.credentials_secret;
        Ok(Self {
            services,
            model,
            name,
            log: (services.postgres).get(secret, services.credentials(secret)?)?,
        })
    }

    /// In the store that the key's status names.
    pub fn people(&self) -> Result<SubjectKeys<'_>, ControlError> {
        let status = self.model.keys.subjects(self.name);
        Ok(self.people_in(Some(&status.ok_or_else(|| self.not_ready())?.store)))
    }

    pub fn people_in<'b>(&'b self, store: Option<&'b str>) -> SubjectKeys<'b> {
        SubjectKeys::new(&*self.log.store, self.name, self).only_in(store)
    }

    fn not_ready(&self) -> ControlError {
        ControlError::Unavailable(format!(
            "the EncryptionKey {} is not ready: see its status",
            self.name
        ))
    }

    async fn open(&self, stored: &StoredGeneration) -> Result<Generation, ControlError> {
        let kms = self.model.keys.kms(self.name);
        self.services.key_wrapper.open(stored, kms).await
    }
}

#[async_trait]
impl KeyGenerations for ClusterKey<'_> {
    async fn current(&self) -> Result<Generation, ControlError> {
        let stored = self.model.keys.current(self.name);
        self.open(stored.ok_or_else(|| self.not_ready())?).await
    }

    fn is_lost(&self, id: GenerationId) -> bool {
        (self.model.keys.stored.get(&id)).is_some_and(StoredGeneration::is_lost)
    }

    async fn get(&self, id: GenerationId) -> Result<Option<Generation>, ControlError> {
        let stored = self.services.stored_generation(self.model, id).await?;
        match stored.filter(|it| it.key == self.name) {
            Some(stored) if stored.is_gone() => Ok(None),
            Some(stored) => self.open(&stored).await.map(Some),
            None => Err(ControlError::Unavailable(
                StoredGeneration::missing_message(self.name, id),
            )),
        }
    }
}
