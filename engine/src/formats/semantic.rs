//! Debezium's types that are strings, bytes or integers to a converter, whichever format it writes.

use serde_json::Value as Json;

use super::json;
use super::string_format::StringFormat;
use crate::crypto::{Content, Envelope};
use crate::walk::{Constraint, DateUnit, Kind, Value};

/// The point (0, 0) in well-known binary.
const ORIGIN: &[u8] = b"\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// The unit of an integer that Connect or Debezium gives this name.
pub(super) fn date_unit(name: &str) -> Option<DateUnit> {
    Some(match name {
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => DateUnit::Days,
        "org.apache.kafka.connect.data.Timestamp" | "io.debezium.time.Timestamp" => {
            DateUnit::Millis
        }
        "io.debezium.time.MicroTimestamp" => DateUnit::Micros,
        "io.debezium.time.NanoTimestamp" => DateUnit::Nanos,
        "io.debezium.time.Year" => DateUnit::Year,
        _ => return None,
    })
}

/// A string or bytes that Connect's sinks parse further. A mask must suit them. An envelope need
/// only suit the converter, as a sink with a grant gets the value back.
#[derive(Clone)]
pub(super) struct Semantic {
    kind: Kind,
    zero: Vec<u8>,
    syntax: Syntax,
}

#[derive(Clone)]
enum Syntax {
    Format(&'static StringFormat),
    Symbols(Vec<String>),
    Json,
}

impl Semantic {
    pub fn of_string(name: &str, parameters: &Json) -> Option<Self> {
        let semantic = |zero: &str, syntax| Self {
            kind: Kind::String,
            zero: zero.into(),
            syntax,
        };
        let format = match name.strip_prefix("io.debezium.")? {
            "data.Uuid" => "uuid",
            "time.ZonedTimestamp" | "time.IsoTimestamp" => "date-time",
            "time.ZonedTime" | "time.IsoTime" => "time",
            "time.IsoDate" => "date-with-offset",
            "time.Interval" => {
                let syntax = Syntax::Format(StringFormat::named("duration")?);
                return Some(semantic("P0Y0M0DT0H0M0S", syntax));
            }
            "data.Enum" => {
                let allowed = parameters["allowed"].as_str()?.split(',');
                let symbols: Vec<String> = allowed.map(Into::into).collect();
                let zero = symbols.first()?.clone();
                return Some(semantic(&zero, Syntax::Symbols(symbols)));
            }
            "data.Json" => return Some(semantic("{}", Syntax::Json)),
            _ => return None,
        };
        let format = StringFormat::named(format)?;
        Some(semantic(format.zero, Syntax::Format(format)))
    }

    /// The type of a `bytes` field that gets its meaning from the record that holds it.
    pub fn of_member(record: &str, field: &str) -> Option<Self> {
        (field == "wkb" && record.starts_with("io.debezium.data.geometry.")).then(|| Self {
            kind: Kind::Bytes,
            zero: ORIGIN.into(),
            syntax: Syntax::Symbols(Vec::new()),
        })
    }

    pub fn value<'a>(&'a self, stored: &'a [u8]) -> Value<'a> {
        Value {
            zero: &self.zero,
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
            || Envelope::parse(stored).is_some()
            || match &self.syntax {
                Syntax::Format(format) => str::from_utf8(stored).is_ok_and(|it| format.accepts(it)),
                Syntax::Symbols(symbols) => symbols.iter().any(|it| it.as_bytes() == stored),
                Syntax::Json => json::is_valid(stored),
            }
    }
}
