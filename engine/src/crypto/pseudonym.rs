//! The two keys of pseudonyms: one makes them, and one only tells them from plaintext.

use std::fmt;

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};

use super::generation::Secret;
use super::subject::keyed_hash;
use super::{Generation, GenerationId, KeyError};

/// What the operator sends. Neither key decrypts anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PseudonymMaterial {
    generation: Option<GenerationId>,
    /// Whoever holds it can test guesses.
    hash: Option<Secret>,
    /// Without it, as by default, a pseudonym is known by its form alone.
    marker: Option<Secret>,
}

impl Generation {
    /// Unless it `writes`, its holder can only recognise pseudonyms.
    pub fn derive_pseudonyms(&self, writes: bool) -> Result<PseudonymMaterial, KeyError> {
        let hash = writes.then(|| self.derive_for(b"topicveil pseudonym hash"));
        Ok(PseudonymMaterial {
            generation: Some(self.id()),
            hash: hash.transpose()?,
            marker: Some(self.derive_for(b"topicveil pseudonym marker")?),
        })
    }
}

pub struct PseudonymKey {
    generation: Option<GenerationId>,
    hash: Option<hmac::Key>,
    marker: Option<hmac::Key>,
}

impl PseudonymKey {
    pub fn new(material: &PseudonymMaterial) -> Self {
        let key = |secret: &Secret| hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_slice());
        Self {
            generation: material.generation,
            hash: material.hash.as_ref().map(key),
            marker: material.marker.as_ref().map(key),
        }
    }

    pub fn generation(&self) -> Option<GenerationId> {
        self.generation
    }

    /// None if this key only recognises.
    pub(crate) fn hash(&self, format: &str, text: &str) -> Option<[u8; 16]> {
        let message = [format, "\0", text].concat();
        Some(keyed_hash(self.hash.as_ref()?, message.as_bytes()))
    }

    pub(crate) fn marker(&self, hash: &[u8; 16]) -> Option<[u8; 4]> {
        Some(keyed_hash(self.marker.as_ref()?, hash))
    }
}

impl fmt::Debug for PseudonymKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PseudonymKey({:?})", self.generation)
    }
}
