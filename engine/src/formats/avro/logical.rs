//! What `logicalType`, and the `connect.name` of Connect's converters, make of a type.

use serde_json::Value as Json;

use super::scalar::{Layout, Scalar};
use crate::crypto::Content;
use crate::formats::semantic::{Semantic, date_unit};
use crate::walk::{Constraint, DateUnit, Kind, parse};

const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// How many of its units make a day.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::formats) struct TimeOfDay(pub i64);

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
        ("date", Scalar::Int) => Scalar::Date(Kind::Int, DateUnit::Days),
        (name, Scalar::Long) => {
            let unit = match name.strip_prefix("local-").unwrap_or(name) {
                "timestamp-millis" => DateUnit::Millis,
                "timestamp-micros" => DateUnit::Micros,
                "timestamp-nanos" => DateUnit::Nanos,
                _ => return None,
            };
            Scalar::Date(Kind::Long, unit)
        }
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
        (_, Scalar::Int) => Some(Scalar::Date(Kind::Int, date_unit(name)?)),
        (_, Scalar::Long) => Some(Scalar::Date(Kind::Long, date_unit(name)?)),
        (_, Scalar::String) => Semantic::of_string(name, parameters).map(semantic),
        _ => None,
    }
}

/// The type of a `bytes` field that gets its meaning from the record that holds it.
pub(super) fn of_member(record: &Json, field: &str) -> Option<Scalar> {
    match (record["connect.name"].as_str()?, field) {
        ("io.debezium.data.VariableScaleDecimal", "value") => Some(Scalar::ConnectDecimal(0)),
        (name, _) => Semantic::of_member(name, field).map(semantic),
    }
}

fn semantic(semantic: Semantic) -> Scalar {
    Scalar::Semantic(Box::new(semantic))
}

impl Constraint for TimeOfDay {
    fn accepts(&self, stored: &[u8], _: Content) -> bool {
        parse(stored).is_some_and(|time| (0..self.0).contains(&time))
    }
}
