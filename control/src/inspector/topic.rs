use std::sync::Arc;

use topicveil_crds::Framing;
use topicveil_engine::{
    Access, GenerationId, Leaf, Lookup, Need, Outcome, Record, Resources, Schema, SchemaId,
    TopicRules, WriterKey,
};

use super::Inspector;
use super::cache::{Cache, SchemaHome, Shelf};
use super::rules::Rules;
use crate::{ControlError, PolicyGrant};

/// One topic's rules, grants, schemas and keys at one moment. Take one for each request.
///
/// Inspecting never waits. When it returns a [`Need`], call [`Topic::resolve`] and, if that
/// succeeds, inspect the same record again.
#[derive(Clone)]
pub struct Topic {
    inspector: Arc<Inspector>,
    rules: TopicRules,
    grants: Vec<PolicyGrant>,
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
        let settings = rules
            .policy
            .connections
            .iter()
            .find(|it| it.name == connection);
        let home = SchemaHome {
            connection: connection.into(),
            registry: settings.and_then(|it| it.registry.clone()),
        };
        let unread = || rules.unread.iter().filter(|unread| unread.covers(topic));
        let covers = |grant: &&PolicyGrant| topic.is_none_or(|topic| grant.covers_topic(topic));
        let cache = inspector.cache.load_full();
        Self {
            rules: topic.map_or_else(
                || rules.engine.without_topic(),
                |topic| rules.engine.topic(topic),
            ),
            grants: rules.policy.grants.iter().filter(covers).cloned().collect(),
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
        self.rules.enforces_fetch() || self.decrypts() || self.fetch_hold.is_some()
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

    fn adopt(&mut self, cache: Arc<Cache>) {
        self.schemas = cache.schemas.get(&self.home).cloned().unwrap_or_default();
        self.cache = cache;
    }

    fn lacks(&self, need: &Need) -> bool {
        match need {
            Need::Schema(id) => matches!(self.schema(id), Lookup::Missing),
            Need::WriterKey(name) => matches!(self.writer_key(name), Lookup::Missing),
            Need::Generation(id) => matches!(self.generation(id), Lookup::Missing),
            Need::Rules(_) => true,
        }
    }

    fn failure(&self, need: &Need) -> Option<&ControlError> {
        match need {
            Need::Schema(id) => self.schemas.failure(id),
            Need::WriterKey(name) => self.cache.writers.failure(name),
            Need::Generation(id) => self.cache.generations.failure(id),
            Need::Rules(_) => None,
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
                (Some(any_field), Some(lease)) => Lookup::Found(Access::Granted {
                    key: &lease.reader,
                    any_field,
                }),
                (Some(_), None) => Lookup::Missing,
            }
        })
    }

    fn decrypts(&self) -> bool {
        !self.grants.is_empty()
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
}
