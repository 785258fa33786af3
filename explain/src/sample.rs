//! One record as an application would send it.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use topicveil_engine::{OwnedHeader, SchemaId, SchemaSource, connect_payload};

use crate::input::InputError;
use crate::schema::{RecordSchema, bytes_as_json};

pub(crate) const KEY: &str = "$key";
pub(crate) const HEADERS: &str = "$headers";
pub(crate) const VALUE: &str = "$value";
/// The IDs of schemas from files.
const KEY_SCHEMA: u32 = 2;
const VALUE_SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default)]
pub(crate) struct OwnedRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<OwnedHeader>,
}

#[derive(Default)]
pub struct Sample {
    pub(crate) record: OwnedRecord,
    key_schema: Option<RecordSchema>,
    value_schema: Option<RecordSchema>,
}

impl Sample {
    /// Under a schema, the bytes are JSON and are encoded with it.
    pub fn set_key(
        &mut self,
        bytes: Vec<u8>,
        schema: Option<RecordSchema>,
    ) -> Result<(), InputError> {
        let key = encode(bytes, schema.as_ref(), KEY_SCHEMA);
        self.record.key = Some(key.map_err(|it| InputError::new("the record's key", it))?);
        self.key_schema = schema;
        Ok(())
    }

    /// As [`Self::set_key`]. Without a value, the record is a tombstone.
    pub fn set_value(
        &mut self,
        bytes: Vec<u8>,
        schema: Option<RecordSchema>,
    ) -> Result<(), InputError> {
        let value = encode(bytes, schema.as_ref(), VALUE_SCHEMA);
        self.record.value = Some(value.map_err(|it| InputError::new("the record's value", it))?);
        self.value_schema = schema;
        Ok(())
    }

    pub fn add_header(&mut self, name: &str, value: Option<Vec<u8>>) {
        let name = name.into();
        self.record.headers.push(OwnedHeader { name, value });
    }

    pub(crate) fn schemas(&self) -> impl Iterator<Item = (SchemaId, SchemaSource)> {
        let schemas = [
            (KEY_SCHEMA, &self.key_schema),
            (VALUE_SCHEMA, &self.value_schema),
        ];
        let source = |it: &Option<RecordSchema>| Some(it.as_ref()?.source.clone());
        (schemas.into_iter()).filter_map(move |(id, it)| Some((SchemaId::Id(id), source(it)?)))
    }

    /// The key, headers and value of this sample at any stage, decoded by other code than the engine's.
    pub(crate) fn decode(&self, record: &OwnedRecord) -> [(&'static str, Value); 3] {
        let mut headers = Map::new();
        for OwnedHeader { name, value } in &record.headers {
            let value = value.as_deref().map(bytes_as_json).unwrap_or_default();
            let name = String::from_utf8_lossy(name);
            // A name may be repeated.
            match headers.entry(name).or_insert(Value::Array(Vec::new())) {
                Value::Array(values) => values.push(value),
                other => *other = value,
            }
        }
        let part = |bytes: &Option<Vec<u8>>, schema: &Option<RecordSchema>, id| {
            let bytes = bytes.as_deref()?;
            let decoded = schema.as_ref().and_then(|it| it.decode(id, bytes));
            let unwrapped = || serde_json::from_slice(connect_payload(bytes)?).ok();
            Some((decoded.or_else(unwrapped)).unwrap_or_else(|| bytes_as_json(bytes)))
        };
        let key = part(&record.key, &self.key_schema, KEY_SCHEMA);
        let value = part(&record.value, &self.value_schema, VALUE_SCHEMA);
        [
            (KEY, key.unwrap_or_default()),
            (HEADERS, headers.into()),
            (VALUE, value.unwrap_or_default()),
        ]
    }
}

fn encode(bytes: Vec<u8>, schema: Option<&RecordSchema>, id: u32) -> Result<Vec<u8>, String> {
    let Some(schema) = schema else {
        // The engine reads some JSON that cannot be decoded to compare its fields, such as 1e999.
        let is_json = serde_json::from_slice::<IgnoredAny>(&bytes).is_ok();
        return match serde_json::from_slice::<Value>(&bytes) {
            Err(error) if is_json => Err(format!("its fields cannot be compared: {error}")),
            _ => Ok(bytes),
        };
    };
    let value = serde_json::from_slice(&bytes)
        .map_err(|error| format!("under a schema, write it as JSON: {error}"))?;
    schema.encode(id, &value)
}
