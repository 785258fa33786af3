//! Reading and writing the Protobuf types that hold no other values.

use foldhash::HashMap;

use super::wire::Wire;
use crate::walk::cursor::{Cursor, push_varint, push_zigzag, unzigzag};
use crate::walk::{Kind, Value, Walked};
use crate::walk::{parse, print};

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
    Enum {
        names: HashMap<i32, String>,
        zero: String,
    },
}

impl Scalar {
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

    /// Narrows a varint as consumers do, by dropping its high bits.
    pub fn read<'a>(&'a self, cursor: &mut Cursor<'a>, text: &'a mut Vec<u8>) -> Walked<Value<'a>> {
        let (kind, digits) = match self {
            Self::String => return Ok(Value::text(Kind::String, cursor.delimited()?)),
            Self::Bytes => return Ok(Value::text(Kind::Bytes, cursor.delimited()?)),
            Self::Decimal => return Ok(Value::decimal(cursor.delimited()?, 0, &[0], text)),
            Self::Bool => return Ok(Value::boolean(cursor.varint()? != 0)),
            Self::Enum { names, zero } => {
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
            Self::Int32 | Self::Enum { .. } => {
                push_varint(i64::from(parse::<i32>(stored)?).cast_unsigned(), out);
            }
            Self::Int64 => push_varint(parse::<i64>(stored)?.cast_unsigned(), out),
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
