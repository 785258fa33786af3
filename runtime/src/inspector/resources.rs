//! How a [`TopicPolicy`] answers the engine, and notes what it had no answer for.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use jiff::Timestamp;
use topicveil_engine::{
    Access, ConditionContext, GenerationId, Lookup, Module, Need, Outcome, PseudonymKey, Record,
    Resources, Schema, SchemaId, SecretRef, SubjectAccess, SubjectDigest, SubjectWriter, WriterKey,
};
use topicveil_rules::{Framing, Part};

use super::cache::{Cache, SubjectCache};
use super::numbers::Prefix;
use super::request::{Found, KnownGeneration, Request, SchemaScope};
use super::topic::TopicPolicy;
use crate::lock;

/// More than this are left for the next run.
const MAX_MISSES: usize = 8192;

/// What runs have lacked. The prefix is there if only keys and values that may be numbers did.
#[derive(Default)]
pub(super) struct Misses(Mutex<HashMap<Request, Option<Prefix>>>);

impl Clone for Misses {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Misses {
    fn add(&self, request: Request, prefix: Option<Prefix>) {
        let mut all = lock(&self.0);
        let has_room = all.len() < MAX_MISSES;
        match all.get_mut(&request) {
            Some(earlier) => *earlier = earlier.and(prefix),
            None if has_room => drop(all.insert(request, prefix)),
            None => {}
        }
    }

    pub fn take(&self) -> HashMap<Request, Option<Prefix>> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// The cached schemas of a topic's keys, and of its values.
#[derive(Clone)]
pub(super) struct TopicSchemas([(Arc<SchemaScope>, Option<Arc<SubjectCache>>); 2]);

impl TopicSchemas {
    pub fn new(
        connection: &str,
        registry: Option<&str>,
        framing: Framing,
        topic: Option<&str>,
        cache: &Cache,
    ) -> Self {
        let scope = |part: &str| SchemaScope {
            connection: connection.into(),
            registry: registry.map(Into::into),
            framing,
            subject: topic.map(|topic| [topic, part].concat()),
        };
        let parts = ["-key", "-value"];
        let mut subjects = Self(parts.map(|part| (Arc::new(scope(part)), None)));
        subjects.read(cache);
        subjects
    }

    pub fn read(&mut self, cache: &Cache) {
        for (scope, subject) in &mut self.0 {
            *subject = cache.subject(scope).cloned();
        }
    }

    fn of(&self, part: Part) -> &(Arc<SchemaScope>, Option<Arc<SubjectCache>>) {
        match part {
            Part::Key => &self.0[0],
            _ => &self.0[1],
        }
    }

    pub fn request(&self, part: Part, id: &SchemaId) -> Request {
        Request::Schema(self.of(part).0.clone(), *id)
    }
}

fn and_then<T, U>(lookup: Lookup<T>, found: impl FnOnce(T) -> Lookup<U>) -> Lookup<U> {
    match lookup {
        Lookup::Found(value) => found(value),
        Lookup::Unknown => Lookup::Unknown,
        Lookup::Missing => Lookup::Missing,
        Lookup::Unavailable => Lookup::Unavailable,
    }
}

/// What the cache has, or else what the batch was told, or else the cache's record of a failure.
#[inline]
fn either<T>(cached: Lookup<T>, pinned: impl FnOnce() -> Lookup<T>) -> Lookup<T> {
    match cached {
        Lookup::Found(_) => cached,
        _ => match pinned() {
            Lookup::Missing => cached,
            pinned => pinned,
        },
    }
}

fn shared<T>(lookup: Lookup<&Arc<T>>) -> Lookup<&T> {
    and_then(lookup, |value| Lookup::Found(&**value))
}

impl TopicPolicy {
    fn find_schema(&self, part: Part, id: &SchemaId) -> Lookup<&Schema> {
        if let Some(schema) = &self.own_schema {
            return Lookup::Found(schema);
        }
        let subject = self.subjects.of(part).1.as_ref();
        let cached = subject.map_or(Lookup::Missing, |it| it.schemas.get(id));
        let request = || self.subjects.request(part, id);
        shared(either(cached, || self.pins.get(request, Found::schema)))
    }

    fn find_writer(&self, name: &str) -> Lookup<&WriterKey> {
        let request = || Request::WriterKey(name.into());
        let pinned = || self.pins.get(request, Found::writer);
        shared(either(self.cache.writers.get(name), pinned))
    }

    fn find_module(&self, sha256: &str) -> Lookup<&Module> {
        let request = || Request::Module(sha256.into());
        let pinned = || self.pins.get(request, Found::module);
        shared(either(self.cache.modules.get(sha256), pinned))
    }

    fn find_pseudonyms(&self, name: &str, writes: bool) -> Lookup<&PseudonymKey> {
        let request = || Request::for_pseudonyms(name, writes);
        let pinned = || self.pins.get(request, Found::pseudonyms);
        let cached = self.cache.pseudonyms[usize::from(writes)].get(name);
        shared(either(cached, pinned))
    }

    /// The name of the key that has this generation, if that has been looked up.
    pub fn key_of(&self, id: &GenerationId) -> Option<&str> {
        let request = || Request::Generation(*id);
        let pinned = || self.pins.get(request, Found::generation);
        match either(self.cache.generations.get(id), pinned) {
            Lookup::Found(known) => Some(&known.key),
            _ => None,
        }
    }

    /// None if the key is not granted.
    pub(super) fn any_field_of(&self, key: &str) -> Option<bool> {
        let grants = self.grants.iter().filter(|it| it.names_key(key));
        grants.map(|grant| grant.any_field).max()
    }

    fn find_generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        match self.find_granted_generation(id) {
            Lookup::Unknown | Lookup::Found(Access::Known) if self.only_subject.is_some() => {
                Lookup::Found(Access::BySubject)
            }
            found => found,
        }
    }

    fn find_granted_generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        let cached = and_then(self.cache.generations.get(id), |it| self.access(it));
        if !matches!(cached, Lookup::Found(_)) && self.cache.is_unknown_generation(id) {
            return Lookup::Unknown;
        }
        either(cached, || {
            let pinned = self
                .pins
                .get(|| Request::Generation(*id), Found::generation);
            and_then(pinned, |it| self.access(it))
        })
    }

    fn access<'a>(&self, known: &'a KnownGeneration) -> Lookup<Access<'a>> {
        match (self.any_field_of(&known.key), &known.lease) {
            (None, _) => Lookup::Found(Access::Known),
            _ if known.is_destroyed => Lookup::Found(Access::Destroyed),
            (Some(any_field), Some(lease)) => Lookup::Found(Access::Granted {
                key: &lease.reader,
                any_field,
            }),
            (Some(_), None) => Lookup::Missing,
        }
    }

    pub(super) fn lacks(&self, request: &Request) -> bool {
        match request {
            Request::Schema(scope, id) => {
                let is_key = Arc::ptr_eq(scope, &self.subjects.of(Part::Key).0);
                let part = if is_key { Part::Key } else { Part::Value };
                matches!(self.find_schema(part, id), Lookup::Missing)
            }
            Request::WriterKey(name) => matches!(self.find_writer(name), Lookup::Missing),
            Request::Generation(id) => matches!(self.find_generation(id), Lookup::Missing),
            Request::Module(sha256) => matches!(self.find_module(sha256), Lookup::Missing),
            Request::PseudonymKey(name) | Request::PseudonymMarker(name) => {
                let writes = matches!(request, Request::PseudonymKey(_));
                matches!(self.find_pseudonyms(name, writes), Lookup::Missing)
            }
        }
    }

    fn noting<T>(&self, lookup: Lookup<T>, request: impl FnOnce() -> Request) -> Lookup<T> {
        if let Lookup::Missing = lookup {
            self.misses.add(request(), None);
        }
        lookup
    }

    /// Runs the engine on one record. If that lacks something, notes all that the record lacks.
    pub(super) fn run<T>(
        &self,
        mode: LookupMode,
        record: &Record,
        outcome: &mut Outcome,
        mut step: impl FnMut(&dyn Resources, &mut Outcome) -> Result<T, Need>,
    ) -> Result<T, Need> {
        let mut view = RecordView::new(self, mode, record);
        let mut result = step(&view, outcome);
        if let Err(Need::Schema(_)) = result {
            // A number may have come out of an envelope.
            let parts = [
                outcome.key().or(record.key),
                outcome.value().or(record.value),
            ];
            let prefixes = parts.map(Prefix::of_bytes);
            if std::mem::replace(&mut view.prefixes, prefixes) != prefixes {
                view.misses.get_mut().clear();
                result = step(&view, outcome);
            }
        }
        if let Err(need) = &result {
            // The engine stops at the first, and one record can hold thousands of envelopes.
            let may_lack_more = match need {
                Need::Generation(_) => !view.misses.get_mut().is_empty(),
                Need::SubjectWriter(_) | Need::SubjectSecret(_) => true,
                _ => false,
            };
            if may_lack_more {
                view.is_gathering = true;
                drop(step(&view, outcome));
            }
            view.hand_in_misses();
        }
        result
    }

    /// For a step that must not be repeated.
    pub(super) fn run_once<T>(
        &self,
        mode: LookupMode,
        record: &Record,
        step: impl FnOnce(&dyn Resources) -> Result<T, Need>,
    ) -> Result<T, Need> {
        let view = RecordView::new(self, mode, record);
        let result = step(&view);
        if result.is_err() {
            view.hand_in_misses();
        }
        result
    }
}

/// For a condition, or whatever else is run beside the rules.
impl Resources for TopicPolicy {
    fn framing(&self) -> Framing {
        self.framing
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        let request = || self.subjects.request(Part::Value, id);
        self.noting(self.find_schema(Part::Value, id), request)
    }

    fn key_schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        let request = || self.subjects.request(Part::Key, id);
        self.noting(self.find_schema(Part::Key, id), request)
    }

    fn writer_key(&self, name: &str) -> Lookup<&WriterKey> {
        self.noting(self.find_writer(name), || Request::WriterKey(name.into()))
    }

    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        self.noting(self.find_generation(id), || Request::Generation(*id))
    }

    fn module(&self, sha256: &str) -> Lookup<&Module> {
        self.noting(self.find_module(sha256), || Request::Module(sha256.into()))
    }

    fn subject_writer(&self, key: &str, subject: &SubjectDigest) -> Lookup<Option<SubjectWriter>> {
        self.find_subject_writer(key, subject, None)
    }

    fn subject_secret(&self, secret: &SecretRef) -> Lookup<SubjectAccess> {
        self.find_subject_secret(secret)
    }

    fn pseudonym_key(&self, name: &str, writes: bool) -> Lookup<&PseudonymKey> {
        let request = || Request::for_pseudonyms(name, writes);
        self.noting(self.find_pseudonyms(name, writes), request)
    }

    fn decrypts(&self) -> bool {
        self.grants.iter().any(|grant| !grant.keys.is_empty()) || self.only_subject.is_some()
    }

    fn masks_ungranted(&self) -> bool {
        self.masks_ungranted
    }

    fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    fn circumstances(&self) -> &ConditionContext {
        self.context.get_or_init(|| {
            let roles: Vec<&str> = self
                .grants
                .iter()
                .flat_map(|it| &it.roles)
                .map(String::as_str)
                .collect();
            let purpose = self
                .grants
                .iter()
                .find_map(|grant| grant.purpose.as_deref());
            ConditionContext::new(
                self.name.as_deref(),
                self.policy.actor.as_ref(),
                &roles,
                purpose.unwrap_or(""),
            )
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LookupMode {
    Traffic,
    /// Shows the engine an outage as something still to be looked up, so it never goes on without.
    WaitsForOutages,
    /// As `Traffic`, for a record that was written at this time.
    Stored(Timestamp),
}

/// A topic's resources, for one record.
struct RecordView<'a> {
    topic: &'a TopicPolicy,
    mode: LookupMode,
    /// Shows the engine missing keys as not to be had, so that it goes on to name more. The result is void.
    is_gathering: bool,
    /// Of the key and of the value.
    prefixes: [Option<Prefix>; 2],
    misses: RefCell<Vec<(Request, Option<Prefix>)>>,
    /// A record's envelopes mostly share one, and each is asked about twice.
    last_generation: Cell<Option<(GenerationId, Access<'a>)>>,
}

impl<'a> RecordView<'a> {
    fn new(topic: &'a TopicPolicy, mode: LookupMode, record: &Record) -> Self {
        Self {
            topic,
            mode,
            is_gathering: false,
            prefixes: [record.key, record.value].map(Prefix::of_bytes),
            misses: RefCell::default(),
            last_generation: Cell::default(),
        }
    }

    fn hand_in_misses(self) {
        for (request, prefix) in self.misses.into_inner() {
            self.topic.misses.add(request, prefix);
        }
    }

    fn answer<T>(
        &self,
        lookup: Lookup<T>,
        miss: impl FnOnce() -> (Request, Option<Prefix>),
    ) -> Lookup<T> {
        match lookup {
            Lookup::Missing => self.misses.borrow_mut().push(miss()),
            Lookup::Unavailable if self.mode == LookupMode::WaitsForOutages => {
                return Lookup::Missing;
            }
            _ => {}
        }
        lookup
    }

    fn schema_of(&self, part: Part, prefix: Option<Prefix>, id: &SchemaId) -> Lookup<&Schema> {
        let TopicPolicy {
            subjects, cache, ..
        } = self.topic;
        let lookup = self.topic.find_schema(part, id);
        if let Lookup::Found(_) = lookup {
            return lookup;
        }
        let prefix =
            prefix.filter(|&it| Some(it) == Prefix::of_id(id) && cache.known_ids.are_far_from(it));
        match (prefix, &subjects.of(part).1) {
            (Some(prefix), Some(subject)) if subject.numbers.include(prefix) => Lookup::Unknown,
            _ => self.answer(lookup, || (subjects.request(part, id), prefix)),
        }
    }
}

impl Resources for RecordView<'_> {
    fn framing(&self) -> Framing {
        self.topic.framing
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        self.schema_of(Part::Value, self.prefixes[1], id)
    }

    fn key_schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        self.schema_of(Part::Key, self.prefixes[0], id)
    }

    fn writer_key(&self, name: &str) -> Lookup<&WriterKey> {
        let miss = || (Request::WriterKey(name.into()), None);
        self.answer(self.topic.find_writer(name), miss)
    }

    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        if let Some((_, access)) = self.last_generation.get().filter(|it| it.0 == *id) {
            return Lookup::Found(access);
        }
        let miss = || (Request::Generation(*id), None);
        match self.answer(self.topic.find_generation(id), miss) {
            Lookup::Found(access) => {
                self.last_generation.set(Some((*id, access)));
                Lookup::Found(access)
            }
            Lookup::Missing if self.is_gathering => Lookup::Unknown,
            other => other,
        }
    }

    fn module(&self, sha256: &str) -> Lookup<&Module> {
        let miss = || (Request::Module(sha256.into()), None);
        self.answer(self.topic.find_module(sha256), miss)
    }

    fn subject_writer(&self, key: &str, subject: &SubjectDigest) -> Lookup<Option<SubjectWriter>> {
        let written = match self.mode {
            LookupMode::Stored(written) => Some(written),
            _ => None,
        };
        match self.topic.find_subject_writer(key, subject, written) {
            Lookup::Missing if self.is_gathering => Lookup::Found(None),
            other => other,
        }
    }

    fn erasure_marker(&self, key: &str, subject: &SubjectDigest) -> Option<SecretRef> {
        self.topic.find_erasure_marker(key, subject)
    }

    fn subject_secret(&self, secret: &SecretRef) -> Lookup<SubjectAccess> {
        match self.topic.find_subject_secret(secret) {
            Lookup::Missing if self.is_gathering => Lookup::Found(SubjectAccess::Known),
            other => other,
        }
    }

    fn pseudonym_key(&self, name: &str, writes: bool) -> Lookup<&PseudonymKey> {
        let miss = || (Request::for_pseudonyms(name, writes), None);
        self.answer(self.topic.find_pseudonyms(name, writes), miss)
    }

    fn decrypts(&self) -> bool {
        self.topic.decrypts()
    }

    fn masks_ungranted(&self) -> bool {
        self.topic.masks_ungranted
    }

    fn is_compacted(&self) -> bool {
        self.topic.is_compacted
    }

    fn circumstances(&self) -> &ConditionContext {
        self.topic.circumstances()
    }
}
