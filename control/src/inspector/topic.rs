use std::sync::{Arc, OnceLock};

use topicveil_crds::{Framing, Ungranted, topics_match};
use topicveil_engine::{
    Access, Circumstances, GenerationId, Leaf, Lookup, Module, Need, Outcome, Record, Resources,
    Schema, SchemaId, TopicRules, WriterKey,
};

use super::Inspector;
use super::cache::{Cache, SchemaHome, Shelf};
use super::rules::Rules;
use crate::{AuditKind, ControlError, Counts, Policy, PolicyGrant};

/// One topic's rules, grants, schemas and keys at one moment. Take one for each request.
///
/// Inspecting never waits. When it returns a [`Need`], call [`Topic::resolve`] and, if that
/// succeeds, inspect the same record again.
#[derive(Clone)]
pub struct Topic {
    inspector: Arc<Inspector>,
    rules: TopicRules,
    name: Option<String>,
    policy: Arc<Policy>,
    grants: Vec<PolicyGrant>,
    is_denied: bool,
    masks_ungranted: bool,
    circumstances: OnceLock<Circumstances>,
    /// Takes the place of every schema ID.
    own_schema: Option<Arc<Schema>>,
    /// Why traffic must wait: rules that cover it could not be read.
    produce_hold: Option<String>,
    fetch_hold: Option<String>,
    framing: Framing,
    home: SchemaHome,
    cache: Arc<Cache>,
    schemas: Shelf<SchemaId, Arc<Schema>>,
}

impl Topic {
    pub(super) fn new(
        inspector: Arc<Inspector>,
        rules: &Rules,
        connection: &str,
        topic: Option<&str>,
    ) -> Self {
        let settings = rules.connections.iter().find(|it| it.name == connection);
        let home = SchemaHome {
            connection: connection.into(),
            registry: settings.and_then(|it| it.registry.clone()),
        };
        let unread = || rules.unread.iter().filter(|unread| unread.covers(topic));
        let covers = |grant: &&PolicyGrant| topic.is_none_or(|topic| grant.covers_topic(topic));
        let cache = inspector.cache.load_full();
        let grants: Vec<_> = rules.policy.grants.iter().filter(covers).cloned().collect();
        let restricts = |how: Ungranted| {
            let mut restrictions = rules
                .policy
                .restrictions
                .iter()
                .filter(|it| it.ungranted == how);
            restrictions.any(|it| topic.is_none_or(|topic| topics_match(&it.topics, topic)))
        };
        Self {
            rules: topic.map_or_else(
                || rules.engine.without_topic(),
                |topic| rules.engine.topic(topic),
            ),
            name: topic.map(Into::into),
            policy: rules.policy.clone(),
            is_denied: grants.is_empty() && restricts(Ungranted::Deny),
            masks_ungranted: restricts(Ungranted::Mask),
            grants,
            circumstances: OnceLock::new(),
            own_schema: None,
            produce_hold: unread()
                .find(|it| it.holds_produce)
                .map(|it| it.reason.clone()),
            fetch_hold: unread()
                .find(|it| it.holds_fetch)
                .map(|it| it.reason.clone()),
            framing: settings.map(|it| it.framing).unwrap_or_default(),
            schemas: cache.schemas.get(&home).cloned().unwrap_or_default(),
            home,
            cache,
            inspector,
        }
    }

    /// For records of a file that carries its schema. Frame them with any ID.
    pub fn with_schema(self, schema: Arc<Schema>) -> Self {
        Self {
            own_schema: Some(schema),
            framing: Framing::Confluent,
            ..self
        }
    }

    /// Whether this workload may not read the topic at all.
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    /// Adds to the audit. A denied reader's attempt is counted with nothing in it.
    pub fn count(&self, counts: Counts) {
        let access = match self.is_denied {
            _ if counts.written > 0 => None,
            true => Some(AuditKind::TopicRefused),
            false => (!self.grants.is_empty()).then_some(AuditKind::TopicGranted),
        };
        let name = self.name.as_deref().unwrap_or("*");
        self.inspector
            .meter
            .add(&self.home.connection, name, counts, access);
    }

    pub fn rules(&self) -> &TopicRules {
        &self.rules
    }

    /// If not, produced batches need not even be decompressed.
    pub fn inspects_produce(&self) -> bool {
        self.rules.inspects_produce() || self.produce_hold.is_some()
    }

    pub fn inspects_fetch(&self) -> bool {
        !self.rules.is_empty() || self.enforces_fetch()
    }

    /// If not, produced records must be neither changed nor refused, whatever goes wrong.
    pub fn enforces_produce(&self) -> bool {
        self.rules.enforces_produce() || self.produce_hold.is_some()
    }

    /// Likewise for fetched records. Decrypting counts.
    pub fn enforces_fetch(&self) -> bool {
        self.filters_fetch()
            || self.decrypts()
            || self.masks_ungranted
            || self.rules.has_processors()
    }

    /// Whether a record that cannot be inspected must be kept from the reader.
    pub fn filters_fetch(&self) -> bool {
        self.rules.enforces_fetch() || self.fetch_hold.is_some()
    }

    pub fn produce(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.produce_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.rules.produce(record, self, outcome),
        }
    }

    pub fn fetch(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.fetch_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.rules.fetch(record, self, outcome),
        }
    }

    /// Unlike the traffic path, an observer can wait out an outage, so it is always told of one.
    pub fn observe(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.produce_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.rules.observe(record, &Patient(self), outcome),
        }
    }

    /// Also says why, if part of the record could not be read.
    pub fn survey(
        &self,
        record: &Record,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        self.rules.survey(record, &Patient(self), visit)
    }

    /// After an error the record cannot be inspected for now: refuse it in a way that is retried.
    pub async fn resolve(&mut self, need: Need) -> Result<(), ControlError> {
        let knew_of_failure = self.failure(&need).is_some();
        self.adopt(self.inspector.cache.load_full());
        if self.lacks(&need) {
            let cache = self.inspector.fetch(&self.home, &need).await?;
            self.adopt(cache);
        }
        match self.failure(&need) {
            // The first time, the engine decides whether it can go on without.
            Some(failure) if knew_of_failure => Err(failure.clone()),
            _ if self.lacks(&need) => Err(ControlError::Unavailable(format!(
                "{need} is granted but not yet given"
            ))),
            _ => Ok(()),
        }
    }

    /// Asks again for what once kept a fetch from being inspected.
    pub async fn is_out_of_reach(&mut self, need: &Need) -> bool {
        match need {
            Need::Rules(_) => self.fetch_hold.is_some(),
            _ => self.resolve(need.clone()).await.is_err() || self.failure(need).is_some(),
        }
    }

    fn adopt(&mut self, cache: Arc<Cache>) {
        self.schemas = cache.schemas.get(&self.home).cloned().unwrap_or_default();
        self.cache = cache;
    }

    fn lacks(&self, need: &Need) -> bool {
        match need {
            Need::Schema(id) => matches!(self.schema(id), Lookup::Missing),
            Need::WriterKey(name) => matches!(self.writer_key(name), Lookup::Missing),
            Need::Generation(id) => matches!(self.generation(id), Lookup::Missing),
            Need::Module(sha256) => matches!(self.module(sha256), Lookup::Missing),
            Need::Rules(_) | Need::StreamsState(_) => true,
        }
    }

    fn failure(&self, need: &Need) -> Option<&ControlError> {
        match need {
            Need::Schema(id) => self.schemas.failure(id),
            Need::WriterKey(name) => self.cache.writers.failure(name),
            Need::Generation(id) => self.cache.generations.failure(id),
            Need::Module(sha256) => self.cache.modules.failure(sha256),
            Need::Rules(_) | Need::StreamsState(_) => None,
        }
    }
}

fn and_then<T, U>(lookup: Lookup<T>, found: impl FnOnce(T) -> Lookup<U>) -> Lookup<U> {
    match lookup {
        Lookup::Found(thing) => found(thing),
        Lookup::Unknown => Lookup::Unknown,
        Lookup::Missing => Lookup::Missing,
        Lookup::Unavailable => Lookup::Unavailable,
    }
}

impl Resources for Topic {
    fn framing(&self) -> Framing {
        self.framing
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        if let Some(schema) = &self.own_schema {
            return Lookup::Found(schema);
        }
        and_then(self.schemas.get(id), |schema| Lookup::Found(&**schema))
    }

    fn writer_key(&self, name: &str) -> Lookup<&WriterKey> {
        and_then(self.cache.writers.get(name), |writer| {
            Lookup::Found(&**writer)
        })
    }

    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        and_then(self.cache.generations.get(id), |known| {
            let grants = self
                .grants
                .iter()
                .filter(|grant| grant.names_key(&known.key));
            match (grants.map(|grant| grant.any_field).max(), &known.lease) {
                (None, _) => Lookup::Found(Access::Known),
                _ if known.is_destroyed => Lookup::Found(Access::Destroyed),
                (Some(any_field), Some(lease)) => Lookup::Found(Access::Granted {
                    key: &lease.reader,
                    any_field,
                }),
                (Some(_), None) => Lookup::Missing,
            }
        })
    }

    fn decrypts(&self) -> bool {
        self.grants.iter().any(|grant| !grant.keys.is_empty())
    }

    fn masks_ungranted(&self) -> bool {
        self.masks_ungranted
    }

    fn circumstances(&self) -> &Circumstances {
        self.circumstances.get_or_init(|| {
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
            Circumstances::new(
                self.name.as_deref(),
                self.policy.actor.as_ref(),
                &roles,
                purpose.unwrap_or(""),
            )
        })
    }

    fn module(&self, sha256: &str) -> Lookup<&Module> {
        and_then(self.cache.modules.get(sha256), |module| {
            Lookup::Found(&**module)
        })
    }
}

/// Shows the engine an outage as something still to be fetched, so that it never goes on without.
struct Patient<'a>(&'a Topic);

fn patiently<T>(lookup: Lookup<T>) -> Lookup<T> {
    match lookup {
        Lookup::Unavailable => Lookup::Missing,
        other => other,
    }
}

impl Resources for Patient<'_> {
    fn framing(&self) -> Framing {
        self.0.framing
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        patiently(self.0.schema(id))
    }

    fn writer_key(&self, name: &str) -> Lookup<&WriterKey> {
        patiently(self.0.writer_key(name))
    }

    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        patiently(self.0.generation(id))
    }

    fn decrypts(&self) -> bool {
        self.0.decrypts()
    }

    fn masks_ungranted(&self) -> bool {
        self.0.masks_ungranted
    }

    fn circumstances(&self) -> &Circumstances {
        self.0.circumstances()
    }

    fn module(&self, sha256: &str) -> Lookup<&Module> {
        self.0.module(sha256)
    }
}
