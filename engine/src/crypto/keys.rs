//! Sealing and opening envelopes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use aws_lc_rs::aead::{AES_256_GCM, AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64_simd::URL_SAFE_NO_PAD;

use super::envelope::{DETERMINISTIC, JSON, STAND_IN, SUBJECT, Salt, V1, V2, short_hash};
use super::envelope::{LONG_HEADER, LONGEST_HEADER, SHORT_HEADER, TAG_LENGTH, VERSION_LENGTH};
use super::envelope::{NESTED, V3};
use super::{Content, Envelope, FieldHash, Form, KeyError, Shape, random};
use super::{Generation, GenerationId, SecretRef, SubjectSecret, SubjectWriter, WriterMaterial};
use crate::cache::Cache;

/// Envelopes after which a writer should take a new salt. Nonces repeat only after 2^64.
const WORN_AFTER: u64 = 1 << 28;
const MAX_CACHED_SALTS: usize = 1024;
const UNLOCKED_SALTS: usize = 64;
/// Places in what is authenticated.
const FLAGS: usize = VERSION_LENGTH;
const FIELD: usize = VERSION_LENGTH + SHORT_HEADER + size_of::<Salt>();
const MAX_COUNTS_TAKEN: u64 = 256;
/// A larger one is freed after use, so that one big value does not pin memory.
const MAX_KEPT_BODY: usize = 1 << 20;

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
/// People's keys are too many to count for each, and their salt is this process's alone.
static SUBJECT_NONCES: LazyLock<Result<Nonces, KeyError>> = LazyLock::new(Nonces::new);

/// A value to encrypt, and what its envelope says about it.
#[derive(Clone, Copy)]
pub(crate) struct Plaintext<'a> {
    pub bytes: &'a [u8],
    pub content: Content,
    /// It is a whole serialized record.
    pub has_fields: bool,
    /// The pseudonym that is left in its place.
    pub stand_in: Option<&'a [u8]>,
    /// The type of which `bytes` are a raw value. That makes an envelope of version 3.
    pub type_name: Option<&'a str>,
    /// `bytes` are the value's envelope.
    pub is_nested: bool,
}

impl<'a> Plaintext<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], content: Content) -> Self {
        Self {
            bytes,
            content,
            has_fields: false,
            stand_in: None,
            type_name: None,
            is_nested: false,
        }
    }

    /// The envelope that has been made of it.
    pub fn in_envelope(&self, envelope: &'a [u8]) -> Self {
        Self {
            bytes: envelope,
            content: Content::Raw,
            is_nested: true,
            ..*self
        }
    }

    fn shape(&self) -> Shape {
        match self.content {
            Content::Json => Shape::of_json(self.bytes),
            Content::Raw if self.has_fields => Shape::Fields,
            Content::Raw => Shape::Scalar,
        }
    }
}

/// A series of nonces in which none repeats.
struct Nonces {
    /// No other series in this process has had it, and it is not zero.
    serial: u64,
    /// Random, so that nonces differ even if a salt or its material is used twice.
    first: u64,
    taken: AtomicU64,
}

impl Nonces {
    fn new() -> Result<Self, KeyError> {
        Ok(Self {
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            first: u64::from_be_bytes(random()?),
            taken: AtomicU64::new(0),
        })
    }
}

/// What one thread keeps from one envelope to the next.
#[derive(Default)]
pub(crate) struct Sealer {
    body: Vec<u8>,
    /// Counts that it has taken from the series of this serial, so that threads seldom meet there.
    counts: Range<u64>,
    serial: u64,
    taken: u64,
}

impl Sealer {
    #[inline]
    fn next_nonce(&mut self, nonces: &Nonces) -> [u8; 8] {
        let is_same = std::mem::replace(&mut self.serial, nonces.serial) == nonces.serial;
        if !is_same || self.counts.is_empty() {
            // Taking more only while the key stays the same wastes few.
            self.taken = if is_same {
                (2 * self.taken).min(MAX_COUNTS_TAKEN)
            } else {
                1
            };
            let first = nonces.taken.fetch_add(self.taken, Ordering::Relaxed);
            self.counts = first..first + self.taken;
        }
        self.counts.start += 1;
        (nonces.first.wrapping_add(self.counts.start - 1)).to_be_bytes()
    }
}

/// A cipher, and all that its envelopes' headers have in common.
struct SealingKey {
    header: [u8; VERSION_LENGTH + LONGEST_HEADER],
    /// With the version, and with no stand-in.
    length: usize,
    cipher: LessSafeKey,
}

impl SealingKey {
    fn new(
        generation: GenerationId,
        salt: Option<Salt>,
        secret: Option<&SecretRef>,
        key: &[u8; 32],
    ) -> Result<Self, KeyError> {
        let mut header = [0; _];
        header[..FLAGS].copy_from_slice(V1);
        header[FLAGS + 1..][..8].copy_from_slice(&generation.0);
        let mut length = VERSION_LENGTH + SHORT_HEADER;
        match salt {
            None => header[FLAGS] = DETERMINISTIC,
            Some(salt) => {
                header[length..FIELD].copy_from_slice(&salt);
                length = VERSION_LENGTH + LONG_HEADER;
            }
        }
        if let Some(secret) = secret {
            header[FLAGS] |= SUBJECT;
            header[length..][..8].copy_from_slice(&secret.id.0);
            header[length + 8..][..4].copy_from_slice(&secret.check);
            length += 12;
        }
        Ok(Self {
            header,
            length,
            cipher: cipher(key, salt.is_none())?,
        })
    }

    fn is_deterministic(&self) -> bool {
        self.header[FLAGS] & DETERMINISTIC != 0
    }

    /// Appends an envelope to `out`, or after an error, part of one with no plaintext.
    fn seal(
        &self,
        plaintext: &Plaintext,
        (field, form): (FieldHash, Form),
        nonces: &Nonces,
        sealer: &mut Sealer,
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        let (mut header, mut length, mut counter) = (self.header, self.length, [0; 8]);
        if !self.is_deterministic() {
            counter = sealer.next_nonce(nonces);
            header[FIELD..][..4].copy_from_slice(&field);
            header[FIELD + 4..][..8].copy_from_slice(&counter);
        }
        if let Some(type_name) = plaintext.type_name {
            let header = &mut header[..length];
            return self.seal_typed(header, (type_name, plaintext), (counter, form), out);
        }
        if plaintext.content == Content::Json {
            header[FLAGS] |= JSON;
        }
        if let Some(stand_in) = plaintext.stand_in {
            header[FLAGS] |= STAND_IN;
            header[length..][..8].copy_from_slice(&short_hash::<8>(stand_in));
            length += 8;
        }
        // Version 1 is written wherever it serves, since every release reads it.
        let mut version = V1;
        if header[FLAGS] & (SUBJECT | STAND_IN) != 0 {
            version = V2;
            header[..FLAGS].copy_from_slice(V2);
            header[FLAGS] |= plaintext.shape().flags();
        }
        out.extend_from_slice(&form.prefix(version));
        sealer.body.clear();
        let body = match form {
            Form::Binary => &mut *out,
            Form::Text => &mut sealer.body,
        };
        let start = body.len() + length - VERSION_LENGTH;
        body.reserve(LONGEST_HEADER + plaintext.bytes.len() + TAG_LENGTH);
        // A copy of a fixed size is the quicker.
        body.extend_from_slice(&header[VERSION_LENGTH..]);
        body.truncate(start);
        body.extend_from_slice(plaintext.bytes);
        let authenticated = authenticated(&header[..length], plaintext.stand_in);
        let (nonce, text) = (nonce(counter), &mut body[start..]);
        let Ok(tag) = (self.cipher).seal_in_place_separate_tag(nonce, authenticated, text) else {
            body.truncate(start);
            return Err(KeyError::Material);
        };
        body.extend_from_slice(tag.as_ref());
        if form == Form::Text {
            URL_SAFE_NO_PAD.encode_append(&sealer.body, out);
            if sealer.body.capacity() > MAX_KEPT_BODY {
                sealer.body = Vec::new();
            }
        }
        Ok(())
    }

    /// Out of line, so that the header of all other envelopes stays a small array.
    #[inline(never)]
    fn seal_typed(
        &self,
        header: &mut [u8],
        (type_name, plaintext): (&str, &Plaintext),
        (counter, form): ([u8; 8], Form),
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        header[..FLAGS].copy_from_slice(V3);
        header[FLAGS] |= if plaintext.is_nested { NESTED } else { 0 };
        let length = [u8::try_from(type_name.len()).or(Err(KeyError::Material))?];
        let mut whole = [
            &*header,
            &length[..],
            type_name.as_bytes(),
            plaintext.bytes,
            &[0; TAG_LENGTH],
        ]
        .concat();
        let (header, rest) = whole.split_at_mut(header.len() + 1 + type_name.len());
        let (text, tag) = rest.split_at_mut(plaintext.bytes.len());
        let sealed =
            (self.cipher).seal_in_place_separate_tag(nonce(counter), Aad::from(header), text);
        tag.copy_from_slice(sealed.or(Err(KeyError::Material))?.as_ref());
        out.extend_from_slice(&form.prefix(V3));
        match form {
            Form::Binary => out.extend_from_slice(&whole[VERSION_LENGTH..]),
            Form::Text => URL_SAFE_NO_PAD.encode_append(&whole[VERSION_LENGTH..], out),
        }
        Ok(())
    }
}

pub struct WriterKey {
    generation: GenerationId,
    key: SealingKey,
    nonces: Nonces,
}

impl WriterKey {
    pub fn new(material: &WriterMaterial) -> Result<Self, KeyError> {
        Ok(Self {
            generation: material.generation,
            key: SealingKey::new(material.generation, material.salt, None, &material.key.0)?,
            nonces: Nonces::new()?,
        })
    }

    pub fn generation(&self) -> GenerationId {
        self.generation
    }

    /// Whether it is time to ask for new material. The key stays safe to use meanwhile.
    pub fn is_worn(&self) -> bool {
        self.nonces.taken.load(Ordering::Relaxed) >= WORN_AFTER
    }

    pub(crate) fn is_deterministic(&self) -> bool {
        self.key.is_deterministic()
    }

    /// Appends an envelope to `out`.
    #[inline]
    pub(crate) fn seal(
        &self,
        plaintext: &Plaintext,
        binding: (FieldHash, Form),
        sealer: &mut Sealer,
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        self.key.seal(plaintext, binding, &self.nonces, sealer, out)
    }
}

/// One person's key, made ready for the values of one record.
pub(crate) struct SubjectSealer(SealingKey);

impl SubjectSealer {
    pub fn new(writer: &SubjectWriter) -> Result<Self, KeyError> {
        let SubjectWriter { secret, salt, key } = writer;
        SealingKey::new(secret.generation, Some(*salt), Some(secret), key.as_bytes()).map(Self)
    }

    /// Appends an envelope to `out`.
    pub fn seal(
        &self,
        plaintext: &Plaintext,
        binding: (FieldHash, Form),
        sealer: &mut Sealer,
        out: &mut Vec<u8>,
    ) -> Result<(), KeyError> {
        let nonces = SUBJECT_NONCES.as_ref().map_err(Clone::clone)?;
        self.0.seal(plaintext, binding, nonces, sealer, out)
    }
}

/// Opens what one writer has written for one person.
pub(crate) struct SubjectReader {
    written_with: (SecretRef, Salt),
    cipher: LessSafeKey,
}

impl SubjectReader {
    pub fn new(secret: &SubjectSecret, envelope: &Envelope) -> Option<Self> {
        let salt = envelope.randomized?.salt;
        Some(Self {
            written_with: (envelope.secret?, salt),
            cipher: cipher(secret.derive(&salt).ok()?.as_bytes(), false).ok()?,
        })
    }

    pub fn is_for(&self, envelope: &Envelope) -> bool {
        envelope.secret.zip(envelope.randomized.map(|it| it.salt)) == Some(self.written_with)
    }

    /// As [`ReaderKey::open`].
    pub fn open(
        &self,
        envelope: &Envelope,
        stand_in: Option<&[u8]>,
        scratch: &mut Vec<u8>,
    ) -> Option<Range<usize>> {
        open(&self.cipher, envelope, stand_in, scratch)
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
    pub(crate) fn open(
        &self,
        envelope: &Envelope,
        stand_in: Option<&[u8]>,
        scratch: &mut Vec<u8>,
    ) -> Option<Range<usize>> {
        let salt = envelope.randomized.map(|randomized| randomized.salt);
        if salt.is_none() != self.generation.is_deterministic() {
            return None;
        }
        let derive = || {
            cipher(
                &self.generation.derive(salt.as_ref()).ok()?.0,
                salt.is_none(),
            )
            .ok()
        };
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
        open(cipher, envelope, stand_in, scratch)
    }
}

#[inline]
fn open(
    cipher: &LessSafeKey,
    envelope: &Envelope,
    stand_in: Option<&[u8]>,
    scratch: &mut Vec<u8>,
) -> Option<Range<usize>> {
    envelope.load(scratch)?;
    let start = VERSION_LENGTH + envelope.header_length();
    let (header, text) = scratch.split_at_mut_checked(start)?;
    let counter = envelope
        .randomized
        .map_or([0; 8], |randomized| randomized.nonce);
    let plaintext = cipher
        .open_in_place(nonce(counter), authenticated(header, stand_in), text)
        .ok()?;
    Some(start..start + plaintext.len())
}

#[inline]
fn authenticated<'a>(header: &'a [u8], stand_in: Option<&[u8]>) -> Aad<Cow<'a, [u8]>> {
    Aad::from(stand_in.map_or(Cow::Borrowed(header), |it| [header, it].concat().into()))
}

pub(super) fn cipher(key: &[u8; 32], deterministic: bool) -> Result<LessSafeKey, KeyError> {
    let algorithm = if deterministic {
        &AES_256_GCM_SIV
    } else {
        &AES_256_GCM
    };
    let key = UnboundKey::new(algorithm, key);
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
