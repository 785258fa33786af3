//! What the engine lacks, and the answers that it can get.

use std::fmt;

use crate::crypto::{GenerationId, SecretRef};
use crate::schema::SchemaId;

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
    /// Why some state of a Streams application will not open. Nothing can be fetched to cure it, and
    /// the record must be neither delivered nor skipped.
    StreamsState(String),
    /// Some person's key to write with, under the EncryptionKey of this name.
    SubjectWriter(String),
    SubjectSecret(SecretRef),
    PseudonymKey(String),
    /// The part of a key that only recognises its pseudonyms.
    PseudonymMarker(String),
}

impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schema(id) => write!(formatter, "schema {id}"),
            Self::WriterKey(name) => write!(formatter, "encryption key {name}"),
            Self::Generation(id) => write!(formatter, "key generation {id}"),
            Self::Module(sha256) => write!(formatter, "processor module {sha256}"),
            Self::SubjectWriter(name) => write!(formatter, "a person's key under {name}"),
            Self::SubjectSecret(secret) => write!(formatter, "the person's secret {}", secret.id),
            Self::PseudonymKey(name) | Self::PseudonymMarker(name) => {
                write!(formatter, "pseudonym key {name}")
            }
            Self::Rules(text) | Self::StreamsState(text) => formatter.write_str(text),
        }
    }
}

impl std::error::Error for Need {}
