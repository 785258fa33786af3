//! Sealing and opening envelopes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};

use super::envelope::{DETERMINISTIC, JSON, Salt, VERSION};
use super::generation::Secret;
use super::{Content, Envelope, FieldHash, Form, KeyError, random};
use super::{Generation, GenerationId, WriterMaterial};
use crate::cache::Cache;

/// Envelopes after which a writer should take a new salt. Nonces repeat only after 2^64.
const WORN_AFTER: u64 = 1 << 28;
const MAX_CACHED_SALTS: usize = 1024;

pub struct WriterKey {
    generation: GenerationId,
    salt: Option<Salt>,
    cipher: LessSafeKey,
    /// Random, so that nonces differ even if a salt or its material is used twice.
    first_nonce: u64,
    sealed: AtomicU64,
}

impl WriterKey {
    pub fn new(material: &WriterMaterial) -> Result<Self, KeyError> {
        Ok(Self {
            generation: material.generation,
            salt: material.salt,
            cipher: cipher(&material.key, material.salt.is_none())?,
            first_nonce: u64::from_be_bytes(random()?),
            sealed: AtomicU64::new(0),
        })
    }

    pub fn generation(&self) -> GenerationId {
        self.generation
    }

    /// Whether it is time to ask for new material. The key stays safe to use meanwhile.
    pub fn is_worn(&self) -> bool {
        self.sealed.load(Ordering::Relaxed) >= WORN_AFTER
    }

    pub(crate) fn is_deterministic(&self) -> bool {
        self.salt.is_none()
    }

    /// Appends an envelope to `out`.
    pub(crate) fn seal(
        &self,
        (plaintext, content): (&[u8], Content),
        field: FieldHash,
        form: Form,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        let flags = if content == Content::Json { JSON } else { 0 };
        scratch.clear();
        scratch.extend_from_slice(VERSION);
        scratch.push(if self.is_deterministic() {
            flags | DETERMINISTIC
        } else {
            flags
        });
        scratch.extend_from_slice(&self.generation.0);
        let mut counter = [0; 8];
        if let Some(salt) = &self.salt {
            let sealed = self.sealed.fetch_add(1, Ordering::Relaxed);
            counter = self.first_nonce.wrapping_add(sealed).to_be_bytes();
            scratch.extend_from_slice(salt);
            scratch.extend_from_slice(&field);
            scratch.extend_from_slice(&counter);
        }
        let header_end = scratch.len();
        scratch.extend_from_slice(plaintext);
        let (header, text) = scratch.split_at_mut(header_end);
        let tag = self
            .cipher
            .seal_in_place_separate_tag(nonce(counter), Aad::from(header), text);
        scratch.extend_from_slice(tag.map_err(|_| KeyError::Material)?.as_ref());
        form.write(&scratch[VERSION.len()..], out);
        Ok(())
    }
}

pub struct ReaderKey {
    generation: Generation,
    ciphers: Cache<Option<Salt>, Option<Arc<LessSafeKey>>>,
}

impl ReaderKey {
    pub fn new(generation: &Generation) -> Result<Self, KeyError> {
        Ok(Self {
            generation: generation.clone(),
            ciphers: Cache::new(MAX_CACHED_SALTS),
        })
    }

    /// Says where in `scratch` the plaintext is, or None if the envelope is not authentic.
    pub(crate) fn open(&self, envelope: &Envelope, scratch: &mut Vec<u8>) -> Option<Range<usize>> {
        let salt = envelope.randomized.map(|randomized| randomized.salt);
        if salt.is_none() != self.generation.is_deterministic() {
            return None;
        }
        let cipher = self.ciphers.get_or_make(&salt, || {
            let key = self.generation.derive(salt.as_ref()).ok()?;
            cipher(&key, salt.is_none()).ok().map(Arc::new)
        })?;
        scratch.clear();
        scratch.extend_from_slice(VERSION);
        envelope.append_body(scratch)?;
        let start = VERSION.len() + envelope.header_length();
        let (header, text) = scratch.split_at_mut_checked(start)?;
        let counter = envelope
            .randomized
            .map_or([0; 8], |randomized| randomized.nonce);
        let plaintext = cipher
            .open_in_place(nonce(counter), Aad::from(header), text)
            .ok()?;
        Some(start..start + plaintext.len())
    }
}

fn cipher(key: &Secret, deterministic: bool) -> Result<LessSafeKey, KeyError> {
    let algorithm = if deterministic {
        &AES_256_GCM_SIV
    } else {
        &AES_256_GCM
    };
    let key = UnboundKey::new(algorithm, key.0.as_slice());
    key.map(LessSafeKey::new).map_err(|_| KeyError::Material)
}

fn nonce(counter: [u8; 8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

impl fmt::Debug for WriterKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "WriterKey({})", self.generation)
    }
}

impl fmt::Debug for ReaderKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ReaderKey({})", self.generation.id())
    }
}
