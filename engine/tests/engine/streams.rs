//! What Kafka Streams 4.4 writes: windowed keys, and the state in its internal topics.

use serde_json::json;
use topicveil_engine::{Need, SchemaFormat, TopicRules};

use crate::world::{Message, World, damaged, framed, rule_set};

const START: [u8; 8] = 1_798_315_210_000_u64.to_be_bytes();
const END: [u8; 8] = 1_798_315_214_000_u64.to_be_bytes();

fn keyed(key: &[u8]) -> Message {
    Message {
        key: Some(key.into()),
        ..Message::of("{}")
    }
}

#[test]
fn a_windowed_key_is_protected_and_keeps_its_bounds() {
    let avro =
        json!({"type": "record", "name": "C", "fields": [{"name": "email", "type": "string"}]})
            .to_string();
    let protobuf = r#"syntax = "proto3"; message C { string email = 1; }"#;
    let json = br#"{"email":"ann@example.com"}"#;
    let (by_field, by_pattern) = (
        json!({"field": "email"}),
        json!({"type": "pattern-match", "regex": "[a-z]+@[a-z.]+"}),
    );
    for (rule, schema, key) in [
        (
            &by_field,
            Some((SchemaFormat::Avro, &*avro)),
            framed(b"\x1eann@example.com"),
        ),
        (
            &by_field,
            Some((SchemaFormat::Protobuf, protobuf)),
            framed(b"\0\x0a\x0fann@example.com"),
        ),
        (&by_field, Some((SchemaFormat::Json, "{}")), framed(json)),
        (&by_field, None, Message::of(json)),
        (&by_pattern, None, Message::of("ann@example.com")),
        (
            &json!({"type": "detect"}),
            None,
            Message::of("ann@example.com"),
        ),
        (&json!({}), None, Message::of("ann@example.com")),
    ] {
        let mut rule = rule.clone();
        (rule["in"], rule["action"], rule["encrypt"]) =
            ("key".into(), "encrypt".into(), json!({"key": "joins"}));
        let mut world =
            World::of_sets(&[rule_set("r", json!({"topics": ["topic"], "rules": [rule]}))]);
        if let Some((format, text)) = schema {
            world = world.with_schema(format, text);
        }
        let protected = world.written(&keyed(key.bytes())).key.unwrap();
        assert_ne!(protected, key.bytes());
        for bounds in [
            START.to_vec(),
            [END, START].concat(),
            [&START[..], &[0, 0, 0, 7]].concat(),
        ] {
            let record = keyed(&[key.bytes(), &bounds].concat());
            let written = world.written(&record);
            assert_eq!(
                written,
                keyed(&[&protected[..], &bounds].concat()),
                "{rule} {schema:?}"
            );
            assert_eq!(
                (world.read(&written), world.unread(&record)),
                (record, vec![])
            );
        }
    }
}

#[test]
fn other_bytes_after_a_key_or_any_after_a_value_are_no_window() {
    let spec = json!({"topics": ["topic"], "rules": [{"in": "key", "field": "email", "action": "mask"}, {"field": "email", "action": "mask"}]});
    let world = World::of_sets(&[rule_set("r", spec)]);
    assert!(world.produce(&keyed(b"{}111-22-3")).0.is_err());
    assert!(
        world
            .produce(&Message::of([&b"{}"[..], &START].concat()))
            .0
            .is_err()
    );

    let whole =
        World::new(json!([{"in": "key", "action": "encrypt", "encrypt": {"key": "joins"}}]));
    for number in [111_223_333, 4_915_112_345_678].map(u64::to_be_bytes) {
        let written = whole.written(&keyed(&[&b"ssn"[..], &number].concat()));
        assert!(!written.key.unwrap().ends_with(&number));
    }
}

fn state(keys: &[&str]) -> World {
    let mut world = World::of_sets(&[]);
    world.rules = TopicRules::of_streams_state(
        "orders",
        &keys.iter().map(|&it| it.into()).collect::<Vec<_>>(),
    );
    world
}

#[test]
fn state_is_encrypted_whole_and_comes_back_exactly() {
    let world = state(&["default", "joins"]);
    let held = world.written(&Message::of("an envelope in the state"));
    for value in [
        Some(b"\0\0\0\0\x01ann@example.com\x01".to_vec()),
        Some(Vec::new()),
        None,
        held.value,
    ] {
        let record = Message {
            value,
            ..keyed(b"ann@example.com").with_header("who", b"ann@example.com")
        };
        let written = world.written(&record);
        assert!(!format!("{written:?}").contains(&format!("{:?}", b"example")[1..20]));
        assert_eq!(written.value.is_none(), record.value.is_none());
        assert_eq!(written.key, world.written(&record).key);
        assert_eq!(
            (world.read(&written), world.unread(&record)),
            (record, vec![])
        );
    }
}

#[test]
fn with_no_deterministic_key_its_keys_are_counted() {
    let (world, record) = (state(&["default"]), keyed(b"ann"));
    assert_eq!(
        (world.written(&record).key, world.unread(&record)),
        (record.key, vec!["streams-key"])
    );
}

#[test]
fn a_key_that_is_an_envelope_is_stored_only_if_it_can_be_restored() {
    let input =
        World::new(json!([{"in": "key", "action": "encrypt", "encrypt": {"key": "joins"}}]));
    let record = input.written(&keyed(b"\xff\x01"));
    let refusal = state(&["default"]).produce(&record).0.unwrap_err();
    assert!(refusal.contains("add a deterministic"), "{refusal}");

    let world = state(&["default", "joins"]);
    assert_eq!(world.read(&world.written(&record)), record);
}

#[test]
fn what_will_not_open_never_becomes_state() {
    let mut world = state(&["default"]);
    let written = world.written(&Message::of("state"));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let altered =
            Message::of([&b"tv1\0"[..], &damaged(&mut random, &written.bytes()[4..])].concat());
        assert!(
            altered == written || matches!(world.try_fetch(&altered), Err(Need::StreamsState(_)))
        );
    }
    (world.is_granted, world.masks_ungranted) = (false, true);
    assert!(matches!(
        world.try_fetch(&written),
        Err(Need::StreamsState(_))
    ));
}

#[test]
fn state_from_before_the_grant_is_read_and_reported() {
    let (result, findings) = state(&["default"]).fetch(&keyed(b"ann"));
    assert_eq!((result, findings.len()), (Ok(keyed(b"ann")), 1));
}
