//! Avro's types, and the names that envelopes have for them.

use serde_json::{Value as Json, json};

use super::compile::scalar_of;
use super::scalar::{Layout, Scalar};
use crate::walk::typed::{ValueType, resized};
use crate::walk::{DateUnit, Kind};

/// None if it can hold an envelope as it is. `json` is the schema that has made `scalar`.
pub(super) fn value_type(scalar: &Scalar, json: &Json) -> Option<ValueType> {
    let logical = json["logicalType"].as_str().unwrap_or_default();
    let name = match scalar {
        Scalar::String | Scalar::Bytes | Scalar::Semantic(_) | Scalar::Cell(_) => return None,
        Scalar::Boolean => "bool".into(),
        Scalar::Int | Scalar::Date(Kind::Int, DateUnit::Year) => "int32".into(),
        Scalar::Long => "int64".into(),
        Scalar::Float => "float32".into(),
        Scalar::Double => "float64".into(),
        Scalar::Fixed(16) if logical == "uuid" => "uuid".into(),
        Scalar::Fixed(size) => format!("fixed[{size}]"),
        Scalar::Logical(..) if json["type"] == "bytes" => "binary".into(),
        Scalar::Enum(_) | Scalar::Logical(..) => "symbol".into(),
        Scalar::Decimal(_, scale) | Scalar::ConnectDecimal(scale) => {
            match json["precision"].as_u64().unwrap_or(76) {
                precision @ ..=38 => format!("decimal128[{precision},{scale}]"),
                precision => format!("decimal256[{},{scale}]", precision.min(76)),
            }
        }
        Scalar::Time(Kind::Int, _) => "time32[ms]".into(),
        Scalar::Time(..) => "time64[us]".into(),
        Scalar::Date(Kind::Int, DateUnit::Days) => "date32".into(),
        Scalar::Date(_, unit) => {
            let zone = if logical.starts_with("local-") {
                ""
            } else {
                ",UTC"
            };
            match unit {
                DateUnit::Millis => format!("timestamp[ms{zone}]"),
                DateUnit::Micros => format!("timestamp[us{zone}]"),
                DateUnit::Nanos => format!("timestamp[ns{zone}]"),
                _ => "int64".into(),
            }
        }
    };
    ValueType::parse(name.as_bytes())
}

/// The schema that holds every value of a type, if Avro has one that needs no name.
pub(super) fn schema_of(value_type: &ValueType) -> Option<Json> {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    Some(match value_type.parts() {
        ["bool", ..] => "boolean".into(),
        ["int8" | "int16" | "int32" | "uint8" | "uint16", ..] => "int".into(),
        ["int64" | "uint32" | "duration", ..] => "long".into(),
        ["float32", ..] => "float".into(),
        ["float64", ..] => "double".into(),
        ["fixed" | "uuid" | "binary", ..] => "bytes".into(),
        ["date32", ..] => logical("int", "date"),
        ["date64", ..] => logical("long", "local-timestamp-millis"),
        ["time32", "ms", _] => logical("int", "time-millis"),
        ["time64", "us", _] => logical("long", "time-micros"),
        ["timestamp", unit, zone] => {
            let units = [("ms", "millis"), ("us", "micros"), ("ns", "nanos")];
            let (_, unit) = units.iter().find(|it| it.0 == unit)?;
            let local = if zone.is_empty() { "local-" } else { "" };
            logical("long", &format!("{local}timestamp-{unit}"))
        }
        [base, precision, scale] if base.starts_with("decimal") => json!({
            "type": "bytes",
            "logicalType": "decimal",
            "precision": precision.parse::<u8>().ok()?,
            "scale": scale.parse::<u8>().ok()?,
        }),
        _ => return None,
    })
}

/// Whether `scalar`, whose own type is `own`, is what [`schema_of`] gives for `other`.
pub(super) fn holds(scalar: &Scalar, own: Option<ValueType>, other: &ValueType) -> bool {
    let Some((json, wanted)) =
        schema_of(other).and_then(|it| scalar_of(&it).map(|wanted| (it, wanted)))
    else {
        return false;
    };
    let name = |it: Option<ValueType>| it.map(|it| it.name().to_owned());
    *scalar == wanted && name(own) == name(value_type(&wanted, &json))
}

/// From the `stored` form of a value of `scalar`.
pub(super) fn to_raw(scalar: &Scalar, own: &ValueType, stored: &[u8]) -> Option<Vec<u8>> {
    match scalar {
        Scalar::Decimal(..) | Scalar::ConnectDecimal(_) => {
            own.raw_of(&resized(stored, own.width()?)?)
        }
        _ => own.raw_of(stored),
    }
}

/// Appends a raw value as `scalar` encodes it. Appends nothing if it does not fit.
pub(super) fn write_raw(
    scalar: &Scalar,
    own: &ValueType,
    raw: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let (mut text, mut digits) = (Vec::new(), [0; _]);
    let stored = own.read(raw, &mut text, &mut digits)?.stored;
    match scalar {
        // Text would not keep the bits of a NaN.
        Scalar::Float if own.name() == "float32" => out.extend_from_slice(raw),
        Scalar::Double if own.name() == "float64" => out.extend_from_slice(raw),
        Scalar::Decimal(Layout::Fixed(size), _) => scalar.write(&resized(stored, *size)?, out)?,
        Scalar::Decimal(..) | Scalar::ConnectDecimal(_) => {
            let shortest = (1..=stored.len()).find_map(|size| resized(stored, size))?;
            scalar.write(&shortest, out)?;
        }
        Scalar::Enum(symbols) if raw.is_empty() => {
            scalar.write(symbols.first()?.as_bytes(), out)?
        }
        Scalar::Logical(_, zero) if raw.is_empty() => scalar.write(zero, out)?,
        _ => scalar.write(stored, out)?,
    }
    Some(())
}
