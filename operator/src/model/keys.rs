use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use topicveil_api::Workload;
use topicveil_backends::StoredGeneration;
use topicveil_crds::{EncryptionKeySpec, KeyStatus, KmsSpec, SubjectsStatus};
use topicveil_engine::GenerationId;
use topicveil_rules::KeyUse;

use crate::key_secret;
use crate::kubernetes::{Fields, Object};

/// The EncryptionKeys and the generations in Secrets, which outlive them.
#[derive(Default, PartialEq)]
pub struct Keys {
    /// Of each generation, the copy that counts. That of a lost one is its marker.
    pub stored: HashMap<GenerationId, StoredGeneration>,
    /// The copies that those outrank, until they are pruned.
    outranked: HashMap<GenerationId, Vec<StoredGeneration>>,
    /// Generations that some key's status lists, stored or not, with that key's name.
    pub recorded: HashMap<GenerationId, String>,
    pub destructions: usize,
    resources: BTreeMap<String, KeyResource>,
}

#[derive(PartialEq)]
struct KeyResource {
    /// The generation that its status tells writers to use.
    current: Option<GenerationId>,
    kms: Option<KmsSpec>,
    /// None if it cannot be read.
    spec: Option<EncryptionKeySpec>,
    subjects: Option<SubjectsStatus>,
    imported_store: Option<String>,
    rewrap_request: Option<String>,
}

impl Keys {
    pub(crate) fn read(keys: &[Arc<Object>], secrets: &[Arc<Object>]) -> Self {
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
            let spec: Option<EncryptionKeySpec> = key.spec().ok();
            let resource = KeyResource {
                current,
                kms: spec.as_ref().and_then(EncryptionKeySpec::kms),
                spec,
                subjects: status.subjects,
                imported_store: (key.annotation(key_secret::STORE_ANNOTATION)).map(String::from),
                rewrap_request: (key.annotation(key_secret::REWRAP_ANNOTATION)).map(String::from),
            };
            read.resources.insert(key.name().to_owned(), resource);
        }
        copies.extend(secrets.iter().filter_map(|it| key_secret::read(it)));
        copies.sort_by_key(|copy| copy.rank(read.kms(&copy.key)));
        for copy in copies {
            if let Some(lower) = read.stored.insert(copy.id, copy) {
                read.outranked.entry(lower.id).or_default().push(lower);
            }
        }
        read.destructions = StoredGeneration::withdrawals(read.stored.values());
        read
    }

    /// A generation's other copies. An import may outrank them and not open.
    pub fn outranked(&self, id: &GenerationId) -> &[StoredGeneration] {
        self.outranked.get(id).map_or(&[], Vec::as_slice)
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

    pub fn spec(&self, key: &str) -> Option<&EncryptionKeySpec> {
        self.resources.get(key)?.spec.as_ref()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.resources.keys().map(String::as_str)
    }

    pub fn subjects(&self, key: &str) -> Option<&SubjectsStatus> {
        self.resources.get(key)?.subjects.as_ref()
    }

    pub fn rewrap_request(&self, key: &str) -> Option<&str> {
        self.resources.get(key)?.rewrap_request.as_deref()
    }

    /// The store of people's secrets that the key has had, here or where it was exported.
    pub fn known_store(&self, key: &str) -> Option<&str> {
        let imported = self.resources.get(key)?.imported_store.as_deref();
        self.subjects(key).map(|it| it.store.as_str()).or(imported)
    }

    /// Whether the key's status lists the generation, and writers have moved on to a later one.
    pub fn is_retired(&self, key: &str, id: &GenerationId) -> bool {
        let (stored, current) = (self.stored.get(id), self.current(key));
        self.recorded.get(id).is_some_and(|it| it == key)
            && (stored.zip(current))
                .is_some_and(|(it, current)| !it.is_gone() && it.created < current.created)
    }

    /// Whether the key's `writers` let this workload use it in a rule.
    pub fn admits(&self, key: &str, workload: &Workload) -> bool {
        let (namespace, account) = (&workload.namespace, &workload.service_account);
        self.spec(key)
            .is_none_or(|it| it.admits(namespace, account))
    }

    /// Why nobody can use the key so, after the words "the EncryptionKey NAME".
    pub fn misuse(&self, key: &str, usage: KeyUse) -> Option<&'static str> {
        match self.spec(key) {
            Some(spec) => spec.misuse(usage, true),
            None => (self.exists(key) && usage != KeyUse::Encryption)
                .then_some("is not valid: see its status"),
        }
    }

    pub fn kms(&self, key: &str) -> Option<&KmsSpec> {
        self.resources.get(key)?.kms.as_ref()
    }

    /// A generation is used only once it is both in a Secret and in the key's status, so that a
    /// crash between the two writes loses nothing and a later loss is noticed.
    pub fn current(&self, key: &str) -> Option<&StoredGeneration> {
        let stored = self
            .stored
            .get(self.resources.get(key)?.current.as_ref()?)?;
        (stored.key == key && stored.is_deterministic().is_some()).then_some(stored)
    }
}
