//! Keys, and the envelope that takes a value's place. Both are stored formats: see docs/envelope.md.

mod envelope;
mod generation;
mod keys;
mod pseudonym;
mod subject;

pub(crate) use envelope::{CELL_PREFIX, MAX_TYPE_NAME, is_typed_envelope};
pub(crate) use envelope::{Content, Envelope, FieldHash, Form, Shape, field_hash, hashed_part};
pub use envelope::{envelope_as_text, envelope_generation, envelope_starts, mentions_secret};
pub(crate) use envelope::{has_binary_prefix, may_be_envelope, mentions_envelope, text_envelopes};
pub use generation::{Generation, GenerationId, WriterMaterial};
pub(crate) use keys::{Plaintext, Sealer, SubjectReader, SubjectSealer};
pub use keys::{ReaderKey, WriterKey};
pub use pseudonym::{PseudonymKey, PseudonymMaterial};
pub use subject::{DerivedKey, SecretId, SecretRef, SecretWrapper, SubjectDigest, SubjectIndex};
pub use subject::{SubjectSecret, SubjectWriter, canonical_id};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the system's random number generator failed")]
    Random,
    #[error("the cryptographic library refused the key material")]
    Material,
    #[error("a generation ID is 16 hexadecimal digits")]
    GenerationId,
    #[error("a secret's ID is 16 hexadecimal digits")]
    SecretId,
}

fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| KeyError::Random)?;
    Ok(bytes)
}
