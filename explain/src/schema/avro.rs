//! JSON to Avro and back. A union is written as its value, with no name around it.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::Value;

use super::bytes_as_json;

pub(super) fn encode(schema: &Schema, value: &Value) -> Result<Vec<u8>, String> {
    let mismatch = |error| format!("it does not follow its schema: {error}");
    let resolved = Avro::try_from(value.clone()).and_then(|it| it.resolve(schema));
    let resolved = resolved.map_err(mismatch)?;
    if let Some(name) = dropped_name(value, &to_json(resolved.clone())) {
        return Err(format!("its schema has no field {name:?}"));
    }
    let writer = GenericDatumWriter::builder(schema).build();
    let written = writer.and_then(|it| it.write_value_to_vec(resolved));
    written.map_err(mismatch)
}

pub(super) fn decode(schema: &Schema, mut body: &[u8]) -> Option<Value> {
    let reader = GenericDatumReader::builder(schema).build().ok()?;
    reader.read_value(&mut body).ok().map(to_json)
}

/// Resolving a value drops a misspelt field in silence.
fn dropped_name<'a>(given: &'a Value, kept: &Value) -> Option<&'a str> {
    match given {
        Value::Object(members) => members.iter().find_map(|(name, it)| match kept.get(name) {
            Some(kept) => dropped_name(it, kept),
            None => Some(name),
        }),
        Value::Array(items) => {
            let mut pairs = items.iter().zip(kept.as_array()?);
            pairs.find_map(|(given, kept)| dropped_name(given, kept))
        }
        _ => None,
    }
}

fn to_json(value: Avro) -> Value {
    let object = |members: Vec<(String, Avro)>| {
        let members = members.into_iter();
        members.map(|(name, it)| (name, to_json(it))).collect()
    };
    match value {
        Avro::Union(_, inner) => to_json(*inner),
        Avro::Record(fields) => object(fields),
        Avro::Map(entries) => {
            let mut entries = Vec::from_iter(entries);
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            object(entries)
        }
        Avro::Array(items) => items.into_iter().map(to_json).collect(),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => bytes_as_json(&bytes),
        Avro::Decimal(number) => bytes_as_json(&Vec::try_from(&number).unwrap_or_default()),
        // Only a number that is not finite has no JSON.
        other => other.try_into().unwrap_or_else(|_| "NaN".into()),
    }
}
