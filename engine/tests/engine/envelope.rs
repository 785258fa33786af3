use serde_json::{Value, json};
use topicveil_engine::{Engine, SchemaFormat};

use crate::world::{Message, World, framed, rule_set};

fn encrypting(key: &str) -> World {
    World::new(json!([{"field": "*", "action": "encrypt", "encrypt": {"key": key}}]))
}

fn of(value: Value) -> Message {
    Message::of(value.to_string())
}

#[test]
fn only_a_deterministic_key_gives_equal_values_equal_envelopes() {
    for (key, is_equal) in [("default", false), ("joins", true)] {
        let written = encrypting(key)
            .written(&of(json!({"a": "same", "b": "same"})))
            .json();
        assert_eq!(written["a"] == written["b"], is_equal);
    }
}

#[test]
fn only_a_deterministic_key_may_encrypt_a_record_key_even_a_tombstones() {
    let tombstone = Message {
        key: Some("ann".into()),
        ..Message::default()
    };
    let world =
        |key| World::new(json!([{"in": "key", "action": "encrypt", "encrypt": {"key": key}}]));
    assert!(
        world("default")
            .produce(&tombstone)
            .0
            .unwrap_err()
            .contains("deterministic")
    );

    let world = world("joins");
    let written = world.written(&tombstone);
    assert!(written.key.as_ref().unwrap().starts_with(b"tv1:") && written.value.is_none());
    assert_eq!(world.read(&written), tombstone);
}

#[test]
fn under_another_name_an_envelope_opens_only_with_any_field() {
    let mut world = encrypting("default");
    let pasted = of(json!({"comment": world.written(&of(json!({"card": "4111"}))).json()["card"]}));
    let (result, findings) = world.fetch(&pasted);
    assert_eq!(result.as_ref(), Ok(&pasted));
    assert!(findings[0].message.contains("anyField"));

    world.any_field = true;
    assert_eq!(world.read(&pasted).json(), json!({"comment": "4111"}));
}

#[test]
fn a_reader_with_no_grant_gets_ciphertext_and_no_finding() {
    let mut world = encrypting("default");
    let written = world.written(&of(json!({"card": "4111"})));
    world.is_granted = false;
    assert_eq!(world.fetch(&written), (Ok(written.clone()), vec![]));

    world.masks_ungranted = true;
    assert_eq!(world.read(&written).json(), json!({"card": ""}));
}

#[test]
fn an_envelope_of_an_unknown_generation_is_plaintext_like_any_other() {
    let foreign = encrypting("default").written(&of(json!({"card": "4111"})));
    assert_ne!(encrypting("default").written(&foreign), foreign);
}

#[test]
fn no_character_of_an_envelope_can_be_changed() {
    let world = encrypting("default");
    let envelope = world.written(&of(json!({"card": "4111"}))).json()["card"]
        .as_str()
        .unwrap()
        .to_owned();
    for at in 0..envelope.len() {
        let mut altered = envelope.clone();
        altered.replace_range(at..=at, if &envelope[at..=at] == "A" { "B" } else { "A" });
        let altered = of(json!({"card": altered}));
        assert_eq!(world.read(&altered), altered);
    }
}

/// Other rules, with the same keys.
fn change_rules(world: &mut World, rules: Value) {
    let sets = [rule_set("r", json!({"rules": rules}))];
    world.rules = Engine::new(&sets).unwrap().topic("topic");
}

#[test]
fn an_envelope_does_not_get_a_value_past_a_mask_or_a_block() {
    let mut world = encrypting("default");
    let sealed = world.written(&of(json!({"ssn": "111-22-3333"})));
    let (mask, encrypt) = (
        json!({"field": "ssn", "action": "mask"}),
        json!({"field": "ssn", "action": "encrypt"}),
    );

    change_rules(&mut world, json!([mask]));
    assert_eq!(
        world.read(&world.written(&sealed)).json(),
        json!({"ssn": ""})
    );
    change_rules(&mut world, json!([{"field": "ssn", "action": "block"}]));
    assert!(
        world
            .produce(&sealed)
            .0
            .unwrap_err()
            .contains("blocks field ssn")
    );
    // These rules write envelopes themselves, so it may be one of theirs.
    change_rules(&mut world, json!([mask, encrypt]));
    assert_eq!(world.written(&sealed), sealed);
}

#[test]
fn nor_does_one_in_a_header() {
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "pin", "type": "int"}]});
    let mut world =
        World::new(json!([{"field": "pin", "action": "encrypt", "encrypt": {"inHeader": true}}]))
            .with_schema(SchemaFormat::Avro, schema);
    let sealed = world.written(&framed(b"\x0e"));
    assert_eq!(world.read(&sealed), framed(b"\x0e"));

    change_rules(&mut world, json!([{"field": "pin", "action": "mask"}]));
    let beside_a_value = Message {
        value: framed(b"\x02").value,
        ..sealed.clone()
    };
    for record in [&sealed, &beside_a_value] {
        assert_eq!(world.written(record), framed(b"\0"));
    }
    change_rules(&mut world, json!([{"field": "pin", "action": "block"}]));
    assert!(world.produce(&sealed).0.is_err());
}

#[test]
fn a_value_encrypted_whole_by_others_is_counted_where_it_hides_what_a_rule_removes() {
    let whole = json!({"in": "payload", "action": "encrypt"});
    let mut world = World::new(json!([whole]));
    let sealed = world.written(&of(json!({"ssn": "111-22-3333"})));
    let mask = json!({"field": "ssn", "action": "mask"});

    change_rules(&mut world, json!([mask]));
    assert_eq!(
        (world.written(&sealed), world.unread(&sealed)),
        (sealed.clone(), vec!["encrypted"])
    );
    change_rules(&mut world, json!([mask, whole]));
    assert!(world.unread(&sealed).is_empty());
    change_rules(&mut world, json!([{"in": "payload", "action": "block"}]));
    assert!(world.produce(&sealed).0.is_err());
}

#[test]
fn a_rule_that_only_might_encrypt_a_field_does_not_get_an_envelope_past_its_mask() {
    let mut world = encrypting("default");
    let sealed = world.written(&of(json!({"ssn": "111-22-3333"})));
    change_rules(&mut world, json!([{"in": "payload", "action": "encrypt"}]));
    let sealed_whole = world.written(&of(json!({"ssn": "111-22-3333"})));

    change_rules(
        &mut world,
        json!([{"field": "ssn", "action": "mask"}, {"type": "detect", "action": "encrypt"}]),
    );
    assert_eq!(
        world.read(&world.written(&sealed)).json(),
        json!({"ssn": ""})
    );
    assert_eq!(world.unread(&sealed_whole), ["encrypted"]);
}

#[test]
fn a_header_does_not_get_a_value_past_a_mask_or_a_block_when_its_zero_is_left_out() {
    let schema = r#"syntax = "proto3"; import "google/protobuf/wrappers.proto"; message R {
        int32 pin = 1; google.protobuf.Int32Value age = 2; map<string, int32> debts = 3; int32 other = 4; }"#;
    for (field, sent, written_again) in [
        ("pin", &b"\0\x08\x07"[..], &b"\0"[..]),
        ("age", b"\0\x12\x02\x08\x07", b"\0\x12\0"),
        (
            "debts.*",
            b"\0\x1a\x05\x0a\x01a\x10\x07",
            b"\0\x1a\x03\x0a\x01a",
        ),
    ] {
        let rule = json!({"field": field, "action": "encrypt", "encrypt": {"inHeader": true}});
        let mut world = World::new(json!([rule])).with_schema(SchemaFormat::Protobuf, schema);
        let forwarded = Message {
            value: framed(written_again).value,
            ..world.written(&framed(sent))
        };
        assert_eq!(world.read(&forwarded), framed(sent));
        assert_eq!(world.written(&forwarded), forwarded);

        change_rules(&mut world, json!([{"field": field, "action": "mask"}]));
        assert_eq!(world.written(&forwarded).headers, [], "{field}");
        change_rules(&mut world, json!([{"field": field, "action": "block"}]));
        assert!(world.produce(&forwarded).0.is_err(), "{field}");
        change_rules(&mut world, json!([{"field": "other", "action": "block"}]));
        assert_eq!(world.written(&forwarded), forwarded);
    }
}

#[test]
fn an_emptied_array_takes_the_headers_of_its_values_with_it() {
    let numbers = json!({"type": "array", "items": "int"});
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "pin", "type": numbers}, {"name": "pins", "type": numbers}]});
    let mut world = World::new(json!([{"action": "encrypt", "encrypt": {"inHeader": true}}]))
        .with_schema(SchemaFormat::Avro, schema);
    let sealed = world.written(&framed(b"\x04\x0e\x10\0\x02\x12\0"));
    change_rules(&mut world, json!([{"field": "pin", "action": "mask"}]));
    assert_eq!(world.read(&world.written(&sealed)), framed(b"\0\x02\x12\0"));
}
