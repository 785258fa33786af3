//! A typed value in clear, in a string.

use super::{MAX_DIGIT_BYTES, ValueType};
use crate::crypto::{CELL_PREFIX, Content, Envelope, is_typed_envelope};
use crate::walk::{Kind, Place, Target, Value, Visitor, WalkError, WalkResult};

/// What a string does with a typed value that is put in its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    /// It takes the value's text, and the type is lost.
    Text,
    /// It takes a cell.
    Cell,
    /// Likewise, and its column then gets that type back, which leaves no room for an envelope.
    Restored,
}

pub(crate) struct Typed {
    pub value_type: ValueType,
    pub raw: Vec<u8>,
}

impl Typed {
    #[inline]
    pub fn of_cell(text: &[u8]) -> Option<Self> {
        let rest = text.strip_prefix(CELL_PREFIX)?;
        let (name, spelled) = rest.split_at(memchr::memchr(b'=', rest)?);
        let value_type = ValueType::parse(name)?;
        let raw = value_type.unspell(&spelled[1..])?;
        Some(Self { value_type, raw })
    }

    /// What an envelope holds for `stored`, which is `value` as masks have left it.
    pub fn plaintext(&self, value: &Value, stored: &[u8]) -> Option<Vec<u8>> {
        // Text would not keep the bits of a NaN.
        let raw = match stored == value.stored {
            true => self.raw.clone(),
            false => self.value_type.raw_of(stored)?,
        };
        Some(self.value_type.padded(raw))
    }

    /// Shows a visitor the value. What it writes reaches `target` as an envelope or a cell.
    pub fn visit<V: Visitor>(
        &self,
        visitor: &mut V,
        place: &Place<V::State>,
        Target {
            edits,
            span,
            encode,
        }: Target,
    ) -> WalkResult {
        let Self {
            value_type: own,
            raw,
        } = self;
        let (mut text, mut digits) = (Vec::new(), [0; MAX_DIGIT_BYTES]);
        let value = own.read(raw, &mut text, &mut digits);
        let value = value.ok_or(WalkError::Malformed("a value in it is not of its type"))?;
        let value = Value {
            typed: Some(self),
            ..value
        };
        let encode = &|stored: &[u8], _, out: &mut Vec<u8>| match is_typed_envelope(stored) {
            true => encode(stored, Content::Raw, out),
            false => encode(&own.cell(&own.raw_of(stored)?), Content::Raw, out),
        };
        visitor.leaf(
            place,
            &value,
            Target {
                edits,
                span,
                encode,
            },
        )
    }
}

impl ValueType {
    pub fn of_envelope(envelope: &Envelope) -> Option<Self> {
        Self::parse(&envelope.type_name()?)
    }

    /// Of a cell or a version 3 envelope.
    pub fn of_text(text: &[u8]) -> Option<Self> {
        match Typed::of_cell(text) {
            Some(typed) => Some(typed.value_type),
            None => Self::of_envelope(&Envelope::parse(text)?),
        }
    }

    pub fn write_cell(&self, raw: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(CELL_PREFIX);
        out.extend_from_slice(self.name.as_bytes());
        out.push(b'=');
        self.spell(raw, out);
    }

    pub fn cell(&self, raw: &[u8]) -> Vec<u8> {
        let mut cell = Vec::with_capacity(64);
        self.write_cell(raw, &mut cell);
        cell
    }

    /// What takes the place of the string `value`, for a reader who may have `raw`.
    pub fn shown_in(&self, value: &Value, raw: &[u8]) -> (Vec<u8>, Content) {
        if value.holder != Holder::Text {
            return (self.cell(raw), Content::Raw);
        }
        let mut text = Vec::new();
        let content = self.spell(raw, &mut text);
        (text, if value.is_free { content } else { Content::Raw })
    }
}

/// Shows a visitor a string that may be a cell or a typed envelope, and keeps it one of those.
#[inline]
pub(crate) fn visit_text<V: Visitor>(
    visitor: &mut V,
    place: &Place<V::State>,
    (text, holder): (&[u8], Holder),
    target: Target,
) -> WalkResult {
    if let Some(typed) = Typed::of_cell(text) {
        return typed.visit(visitor, place, target);
    }
    let value = Value {
        holder,
        ..Value::text(Kind::String, text)
    };
    if !text.starts_with(b"tv3:") {
        return visitor.leaf(place, &value, target);
    }
    let Target {
        edits,
        span,
        encode,
    } = target;
    let encode = &|stored: &[u8], content, out: &mut Vec<u8>| {
        // Only a schema knows the other symbols, so without one a string is all that it can be.
        if let Some(symbol) = stored
            .strip_prefix(b"tv0:symbol=")
            .filter(|_| holder == Holder::Cell)
        {
            return encode(symbol, content, out);
        }
        // A mask on ciphertext is that of a string, which the column's type could not hold.
        let is_mask = !stored.starts_with(CELL_PREFIX) && Envelope::parse(stored).is_none();
        match is_mask.then(|| ValueType::of_text(text)).flatten() {
            Some(value_type) => encode(&value_type.cell(&value_type.empty()), content, out),
            None => encode(stored, content, out),
        }
    };
    visitor.leaf(
        place,
        &value,
        Target {
            edits,
            span,
            encode,
        },
    )
}

/// The name of the type that a string says it holds, in an envelope or in clear.
pub fn carried_type(text: &[u8]) -> Option<String> {
    ValueType::of_text(text).map(|it| it.name.into())
}
