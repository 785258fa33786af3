//! Schemas from files, under which JSON becomes what a Confluent serializer would send.

mod avro;
mod protobuf;

use std::path::Path;

use serde_json::Value;
use topicveil_engine::{Schema, SchemaFormat, SchemaSource};

use crate::input::{InputError, read_bytes, read_text};

pub struct RecordSchema {
    pub(crate) source: SchemaSource,
    codec: Codec,
}

enum Codec {
    Avro(Box<apache_avro::Schema>),
    Json,
    Protobuf(prost_reflect::MessageDescriptor),
}

impl RecordSchema {
    /// `name`, relative to `folder`, is an `.avsc` file, a JSON Schema in a `.json` file, or a
    /// Protobuf descriptor set and a message in it, as `FILE#package.Message`.
    pub fn load(folder: &Path, name: &str) -> Result<Self, InputError> {
        let refuse = |problem: String| InputError::new(name, problem);
        let (file, message) = name.split_once('#').unwrap_or((name, ""));
        let path = folder.join(file);
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let source = |format, text| SchemaSource {
            format,
            text,
            references: Vec::new(),
            tags: Default::default(),
        };
        let (source, codec) = match extension.to_str() {
            Some("avsc") => {
                let source = source(SchemaFormat::Avro, read_text(&path)?);
                // Our own parser bounds a schema's depth.
                if let Err(problem) = Schema::compile(&source).measure(&[])
                    && problem.contains("does not parse")
                {
                    return Err(refuse(problem.into()));
                }
                let schema = apache_avro::Schema::parse_str(&source.text);
                let schema = schema.map_err(|error| refuse(error.to_string()))?;
                (source, Codec::Avro(schema.into()))
            }
            Some("json") => {
                let text = read_text(&path)?;
                let parsed = serde_json::from_str::<Value>(&text);
                let parsed = parsed.map_err(|error| refuse(format!("not valid JSON: {error}")))?;
                if parsed["type"] == "record" {
                    return Err(refuse("it is an Avro schema: name it *.avsc".into()));
                }
                (source(SchemaFormat::Json, text), Codec::Json)
            }
            Some("proto") => {
                return Err(refuse(
                    "compile it with `protoc --include_imports -o FILE.binpb`, and give FILE.binpb#package.Message".into(),
                ));
            }
            _ if message.is_empty() => {
                return Err(refuse(
                    "give an Avro schema as *.avsc, a JSON Schema as *.json, or a Protobuf descriptor set as FILE#package.Message".into(),
                ));
            }
            _ => {
                let message = protobuf::find(&read_bytes(&path)?, message).map_err(refuse)?;
                (protobuf::source(&message), Codec::Protobuf(message))
            }
        };
        Ok(Self { source, codec })
    }

    pub(crate) fn encode(&self, id: u32, value: &Value) -> Result<Vec<u8>, String> {
        let body = match &self.codec {
            Codec::Avro(schema) => avro::encode(schema, value)?,
            Codec::Json => value.to_string().into(),
            Codec::Protobuf(message) => protobuf::encode(message, value)?,
        };
        Ok([&[0][..], &id.to_be_bytes(), &body].concat())
    }

    /// `None` if the bytes do not follow the schema, as when they are encrypted whole.
    pub(crate) fn decode(&self, id: u32, bytes: &[u8]) -> Option<Value> {
        let body = bytes.strip_prefix(&[0])?.strip_prefix(&id.to_be_bytes())?;
        match &self.codec {
            Codec::Avro(schema) => avro::decode(schema, body),
            Codec::Json => serde_json::from_slice(body).ok(),
            Codec::Protobuf(message) => protobuf::decode(message, body),
        }
    }
}

/// Bytes that are no text become a character each, as in Avro's JSON. An envelope gets its text form.
pub(crate) fn bytes_as_json(bytes: &[u8]) -> Value {
    match (
        topicveil_engine::envelope_as_text(bytes),
        str::from_utf8(bytes),
    ) {
        (Some(envelope), _) => envelope.into(),
        (None, Ok(text)) => text.into(),
        (None, Err(_)) => String::from_iter(bytes.iter().copied().map(char::from)).into(),
    }
}
