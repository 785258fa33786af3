//! One generation of an EncryptionKey, and what a writer is given instead of it.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::hkdf;
use base64_simd::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zeroize::Zeroizing;

use super::envelope::Salt;
use super::{KeyError, random};

#[derive(Copy, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GenerationId(pub(super) [u8; 8]);

impl fmt::Display for GenerationId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", u64::from_be_bytes(self.0))
    }
}

impl fmt::Debug for GenerationId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for GenerationId {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse_id(text).map(Self).ok_or(KeyError::GenerationId)
    }
}

pub(super) fn parse_id(text: &str) -> Option<[u8; 8]> {
    let well_formed = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let number = u64::from_str_radix(text, 16).ok().filter(|_| well_formed);
    number.map(u64::to_be_bytes)
}

impl GenerationId {
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(bytes)
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0
    }
}

impl From<GenerationId> for String {
    fn from(id: GenerationId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for GenerationId {
    type Error = KeyError;

    fn try_from(text: String) -> Result<Self, KeyError> {
        text.parse()
    }
}

/// 256 bits that are wiped when dropped and never printed.
#[derive(Clone)]
pub(super) struct Secret(pub Zeroizing<[u8; 32]>);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(
            STANDARD.encode_to_string(self.0.as_slice()),
        ))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        let bytes = Zeroizing::new(STANDARD.decode_to_vec(text.as_bytes()).unwrap_or_default());
        let secret = bytes
            .as_slice()
            .try_into()
            .map(|bytes| Self(Zeroizing::new(bytes)));
        secret.map_err(|_| de::Error::custom("a secret is 32 bytes in base64"))
    }
}

/// Whoever holds this can decrypt all that was written under it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    id: GenerationId,
    secret: Secret,
    deterministic: bool,
}

impl Generation {
    pub fn random(deterministic: bool) -> Result<Self, KeyError> {
        let secret = Secret(Zeroizing::new(random()?));
        Ok(Self {
            id: GenerationId(random()?),
            secret,
            deterministic,
        })
    }

    pub fn id(&self) -> GenerationId {
        self.id
    }

    pub fn is_deterministic(&self) -> bool {
        self.deterministic
    }

    /// Picks a fresh salt, so that the writer cannot open what others wrote. All writers of a
    /// deterministic generation share one key.
    pub fn derive_writer(&self) -> Result<WriterMaterial, KeyError> {
        let salt = if self.deterministic {
            None
        } else {
            Some(random()?)
        };
        Ok(WriterMaterial {
            generation: self.id,
            salt,
            key: self.derive(salt.as_ref())?,
        })
    }

    pub(super) fn derive(&self, salt: Option<&Salt>) -> Result<Secret, KeyError> {
        match salt {
            Some(salt) => self.hkdf(salt, b"topicveil tv1 aes-256-gcm"),
            None => self.derive_for(b"topicveil tv1 aes-256-gcm-siv"),
        }
    }

    /// The generation's one key for a purpose.
    pub(super) fn derive_for(&self, purpose: &[u8]) -> Result<Secret, KeyError> {
        self.hkdf(&self.id.0, purpose)
    }

    fn hkdf(&self, salt: &[u8], info: &[u8]) -> Result<Secret, KeyError> {
        let mut key = Zeroizing::new([0; 32]);
        hkdf::Salt::new(hkdf::HKDF_SHA256, salt)
            .extract(self.secret.0.as_slice())
            .expand(&[info], hkdf::HKDF_SHA256)
            .and_then(|material| material.fill(key.as_mut_slice()))
            .map_err(|_| KeyError::Material)?;
        Ok(Secret(key))
    }
}

/// What the operator sends to one writer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriterMaterial {
    pub(super) generation: GenerationId,
    /// None for a deterministic key.
    pub(super) salt: Option<Salt>,
    pub(super) key: Secret,
}
