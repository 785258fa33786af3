//! The Arrow types of JSON records. Values stay text throughout, so that no number is rounded twice.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use arrow_schema::{DataType, Field, Fields};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object that is deeper, or has more names than this among all records, is kept as JSON text.
const MAX_DEPTH: usize = 60;
pub(super) const MAX_FIELDS: usize = 10_000;

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(Name<'a>, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

fn members(json: &str) -> Option<Vec<(Name<'_>, &RawValue)>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members).ok()
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

/// Whether it is an integer past those that a double holds.
fn is_rounded(json: &str) -> bool {
    json.parse::<i128>()
        .is_ok_and(|it| it.unsigned_abs() > 1 << 53)
}

#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Boolean,
    Integer,
    /// Some are too large for a double.
    LargeInteger,
    Fraction,
    /// Strings, and any mix of the others.
    Text,
    List(Box<Shape>),
    Object(Vec<(String, Shape)>, HashMap<String, usize>),
}

impl Shape {
    fn of(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'[') => Self::List(Box::default()),
            Some(b'{') => Self::Object(Vec::new(), HashMap::new()),
            Some(b'"') => Self::Text,
            _ if json.parse::<i64>().is_ok() && is_rounded(json) => Self::LargeInteger,
            _ if json.parse::<i64>().is_ok() => Self::Integer,
            _ if json.contains(['.', 'e', 'E']) => Self::Fraction,
            // A double would drop its last digits.
            _ => Self::Text,
        }
    }

    fn observe(&mut self, json: &str, depth: usize) {
        if self.widen(json, depth).is_none() {
            *self = Self::Text;
        }
    }

    fn widen(&mut self, json: &str, depth: usize) -> Option<()> {
        if let Self::Null = self {
            *self = Self::of(json);
        }
        match (&mut *self, Self::of(json)) {
            (_, Self::Null)
            | (Self::Boolean, Self::Boolean)
            | (Self::Integer | Self::LargeInteger | Self::Fraction, Self::Integer) => {}
            (Self::Integer | Self::LargeInteger, Self::LargeInteger) => *self = Self::LargeInteger,
            (Self::Integer | Self::Fraction, Self::Fraction) => *self = Self::Fraction,
            (Self::List(item), Self::List(_)) if depth < MAX_DEPTH => {
                let all = items(json)?;
                all.iter().for_each(|it| item.observe(it.get(), depth + 1));
            }
            (Self::Object(fields, places), Self::Object(..)) if depth < MAX_DEPTH => {
                for (Name(name), value) in members(json)? {
                    let place = places.get(&*name).copied().unwrap_or_else(|| {
                        places.insert(name.to_string(), fields.len());
                        fields.push((name.into(), Self::Null));
                        fields.len() - 1
                    });
                    fields[place].1.observe(value.get(), depth + 1);
                }
                return (fields.len() <= MAX_FIELDS).then_some(());
            }
            _ => return None,
        }
        Some(())
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer | Self::LargeInteger => DataType::Int64,
            Self::Fraction => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(fields, _) => {
                let field = |(name, it): (String, Self)| Field::new(name, it.data_type(), true);
                DataType::Struct(fields.into_iter().map(field).collect())
            }
        }
    }
}

/// The columns of those records that are objects. None if they are too many.
pub(super) fn infer<'a>(records: impl Iterator<Item = &'a [u8]>) -> Option<Fields> {
    let mut shape = Shape::of("{");
    let records = records.flat_map(str::from_utf8).map(str::trim_start);
    for record in records.filter(|it| it.starts_with('{')) {
        shape.observe(record, 0);
    }
    match shape.data_type() {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

/// Appends a value as arrow-json can read it into the type. None if something would be lost: by
/// itself, arrow-json drops unknown fields and cuts fractions off.
pub(super) fn conform(json: &str, wanted: &DataType, out: &mut String) -> Option<()> {
    let unquoted = json.trim_matches('"');
    match wanted {
        _ if json == "null" => out.push_str(json),
        DataType::Null => return None,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View if json.starts_with('"') => {
            out.push_str(json);
        }
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            out.push_str(&serde_json::to_string(json).ok()?);
        }
        DataType::Struct(fields) => {
            out.push('{');
            for (place, (Name(name), value)) in members(json)?.into_iter().enumerate() {
                let in_place = fields.get(place).filter(|it| *it.name() == name);
                let field = in_place.or_else(|| Some(fields.find(&name)?.1))?;
                out.extend((place > 0).then_some(','));
                out.push_str(&serde_json::to_string(&name).ok()?);
                out.push(':');
                conform(value.get(), field.data_type(), out)?;
            }
            out.push('}');
        }
        DataType::List(item) | DataType::LargeList(item) => {
            out.push('[');
            for (place, value) in items(json)?.into_iter().enumerate() {
                out.extend((place > 0).then_some(','));
                conform(value.get(), item.data_type(), out)?;
            }
            out.push(']');
        }
        // The cells of a CSV file are text, and an empty one has no other type.
        _ if json == r#""""# => out.push_str("null"),
        DataType::Boolean => out.push_str(["true", "false"].iter().find(|it| **it == unquoted)?),
        _ if wanted.is_floating() && is_rounded(unquoted) => return None,
        _ if wanted.is_integer() => {
            let number = unquoted.parse::<i128>().ok()?.to_string();
            out.push_str((number == unquoted).then_some(&number)?);
        }
        _ => out.push_str(json),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn value(random: &mut fastrand::Rng, depth: usize) -> Value {
        match random.usize(..if depth < 3 { 8 } else { 6 }) {
            0 => Value::Null,
            1 => random.bool().into(),
            2 => random.i64(..).into(),
            3 => random.f64().into(),
            4 => u64::MAX.into(),
            5 => "a \"b\"".into(),
            6 => (0..random.usize(..3))
                .map(|_| value(random, depth + 1))
                .collect(),
            _ => json!({random.usize(..3).to_string(): value(random, depth + 1)}),
        }
    }

    #[test]
    fn any_records_fit_the_types_that_were_inferred_from_them() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..500 {
            let record = |_| json!({"a": value(&mut random, 0)}).to_string();
            let records: Vec<_> = (0..3).map(record).collect();
            let fields = infer(records.iter().map(String::as_bytes)).unwrap();
            let mut lines = String::new();
            for record in &records {
                conform(record, &DataType::Struct(fields.clone()), &mut lines).expect(record);
            }
            let schema = arrow_schema::Schema::new(fields).into();
            let reader = arrow_json::ReaderBuilder::new(schema).build(lines.as_bytes());
            let rows = reader.unwrap().next().unwrap().expect(&lines);
            assert_eq!(rows.num_rows(), 3);
        }
    }

    #[test]
    fn a_value_that_would_lose_something_does_not_fit() {
        let row = DataType::Struct(vec![Field::new("a", DataType::Int64, true)].into());
        let fits = |json| conform(json, &row, &mut String::new()).is_some();
        assert!(fits(r#"{"a":"12"}"#) && fits("{}"));
        for misfit in [r#"{"a":1.5}"#, r#"{"a":"012"}"#, r#"{"b":1}"#, "[1]"] {
            assert!(!fits(misfit), "{misfit}");
        }
    }
}
