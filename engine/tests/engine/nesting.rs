//! Records nested up to the limit and past it, on a thread with the stack that the engine asks for.

use serde_json::{Value, json};
use topicveil_engine::{Leaf, Record, STACK_SIZE, SchemaFormat};

use crate::world::{Message, World, framed};

const MAIL: &str = "ann@example.com";
const LIMIT: usize = 512;
/// What the engine's caller may have used already.
const CALLERS_STACK: usize = 1 << 20;

/// One way to nest. `record(levels)` has `mail` at the bottom. A level may count as several.
struct Nest {
    schema: Option<(SchemaFormat, String)>,
    record: fn(usize) -> Message,
    levels_read: usize,
}

fn json_within(open: &str, close: &str, levels: usize) -> String {
    let (open, close) = (open.repeat(levels), close.repeat(levels));
    format!(r#"{open}{{"mail":"{MAIL}"}}{close}"#)
}

/// `step` leads to a child and `end` closes it. The last node has the mail and no child.
fn avro_within(step: &[u8], end: &[u8], levels: usize) -> Message {
    let node = |mail: &str| [&[2 * mail.len() as u8], mail.as_bytes()].concat();
    let path = [&node(""), step].concat().repeat(levels);
    framed(&[path, node(MAIL), vec![0], end.repeat(levels)].concat())
}

fn avro_schema(child: Value) -> Option<(SchemaFormat, String)> {
    let fields = json!([{"name": "mail", "type": "string"}, {"name": "a", "type": child}]);
    let node = json!({"type": "record", "name": "Node", "fields": fields});
    Some((SchemaFormat::Avro, node.to_string()))
}

fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost_reflect::prost::encode_length_delimiter(contents.len(), &mut bytes).unwrap();
    [&bytes, contents].concat()
}

fn protobuf_within(wrap: fn(&[u8]) -> Vec<u8>, levels: usize) -> Message {
    let body = (0..levels).fold(field(1, MAIL.as_bytes()), |inner, _| wrap(&inner));
    framed(&[vec![0], body].concat())
}

fn protobuf_schema() -> Option<(SchemaFormat, String)> {
    let text = r#"syntax = "proto3"; import "google/protobuf/any.proto";
        message Node { string mail = 1; Node a = 2; map<string, Node> b = 3; google.protobuf.Any c = 4; }"#;
    Some((SchemaFormat::Protobuf, text.into()))
}

/// Every visitor reads `levels_read` levels to the bottom, and none overflows on more.
fn check(nest: Nest) {
    let world = |rule: Value| match &nest.schema {
        Some((format, text)) => World::new(json!([rule])).with_schema(*format, text),
        None => World::new(json!([rule])),
    };
    let has_mail = |it: &Message| memchr::memmem::find(it.bytes(), MAIL.as_bytes()).is_some();
    let (deepest, too_deep) = ((nest.record)(nest.levels_read), (nest.record)(2 * LIMIT));
    let run = || {
        for rule in [
            json!({"field": "**.mail", "action": "encrypt"}),
            json!({"type": "detect", "detectors": ["email"], "action": "mask"}),
            json!({"field": "**.mail", "action": "mask", "when": "record == record"}),
        ] {
            let world = world(rule.clone());
            let written = world.written(&deepest);
            assert!(!has_mail(&written), "{rule}");
            assert_eq!(has_mail(&world.read(&written)), rule["action"] == "encrypt");
            assert!(!world.observe(&deepest).is_empty(), "{rule}");
            let refusal = world.produce(&too_deep).0.unwrap_err();
            assert!(refusal.contains("512 deep"), "{rule}: {refusal}");
        }
        let world = world(json!({"field": "mail"}));
        assert!(surveys_mail(&world, &deepest) && !surveys_mail(&world, &too_deep));
    };
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE - CALLERS_STACK);
    std::thread::scope(|scope| drop(thread.spawn_scoped(scope, run).unwrap()));
}

fn surveys_mail(world: &World, message: &Message) -> bool {
    let record = Record {
        key: None,
        value: Some(message.bytes()),
        headers: &[],
    };
    let mut is_found = false;
    let mut visit = |leaf: &Leaf| is_found |= leaf.text == MAIL.as_bytes();
    world.rules.survey(&record, world, &mut visit).unwrap();
    is_found
}

#[test]
fn json_objects() {
    check(Nest {
        schema: None,
        record: |levels| Message::of(json_within(r#"{"a":"#, "}", levels)),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn json_objects_whose_keys_are_data() {
    check(Nest {
        schema: None,
        record: |levels| Message::of(json_within(r#"{"bob@example.com":"#, "}", levels)),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn json_arrays() {
    check(Nest {
        schema: None,
        record: |levels| Message::of(json_within("[", "]", levels)),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn json_under_a_recursive_schema() {
    let properties = json!({"mail": {"type": "string"}, "a": {"$ref": "#"}});
    let schema = json!({"title": "Node", "type": "object", "properties": properties});
    check(Nest {
        schema: Some((SchemaFormat::Json, schema.to_string())),
        record: |levels| framed(json_within(r#"{"a":"#, "}", levels).as_bytes()),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn avro_unions() {
    check(Nest {
        schema: avro_schema(json!(["null", "Node"])),
        record: |levels| avro_within(&[2], &[], levels),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn avro_maps() {
    check(Nest {
        schema: avro_schema(json!({"type": "map", "values": "Node"})),
        record: |levels| avro_within(b"\x02\x02k", &[0], levels),
        levels_read: LIMIT / 2 - 1,
    });
}

#[test]
fn protobuf_messages() {
    check(Nest {
        schema: protobuf_schema(),
        record: |levels| protobuf_within(|inner| field(2, inner), levels),
        levels_read: LIMIT - 1,
    });
}

#[test]
fn protobuf_maps() {
    fn in_map(inner: &[u8]) -> Vec<u8> {
        field(3, &[field(1, b"k"), field(2, inner)].concat())
    }
    check(Nest {
        schema: protobuf_schema(),
        record: |levels| protobuf_within(in_map, levels),
        levels_read: LIMIT / 2 - 1,
    });
}

#[test]
fn protobuf_any() {
    fn in_any(inner: &[u8]) -> Vec<u8> {
        field(
            4,
            &[field(1, b"type.googleapis.com/Node"), field(2, inner)].concat(),
        )
    }
    check(Nest {
        schema: protobuf_schema(),
        record: |levels| protobuf_within(in_any, levels),
        levels_read: LIMIT / 8,
    });
}
