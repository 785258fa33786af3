//! The first byte chooses JSON or text, Avro, Protobuf or JSON Schema. The rest is the value.
#![no_main]

use std::sync::LazyLock;

use serde_json::{Value, json};
use topicveil_engine::SchemaFormat;
use topicveil_fuzz::world::{Message, World, framed};

const AVRO: &str = r#"{"type": "record", "name": "Node", "fields": [
    {"name": "a", "type": ["null", "string", "bytes"]},
    {"name": "b", "type": {"type": "array", "items": ["Node", "long", "double"]}},
    {"name": "c", "type": {"type": "map", "values": "string"}}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; message Node {
    string a = 1; repeated Node b = 2; map<string, string> c = 3; repeated sint64 n = 4;
    oneof choice { double d = 5; bytes e = 6; } }"#;
const JSON_SCHEMA: &str = r##"{"properties": {"b": {"items": {"$ref": "#"}}}}"##;

static WORLDS: LazyLock<[World; 4]> = LazyLock::new(|| {
    let world = || {
        World::new(json!([
            {"field": "a", "action": "encrypt", "encrypt": {"inHeader": true}},
            {"field": "n", "action": "mask"},
            {"pointer": "/c/j/0", "action": "mask"},
            {"type": "detect", "action": "mask"},
        ]))
    };
    [
        world(),
        world().with_schema(SchemaFormat::Avro, AVRO),
        world().with_schema(SchemaFormat::Protobuf, PROTOBUF),
        world().with_schema(SchemaFormat::Json, JSON_SCHEMA),
    ]
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let choice = usize::from(*choice) % WORLDS.len();
    let world = &WORLDS[choice];
    let message = if choice == 0 {
        Message::of(body)
    } else {
        framed(body)
    };
    let _ = (world.observe(&message), world.fetch(&message));
    let (Ok(written), _) = world.produce(&message) else {
        return;
    };
    let read = world.fetch(&written).0.expect("no fetch rule withholds");
    if choice == 0 && serde_json::from_slice::<Value>(body).is_ok_and(|it| it.is_object()) {
        // serde_json panics here unless both are still JSON.
        let _ = (written.json(), read.json());
    }
});
