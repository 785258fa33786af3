//! Strings and bytes whose column says what they must be, and which stay so whatever rules write.

use arrow_schema::Field;

use super::retype::IS_RESTORED;
use crate::crypto::Content;
use crate::formats::json;
use crate::walk::typed::{Holder, visit_text};
use crate::walk::{Kind, Place, Target, Value, Visitor, WalkResult};

pub const GEOMETRY_EXTENSION: &str = "geoarrow.wkb";
pub const VARIANT_EXTENSION: &str = "arrow.parquet.variant";
pub const JSON_EXTENSION: &str = "arrow.json";

/// `GEOMETRYCOLLECTION EMPTY`, in well-known binary.
pub(super) const EMPTY_GEOMETRY: &[u8] = b"\x01\x07\0\0\0\0\0\0\0";

#[derive(Clone, Copy)]
pub(super) enum Text {
    String(Holder),
    Bytes,
    Json,
    Geometry,
}

impl Text {
    pub fn of(kind: Kind, field: &Field) -> Self {
        match (kind, field.extension_type_name()) {
            (Kind::Bytes, Some(GEOMETRY_EXTENSION)) => Self::Geometry,
            (Kind::Bytes, _) => Self::Bytes,
            (_, Some(JSON_EXTENSION)) => Self::Json,
            _ if field.metadata().contains_key(IS_RESTORED) => Self::String(Holder::Restored),
            _ => Self::String(Holder::Cell),
        }
    }

    #[inline]
    pub fn visit<V: Visitor>(
        self,
        visitor: &mut V,
        place: &Place<V::State>,
        raw: &[u8],
        target: Target,
    ) -> WalkResult {
        match self {
            Self::String(holder) => visit_text(visitor, place, (raw, holder), target),
            Self::Bytes => visitor.leaf(place, &Value::text(Kind::Bytes, raw), target),
            Self::Json => {
                let value = Value {
                    is_json_text: true,
                    ..Value::text(Kind::String, unquoted(raw).unwrap_or(raw))
                };
                let encode = &write_json;
                visitor.leaf(place, &value, Target { encode, ..target })
            }
            Self::Geometry => {
                let value = Value::text(Kind::Bytes, if raw == EMPTY_GEOMETRY { b"" } else { raw });
                let encode = &write_geometry;
                visitor.leaf(place, &value, Target { encode, ..target })
            }
        }
    }
}

/// The inverse of [`write_json`], so that rules know their masks and envelopes again.
fn unquoted(json: &[u8]) -> Option<&[u8]> {
    let inner = json.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let is_plain = |&byte: &u8| byte >= b' ' && byte != b'"' && byte != b'\\';
    (inner.iter().all(is_plain) && !json::is_valid(inner)).then_some(inner)
}

fn write_json(stored: &[u8], _: Content, out: &mut Vec<u8>) -> Option<()> {
    match json::is_valid(stored) {
        true => json::encode(stored, Content::Json, out),
        false => json::encode(stored, Content::Raw, out),
    }
}

fn write_geometry(stored: &[u8], _: Content, out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(match stored {
        [] => EMPTY_GEOMETRY,
        // Its byte order, and then its type.
        [0 | 1, _, _, _, _, ..] => stored,
        _ => return None,
    });
    Some(())
}
