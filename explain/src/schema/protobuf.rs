//! JSON to Protobuf and back. Fields have the names in the `.proto` file, as in rules.

use std::collections::HashSet;

use base64_simd::STANDARD;
use prost_reflect::prost::Message as _;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey,
    MessageDescriptor, Value as Protobuf,
};
use serde_json::Value;
use topicveil_engine::{SchemaFormat, SchemaReference, SchemaSource};

use super::bytes_as_json;

pub(super) fn find(descriptor_set: &[u8], name: &str) -> Result<MessageDescriptor, String> {
    let pool = DescriptorPool::decode(descriptor_set).map_err(|error| {
        format!("not a descriptor set as `protoc --include_imports -o` writes one: {error}")
    })?;
    let found = pool.get_message_by_name(name);
    found.ok_or_else(|| format!("it has no message {name}: give the name with its package"))
}

/// As a registry would give it.
pub(super) fn source(message: &MessageDescriptor) -> SchemaSource {
    let text = |file: &FileDescriptor| STANDARD.encode_to_string(file.encode_to_vec());
    let root = message.parent_file();
    let (mut imported, mut waiting) = (HashSet::new(), Vec::from_iter(root.dependencies()));
    while let Some(file) = waiting.pop() {
        if imported.insert(file.name().to_owned()) {
            waiting.extend(file.dependencies());
        }
    }
    let files = message.parent_pool().files();
    let references = files.filter(|it| imported.contains(it.name()));
    let references = references.map(|file| SchemaReference {
        name: file.name().into(),
        text: text(&file),
    });
    SchemaSource {
        format: SchemaFormat::Protobuf,
        text: text(&root),
        references: references.collect(),
        tags: Default::default(),
    }
}

/// Confluent's list of indexes, which says which of its file's messages this is.
fn indexes(message: &MessageDescriptor) -> Vec<u8> {
    // A descriptor's path alternates between field numbers and indexes.
    let indexes = message.path().iter().skip(1).step_by(2);
    let indexes = Vec::from_iter(indexes.map(|&it| it as usize));
    let mut bytes = Vec::new();
    for number in [indexes.len()].iter().chain(&indexes) {
        prost_reflect::prost::encoding::encode_varint(2 * *number as u64, &mut bytes);
    }
    bytes
}

pub(super) fn encode(message: &MessageDescriptor, value: &Value) -> Result<Vec<u8>, String> {
    let body = message_of(message, value)?.encode_to_vec();
    Ok([indexes(message), body].concat())
}

pub(super) fn decode(message: &MessageDescriptor, body: &[u8]) -> Option<Value> {
    let body = body.strip_prefix(indexes(message).as_slice())?;
    let decoded = DynamicMessage::decode(message.clone(), body).ok()?;
    Some(to_json(&Protobuf::Message(decoded)))
}

fn message_of(descriptor: &MessageDescriptor, value: &Value) -> Result<DynamicMessage, String> {
    let own = descriptor.full_name();
    let members = value.as_object();
    let members = members.ok_or_else(|| format!("write a {own} as an object"))?;
    let mut message = DynamicMessage::new(descriptor.clone());
    for (name, value) in members {
        let field = descriptor.get_field_by_name(name);
        let field = field.ok_or_else(|| format!("{own} has no field {name:?}"))?;
        if !value.is_null() {
            let set = message.try_set_field(&field, field_of(&field, value)?);
            set.map_err(|_| mismatch(&field))?;
        }
    }
    Ok(message)
}

fn mismatch(field: &FieldDescriptor) -> String {
    format!("the value of {} is not of its type", field.full_name())
}

fn field_of(field: &FieldDescriptor, value: &Value) -> Result<Protobuf, String> {
    match (field.kind(), value) {
        (Kind::Message(entry), Value::Object(members)) if field.is_map() => {
            let (of_keys, of_values) = (entry.map_entry_key_field(), entry.map_entry_value_field());
            let entry_of = |(key, value): (&String, &Value)| {
                let key = match of_keys.kind() {
                    Kind::String => key.as_str().into(),
                    _ => key.parse().unwrap_or_default(),
                };
                let key = one_of(&of_keys, &key)?.into_map_key();
                Ok((key.ok_or(mismatch(field))?, one_of(&of_values, value)?))
            };
            let entries = members.iter().map(entry_of);
            entries.collect::<Result<_, String>>().map(Protobuf::Map)
        }
        (_, Value::Array(items)) if field.is_list() => {
            let items = items.iter().map(|it| one_of(field, it));
            items.collect::<Result<_, _>>().map(Protobuf::List)
        }
        _ => one_of(field, value),
    }
}

fn one_of(field: &FieldDescriptor, value: &Value) -> Result<Protobuf, String> {
    let small = || value.as_i64().and_then(|it| i32::try_from(it).ok());
    let made = match field.kind() {
        Kind::Message(inner) => return message_of(&inner, value).map(Protobuf::Message),
        Kind::String => value.as_str().map(|it| Protobuf::String(it.into())),
        Kind::Bytes => (value.as_str()).map(|it| Protobuf::Bytes(it.to_owned().into())),
        Kind::Bool => value.as_bool().map(Protobuf::Bool),
        Kind::Double => value.as_f64().map(Protobuf::F64),
        Kind::Float => value.as_f64().map(|it| Protobuf::F32(it as f32)),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => small().map(Protobuf::I32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => value.as_i64().map(Protobuf::I64),
        Kind::Uint32 | Kind::Fixed32 => {
            (value.as_u64()).and_then(|it| it.try_into().ok().map(Protobuf::U32))
        }
        Kind::Uint64 | Kind::Fixed64 => value.as_u64().map(Protobuf::U64),
        Kind::Enum(names) => {
            let named = value.as_str().and_then(|it| names.get_value_by_name(it));
            let number = named.map(|it| it.number()).or_else(small);
            number.map(Protobuf::EnumNumber)
        }
    };
    made.ok_or_else(|| mismatch(field))
}

fn to_json(value: &Protobuf) -> Value {
    match value {
        Protobuf::Message(message) => {
            use prost_reflect::ReflectMessage;
            let descriptor = message.descriptor();
            let member = |field: FieldDescriptor| {
                let is_absent = field.supports_presence() && !message.has_field(&field);
                let value = (!is_absent).then(|| to_json(&message.get_field(&field)));
                (field.name().to_owned(), value.unwrap_or_default())
            };
            descriptor.fields().map(member).collect()
        }
        Protobuf::Map(entries) => {
            let name = |key: &MapKey| match key {
                MapKey::String(text) => text.clone(),
                other => to_json(&other.clone().into()).to_string(),
            };
            let mut entries = Vec::from_iter(entries);
            entries.sort_by_key(|it| it.0);
            entries
                .iter()
                .map(|it| (name(it.0), to_json(it.1)))
                .collect()
        }
        Protobuf::List(items) => items.iter().map(to_json).collect(),
        Protobuf::String(text) => text.as_str().into(),
        Protobuf::Bytes(bytes) => bytes_as_json(bytes),
        &Protobuf::Bool(it) => it.into(),
        &Protobuf::I32(it) | &Protobuf::EnumNumber(it) => it.into(),
        &Protobuf::I64(it) => it.into(),
        &Protobuf::U32(it) => it.into(),
        &Protobuf::U64(it) => it.into(),
        &Protobuf::F32(it) => it.into(),
        &Protobuf::F64(it) => it.into(),
    }
}
