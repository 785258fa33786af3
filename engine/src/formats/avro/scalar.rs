//! Reading and writing the Avro types that hold no other values.

use super::logical::TimeOfDay;
use crate::crypto::Envelope;
use crate::formats::semantic::Semantic;
use crate::walk::cursor::{Cursor, push_zigzag};
use crate::walk::typed::Holder;
use crate::walk::{DECIMAL, DateUnit, Kind, Value, WalkError, WalkResult, parse, print};

pub(super) const MAX_FIXED_SIZE: usize = 1 << 16;
static ZEROS: [u8; MAX_FIXED_SIZE] = [0; MAX_FIXED_SIZE];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// A length, then the bytes.
    Sized,
    Fixed(usize),
}

#[derive(Clone, PartialEq)]
pub(super) enum Scalar {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// A string of a file, which may stand in for any type.
    Cell(Holder),
    Bytes,
    Fixed(usize),
    Enum(Vec<String>),
    /// With its scale.
    Decimal(Layout, usize),
    /// A string or bytes that readers parse further: what to call it, and its zero value.
    Logical(&'static str, &'static [u8]),
    /// Bytes that only Connect takes for a decimal, with its scale.
    ConnectDecimal(usize),
    Semantic(Box<Semantic>),
    /// An int or a long.
    Time(Kind, TimeOfDay),
    /// Likewise.
    Date(Kind, DateUnit),
}

impl Scalar {
    /// The integer that a date is encoded as, and any other type as it is.
    pub fn undated(&self) -> &Self {
        match self {
            Self::Date(Kind::Int, _) => &Self::Int,
            Self::Date(..) => &Self::Long,
            other => other,
        }
    }

    pub fn size(&self) -> Option<usize> {
        match *self {
            Self::Fixed(size) | Self::Decimal(Layout::Fixed(size), _) => Some(size),
            _ => None,
        }
    }

    #[inline]
    pub fn is_text(&self) -> bool {
        matches!(
            self,
            Self::String
                | Self::Cell(_)
                | Self::Bytes
                | Self::ConnectDecimal(_)
                | Self::Semantic(_)
        )
    }

    #[inline(always)]
    pub fn skip(&self, cursor: &mut Cursor) -> WalkResult {
        match self {
            Self::String => sized(cursor).map(drop),
            Self::Int | Self::Long | Self::Time(..) | Self::Date(..) => cursor.varint().map(drop),
            Self::Boolean => boolean(cursor).map(drop),
            Self::Float => cursor.take(4).map(drop),
            Self::Double => cursor.take(8).map(drop),
            Self::Enum(symbols) => symbol(symbols, cursor).map(drop),
            _ => self.bytes(cursor).map(drop),
        }
    }

    #[inline(always)]
    fn bytes<'a>(&self, cursor: &mut Cursor<'a>) -> WalkResult<&'a [u8]> {
        match self.size() {
            Some(size) => cursor.take(size),
            None => sized(cursor),
        }
    }

    pub fn read<'a>(
        &'a self,
        cursor: &mut Cursor<'a>,
        text: &'a mut Vec<u8>,
    ) -> WalkResult<Value<'a>> {
        Ok(match self {
            Self::Boolean => Value::boolean(boolean(cursor)?),
            Self::Int => Value::number(Kind::Int, print(cursor.zigzag()?, text)),
            Self::Long => Value::number(Kind::Long, print(cursor.zigzag()?, text)),
            Self::Float => Value::number(
                Kind::Float,
                print(f32::from_le_bytes(cursor.array()?), text),
            ),
            Self::Double => Value::number(
                Kind::Double,
                print(f64::from_le_bytes(cursor.array()?), text),
            ),
            Self::String | Self::Cell(_) => Value::text(Kind::String, sized(cursor)?),
            Self::Bytes => Value::text(Kind::Bytes, sized(cursor)?),
            Self::Fixed(size) => Value::other("a fixed", cursor.take(*size)?, &ZEROS[..*size]),
            Self::Enum(symbols) => Value::other(
                "an enum",
                symbol(symbols, cursor)?.as_bytes(),
                symbols[0].as_bytes(),
            ),
            Self::Logical(name, zero) => Value::other(name, sized(cursor)?, zero),
            Self::Semantic(semantic) => semantic.value(sized(cursor)?),
            Self::Time(kind, time) => Value {
                constraint: Some(time),
                ..Value::number(*kind, print(cursor.zigzag()?, text))
            },
            Self::Date(kind, unit) => Value::date(*kind, *unit, print(cursor.zigzag()?, text)),
            Self::ConnectDecimal(scale) => match sized(cursor)? {
                // To Avro they are plain bytes, so stored records may have an envelope here.
                stored if Envelope::parse(stored).is_some() => Value {
                    kind: Kind::Bytes,
                    ..Value::other(DECIMAL, stored, &[0])
                },
                stored => Value::decimal(stored, *scale, &[0], text),
            },
            Self::Decimal(_, scale) => {
                let (stored, zero) = (self.bytes(cursor)?, &ZEROS[..self.size().unwrap_or(1)]);
                Value::decimal(stored, *scale, zero, text)
            }
        })
    }

    /// The inverse of `read`, from a value's `stored` form.
    #[inline(always)]
    pub fn write(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let Self::String = self else {
            return self.write_other(stored, out);
        };
        push_zigzag(stored.len() as i64, out);
        out.extend_from_slice(stored);
        Some(())
    }

    fn write_other(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self.undated() {
            Self::Boolean => out.push(parse::<bool>(stored)?.into()),
            Self::Int | Self::Time(Kind::Int, _) => push_zigzag(parse::<i32>(stored)?.into(), out),
            Self::Long | Self::Time(..) => push_zigzag(parse(stored)?, out),
            Self::Float => out.extend(parse::<f32>(stored)?.to_le_bytes()),
            Self::Double => out.extend(parse::<f64>(stored)?.to_le_bytes()),
            Self::Enum(symbols) => {
                push_zigzag(
                    symbols.iter().position(|name| name.as_bytes() == stored)? as i64,
                    out,
                );
            }
            _ => {
                match self.size() {
                    Some(size) if size != stored.len() => return None,
                    Some(_) => {}
                    None => push_zigzag(stored.len() as i64, out),
                }
                out.extend_from_slice(stored);
            }
        }
        Some(())
    }
}

#[inline(always)]
pub(super) fn sized<'a>(cursor: &mut Cursor<'a>) -> WalkResult<&'a [u8]> {
    let length = cursor.zigzag_size()?;
    cursor.take(length)
}

#[inline(always)]
fn boolean(cursor: &mut Cursor) -> WalkResult<bool> {
    match cursor.array()? {
        [byte @ (0 | 1)] => Ok(byte == 1),
        _ => Err(WalkError::Malformed("a boolean in it is neither 0 nor 1")),
    }
}

#[inline(always)]
fn symbol<'a>(symbols: &'a [String], cursor: &mut Cursor) -> WalkResult<&'a String> {
    symbols
        .get(cursor.zigzag_size()?)
        .ok_or(WalkError::Malformed("an enum in it has no such symbol"))
}
