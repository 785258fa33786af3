//! Sealing and opening envelopes.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::aead::{AES_256_GCM, AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64_simd::URL_SAFE_NO_PAD;

use super::envelope::{DETERMINISTIC, JSON, LONG_HEADER, SHORT_HEADER, Salt, TAG_LENGTH, VERSION};
use super::generation::Secret;
use super::{Content, Envelope, FieldHash, Form, KeyError, random};
use super::{Generation, GenerationId, WriterMaterial};
use crate::cache::Cache;

/// Envelopes after which a writer should take a new salt. Nonces repeat only after 2^64.
const WORN_AFTER: u64 = 1 << 28;
const MAX_CACHED_SALTS: usize = 1024;
const UNLOCKED_SALTS: usize = 64;
/// Places in what is authenticated.
const FLAGS: usize = VERSION.len();
const FIELD: usize = VERSION.len() + SHORT_HEADER + size_of::<Salt>();
const MAX_COUNTS_TAKEN: u64 = 256;
/// A larger one is freed after use, so that one big value does not pin memory.
const MAX_KEPT_BODY: usize = 1 << 20;

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// What one thread keeps from one envelope to the next.
#[derive(Default)]
pub(crate) struct Sealer {
    body: Vec<u8>,
    /// Counts that it has taken from the key of this serial, so that threads seldom meet at the key.
    counts: Range<u64>,
    serial: u64,
    taken: u64,
}

impl Sealer {
    #[inline]
    fn next_count(&mut self, key: &WriterKey) -> u64 {
        let is_same = std::mem::replace(&mut self.serial, key.serial) == key.serial;
        if !is_same || self.counts.is_empty() {
            // Taking more only while the key stays the same wastes few.
            self.taken = if is_same {
                (2 * self.taken).min(MAX_COUNTS_TAKEN)
            } else {
                1
            };
            let first = key.sealed.fetch_add(self.taken, Ordering::Relaxed);
            self.counts = first..first + self.taken;
        }
        self.counts.start += 1;
        self.counts.start - 1
    }
}

pub struct WriterKey {
    /// No other key in this process has had it, and it is not zero.
    serial: u64,
    generation: GenerationId,
    salt: Option<Salt>,
    /// The version, and all that its envelopes' headers have in common.
    header: [u8; VERSION.len() + LONG_HEADER],
    cipher: LessSafeKey,
    /// Random, so that nonces differ even if a salt or its material is used twice.
    first_nonce: u64,
    sealed: AtomicU64,
}

impl WriterKey {
    pub fn new(material: &WriterMaterial) -> Result<Self, KeyError> {
        let (salt, mut header) = (material.salt.unwrap_or_default(), [0; _]);
        header[..FIELD]
            .copy_from_slice(&[&VERSION[..], &[0], &material.generation.0, &salt].concat());
        Ok(Self {
            header,
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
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
        plaintext: (&[u8], Content),
        field: FieldHash,
        form: Form,
        sealer: &mut Sealer,
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        let counter = match self.is_deterministic() {
            true => 0,
            false => self.first_nonce.wrapping_add(sealer.next_count(self)),
        };
        out.extend_from_slice(form.prefix());
        sealer.body.clear();
        let body = match form {
            Form::Binary => &mut *out,
            Form::Text => &mut sealer.body,
        };
        self.append_body(plaintext, field, counter.to_be_bytes(), body)?;
        if form == Form::Text {
            URL_SAFE_NO_PAD.encode_append(&sealer.body, out);
            if sealer.body.capacity() > MAX_KEPT_BODY {
                sealer.body = Vec::new();
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn append_body(
        &self,
        (plaintext, content): (&[u8], Content),
        field: FieldHash,
        counter: [u8; 8],
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        let flags = if content == Content::Json { JSON } else { 0 };
        let (flags, header_length) = match self.is_deterministic() {
            true => (flags | DETERMINISTIC, SHORT_HEADER),
            false => (flags, LONG_HEADER),
        };
        let mut longest = self.header;
        longest[FLAGS] = flags;
        longest[FIELD..][..4].copy_from_slice(&field);
        longest[FIELD + 4..].copy_from_slice(&counter);
        let start = out.len() + header_length;
        out.reserve(LONG_HEADER + plaintext.len() + TAG_LENGTH);
        out.extend_from_slice(&longest[VERSION.len()..]);
        out.truncate(start);
        out.extend_from_slice(plaintext);
        let authenticated = Aad::from(&longest[..VERSION.len() + header_length]);
        let (cipher, text) = (&self.cipher, &mut out[start..]);
        let Ok(tag) = cipher.seal_in_place_separate_tag(nonce(counter), authenticated, text) else {
            out.truncate(start);
            return Err(KeyError::Material);
        };
        out.extend_from_slice(tag.as_ref());
        Ok(())
    }
}

type SaltedCipher = (Option<Salt>, Option<LessSafeKey>);

pub struct ReaderKey {
    generation: Generation,
    /// A topic has few writers. The first salt to ask for each of these places is then found with no lock.
    first_ciphers: Box<[OnceLock<SaltedCipher>; UNLOCKED_SALTS]>,
    other_ciphers: Cache<Option<Salt>, Option<Arc<LessSafeKey>>>,
}

impl ReaderKey {
    pub fn new(generation: &Generation) -> Result<Self, KeyError> {
        Ok(Self {
            generation: generation.clone(),
            first_ciphers: Box::new([const { OnceLock::new() }; UNLOCKED_SALTS]),
            other_ciphers: Cache::new(MAX_CACHED_SALTS),
        })
    }

    /// Says where in `scratch` the plaintext is, or None if the envelope is not authentic.
    pub(crate) fn open(&self, envelope: &Envelope, scratch: &mut Vec<u8>) -> Option<Range<usize>> {
        envelope.load(scratch)?;
        let salt = envelope.randomized.map(|randomized| randomized.salt);
        if salt.is_none() != self.generation.is_deterministic() {
            return None;
        }
        let derive = || cipher(&self.generation.derive(salt.as_ref()).ok()?, salt.is_none()).ok();
        let place = salt.map_or(0, |salt| usize::from(salt[0]) % UNLOCKED_SALTS);
        let shared;
        let cipher = match self.first_ciphers[place].get_or_init(|| (salt, derive())) {
            (first, cipher) if *first == salt => cipher.as_ref()?,
            _ => {
                let make = || derive().map(Arc::new);
                shared = self.other_ciphers.get_or_make(&salt, make)?;
                &shared
            }
        };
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
