//! Schemas from a registry, each with everything that it refers to.

mod api;
mod apicurio;
mod confluent;
mod entry;
#[cfg_attr(not(feature = "aws"), path = "no_glue.rs")]
mod glue;
mod misses;

use std::sync::Mutex;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use tokio::time::{Instant, sleep};
use topicveil_api::{ControlError, SecretData};
use topicveil_engine::{SchemaCandidate, SchemaId, SchemaSource};
use topicveil_rules::{Framing, SchemaRegistry};

use self::api::{Api, Login};
use self::entry::{Entry, size_of_tags};
use self::glue::Glue;
use self::misses::{Approach, LOOK_ALIKES_PER_SECOND, MissHistory};
use crate::lock;

const PEER: &str = "the schema registry";
const MAX_SCHEMA_BYTES: usize = 16 << 20;
const MAX_CACHE_BYTES: u64 = 64 << 20;
/// A topic's name and `-value`.
const MAX_SUBJECT_BYTES: usize = 255;
/// Before a miss is asked for again. A replica may lag behind a registration.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(750)];

pub struct Registry {
    api: Api,
    framing: Framing,
    glue: Option<Glue>,
    /// What an ID means never changes: new tags make a new version, with a new ID.
    cache: Mutex<Cache<SchemaLookup, SchemaSource, ByBytes>>,
    misses: Mutex<MissHistory>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SchemaLookup {
    id: SchemaId,
    subject: Option<String>,
}

#[derive(Clone)]
struct ByBytes;

/// Whether to spend further requests on unlikely places.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Least,
    Full,
}

/// What an ID may mean. There are two only where its kind is in doubt.
type Meanings = Vec<(SchemaId, Entry)>;

impl Registry {
    /// `ca` is the content of `tls.caSecret`, if the spec names one.
    pub fn new(
        spec: &SchemaRegistry,
        ca: Option<&str>,
        credentials: &SecretData,
    ) -> Result<Self, ControlError> {
        let (login, glue) = match spec.framing {
            Framing::Glue => (None, Some(Glue::new(spec, credentials)?)),
            _ => (Login::parse(credentials)?, None),
        };
        Ok(Self {
            api: Api::new(spec, ca, login)?,
            framing: spec.framing,
            glue,
            cache: Mutex::new(Cache::with_weighter(MAX_CACHE_BYTES, ByBytes)),
            misses: Mutex::new(MissHistory::new(Instant::now())),
        })
    }

    /// `None` only if the registry itself says that there is no such schema.
    pub async fn schema(&self, id: &SchemaId) -> Result<Option<SchemaSource>, ControlError> {
        self.schema_of_subject(id, None).await
    }

    /// As [`schema`](Self::schema), for a record of this subject: `<topic>-key` or `<topic>-value`.
    #[tracing::instrument(name = "registry", skip(self), fields(otel.kind = "client", %id))]
    pub async fn schema_of_subject(
        &self,
        id: &SchemaId,
        subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, ControlError> {
        if !is_possible(id) {
            return Ok(None);
        }
        // No topic has such a name, and the colon would choose a context.
        let subject = subject.filter(|it| it.len() <= MAX_SUBJECT_BYTES && !it.contains(':'));
        let lookup = SchemaLookup {
            id: *id,
            subject: subject.map(Into::into),
        };
        let is_universal = matches!(id, SchemaId::Guid(_) | SchemaId::Glue(_));
        let key = SchemaLookup {
            id: *id,
            subject: subject.filter(|_| !is_universal).map(Into::into),
        };
        if let Some(source) = lock(&self.cache).get(&key) {
            return Ok(Some(source.clone()));
        }
        let meanings = Box::pin(self.settle(&lookup)).await?;
        let source = Box::pin(self.assemble(&lookup, meanings)).await?;
        if let Some(source) = &source {
            lock(&self.cache).insert(key, source.clone());
        }
        Ok(source)
    }

    /// Asks until the answer is one that a lagging replica would not give, or the pauses run out.
    async fn settle(&self, lookup: &SchemaLookup) -> Result<Meanings, ControlError> {
        let approach = lock(&self.misses).approach(lookup, Instant::now());
        let effort = match approach {
            Approach::Once => {
                let turn = lock(&self.misses).take_turn(Instant::now());
                let wait = turn.ok_or_else(too_many_look_alikes)?;
                if !wait.is_zero() {
                    sleep(wait).await;
                }
                Effort::Least
            }
            Approach::Retry => {
                for pause in PAUSES {
                    let meanings = self.ask(lookup, Effort::Least).await?;
                    let is_final = |(_, entry): &(_, Entry)| {
                        !entry.is_fallback
                            || lock(&self.misses).expects_fallback(lookup, Instant::now())
                    };
                    if meanings.first().is_some_and(is_final) {
                        return Ok(self.noted(lookup, meanings));
                    }
                    sleep(pause).await;
                }
                Effort::Full
            }
        };
        let meanings = self.ask(lookup, effort).await?;
        Ok(self.noted(lookup, meanings))
    }

    fn noted(&self, lookup: &SchemaLookup, meanings: Meanings) -> Meanings {
        let (mut misses, now) = (lock(&self.misses), Instant::now());
        match meanings.first() {
            Some((_, entry)) => misses.note_found(lookup, entry.is_fallback, now),
            None => misses.note_unknown(lookup, now),
        }
        meanings
    }

    async fn ask(&self, lookup: &SchemaLookup, effort: Effort) -> Result<Meanings, ControlError> {
        let (api, id, subject) = (&self.api, &lookup.id, lookup.subject.as_deref());
        let name = id.to_string();
        let uuid = name.split_once('-').map_or("", |(_, uuid)| uuid);
        let entry = match (id, &self.glue) {
            (SchemaId::Glue(_), Some(glue)) => glue.by_id(api, uuid).await?,
            (SchemaId::Glue(_), None) | (_, Some(_)) => {
                return Err(ControlError::Unavailable(format!(
                    "schema {id} is not of the connection's framing, {}",
                    self.framing
                )));
            }
            (SchemaId::Id(number), _) => confluent::by_id(api, *number, subject, effort).await?,
            (SchemaId::Guid(_), _) => confluent::by_guid(api, uuid).await?,
            (SchemaId::ApicurioGlobal(_) | SchemaId::ApicurioContent(_), _) => {
                apicurio::by_id(api, id).await?
            }
        };
        let mut meanings: Meanings = entry.map(|entry| (*id, entry)).into_iter().collect();
        let Some(other) = self.other_reading(lookup) else {
            return Ok(meanings);
        };
        let is_same = |a: &Entry, b: &Entry| a.text == b.text && a.references == b.references;
        match apicurio::by_id(api, &other).await {
            Ok(Some(mut entry)) if !meanings.iter().any(|(_, own)| is_same(own, &entry)) => {
                entry.is_fallback = true;
                meanings.push((other, entry));
            }
            // Invalid: it is no schema of a record, but an OpenAPI description or the like.
            Ok(_) | Err(ControlError::Invalid(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(meanings)
    }

    /// The ID that the record means if its writer does not use Apicurio's default kind. Callers
    /// that give no subject are from before candidates, and could not read them.
    fn other_reading(&self, lookup: &SchemaLookup) -> Option<SchemaId> {
        lookup.subject.as_ref()?;
        match (self.framing, lookup.id) {
            (Framing::Apicurio2, SchemaId::ApicurioGlobal(_))
            | (Framing::Apicurio3, SchemaId::ApicurioContent(_)) => {
                apicurio::other_kind(&lookup.id)
            }
            _ => None,
        }
    }

    async fn assemble(
        &self,
        lookup: &SchemaLookup,
        meanings: Meanings,
    ) -> Result<Option<SchemaSource>, ControlError> {
        let (mut sources, mut dangling) = (Vec::new(), None);
        for (id, entry) in meanings {
            match entry.resolve(&self.api, &id).await? {
                Ok(source) => sources.push((id, source)),
                Err(reference) if id == lookup.id => return Err(reference.of(&id)),
                Err(reference) => dangling = Some(reference.of(&id)),
            }
        }
        match &sources[..] {
            [] => return dangling.map_or(Ok(None), Err),
            [(id, _)] if *id == lookup.id => return Ok(sources.pop().map(|(_, source)| source)),
            _ => {}
        }
        let artifact = lookup.subject.as_deref().unwrap_or_default();
        let mut candidates = Vec::new();
        for (id, source) in sources {
            candidates.push(SchemaCandidate {
                is_default_kind: id == lookup.id,
                is_of_topic: apicurio::is_of_artifact(&self.api, &id, artifact).await?,
                source,
            });
        }
        Ok(Some(SchemaSource::of_candidates(&candidates)))
    }
}

impl Weighter<SchemaLookup, SchemaSource> for ByBytes {
    fn weight(&self, key: &SchemaLookup, source: &SchemaSource) -> u64 {
        let references = source.references.iter().map(|it| it.text.len());
        let bytes = size_of::<(SchemaLookup, SchemaSource)>()
            + key.subject.as_ref().map_or(0, String::len)
            + source.text.len()
            + references.sum::<usize>()
            + size_of_tags(&source.tags);
        bytes as u64
    }
}

/// False for an ID that no registry can have given out, such as the first bytes of a number.
fn is_possible(id: &SchemaId) -> bool {
    match *id {
        SchemaId::Id(id) => id.cast_signed() > 0,
        SchemaId::ApicurioGlobal(id) | SchemaId::ApicurioContent(id) => id.cast_signed() > 0,
        SchemaId::Guid(_) | SchemaId::Glue(_) => true,
    }
}

fn too_many_look_alikes() -> ControlError {
    ControlError::Unavailable(format!(
        "more than {LOOK_ALIKES_PER_SECOND} values a second start like a schema ID that {PEER} does not have: leave topics of plain binary values out of the rules' `topics`"
    ))
}

#[cfg(test)]
mod tests;
