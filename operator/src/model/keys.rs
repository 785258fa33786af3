use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use topicveil_backends::StoredGeneration;
use topicveil_crds::{EncryptionKeySpec, KeyStatus, KmsSpec};
use topicveil_engine::GenerationId;

use crate::key_secret;
use crate::kubernetes::{Fields, Object};

/// The EncryptionKeys and the generations in Secrets, which outlive them.
#[derive(Default, PartialEq)]
pub struct Keys {
    /// Of each generation, the copy that counts. That of a lost one is its marker.
    pub stored: HashMap<GenerationId, StoredGeneration>,
    /// Generations that some key's status lists, stored or not, with that key's name.
    pub recorded: HashMap<GenerationId, String>,
    pub destructions: usize,
    /// Every EncryptionKey: the generation that its status tells writers to use, and its KMS.
    resources: BTreeMap<String, (Option<GenerationId>, Option<KmsSpec>)>,
}

impl Keys {
    pub(super) fn read(keys: &[Arc<Object>], secrets: &[Arc<Object>]) -> Self {
        let mut read = Self::default();
        let mut copies = Vec::new();
        for key in keys {
            let status: KeyStatus = key.status();
            let ids = status.generations.iter().filter_map(|id| id.parse().ok());
            read.recorded
                .extend(ids.map(|id| (id, key.name().to_owned())));
            let lost = status.lost.iter().filter_map(|id| id.parse().ok());
            copies.extend(
                lost.map(|id| StoredGeneration::lost(key.name(), id, "", Timestamp::UNIX_EPOCH)),
            );
            let current = status.current_generation.and_then(|id| id.parse().ok());
            let kms = key
                .spec()
                .ok()
                .and_then(|spec: EncryptionKeySpec| spec.kms());
            read.resources.insert(key.name().to_owned(), (current, kms));
        }
        copies.extend(secrets.iter().filter_map(|it| key_secret::read(it)));
        copies.sort_by_key(|copy| copy.rank(read.kms(&copy.key)));
        read.stored = copies.into_iter().map(|copy| (copy.id, copy)).collect();
        read.destructions = StoredGeneration::withdrawals(read.stored.values());
        read
    }

    pub fn exists(&self, key: &str) -> bool {
        self.resources.contains_key(key)
    }

    /// For a key with no current generation: a condition's reason, and the end of its message.
    pub fn why_not_current(&self, key: &str) -> (&'static str, &'static str) {
        if self.exists(key) {
            ("KeyNotReady", "is not ready: see its status")
        } else {
            ("KeyNotFound", "does not exist: create it")
        }
    }

    pub fn kms(&self, key: &str) -> Option<&KmsSpec> {
        self.resources.get(key)?.1.as_ref()
    }

    /// A generation is used only once it is both in a Secret and in the key's status, so that a
    /// crash between the two writes loses nothing and a later loss is noticed.
    pub fn current(&self, key: &str) -> Option<&StoredGeneration> {
        let stored = self.stored.get(self.resources.get(key)?.0.as_ref()?)?;
        (stored.key == key && stored.is_deterministic().is_some()).then_some(stored)
    }
}
