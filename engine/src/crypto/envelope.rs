//! The layout of an envelope.
//!
//! ```text
//! randomized     flags 1 | generation 8 | salt 8 | field hash 4 | nonce 8 | ciphertext | tag 16
//! deterministic  flags 1 | generation 8 |                                   ciphertext | tag 16
//! ```

use std::ops::Range;
use std::sync::LazyLock;

use aws_lc_rs::digest;
use base64_simd::URL_SAFE_NO_PAD;
use memchr::memmem::Finder;

use super::GenerationId;

pub(super) const VERSION: &[u8; 3] = b"tv1";
pub(super) const TAG_LENGTH: usize = 16;
pub(super) const DETERMINISTIC: u8 = 0b01;
pub(super) const JSON: u8 = 0b10;
const PREFIX_LENGTH: usize = 4;
pub(super) const SHORT_HEADER: usize = 9;
pub(super) const LONG_HEADER: usize = 29;
const MAX_HASHED_NAME: usize = 256;

static VERSION_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(VERSION));

pub(super) type Salt = [u8; 8];
pub(crate) type FieldHash = [u8; 4];

/// How an envelope is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// `tv1:` and base64url.
    Text,
    /// `tv1`, a zero byte and the bytes.
    Binary,
}

/// What a run of bytes stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// A string or bytes, as they are.
    Raw,
    /// Any other value, as JSON text.
    Json,
}

/// The fields that only a randomized envelope has.
#[derive(Clone, Copy)]
pub(super) struct Randomized {
    pub salt: Salt,
    pub field: FieldHash,
    pub nonce: [u8; 8],
}

/// A value that has the shape of an envelope. Only opening it proves that it is one.
pub(crate) struct Envelope<'a> {
    pub generation: GenerationId,
    pub content: Content,
    pub(super) randomized: Option<Randomized>,
    /// None if it has been decoded already.
    body: Option<(Form, &'a [u8])>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        Self::after_version(value.strip_prefix(VERSION)?)
    }

    /// Out of line, so that a value in clear costs its caller one comparison.
    #[inline(never)]
    fn after_version(rest: &'a [u8]) -> Option<Self> {
        let (form, body) = split_form(rest)?;
        let mut decoded = [0; 30];
        let (header, length) = match form {
            Form::Binary => (body, body.len()),
            Form::Text => {
                URL_SAFE_NO_PAD.check(body).ok()?;
                let start = &body[..body.len().min(40)];
                let out = base64_simd::Out::from_slice(&mut decoded);
                (
                    &*URL_SAFE_NO_PAD.decode(start, out).ok()?,
                    body.len() * 3 / 4,
                )
            }
        };
        Self::of_header(header, length, Some((form, body)))
    }

    /// [`Self::parse`] for one that is likely to be opened, which must then be with the same `scratch`.
    #[inline]
    pub fn decode(value: &[u8], scratch: &mut Vec<u8>) -> Option<Self> {
        let (form, body) = split_form(value.strip_prefix(VERSION)?)?;
        form.load(body, scratch)?;
        let body = &scratch[VERSION.len()..];
        Self::of_header(body, body.len(), None)
    }

    /// `length` is that of the whole body, decoded.
    #[inline]
    fn of_header(header: &[u8], length: usize, body: Option<(Form, &'a [u8])>) -> Option<Self> {
        let (&flags, header) = header.split_first()?;
        let (&generation, header) = header.split_first_chunk()?;
        let randomized = if flags & DETERMINISTIC == 0 {
            let (&salt, header) = header.split_first_chunk()?;
            let (&field, header) = header.split_first_chunk()?;
            Some(Randomized {
                salt,
                field,
                nonce: *header.first_chunk()?,
            })
        } else {
            None
        };
        let content = if flags & JSON == 0 {
            Content::Raw
        } else {
            Content::Json
        };
        let envelope = Self {
            generation: GenerationId(generation),
            content,
            randomized,
            body,
        };
        let fits = length >= envelope.header_length() + TAG_LENGTH;
        (flags & !(DETERMINISTIC | JSON) == 0 && fits).then_some(envelope)
    }

    pub fn is_deterministic(&self) -> bool {
        self.randomized.is_none()
    }

    /// Whether it was written under a name with this hash. A deterministic one belongs anywhere.
    pub fn belongs_to(&self, field: FieldHash) -> bool {
        self.randomized
            .is_none_or(|randomized| randomized.field == field)
    }

    pub(super) fn header_length(&self) -> usize {
        if self.randomized.is_some() {
            LONG_HEADER
        } else {
            SHORT_HEADER
        }
    }

    /// Sees to it that `scratch` holds the version and the decoded body.
    pub(super) fn load(&self, scratch: &mut Vec<u8>) -> Option<()> {
        self.body
            .map_or(Some(()), |(form, body)| form.load(body, scratch))
    }
}

#[inline]
fn split_form(after_version: &[u8]) -> Option<(Form, &[u8])> {
    match after_version.split_first()? {
        (b':', body) => Some((Form::Text, body)),
        (0, body) => Some((Form::Binary, body)),
        _ => None,
    }
}

impl Form {
    fn load(self, body: &[u8], scratch: &mut Vec<u8>) -> Option<()> {
        scratch.clear();
        scratch.extend_from_slice(VERSION);
        match self {
            Self::Binary => scratch.extend_from_slice(body),
            Self::Text => URL_SAFE_NO_PAD.decode_append(body, scratch).ok()?,
        }
        Some(())
    }

    pub(super) fn prefix(self) -> &'static [u8; PREFIX_LENGTH] {
        match self {
            Self::Binary => b"tv1\0",
            Self::Text => b"tv1:",
        }
    }
}

/// As much of a name as its hash covers.
pub(crate) fn hashed_part(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_HASHED_NAME)]
}

pub(crate) fn field_hash(name: &[u8]) -> FieldHash {
    let digest = digest::digest(&digest::SHA256, hashed_part(name));
    digest.as_ref().first_chunk().copied().unwrap_or_default()
}

/// A test that costs a value in clear one comparison.
#[inline]
pub(crate) fn may_be_envelope(value: &[u8]) -> bool {
    value.starts_with(VERSION)
}

/// Whether it starts as an envelope in bytes does, whatever follows.
pub(crate) fn has_binary_prefix(bytes: &[u8]) -> bool {
    bytes
        .strip_prefix(VERSION)
        .is_some_and(|rest| rest.first() == Some(&0))
}

/// A quick test that spares most records a walk.
pub(crate) fn mentions_envelope(bytes: &[u8]) -> bool {
    VERSION_FINDER
        .find_iter(bytes)
        .any(|at| matches!(bytes.get(at + VERSION.len()), Some(b':' | 0)))
}

/// Where envelopes stand inside a longer text.
pub(crate) fn text_envelopes(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let starts = VERSION_FINDER.find_iter(text);
    starts
        .filter(|at| text.get(at + VERSION.len()) == Some(&b':'))
        .filter_map(|start| {
            let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let body = start + PREFIX_LENGTH;
            let end = body + text[body..].iter().take_while(is_base64).count();
            Envelope::parse(&text[start..end]).map(|_| start..end)
        })
}
