//! What is looked up, and what comes of it.

use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;
use topicveil_api::{ControlError, Policy};
use topicveil_engine::{
    GenerationId, Module, Need, PseudonymKey, ReaderKey, Schema, SchemaId, WriterKey,
};
use topicveil_rules::Framing;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Request {
    Schema(Arc<SchemaScope>, SchemaId),
    WriterKey(String),
    Generation(GenerationId),
    Module(String),
    PseudonymKey(String),
    PseudonymMarker(String),
}

/// Where a schema ID has one meaning: a subject of one connection, while that names one registry
/// and one framing.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SchemaScope {
    pub connection: String,
    pub registry: Option<String>,
    pub framing: Framing,
    /// `None` for records of no topic. A UUID means the same for all, but the registry's client
    /// tells by the subject whether it is likely to be a look-alike.
    pub subject: Option<String>,
}

/// What was found, `None` if there is no such thing, or a failure.
pub(super) type Answer = Result<Option<Found>, ControlError>;

#[derive(Clone)]
pub(super) struct Answered {
    pub answer: Answer,
    pub asked_at: Instant,
}

#[derive(Clone)]
pub(super) enum Found {
    Schema(Arc<Schema>),
    Writer(Arc<WriterKey>),
    Generation(KnownGeneration),
    Module(Arc<Module>),
    Pseudonyms(Arc<PseudonymKey>),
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

impl Request {
    pub fn for_pseudonyms(name: &str, writes: bool) -> Self {
        match writes {
            true => Self::PseudonymKey(name.into()),
            false => Self::PseudonymMarker(name.into()),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schema(_, id) => Need::Schema(*id),
            Self::WriterKey(name) => Need::WriterKey(name.clone()),
            Self::Generation(id) => Need::Generation(*id),
            Self::Module(sha256) => Need::Module(sha256.clone()),
            Self::PseudonymKey(name) => Need::PseudonymKey(name.clone()),
            Self::PseudonymMarker(name) => Need::PseudonymMarker(name.clone()),
        }
        .fmt(formatter)
    }
}

impl Answered {
    /// A record is written after its schema and key are stored, so "there is none" holds only for
    /// records that were here before the question.
    pub fn is_unknown_since(&self, arrival: Instant) -> bool {
        matches!(self.answer, Ok(None)) && self.asked_at >= arrival
    }
}

impl KnownGeneration {
    pub fn holds(&self, policy: &Policy, now: Instant) -> bool {
        let lease = self.lease.as_ref();
        lease.is_none_or(|lease| now < lease.ends_at && policy.grants_key(&self.key))
    }
}

impl Found {
    pub fn schema(&self) -> Option<&Arc<Schema>> {
        match self {
            Self::Schema(schema) => Some(schema),
            _ => None,
        }
    }

    pub fn writer(&self) -> Option<&Arc<WriterKey>> {
        match self {
            Self::Writer(writer) => Some(writer),
            _ => None,
        }
    }

    pub fn generation(&self) -> Option<&KnownGeneration> {
        match self {
            Self::Generation(known) => Some(known),
            _ => None,
        }
    }

    pub fn pseudonyms(&self) -> Option<&Arc<PseudonymKey>> {
        match self {
            Self::Pseudonyms(key) => Some(key),
            _ => None,
        }
    }

    pub fn module(&self) -> Option<&Arc<Module>> {
        match self {
            Self::Module(module) => Some(module),
            _ => None,
        }
    }
}
