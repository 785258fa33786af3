//! Whatever passes without being inspected is counted, with a reason.

use serde_json::json;
use topicveil_engine::{SchemaFormat, SchemaId, SchemaSource};

use crate::world::{Message, World, framed, rule_set};

#[test]
fn each_kind_has_its_reason_whether_or_not_the_topics_are_named() {
    let schema =
        json!({"type": "record", "name": "R", "fields": [{"name": "ssn", "type": "string"}]});
    let invalid = SchemaSource {
        format: SchemaFormat::Avro,
        text: "{".into(),
        references: vec![],
        tags: Default::default(),
    };
    for topics in [json!([]), json!(["topic"])] {
        let spec = json!({"topics": topics, "onUnreadable": "report", "rules": [{"field": "**.ssn", "action": "mask"}]});
        let world = World::of_sets(&[rule_set("r", spec)])
            .with_schema(SchemaFormat::Avro, &schema)
            .with_source(SchemaId::Id(2), invalid.clone());
        for (record, reason) in [
            (Message::of(b"\0\0\0\0\x09\x02x"), "no-schema"),
            (Message::of(b"\0\0\0\0\x02\x02x"), "invalid-schema"),
            (Message::of("ssn=111-22-3333"), "unknown-framing"),
            (Message::of(r#""ssn""#), "unknown-framing"),
            (Message::of(r#"{"ssn":null,"a":"{\"ssn\":1"}"#), "malformed"),
            (Message::of(r#"{"ssn":"#), "malformed"),
            (Message::of("[".repeat(600)), "too-deep"),
            (framed(b"\x02xmore"), "trailing-bytes"),
        ] {
            assert_eq!(
                (world.unread(&record), world.written(&record)),
                (vec![reason], record)
            );
        }
        for read in [
            framed(b"\x02x"),
            Message::of(r#"{"id":1}"#),
            Message::default(),
        ] {
            assert!(world.unread(&read).is_empty());
        }
    }
}

#[test]
fn json_with_no_schema_is_unread_to_a_rule_that_needs_one() {
    for rule in [
        json!({"record": "Customer", "action": "mask"}),
        json!({"tag": "PII", "action": "mask"}),
    ] {
        assert_eq!(
            World::new(json!([rule])).unread(&Message::of(r#"{"ssn":1}"#)),
            ["no-schema"]
        );
    }
}

#[test]
fn what_is_blocked_or_taken_whole_has_not_passed_unread() {
    assert!(
        World::new(json!([{"field": "ssn", "action": "mask"}]))
            .unread(&Message::of("{broken"))
            .is_empty()
    );
    let whole = World::new(json!([{"action": "encrypt"}]));
    for record in [Message::of(b"\xff\x00"), framed(b"unknown")] {
        assert!(whole.unread(&record).is_empty());
    }
    assert_eq!(
        World::new(json!([{"type": "detect"}])).unread(&Message::of(b"\x1f\x8b\x08\0")),
        ["unknown-framing"]
    );
}

#[test]
fn a_lone_string_has_fields_only_if_it_holds_json() {
    let rules = json!([{"field": "ssn", "action": "mask"}]);
    let quoted = |text: &str| json!(text).to_string().into_bytes();
    let sized = |text: &str| [&[2 * text.len() as u8], text.as_bytes()].concat();
    type Encode<'a> = &'a dyn Fn(&str) -> Message;
    let encodings: [(SchemaFormat, &str, Encode); 4] = [
        (SchemaFormat::Json, "{}", &|it| Message::of(quoted(it))),
        (SchemaFormat::Json, "{}", &|it| framed(&quoted(it))),
        (SchemaFormat::Avro, r#""string""#, &|it| framed(&sized(it))),
        (SchemaFormat::Avro, r#"["string", "null"]"#, &|it| {
            framed(&[vec![0], sized(it)].concat())
        }),
    ];
    for (format, schema, encode) in encodings {
        let world = World::new(rules.clone()).with_schema(format, schema);
        assert_eq!(world.unread(&encode("ssn=1")), ["unknown-framing"]);

        let named = World::of_sets(&[rule_set("r", json!({"topics": ["topic"], "rules": rules}))])
            .with_schema(format, schema);
        assert_eq!(
            named.written(&encode(r#"{"ssn":"1"}"#)),
            encode(r#"{"ssn":""}"#)
        );
    }
}

#[test]
fn a_document_in_a_string_that_is_not_quite_json_is_counted_and_prose_is_not() {
    let world = World::new(json!([{"field": "**.ssn", "action": "mask"}]));
    let unread = |text: &str| world.unread(&Message::of(json!({"after": text}).to_string()));
    for document in [r#"{ "ssn" : "1", "_id" : ObjectId("5d") }"#, "{'ssn': '1'}"] {
        assert_eq!(unread(document), ["malformed"], "{document}");
    }
    for prose in ["{name}: it's here", "{name} said \"no\"", "[INFO] 'a': b"] {
        assert!(unread(prose).is_empty(), "{prose}");
    }
}

#[test]
fn a_text_that_a_path_goes_through_is_counted_if_it_is_encrypted_or_not_quite_json() {
    let mut world = World::new(json!([{"field": "after.ssn", "action": "block"}]));
    let holding = |text: &str| Message::of(json!({"after": text, "note": text}).to_string());
    assert_eq!(world.unread(&holding(r#"{ssn: "1"}"#)), ["malformed"]);

    let writer = World::new(json!([{"field": "*", "action": "encrypt"}]));
    let sealed = writer.written(&holding(r#"{"ssn":"1"}"#));
    assert_eq!(world.unread(&sealed), ["encrypted"]);
    world = World::new(json!([{"field": "**.ssn", "action": "block"}]));
    assert!(world.unread(&sealed).is_empty());
}

#[test]
fn the_keys_of_a_map_whose_values_are_encrypted_are_counted_unless_a_rule_examines_them() {
    let map = json!({"type": "map", "values": ["null", "string"]});
    let avro = json!({"type": "record", "name": "R", "fields": [{"name": "seen", "type": map}]});
    let json = json!({"type": "object", "properties": {"seen": {"type": "object", "additionalProperties": {"type": "string"}}}});
    let protobuf = r#"syntax = "proto3"; message R { map<string, string> seen = 1; }"#;
    let length = |key: &str| key.len() as u8;
    type Encode<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let encodings: [(SchemaFormat, String, Encode); 3] = [
        (SchemaFormat::Avro, avro.to_string(), &|key| {
            [&[2, 2 * length(key)], key.as_bytes(), &[0, 0]].concat()
        }),
        (SchemaFormat::Json, json.to_string(), &|key| {
            json!({"seen": {key: "x"}}).to_string().into()
        }),
        (SchemaFormat::Protobuf, protobuf.into(), &|key| {
            [&[0, 10, length(key) + 2, 10, length(key)], key.as_bytes()].concat()
        }),
    ];
    let whole = json!({"field": "seen", "action": "encrypt"});
    for (format, schema, encode) in encodings {
        let unread = |rules, key| {
            let world = World::new(rules).with_schema(format, &schema);
            world.unread(&framed(&encode(key)))
        };
        assert_eq!(unread(json!([whole]), "ann@example.com"), ["map-key"]);
        assert!(unread(json!([whole]), "total").is_empty());
        for rules in [
            json!([whole, {"field": "seen", "type": "detect", "action": "mask"}]),
            json!([{"field": "seen.*", "action": "encrypt"}]),
        ] {
            assert!(unread(rules, "ann@example.com").is_empty(), "{format:?}");
        }
    }
}
