use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use topicveil_crds::KeyStatus;
use topicveil_engine::{Generation, GenerationId};

use crate::key_secret::StoredGeneration;
use crate::kubernetes::{Fields, Object};

/// The EncryptionKeys and the generations in Secrets, which outlive them.
#[derive(Default, PartialEq)]
pub struct Keys {
    pub stored: HashMap<GenerationId, StoredGeneration>,
    /// Generations that some key's status lists, stored or not, with that key's name.
    pub recorded: HashMap<GenerationId, String>,
    /// Every EncryptionKey, with the generation that its status tells writers to use.
    current: BTreeMap<String, Option<GenerationId>>,
}

impl Keys {
    pub(super) fn read(keys: &[Arc<Object>], secrets: &[Arc<Object>]) -> Self {
        let stored = secrets
            .iter()
            .filter_map(|secret| StoredGeneration::read(secret));
        let mut read = Self {
            stored: stored.map(|it| (it.id, it)).collect(),
            ..Default::default()
        };
        for key in keys {
            let status: KeyStatus = key.status();
            let ids = status.generations.iter().filter_map(|id| id.parse().ok());
            read.recorded
                .extend(ids.map(|id| (id, key.name().to_owned())));
            let current = status.current_generation.and_then(|id| id.parse().ok());
            read.current.insert(key.name().to_owned(), current);
        }
        read
    }

    pub fn exists(&self, key: &str) -> bool {
        self.current.contains_key(key)
    }

    /// A generation is used only once it is both in a Secret and in the key's status, so that a
    /// crash between the two writes loses nothing and a later loss is noticed.
    pub fn current(&self, key: &str) -> Option<&Generation> {
        let stored = self.stored.get(self.current.get(key)?.as_ref()?)?;
        stored.material.as_ref().filter(|_| stored.key == key)
    }
}
