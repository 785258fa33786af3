//! Reading and writing the Protobuf types that hold no other values.

use std::sync::Arc;

use foldhash::HashMap;

use super::wire::Wire;
use crate::walk::cursor::{Cursor, push_varint, push_zigzag, unzigzag};
use crate::walk::{DateUnit, Kind, Value, WalkResult};
use crate::walk::{parse, print};

#[derive(Clone)]
pub(super) enum Scalar {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    /// The digits of a confluent.type.Decimal.
    Decimal,
    /// The `seconds` of a google.protobuf.Timestamp.
    Seconds,
    /// Its `nanos`, or a field of a google.type.Date: an int32.
    DatePart(DateUnit),
    Enum(Arc<Enumeration>),
}

pub(super) struct Enumeration {
    pub names: HashMap<i32, String>,
    /// The number of its default.
    pub zero: String,
}

/// As text and descriptors name them.
const BUILT_IN: [(&str, u32, Scalar); 15] = [
    ("double", 1, Scalar::Double),
    ("float", 2, Scalar::Float),
    ("int64", 3, Scalar::Int64),
    ("uint64", 4, Scalar::Uint64),
    ("int32", 5, Scalar::Int32),
    ("fixed64", 6, Scalar::Fixed64),
    ("fixed32", 7, Scalar::Fixed32),
    ("bool", 8, Scalar::Bool),
    ("string", 9, Scalar::String),
    ("bytes", 12, Scalar::Bytes),
    ("uint32", 13, Scalar::Uint32),
    ("sfixed32", 15, Scalar::Sfixed32),
    ("sfixed64", 16, Scalar::Sfixed64),
    ("sint32", 17, Scalar::Sint32),
    ("sint64", 18, Scalar::Sint64),
];

impl Scalar {
    pub fn number_of(name: &str) -> Option<u32> {
        BUILT_IN.into_iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn numbered(number: u32) -> Option<Self> {
        BUILT_IN
            .into_iter()
            .find(|it| it.1 == number)
            .map(|it| it.2)
    }

    /// What a built-in type is in a field of a well-known message.
    pub fn in_field(self, full_name: &str) -> Self {
        match (&self, full_name) {
            (Self::Bytes, "confluent.type.Decimal.value") => Self::Decimal,
            (Self::Int64, "google.protobuf.Timestamp.seconds") => Self::Seconds,
            (Self::Int32, "google.protobuf.Timestamp.nanos") => {
                Self::DatePart(DateUnit::NanoOfSecond)
            }
            (Self::Int32, "google.type.Date.year") => Self::DatePart(DateUnit::Year),
            (Self::Int32, "google.type.Date.month") => Self::DatePart(DateUnit::MonthOfYear),
            (Self::Int32, "google.type.Date.day") => Self::DatePart(DateUnit::DayOfMonth),
            _ => self,
        }
    }

    #[inline]
    pub fn wire(&self) -> Wire {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => Wire::Fixed64,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => Wire::Fixed32,
            Self::String | Self::Bytes | Self::Decimal => Wire::Delimited,
            _ => Wire::Varint,
        }
    }

    #[inline]
    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Bytes)
    }

    /// Most values that rules see are strings, which need no call.
    #[inline(always)]
    pub fn read<'a>(
        &'a self,
        cursor: &mut Cursor<'a>,
        text: &'a mut Vec<u8>,
    ) -> WalkResult<Value<'a>> {
        match self {
            Self::String => Ok(Value::text(Kind::String, cursor.delimited()?)),
            _ => self.read_any(cursor, text),
        }
    }

    /// Narrows a varint as consumers do, by dropping its high bits.
    fn read_any<'a>(
        &'a self,
        cursor: &mut Cursor<'a>,
        text: &'a mut Vec<u8>,
    ) -> WalkResult<Value<'a>> {
        let (kind, digits) = match self {
            Self::String => return Ok(Value::text(Kind::String, cursor.delimited()?)),
            Self::Bytes => return Ok(Value::text(Kind::Bytes, cursor.delimited()?)),
            Self::Decimal => return Ok(Value::decimal(cursor.delimited()?, 0, &[0], text)),
            Self::Seconds => {
                let digits = print(cursor.varint()?.cast_signed(), text);
                return Ok(Value::date(Kind::Long, DateUnit::Seconds, digits));
            }
            Self::DatePart(unit) => {
                let digits = print(cursor.varint()? as i32, text);
                return Ok(Value::date(Kind::Int, *unit, digits));
            }
            Self::Bool => return Ok(Value::boolean(cursor.varint()? != 0)),
            Self::Enum(inner) => {
                let Enumeration { names, zero } = &**inner;
                let number = cursor.varint()? as i32;
                let value = Value::number(Kind::Other, print(number, text));
                let text = names.get(&number).map_or(value.text, String::as_bytes);
                return Ok(Value {
                    text,
                    zero: zero.as_bytes(),
                    too_narrow: Some("an enum"),
                    ..value
                });
            }
            Self::Double => (
                Kind::Double,
                print(f64::from_le_bytes(cursor.array()?), text),
            ),
            Self::Float => (
                Kind::Float,
                print(f32::from_le_bytes(cursor.array()?), text),
            ),
            Self::Int32 => (Kind::Int, print(cursor.varint()? as i32, text)),
            Self::Int64 => (Kind::Long, print(cursor.varint()?.cast_signed(), text)),
            Self::Uint32 => (Kind::Int, print(cursor.varint()? as u32, text)),
            Self::Uint64 => (Kind::Long, print(cursor.varint()?, text)),
            Self::Sint32 => (
                Kind::Int,
                print(unzigzag(cursor.varint()? & 0xffff_ffff), text),
            ),
            Self::Sint64 => (Kind::Long, print(cursor.zigzag()?, text)),
            Self::Fixed32 => (Kind::Int, print(u32::from_le_bytes(cursor.array()?), text)),
            Self::Fixed64 => (Kind::Long, print(u64::from_le_bytes(cursor.array()?), text)),
            Self::Sfixed32 => (Kind::Int, print(i32::from_le_bytes(cursor.array()?), text)),
            Self::Sfixed64 => (Kind::Long, print(i64::from_le_bytes(cursor.array()?), text)),
        };
        Ok(Value::number(kind, digits))
    }

    /// The inverse of `read`, from a value's `stored` form.
    pub fn write(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::String | Self::Bytes | Self::Decimal => {
                push_varint(stored.len() as u64, out);
                out.extend_from_slice(stored);
            }
            Self::Bool => out.push(parse::<bool>(stored)?.into()),
            Self::Double => out.extend(parse::<f64>(stored)?.to_le_bytes()),
            Self::Float => out.extend(parse::<f32>(stored)?.to_le_bytes()),
            Self::Int32 | Self::DatePart(_) | Self::Enum(_) => {
                push_varint(i64::from(parse::<i32>(stored)?).cast_unsigned(), out);
            }
            Self::Int64 | Self::Seconds => push_varint(parse::<i64>(stored)?.cast_unsigned(), out),
            Self::Uint32 => push_varint(parse::<u32>(stored)?.into(), out),
            Self::Uint64 => push_varint(parse(stored)?, out),
            Self::Sint32 => push_zigzag(parse::<i32>(stored)?.into(), out),
            Self::Sint64 => push_zigzag(parse(stored)?, out),
            Self::Fixed32 => out.extend(parse::<u32>(stored)?.to_le_bytes()),
            Self::Fixed64 => out.extend(parse::<u64>(stored)?.to_le_bytes()),
            Self::Sfixed32 => out.extend(parse::<i32>(stored)?.to_le_bytes()),
            Self::Sfixed64 => out.extend(parse::<i64>(stored)?.to_le_bytes()),
        }
        Some(())
    }
}
