//! Schemas and keys that have been looked up. A batch reads a snapshot, and so takes no lock.
//!
//! That a schema does not exist is never kept here: it may exist by the time of the next batch.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use topicveil_api::{Connection, ControlError, Policy};
use topicveil_engine::{
    Engine, GenerationId, Lookup, Module, PseudonymKey, Schema, SchemaId, WriterKey,
};

use super::numbers::{DeniedIds, KnownIdRanges};
use super::people::HeldKeys;
use super::request::{Answer, Found, KnownGeneration, Request, SchemaScope};

/// For each section. Past it the oldest entries go, and are looked up again if they are in use.
const MAX_ENTRIES: usize = 4096;
const MAX_SUBJECTS: usize = 16_384;
/// Records that only look framed can name any number of schemas.
const MAX_FAILURES: usize = 256;
/// How long a failed lookup is retried in the background.
const FAILURE_LIFETIME: Duration = Duration::from_secs(300);
/// A generation's ID is random and is stored before it is used, so an unknown one comes to exist
/// only by an import.
const UNKNOWN_GENERATION_LIFETIME: Duration = Duration::from_secs(5);

type SubjectCaches = HashMap<Arc<SchemaScope>, (Arc<SubjectCache>, Instant)>;

#[derive(Clone, Default)]
pub(super) struct Cache {
    subjects: Arc<SubjectCaches>,
    pub known_ids: Arc<KnownIdRanges>,
    pub writers: CacheSection<String, Arc<WriterKey>>,
    /// Keys that a workload which only reads would be refused for ever. They are asked for again
    /// when the policy changes or a record needs them.
    pub refused_writers: BTreeSet<String>,
    pub generations: CacheSection<GenerationId, KnownGeneration>,
    /// Each question about one costs the operator a call to the API server.
    unknown_generations: Arc<HashMap<GenerationId, ((), Instant)>>,
    pub modules: CacheSection<String, Arc<Module>>,
    /// Those that only recognise, and those that write.
    pub pseudonyms: [CacheSection<String, Arc<PseudonymKey>>; 2],
    /// By EncryptionKey. No snapshot: each changes under the batches that read it.
    pub people: Arc<HashMap<String, Arc<HeldKeys>>>,
}

#[derive(Clone, Default)]
pub(super) struct SubjectCache {
    pub schemas: CacheSection<SchemaId, Arc<Schema>>,
    pub numbers: DeniedIds,
}

/// Failures stand apart, so that a stream of them neither evicts nor copies the rest.
#[derive(Clone)]
pub(super) struct CacheSection<K, T> {
    found: Arc<HashMap<K, (T, Instant)>>,
    failed: Arc<HashMap<K, (ControlError, Instant)>>,
}

impl<K, T> Default for CacheSection<K, T> {
    fn default() -> Self {
        Self {
            found: Arc::default(),
            failed: Arc::default(),
        }
    }
}

impl<K: Clone + Eq + Hash, T: Clone> CacheSection<K, T> {
    #[inline]
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Lookup<&T>
    where
        K: Borrow<Q>,
    {
        match self.found.get(key) {
            Some((value, _)) => Lookup::Found(value),
            None if self.failed.contains_key(key) => Lookup::Unavailable,
            None => Lookup::Missing,
        }
    }

    fn failure(&self, key: &K) -> Option<&ControlError> {
        self.failed.get(key).map(|(error, _)| error)
    }

    fn entries(&self) -> impl Iterator<Item = (&K, &T)> {
        self.found.iter().map(|(key, (value, _))| (key, value))
    }

    fn store(&mut self, key: &K, answer: Result<Option<&T>, &ControlError>, now: Instant) {
        match answer {
            Ok(value) => {
                remove(&mut self.failed, key);
                remove(&mut self.found, key);
                if let Some(value) = value {
                    with_room(&mut self.found, MAX_ENTRIES)
                        .insert(key.clone(), (value.clone(), now));
                }
            }
            // An outage takes away nothing that we already have.
            Err(_) if self.found.contains_key(key) => {}
            Err(error) => {
                let since = remove(&mut self.failed, key).map_or(now, |(_, since)| since);
                with_room(&mut self.failed, MAX_FAILURES)
                    .insert(key.clone(), (error.clone(), since));
            }
        }
    }

    pub fn keep(&mut self, wanted: impl Fn(&K, &T) -> bool) {
        if !self.entries().all(|(key, value)| wanted(key, value)) {
            Arc::make_mut(&mut self.found).retain(|key, (value, _)| wanted(key, value));
        }
    }

    fn forget_old_failures(&mut self, now: Instant) {
        if !self.failed.is_empty() {
            Arc::make_mut(&mut self.failed).retain(|_, (_, since)| now < *since + FAILURE_LIFETIME);
        }
    }
}

fn remove<K: Clone + Eq + Hash, V: Clone>(map: &mut Arc<HashMap<K, V>>, key: &K) -> Option<V> {
    map.get(key)?;
    Arc::make_mut(map).remove(key)
}

/// A full map loses its oldest eighth at once, so that a stream of new entries costs little each.
fn with_room<K: Clone + Eq + Hash, V: Clone>(
    map: &mut Arc<HashMap<K, (V, Instant)>>,
    limit: usize,
) -> &mut HashMap<K, (V, Instant)> {
    let map = Arc::make_mut(map);
    if map.len() >= limit {
        let mut ages: Vec<_> = map.values().map(|(_, since)| *since).collect();
        let last_to_go = *ages.select_nth_unstable(limit / 8).1;
        map.retain(|_, (_, since)| *since > last_to_go);
    }
    map
}

impl Cache {
    pub fn subject(&self, scope: &SchemaScope) -> Option<&Arc<SubjectCache>> {
        self.subjects.get(scope).map(|(subject, _)| subject)
    }

    pub fn subject_mut(&mut self, scope: &Arc<SchemaScope>, now: Instant) -> &mut SubjectCache {
        let entry = with_room(&mut self.subjects, MAX_SUBJECTS).entry(scope.clone());
        Arc::make_mut(&mut entry.or_insert_with(|| (Arc::default(), now)).0)
    }

    pub fn store(&mut self, request: &Request, answer: &Answer, now: Instant) {
        let answer = answer.as_ref().map(Option::as_ref);
        match request {
            Request::Schema(scope, id) => {
                let answer = answer.map(|it| it.and_then(Found::schema));
                if let Ok(Some(_)) = answer {
                    Arc::make_mut(&mut self.known_ids).add(id);
                }
                let has_failed = self.failure(request).is_some();
                if has_failed || !matches!(answer, Ok(None)) {
                    self.subject_mut(scope, now).schemas.store(id, answer, now);
                }
            }
            Request::WriterKey(name) => {
                let answer = answer.map(|it| it.and_then(Found::writer));
                self.writers.store(name, answer, now);
                match self.writers.failure(name) {
                    Some(ControlError::Refused(_)) => self.refused_writers.insert(name.clone()),
                    _ => self.refused_writers.remove(name),
                };
            }
            Request::PseudonymKey(name) | Request::PseudonymMarker(name) => {
                let answer = answer.map(|it| it.and_then(Found::pseudonyms));
                let writes = matches!(request, Request::PseudonymKey(_));
                self.pseudonyms[usize::from(writes)].store(name, answer, now);
            }
            Request::Module(sha256) => {
                let answer = answer.map(|it| it.and_then(Found::module));
                self.modules.store(sha256, answer, now);
            }
            Request::Generation(id) => {
                let answer = answer.map(|it| it.and_then(Found::generation));
                self.generations.store(id, answer, now);
                if let Ok(None) = answer {
                    with_room(&mut self.unknown_generations, MAX_ENTRIES).insert(*id, ((), now));
                }
            }
        }
    }

    pub fn is_unknown_generation(&self, id: &GenerationId) -> bool {
        self.unknown_generations.contains_key(id)
    }

    pub fn failure(&self, request: &Request) -> Option<&ControlError> {
        match request {
            Request::Schema(scope, id) => self.subject(scope)?.schemas.failure(id),
            Request::WriterKey(name) => self.writers.failure(name),
            Request::Generation(id) => self.generations.failure(id),
            Request::Module(sha256) => self.modules.failure(sha256),
            Request::PseudonymMarker(name) => self.pseudonyms[0].failure(name),
            Request::PseudonymKey(name) => self.pseudonyms[1].failure(name),
        }
    }

    /// Drops what has run out, and the keys that the policy no longer allows.
    pub fn expire(&mut self, policy: &Policy, now: Instant) {
        let has_moved = |scope: &SchemaScope| {
            let moved = |it: &Connection| {
                it.name == scope.connection
                    && (&it.registry, it.framing) != (&scope.registry, scope.framing)
            };
            policy.connections.iter().any(moved)
        };
        let is_due = |it: &SubjectCache| !it.schemas.failed.is_empty() || it.numbers.has_old(now);
        let mut subjects = self.subjects.iter();
        if subjects.any(|(scope, (subject, _))| has_moved(scope) || is_due(subject)) {
            Arc::make_mut(&mut self.subjects).retain(|scope, (subject, _)| {
                if is_due(subject) {
                    let subject = Arc::make_mut(subject);
                    subject.schemas.forget_old_failures(now);
                    subject.numbers.forget_old(now);
                }
                !has_moved(scope)
            });
        }
        self.writers.forget_old_failures(now);
        self.modules.forget_old_failures(now);
        (self.pseudonyms.iter_mut()).for_each(|it| it.forget_old_failures(now));
        self.generations.forget_old_failures(now);
        if !self.unknown_generations.is_empty() {
            Arc::make_mut(&mut self.unknown_generations)
                .retain(|_, (_, since)| now < *since + UNKNOWN_GENERATION_LIFETIME);
        }
        self.generations.keep(|_, known| known.holds(policy, now));
    }

    /// Writing on with a key that the operator has withdrawn could make data that nobody can open.
    pub fn drop_withdrawn_keys(&mut self, before: &Policy, after: &Policy) {
        self.refused_writers.clear();
        if before.destructions != after.destructions {
            self.writers
                .keep(|name, writer| after.keys.get(name) == Some(&writer.generation()));
            self.generations
                .keep(|id, _| after.keys.values().any(|current| current == id));
        }
        let is_withdrawn =
            |name: &str| !after.keys.contains_key(name) && before.keys.contains_key(name);
        self.writers.keep(|name, _| !is_withdrawn(name));
        for section in &mut self.pseudonyms {
            section.failed = Arc::default();
            section.keep(|name, key| match after.keys.get(name) {
                Some(&current) => key.generation() == Some(current),
                None => !is_withdrawn(name),
            });
        }
        for (name, held) in self.people.iter() {
            let has_lost_grant = before.grants_key(name) && !after.grants_key(name);
            held.withdraw(is_withdrawn(name), has_lost_grant);
        }
    }

    /// A workload that only reads is refused the keys that write, and does not go on asking.
    fn wanted_pseudonym_keys(&self, policy: &Policy, engine: &Engine) -> Vec<Request> {
        let mut wanted = Vec::new();
        for (section, writes) in self.pseudonyms.iter().zip([false, true]) {
            for name in engine.pseudonym_keys() {
                let is_due = match section.failed.get(name) {
                    Some((failure, _)) => !matches!(failure, ControlError::Refused(_)),
                    None => policy.keys.contains_key(name) && !section.found.contains_key(name),
                };
                wanted.extend(is_due.then(|| Request::for_pseudonyms(name, writes)));
            }
        }
        wanted
    }

    /// Keys and modules to look up in the background: those that failed, are not yet held, or are
    /// due for renewal.
    pub fn wanted_keys(&self, policy: &Policy, engine: &Engine, now: Instant) -> Vec<Request> {
        let failed_writers = self.writers.failed.keys().cloned();
        let mut keys: Vec<_> = failed_writers.map(Request::WriterKey).collect();
        let failed_generations = self.generations.failed.keys().copied();
        keys.extend(failed_generations.map(Request::Generation));
        for (name, writer) in self.writers.entries() {
            if writer.is_worn()
                || policy
                    .keys
                    .get(name)
                    .is_some_and(|current| *current != writer.generation())
            {
                keys.push(Request::WriterKey(name.clone()));
            }
        }
        for (id, known) in self.generations.entries() {
            if known
                .lease
                .as_ref()
                .is_some_and(|lease| now >= lease.renew_at)
            {
                keys.push(Request::Generation(*id));
            }
        }
        let lacking = engine
            .modules()
            .filter(|it| !matches!(self.modules.get(*it), Lookup::Found(_)));
        keys.extend(lacking.map(|sha256| Request::Module(sha256.into())));
        keys.extend(self.wanted_pseudonym_keys(policy, engine));
        let keys_in_rules = engine.encryption_keys();
        let writes_with = |name: &String| {
            let grants = policy.grants.iter();
            let of_streams = grants.filter(|it| !it.streams_applications.is_empty());
            let mut streams_keys = of_streams.flat_map(|it| it.outright_keys());
            keys_in_rules.contains(name) || streams_keys.any(|it| it == name)
        };
        // Looked up in advance, these let the workload carry on if the operator then goes away.
        for (name, id) in &policy.keys {
            if writes_with(name) && matches!(self.writers.get(name), Lookup::Missing) {
                keys.push(Request::WriterKey(name.clone()));
            }
            let lacks_reader = |known: &KnownGeneration| {
                known.lease.is_none() && !known.is_destroyed && policy.grants_key(name)
            };
            match self.generations.get(id) {
                Lookup::Found(known) if !lacks_reader(known) => {}
                Lookup::Found(_) | Lookup::Missing => keys.push(Request::Generation(*id)),
                Lookup::Unknown | Lookup::Unavailable => {}
            }
        }
        keys.retain(
            |it| !matches!(it, Request::WriterKey(name) if self.refused_writers.contains(name)),
        );
        keys
    }

    pub fn failed_schemas(&self) -> Vec<Request> {
        let failed = self.subjects.iter().flat_map(|(scope, (subject, _))| {
            let ids = subject.schemas.failed.keys();
            ids.map(|id| Request::Schema(scope.clone(), *id))
        });
        failed.collect()
    }
}
