//! Schemas and keys that have been fetched. Snapshots are immutable, so looking up takes no lock.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use topicveil_engine::{
    Engine, GenerationId, Lookup, Module, Need, ReaderKey, Schema, SchemaId, WriterKey,
};

use crate::{Connection, ControlError, Policy};

/// For each shelf. Past it the oldest entries go, and are fetched again if they are still in use.
const MAX_ENTRIES: usize = 4096;
/// Records that only look framed can name any number of schemas that do not exist.
const MAX_ABSENT_ENTRIES: usize = 256;
/// A registry's replicas may lag behind a registration.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(5);
/// How long a failed lookup is retried in the background.
const FAILURE_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub(super) struct Cache {
    pub schemas: HashMap<SchemaHome, Shelf<SchemaId, Arc<Schema>>>,
    pub writers: Shelf<String, Arc<WriterKey>>,
    pub generations: Shelf<GenerationId, KnownGeneration>,
    pub modules: Shelf<String, Arc<Module>>,
}

/// Where a schema ID has its meaning: one connection, while it names one registry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SchemaHome {
    pub connection: String,
    pub registry: Option<String>,
}

#[derive(Clone)]
pub(super) struct KnownGeneration {
    pub key: String,
    pub lease: Option<Lease>,
    pub is_destroyed: bool,
}

#[derive(Clone)]
pub(super) struct Lease {
    pub reader: Arc<ReaderKey>,
    pub renew_at: Instant,
    pub ends_at: Instant,
}

/// What came of asking: the thing, word that there is none, or a failure.
pub(super) type Answer<T> = Result<Option<T>, ControlError>;

pub(super) enum Fetched {
    Schema(SchemaHome, SchemaId, Answer<Arc<Schema>>),
    Writer(String, Answer<Arc<WriterKey>>),
    Module(String, Answer<Arc<Module>>),
    Generation(GenerationId, Answer<KnownGeneration>),
}

/// Absent things stand apart, so that a stream of them neither evicts nor copies the others.
#[derive(Clone)]
pub(super) struct Shelf<K, T> {
    found: Arc<HashMap<K, (T, Instant)>>,
    absent: Arc<HashMap<K, (Option<ControlError>, Instant)>>,
}

impl<K, T> Default for Shelf<K, T> {
    fn default() -> Self {
        Self {
            found: Arc::default(),
            absent: Arc::default(),
        }
    }
}

impl<K: Clone + Eq + Hash, T: Clone> Shelf<K, T> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Lookup<&T>
    where
        K: std::borrow::Borrow<Q>,
    {
        if let Some((thing, _)) = self.found.get(key) {
            return Lookup::Found(thing);
        }
        match self.absent.get(key) {
            Some((None, _)) => Lookup::Unknown,
            Some((Some(_), _)) => Lookup::Unavailable,
            None => Lookup::Missing,
        }
    }

    pub fn failure(&self, key: &K) -> Option<&ControlError> {
        self.absent.get(key)?.0.as_ref()
    }

    fn failed(&self) -> impl Iterator<Item = &K> {
        self.absent
            .iter()
            .filter(|(_, (failure, _))| failure.is_some())
            .map(|(key, _)| key)
    }

    fn things(&self) -> impl Iterator<Item = (&K, &T)> {
        self.found.iter().map(|(key, (thing, _))| (key, thing))
    }

    fn store(&mut self, key: &K, answer: &Answer<T>, now: Instant) {
        match answer {
            Ok(Some(thing)) => {
                Arc::make_mut(&mut self.absent).remove(key);
                insert(&mut self.found, MAX_ENTRIES, key, (thing.clone(), now));
            }
            Ok(None) => {
                self.keep(|other, _| other != key);
                insert(&mut self.absent, MAX_ABSENT_ENTRIES, key, (None, now));
            }
            // An outage takes away nothing that we already have.
            Err(_) if self.found.contains_key(key) => {}
            Err(error) => {
                let since = self.absent.get(key).map_or(now, |&(_, since)| since);
                insert(
                    &mut self.absent,
                    MAX_ABSENT_ENTRIES,
                    key,
                    (Some(error.clone()), since),
                );
            }
        }
    }

    pub fn keep(&mut self, wanted: impl Fn(&K, &T) -> bool) {
        if !self.things().all(|(key, thing)| wanted(key, thing)) {
            Arc::make_mut(&mut self.found).retain(|key, (thing, _)| wanted(key, thing));
        }
    }

    fn forget_old_absences(&mut self, now: Instant) {
        if !self.absent.is_empty() {
            Arc::make_mut(&mut self.absent).retain(|_, (failure, since)| {
                now < *since
                    + if failure.is_some() {
                        FAILURE_LIFETIME
                    } else {
                        UNKNOWN_LIFETIME
                    }
            });
        }
    }
}

fn insert<K: Clone + Eq + Hash, V: Clone>(
    map: &mut Arc<HashMap<K, (V, Instant)>>,
    limit: usize,
    key: &K,
    entry: (V, Instant),
) {
    let map = Arc::make_mut(map);
    if map.len() >= limit
        && let Some(oldest) = map
            .iter()
            .min_by_key(|(_, (_, since))| *since)
            .map(|(key, _)| key.clone())
    {
        map.remove(&oldest);
    }
    map.insert(key.clone(), entry);
}

impl Cache {
    pub fn store(&mut self, fetched: &Fetched, now: Instant) {
        match fetched {
            Fetched::Schema(source, id, answer) => self
                .schemas
                .entry(source.clone())
                .or_default()
                .store(id, answer, now),
            Fetched::Writer(name, answer) => self.writers.store(name, answer, now),
            Fetched::Module(sha256, answer) => self.modules.store(sha256, answer, now),
            Fetched::Generation(id, answer) => self.generations.store(id, answer, now),
        }
    }

    /// Drops what has run out, and the keys that the policy no longer allows.
    pub fn expire(&mut self, policy: &Policy, now: Instant) {
        self.schemas.retain(|source, _| {
            let moved =
                |it: &Connection| it.name == source.connection && it.registry != source.registry;
            !policy.connections.iter().any(moved)
        });
        self.schemas
            .values_mut()
            .for_each(|shelf| shelf.forget_old_absences(now));
        self.writers.forget_old_absences(now);
        self.modules.forget_old_absences(now);
        self.generations.forget_old_absences(now);
        self.generations.keep(|_, known| {
            known
                .lease
                .as_ref()
                .is_none_or(|lease| now < lease.ends_at && policy.grants_key(&known.key))
        });
    }

    /// Writing on with a key that the operator has withdrawn could make data that nobody can open.
    pub fn drop_withdrawn_keys(&mut self, before: &Policy, after: &Policy) {
        if before.destructions != after.destructions {
            self.writers
                .keep(|name, writer| after.keys.get(name) == Some(&writer.generation()));
            self.generations
                .keep(|id, _| after.keys.values().any(|current| current == id));
        }
        self.writers
            .keep(|name, _| after.keys.contains_key(name) || !before.keys.contains_key(name));
    }

    /// What to fetch in the background: failures, keys not yet held, and keys due for renewal.
    pub fn wanted(
        &self,
        policy: &Policy,
        engine: &Engine,
        now: Instant,
    ) -> Vec<(SchemaHome, Need)> {
        let mut keys: Vec<Need> = self
            .writers
            .failed()
            .cloned()
            .map(Need::WriterKey)
            .collect();
        keys.extend(self.generations.failed().copied().map(Need::Generation));
        for (name, writer) in self.writers.things() {
            if writer.is_worn()
                || policy
                    .keys
                    .get(name)
                    .is_some_and(|current| *current != writer.generation())
            {
                keys.push(Need::WriterKey(name.clone()));
            }
        }
        for (id, known) in self.generations.things() {
            if known
                .lease
                .as_ref()
                .is_some_and(|lease| now >= lease.renew_at)
            {
                keys.push(Need::Generation(*id));
            }
        }
        let lacking = engine
            .modules()
            .filter(|it| !matches!(self.modules.get(*it), Lookup::Found(_)));
        keys.extend(lacking.map(|sha256| Need::Module(sha256.into())));
        let writes_with = engine.encryption_keys();
        // Fetched ahead of need, these let the workload carry on if the operator then goes away.
        for (name, id) in &policy.keys {
            if writes_with.contains(name) && matches!(self.writers.get(name), Lookup::Missing) {
                keys.push(Need::WriterKey(name.clone()));
            }
            let lacks_reader = |known: &KnownGeneration| {
                known.lease.is_none() && !known.is_destroyed && policy.grants_key(name)
            };
            match self.generations.get(id) {
                Lookup::Found(known) if !lacks_reader(known) => {}
                Lookup::Found(_) | Lookup::Missing => keys.push(Need::Generation(*id)),
                Lookup::Unknown | Lookup::Unavailable => {}
            }
        }
        let schemas = self.schemas.iter().flat_map(|(source, shelf)| {
            shelf.failed().map(|id| (source.clone(), Need::Schema(*id)))
        });
        keys.into_iter()
            .map(|need| (SchemaHome::default(), need))
            .chain(schemas)
            .collect()
    }
}
