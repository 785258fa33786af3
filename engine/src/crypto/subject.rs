//! One secret for each person: how it is named, found, wrapped, and turned into a writer's key.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use aws_lc_rs::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::{hkdf, hmac};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::envelope::{Salt, short_hash};
use super::generation::{Secret, parse_id};
use super::keys::cipher;
use super::{Generation, GenerationId, KeyError, random};

/// Letter case matters, but not in an email address or a UUID. pandas writes 42 as `42.0`.
///
/// Stored secrets and pseudonyms are found by this spelling, so it must never change.
pub fn canonical_id(id: &str) -> Cow<'_, str> {
    let id = id.trim();
    let bare = || id.bytes().filter(|&it| it != b'-');
    match id.split_once('.') {
        _ if id.contains('@') => id.to_lowercase().into(),
        _ if id.len() >= 32 && bare().count() == 32 && bare().all(|it| it.is_ascii_hexdigit()) => {
            let digits = bare().map(|it| char::from(it.to_ascii_lowercase()));
            Cow::Owned(digits.collect())
        }
        Some((whole, zeros))
            if whole.parse::<i128>().is_ok() && zeros.bytes().all(|it| it == b'0') =>
        {
            whole.into()
        }
        _ => id.into(),
    }
}

/// Stands for a person's ID outside the process that read it. It is not keyed, so it is never stored
/// or logged either.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubjectDigest(pub [u8; 12]);

impl SubjectDigest {
    /// None for a blank ID.
    pub fn of(id: &str) -> Option<Self> {
        let id = canonical_id(id);
        (!id.is_empty()).then(|| Self(short_hash(id.as_bytes())))
    }
}

/// The random name of one person's secret.
#[derive(Copy, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SecretId(pub [u8; 8]);

impl SecretId {
    pub fn random() -> Result<Self, KeyError> {
        random().map(Self)
    }
}

impl fmt::Display for SecretId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", u64::from_be_bytes(self.0))
    }
}

impl fmt::Debug for SecretId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for SecretId {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse_id(text).map(Self).ok_or(KeyError::SecretId)
    }
}

impl From<SecretId> for String {
    fn from(id: SecretId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for SecretId {
    type Error = KeyError;

    fn try_from(text: String) -> Result<Self, KeyError> {
        text.parse()
    }
}

/// How an envelope names a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SecretRef {
    pub generation: GenerationId,
    pub id: SecretId,
    /// Readers wait for a secret that is absent. This tells a damaged or made-up ID from such a one.
    pub check: [u8; 4],
}

/// Opens all that was written for one person.
#[derive(Clone, Debug)]
pub struct SubjectSecret(Secret);

/// Opens only what one writer has written for one person.
#[derive(Clone, Debug)]
pub struct DerivedKey(Secret);

impl DerivedKey {
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Secret(Zeroizing::new(bytes)))
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }
}

impl SubjectSecret {
    pub fn random() -> Result<Self, KeyError> {
        random().map(Self::from_bytes)
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Secret(Zeroizing::new(bytes)))
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }

    /// HKDF's second step alone, as the secret is uniform and a reader does this for every record.
    pub fn derive(&self, salt: &Salt) -> Result<DerivedKey, KeyError> {
        let mut key = Zeroizing::new([0; 32]);
        hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, self.as_bytes())
            .expand(&[b"topicveil tv2 aes-256-gcm", salt], hkdf::HKDF_SHA256)
            .and_then(|material| material.fill(key.as_mut_slice()))
            .map_err(|_| KeyError::Material)?;
        Ok(DerivedKey(Secret(key)))
    }
}

/// What a writer is given for one person.
#[derive(Clone, Debug)]
pub struct SubjectWriter {
    pub secret: SecretRef,
    pub salt: Salt,
    pub key: DerivedKey,
}

/// The keyed hash by which a store finds a person. Its key is stored like a person's secret.
pub struct SubjectIndex(hmac::Key);

impl SubjectIndex {
    pub fn new(secret: &SubjectSecret) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    pub fn of(&self, subject: &SubjectDigest) -> [u8; 16] {
        keyed_hash(&self.0, &subject.0)
    }

    /// The same for one writer each time, and not a value that any other can choose.
    pub fn salt_for(&self, writer: &[u8]) -> Salt {
        keyed_hash(&self.0, &[b"topicveil salt of ", writer].concat())
    }
}

pub(super) fn keyed_hash<const N: usize>(key: &hmac::Key, bytes: &[u8]) -> [u8; N] {
    let tag = hmac::sign(key, bytes);
    tag.as_ref().first_chunk().copied().unwrap_or([0; N])
}

/// What one generation does for people's secrets.
pub struct SecretWrapper {
    generation: GenerationId,
    cipher: LessSafeKey,
    checks: hmac::Key,
}

impl SecretWrapper {
    pub fn new(generation: &Generation) -> Result<Self, KeyError> {
        let wrapping = generation.derive_for(b"topicveil subjects aes-256-gcm-siv")?;
        let checking = generation.derive_for(b"topicveil subjects check")?;
        Ok(Self {
            generation: generation.id(),
            cipher: cipher(&wrapping.0, true)?,
            checks: hmac::Key::new(hmac::HMAC_SHA256, checking.0.as_slice()),
        })
    }

    pub fn generation(&self) -> GenerationId {
        self.generation
    }

    pub fn reference(&self, id: SecretId) -> SecretRef {
        SecretRef {
            generation: self.generation,
            id,
            check: keyed_hash(&self.checks, &id.0),
        }
    }

    /// Bound to its ID and its index, so that whoever can write to the store cannot swap two people.
    pub fn wrap(
        &self,
        id: SecretId,
        index: &[u8],
        secret: &SubjectSecret,
    ) -> Result<Vec<u8>, KeyError> {
        let mut wrapped = Vec::with_capacity(48);
        wrapped.extend_from_slice(secret.as_bytes());
        (self.cipher)
            .seal_in_place_append_tag(nonce(id), Aad::from(index), &mut wrapped)
            .map_err(|_| KeyError::Material)?;
        Ok(wrapped)
    }

    /// None if it has been altered.
    pub fn unwrap(&self, id: SecretId, index: &[u8], wrapped: &[u8]) -> Option<SubjectSecret> {
        let mut text = Zeroizing::new(wrapped.to_vec());
        let secret = (self.cipher).open_in_place(nonce(id), Aad::from(index), &mut text);
        Some(SubjectSecret::from_bytes(secret.ok()?.try_into().ok()?))
    }
}

fn nonce(id: SecretId) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[NONCE_LEN - id.0.len()..].copy_from_slice(&id.0);
    Nonce::assume_unique_for_key(nonce)
}
