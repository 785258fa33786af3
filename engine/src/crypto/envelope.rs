//! The layout of an envelope.
//!
//! ```text
//! randomized     flags 1 | generation 8 | salt 8 | field hash 4 | nonce 8 | more | ciphertext | tag 16
//! deterministic  flags 1 | generation 8 |                                   more | ciphertext | tag 16
//! more           secret 8 | check 4 | stand-in hash 8      in version 2, as the flags say
//!                secret 8 | check 4 | length 1 | type      in version 3, the first two as the flags say
//! ```

use std::ops::Range;
use std::sync::LazyLock;

use aws_lc_rs::digest;
use base64_simd::URL_SAFE_NO_PAD;
use memchr::memmem::Finder;

use super::{GenerationId, SecretId, SecretRef};

pub(super) type Version = [u8; 3];
pub(super) const V1: &Version = b"tv1";
pub(super) const V2: &Version = b"tv2";
pub(super) const V3: &Version = b"tv3";
/// Starts a value in clear that names its type, among version 3 envelopes.
pub(crate) const CELL_PREFIX: &[u8] = b"tv0:";
pub(crate) const MAX_TYPE_NAME: usize = 96;
pub(super) const VERSION_LENGTH: usize = size_of::<Version>();
pub(super) const TAG_LENGTH: usize = 16;
pub(super) const DETERMINISTIC: u8 = 0b01;
pub(super) const JSON: u8 = 0b10;
pub(super) const SUBJECT: u8 = 0b100;
pub(super) const STAND_IN: u8 = 0b1000;
pub(super) const NESTED: u8 = 0b1_0000;
const SHAPE_SHIFT: u32 = 4;
const V1_FLAGS: u8 = DETERMINISTIC | JSON;
const V2_FLAGS: u8 = V1_FLAGS | SUBJECT | STAND_IN | 0b11 << SHAPE_SHIFT;
const V3_FLAGS: u8 = DETERMINISTIC | SUBJECT | NESTED;
const PREFIX_LENGTH: usize = 4;
pub(super) const SHORT_HEADER: usize = 9;
pub(super) const LONG_HEADER: usize = 29;
pub(super) const LONGEST_HEADER: usize = LONG_HEADER + 12 + size_of::<StandInHash>();
/// Base64 that covers the longest header, but for the name of a type.
const ENCODED_HEADER: usize = LONGEST_HEADER.div_ceil(3) * 4;
const MAX_HASHED_NAME: usize = 256;

static VERSION_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"tv"));

pub(super) type Salt = [u8; 8];
pub(crate) type FieldHash = [u8; 4];
type StandInHash = [u8; 8];

/// How an envelope is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The version, a colon and base64url.
    Text,
    /// The version, a zero byte and the bytes.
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

/// As much of a value's type as its reader needs once the value is erased.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// A number, or raw bytes that are one value.
    Scalar,
    Boolean,
    /// An object, or raw bytes that are a whole serialized record.
    Fields,
    Array,
}

impl Shape {
    const ALL: [Self; 4] = [Self::Scalar, Self::Boolean, Self::Fields, Self::Array];

    pub fn of_json(text: &[u8]) -> Self {
        match text.trim_ascii_start().first() {
            Some(b't' | b'f') => Self::Boolean,
            Some(b'{') => Self::Fields,
            Some(b'[') => Self::Array,
            _ => Self::Scalar,
        }
    }

    pub fn empty_json(self) -> &'static [u8] {
        match self {
            Self::Scalar => b"0",
            Self::Boolean => b"false",
            Self::Fields => b"{}",
            Self::Array => b"[]",
        }
    }

    pub(super) fn flags(self) -> u8 {
        (self as u8) << SHAPE_SHIFT
    }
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
    /// The person's secret that opens it. The generation then only says which key that belongs to.
    pub secret: Option<SecretRef>,
    pub(super) randomized: Option<Randomized>,
    stand_in: Option<StandInHash>,
    flags: u8,
    header_length: u8,
    /// How much of the header's end is the name of a type.
    type_length: u8,
    /// All of it as it is written. None if it has been decoded already.
    written: Option<&'a [u8]>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        may_be_envelope(value).then(|| Self::parse_likely(value))?
    }

    /// Out of line, so that a value in clear costs its caller one comparison.
    #[inline(never)]
    fn parse_likely(value: &'a [u8]) -> Option<Self> {
        let (version, form, body) = split_prefix(value)?;
        let mut decoded = [0; ENCODED_HEADER / 4 * 3];
        let (header, length) = match form {
            Form::Binary => (body, body.len()),
            Form::Text => {
                URL_SAFE_NO_PAD.check(body).ok()?;
                let start = &body[..body.len().min(ENCODED_HEADER)];
                let out = base64_simd::Out::from_slice(&mut decoded);
                (
                    &*URL_SAFE_NO_PAD.decode(start, out).ok()?,
                    body.len() * 3 / 4,
                )
            }
        };
        Self::of_header(version, header, length, Some(value))
    }

    /// [`Self::parse`] for one that is likely to be opened, which must then be with the same `scratch`.
    #[inline]
    pub fn decode(value: &[u8], scratch: &mut Vec<u8>) -> Option<Self> {
        load(value, scratch)?;
        let (version, body) = scratch.split_first_chunk()?;
        Self::of_header(version, body, body.len(), None)
    }

    /// `length` is that of the whole body, decoded.
    #[inline]
    fn of_header(
        version: &Version,
        header: &[u8],
        length: usize,
        written: Option<&'a [u8]>,
    ) -> Option<Self> {
        let mut rest = header;
        let [flags] = take(&mut rest).filter(|&[flags]| are_valid(version, flags))?;
        let generation = GenerationId(take(&mut rest)?);
        let (mut randomized, mut secret, mut stand_in) = (None, None, None);
        if flags & DETERMINISTIC == 0 {
            randomized = Some(Randomized {
                salt: take(&mut rest)?,
                field: take(&mut rest)?,
                nonce: take(&mut rest)?,
            });
        }
        if flags & SUBJECT != 0 {
            secret = Some(SecretRef {
                generation,
                id: SecretId(take(&mut rest)?),
                check: take(&mut rest)?,
            });
        }
        if flags & STAND_IN != 0 {
            stand_in = Some(take(&mut rest)?);
        }
        let [type_length] = match version {
            V3 => take(&mut rest).filter(|&[it]| (1..=MAX_TYPE_NAME).contains(&it.into()))?,
            _ => [0],
        };
        let header_length = header.len() - rest.len() + usize::from(type_length);
        (length >= header_length + TAG_LENGTH).then_some(Self {
            generation,
            content: match flags & JSON {
                0 => Content::Raw,
                _ => Content::Json,
            },
            secret,
            randomized,
            stand_in,
            flags,
            header_length: header_length as u8,
            type_length,
            written,
        })
    }

    pub fn is_deterministic(&self) -> bool {
        self.randomized.is_none()
    }

    #[inline]
    pub fn is_typed(&self) -> bool {
        self.type_length > 0
    }

    /// Whether it is typed, and holds another envelope rather than the value.
    pub fn is_nested(&self) -> bool {
        self.is_typed() && self.flags & NESTED != 0
    }

    /// Of a typed one that came from [`Self::parse`]. It takes no key to tell.
    pub fn type_name(&self) -> Option<Vec<u8>> {
        let (_, form, body) = split_prefix(self.written.filter(|_| self.is_typed())?)?;
        let end = self.header_length();
        let mut header = match form {
            Form::Binary => body.get(..end)?.into(),
            Form::Text => (URL_SAFE_NO_PAD.decode_to_vec(body.get(..end.div_ceil(3) * 4)?)).ok()?,
        };
        header.truncate(end);
        header.drain(..end - usize::from(self.type_length));
        Some(header)
    }

    pub fn shape(&self) -> Shape {
        Shape::ALL[usize::from(self.flags >> SHAPE_SHIFT & 0b11)]
    }

    /// Whether it was written under a name with this hash. A deterministic one belongs anywhere.
    pub fn belongs_to(&self, field: FieldHash) -> bool {
        self.randomized
            .is_none_or(|randomized| randomized.field == field)
    }

    pub fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// Whether this is the pseudonym that was left in its value's place. It takes no key to tell.
    pub fn has_left(&self, stored: &[u8]) -> bool {
        self.stand_in.is_some_and(|it| it == short_hash(stored))
    }

    pub(super) fn header_length(&self) -> usize {
        self.header_length.into()
    }

    /// Sees to it that `scratch` holds the version and the decoded body.
    pub(super) fn load(&self, scratch: &mut Vec<u8>) -> Option<()> {
        self.written.map_or(Some(()), |it| load(it, scratch))
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (&taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(taken)
}

#[inline]
fn are_valid(version: &Version, flags: u8) -> bool {
    match version {
        V1 => flags & !V1_FLAGS == 0,
        V3 => {
            flags & !V3_FLAGS == 0 && flags & (SUBJECT | DETERMINISTIC) != SUBJECT | DETERMINISTIC
        }
        _ => {
            flags & !V2_FLAGS == 0
                && flags & (SUBJECT | STAND_IN) != 0
                && flags & (SUBJECT | DETERMINISTIC) != SUBJECT | DETERMINISTIC
        }
    }
}

#[inline]
fn split_prefix(value: &[u8]) -> Option<(&Version, Form, &[u8])> {
    let (version, rest) = value
        .split_first_chunk()
        .filter(|_| may_be_envelope(value))?;
    match rest.split_first()? {
        (b':', body) => Some((version, Form::Text, body)),
        (0, body) => Some((version, Form::Binary, body)),
        _ => None,
    }
}

fn load(value: &[u8], scratch: &mut Vec<u8>) -> Option<()> {
    let (version, form, body) = split_prefix(value)?;
    scratch.clear();
    scratch.extend_from_slice(version);
    match form {
        Form::Binary => scratch.extend_from_slice(body),
        Form::Text => URL_SAFE_NO_PAD.decode_append(body, scratch).ok()?,
    }
    Some(())
}

impl Form {
    #[inline]
    pub(super) fn prefix(self, &[t, v, number]: &Version) -> [u8; PREFIX_LENGTH] {
        [t, v, number, if self == Self::Text { b':' } else { 0 }]
    }
}

/// As much of a name as its hash covers.
pub(crate) fn hashed_part(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_HASHED_NAME)]
}

pub(crate) fn field_hash(name: &[u8]) -> FieldHash {
    short_hash(hashed_part(name))
}

/// The start of a SHA-256.
pub(super) fn short_hash<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let digest = digest::digest(&digest::SHA256, bytes);
    digest.as_ref().first_chunk().copied().unwrap_or([0; N])
}

/// A test that costs a value in clear one comparison.
#[inline]
pub(crate) fn may_be_envelope(value: &[u8]) -> bool {
    matches!(value, [b't', b'v', b'1'..=b'3', ..])
}

#[inline]
pub(crate) fn is_typed_envelope(value: &[u8]) -> bool {
    value.starts_with(V3) && Envelope::parse(value).is_some()
}

/// Whether it starts as a version 1 envelope in bytes does, whatever follows.
pub(crate) fn has_binary_prefix(bytes: &[u8]) -> bool {
    bytes.starts_with(&Form::Binary.prefix(V1))
}

/// Where something starts as an envelope does.
fn starts(bytes: &[u8]) -> impl Iterator<Item = (usize, Form)> {
    (VERSION_FINDER.find_iter(bytes)).filter_map(|at| Some((at, split_prefix(&bytes[at..])?.1)))
}

/// A quick test that spares most records a walk. A cell counts, as readers unwrap those too.
pub(crate) fn mentions_envelope(bytes: &[u8]) -> bool {
    let mut candidates = VERSION_FINDER.find_iter(bytes).map(|at| &bytes[at..]);
    candidates.any(|it| split_prefix(it).is_some() || it.starts_with(CELL_PREFIX))
}

/// Where envelopes stand inside a longer text.
pub(crate) fn text_envelopes(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    starts(text)
        .filter(|&(_, form)| form == Form::Text)
        .filter_map(|(start, _)| {
            let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let body = start + PREFIX_LENGTH;
            let end = body + text[body..].iter().take_while(is_base64).count();
            Envelope::parse(&text[start..end]).map(|_| start..end)
        })
}

/// The generation that a value names, if it is an envelope of any version, in either form.
pub fn envelope_generation(value: &[u8]) -> Option<GenerationId> {
    Envelope::parse(value).map(|it| it.generation)
}

/// An envelope in bytes, as it would be written in a string.
pub fn envelope_as_text(value: &[u8]) -> Option<String> {
    let (version, Form::Binary, body) = split_prefix(value)? else {
        return None;
    };
    let version = str::from_utf8(version).ok()?;
    Some(format!(
        "{version}:{}",
        URL_SAFE_NO_PAD.encode_to_string(body)
    ))
}

/// The first bytes of each envelope anywhere in these bytes, which are enough to know it again.
pub fn envelope_starts(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    starts(bytes).filter_map(|(at, _)| {
        let start = bytes.get(at..at + PREFIX_LENGTH + SHORT_HEADER + TAG_LENGTH)?;
        let (version, form, body) = split_prefix(start)?;
        let flags = match form {
            Form::Binary => body[0],
            Form::Text => URL_SAFE_NO_PAD
                .decode_to_vec(&body[..body.len() / 4 * 4])
                .ok()?[0],
        };
        are_valid(version, flags).then_some(start)
    })
}

/// Whether an envelope of this secret is anywhere in these bytes, however they are encoded.
pub fn mentions_secret(bytes: &[u8], id: SecretId) -> bool {
    let mut start = Vec::new();
    starts(bytes).any(|(at, form)| {
        let length = match form {
            Form::Binary => LONG_HEADER + size_of::<SecretId>(),
            Form::Text => (LONG_HEADER + size_of::<SecretId>()).div_ceil(3) * 4,
        };
        let written = bytes.get(at..at + PREFIX_LENGTH + length);
        written.and_then(|it| load(it, &mut start)).is_some()
            && !start.starts_with(V1)
            && start[VERSION_LENGTH + LONG_HEADER..].starts_with(&id.0)
    })
}
