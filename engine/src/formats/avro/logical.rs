//! What `logicalType`, and the `connect.name` of Connect's converters, make of a type.

use serde_json::Value as Json;

use super::scalar::{Layout, Scalar};
use crate::crypto::{Content, Envelope};
use crate::formats::json;
use crate::formats::string_format::StringFormat;
use crate::walk::{Constraint, Kind, Value, parse};

const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
/// The point (0, 0) in well-known binary.
const ORIGIN: &[u8] = b"\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// A string or bytes that Connect's sinks parse further.
#[derive(Clone)]
pub(super) struct Semantic {
    kind: Kind,
    too_narrow: Option<&'static str>,
    zero: Vec<u8>,
    syntax: Syntax,
}

#[derive(Clone)]
enum Syntax {
    Format(&'static StringFormat),
    Symbols(Vec<String>),
    Json,
}

/// How many of its units make a day.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TimeOfDay(i64);

/// None leaves the type as it is, which is also what an invalid logical type does.
pub(super) fn refine(base: &Scalar, json: &Json) -> Option<Scalar> {
    standard(base, json).or_else(|| of_connect(base, json))
}

fn standard(base: &Scalar, json: &Json) -> Option<Scalar> {
    let scale = || {
        let precision = json["precision"].as_u64().filter(|&digits| digits > 0)?;
        let scale = json.get("scale").map_or(Some(0), Json::as_u64)?;
        usize::try_from(scale).ok().filter(|_| scale <= precision)
    };
    Some(match (json["logicalType"].as_str()?, base) {
        ("decimal", Scalar::Bytes) => Scalar::Decimal(Layout::Sized, scale()?),
        ("decimal", &Scalar::Fixed(size)) => Scalar::Decimal(Layout::Fixed(size), scale()?),
        // An unscaled value of one zero byte, and scale 0.
        ("big-decimal", Scalar::Bytes) => Scalar::Logical("a decimal", &[2, 0, 0]),
        ("uuid", Scalar::Bytes) => Scalar::Logical("a UUID", &[0; 16]),
        ("uuid", Scalar::String) => {
            Scalar::Logical("a UUID", b"00000000-0000-0000-0000-000000000000")
        }
        ("time-millis", Scalar::Int) => Scalar::Time(Kind::Int, TimeOfDay(86_400_000)),
        ("time-micros", Scalar::Long) => Scalar::Time(Kind::Long, TimeOfDay(86_400_000_000)),
        _ => return None,
    })
}

fn of_connect(base: &Scalar, json: &Json) -> Option<Scalar> {
    let (name, parameters) = (json["connect.name"].as_str()?, &json["connect.parameters"]);
    // Avro's own decimal cannot have a negative scale, or one above the precision.
    let scale = || parameters["scale"].as_str()?.parse().ok();
    match (name, base) {
        (CONNECT_DECIMAL, Scalar::Bytes) => Some(Scalar::ConnectDecimal(scale().unwrap_or(0))),
        (CONNECT_DECIMAL, &Scalar::Fixed(size)) => {
            Some(Scalar::Decimal(Layout::Fixed(size), scale().unwrap_or(0)))
        }
        (_, Scalar::String) => Semantic::of_string(name, parameters).map(Semantic::into_scalar),
        _ => None,
    }
}

/// The type of a `bytes` field that gets its meaning from the record that holds it.
pub(super) fn of_member(record: &Json, field: &str) -> Option<Scalar> {
    match (record["connect.name"].as_str()?, field) {
        ("io.debezium.data.VariableScaleDecimal", "value") => Some(Scalar::ConnectDecimal(0)),
        (name, "wkb") if name.starts_with("io.debezium.data.geometry.") => {
            let geometry = Semantic {
                kind: Kind::Bytes,
                too_narrow: Some("a geometry"),
                zero: ORIGIN.into(),
                syntax: Syntax::Symbols(Vec::new()),
            };
            Some(geometry.into_scalar())
        }
        _ => None,
    }
}

impl Semantic {
    fn of_string(name: &str, parameters: &Json) -> Option<Self> {
        let semantic = |too_narrow, zero: &str, syntax| Self {
            kind: Kind::String,
            too_narrow,
            zero: zero.into(),
            syntax,
        };
        let (type_name, format) = match name.strip_prefix("io.debezium.")? {
            "data.Uuid" => ("a UUID", "uuid"),
            "time.ZonedTimestamp" | "time.IsoTimestamp" => ("a timestamp", "date-time"),
            "time.ZonedTime" | "time.IsoTime" => ("a time", "time"),
            "time.IsoDate" => ("a date", "date-with-offset"),
            "time.Interval" => {
                let syntax = Syntax::Format(StringFormat::named("duration")?);
                return Some(semantic(Some("an interval"), "P0Y0M0DT0H0M0S", syntax));
            }
            "data.Enum" => {
                let allowed = parameters["allowed"].as_str()?.split(',');
                let symbols: Vec<String> = allowed.map(Into::into).collect();
                let zero = symbols.first()?.clone();
                return Some(semantic(Some("an enum"), &zero, Syntax::Symbols(symbols)));
            }
            // A whole MongoDB document is of this type, and must stay fit for an envelope.
            "data.Json" => return Some(semantic(None, "{}", Syntax::Json)),
            _ => return None,
        };
        let format = StringFormat::named(format)?;
        Some(semantic(
            Some(type_name),
            format.zero,
            Syntax::Format(format),
        ))
    }

    fn into_scalar(self) -> Scalar {
        Scalar::Semantic(Box::new(self))
    }

    /// It stays text, so that an envelope in it still opens.
    pub fn value<'a>(&'a self, stored: &'a [u8]) -> Value<'a> {
        Value {
            zero: &self.zero,
            too_narrow: self.too_narrow,
            constraint: Some(self),
            ..Value::text(self.kind, stored)
        }
    }
}

impl PartialEq for Semantic {
    fn eq(&self, other: &Self) -> bool {
        self.zero == other.zero
    }
}

impl Constraint for Semantic {
    fn accepts(&self, stored: &[u8], _: Content) -> bool {
        stored == self.zero
            || match &self.syntax {
                Syntax::Format(format) => str::from_utf8(stored).is_ok_and(|it| format.accepts(it)),
                Syntax::Symbols(symbols) => symbols.iter().any(|it| it.as_bytes() == stored),
                Syntax::Json => json::is_valid(stored) || Envelope::parse(stored).is_some(),
            }
    }
}

impl Constraint for TimeOfDay {
    fn accepts(&self, stored: &[u8], _: Content) -> bool {
        parse(stored).is_some_and(|time| (0..self.0).contains(&time))
    }
}
