//! What the engine asks of its caller.

use std::fmt;

use topicveil_crds::Framing;

use crate::{Circumstances, GenerationId, Module, ReaderKey, Schema, SchemaId, WriterKey};

pub enum Lookup<T> {
    Found(T),
    /// It does not exist.
    Unknown,
    /// Not asked for yet. The engine returns a [`Need`].
    Missing,
    /// Its source is down. The engine returns a [`Need`] if an enforcing rule or a decryption
    /// depends on it; rules that only report go on, with a finding.
    Unavailable,
}

pub trait Resources {
    fn framing(&self) -> Framing;
    fn schema(&self, id: &SchemaId) -> Lookup<&Schema>;
    /// Any answer but `Found` is an outage: nothing is written without its key.
    fn writer_key(&self, name: &str) -> Lookup<&WriterKey>;
    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>>;
    /// Whether this reader holds some grant on this topic.
    fn decrypts(&self) -> bool;
    /// Whether envelopes that this reader may not open are emptied.
    fn masks_ungranted(&self) -> bool;
    fn circumstances(&self) -> &Circumstances;
    /// Any answer but `Found` is an outage.
    fn module(&self, sha256: &str) -> Lookup<&Module>;
}

pub enum Access<'a> {
    /// The generation exists, and this workload may not read it.
    Known,
    /// Nobody can read it any more.
    Destroyed,
    Granted {
        key: &'a ReaderKey,
        any_field: bool,
    },
}

/// What must be fetched before the record is run again.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Need {
    Schema(SchemaId),
    WriterKey(String),
    Generation(GenerationId),
    /// A processor's module, by its SHA-256.
    Module(String),
    /// Rules that the caller could not read. The engine never returns this.
    Rules(String),
}

impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schema(id) => write!(formatter, "schema {id}"),
            Self::WriterKey(name) => write!(formatter, "encryption key {name}"),
            Self::Generation(id) => write!(formatter, "key generation {id}"),
            Self::Module(sha256) => write!(formatter, "processor module {sha256}"),
            Self::Rules(text) => formatter.write_str(text),
        }
    }
}

impl std::error::Error for Need {}
