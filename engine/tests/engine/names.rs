//! A name is data too, and a name with dots is a path.

use serde_json::{Value, json};
use topicveil_engine::{Record, SchemaFormat};
use topicveil_rules::Action;

use crate::world::{Message, World, framed, rule_set};

fn of(value: Value) -> Message {
    Message::of(value.to_string())
}

fn detecting(action: &str, key: &str) -> World {
    let mut rule = json!({"type": "detect", "action": action});
    if action == "encrypt" {
        rule["encrypt"] = json!({"key": key, "inHeader": true});
    }
    World::new(json!([rule]))
}

#[test]
fn masked_keys_stay_unique_and_keep_their_values() {
    let world = detecting("mask", "");
    let written = world.written(&of(json!({"seen": {"[email]#2": 1, "ann@example.com": 2, "bob@example.com": 3, "[email]": 4, "total": 5}})));
    assert_eq!(
        written.json(),
        json!({"seen": {"[email]#2": 1, "[email]": 2, "[email]#3": 3, "[email]#4": 4, "total": 5}})
    );
    assert_eq!(world.written(&written), written);

    let worded = World::new(json!([{"type": "detect", "action": "mask", "mask": {"string": "x"}}]));
    let written = worded.written(&of(json!({"ann@example.com": 1, "x": 2})));
    assert_eq!(written.json(), json!({"x#2": 1, "x": 2}));
}

#[test]
fn a_key_is_encrypted_deterministically_or_blocks() {
    let record = of(json!({"seen": {"ann@example.com": "bob@example.com"}}));
    let refusal = detecting("encrypt", "default")
        .produce(&record)
        .0
        .unwrap_err();
    assert!(
        refusal.contains("deterministic") && !refusal.contains("ann"),
        "{refusal}"
    );

    let world = detecting("encrypt", "joins");
    let written = world.written(&record);
    assert!(!written.text().contains("example"));
    assert_eq!(
        (world.written(&written), world.read(&written)),
        (written, record)
    );
}

#[test]
fn a_value_under_a_changed_key_still_opens_and_its_header_does_not_give_the_key_away() {
    let schema = json!({"type": "map", "values": "long"});
    let record = framed(b"\x02\x1eann@example.com\x0e\x00");
    let values = json!({"field": "*", "action": "encrypt", "encrypt": {"inHeader": true}});
    for (keys, expected) in [
        (
            json!({"type": "detect", "action": "mask"}),
            framed(b"\x02\x0e[email]\x0e\x00"),
        ),
        (
            json!({"type": "detect", "action": "encrypt", "encrypt": {"key": "joins"}}),
            record.clone(),
        ),
    ] {
        let world = World::new(json!([values, keys])).with_schema(SchemaFormat::Avro, &schema);
        let written = world.written(&record);
        let stored = [written.bytes(), &written.headers[0].name].concat();
        assert!(!String::from_utf8_lossy(&stored).contains("ann@"));
        assert_eq!(world.read(&written), expected);
    }
}

#[test]
fn a_header_does_not_give_away_a_key_of_a_value_that_is_hidden_whole() {
    let schema = json!({"type": "map", "values": "long"});
    let by_address = framed(b"\x02\x1eann@example.com\x0e\x00");
    let by_word = framed(b"\x02\x06EUR\x0e\x00");
    let values = json!({"field": "*", "action": "encrypt", "encrypt": {"inHeader": true}});
    let keys = json!({"type": "detect", "action": "mask"});
    for whole in [
        json!({"in": "payload", "action": "encrypt"}),
        json!({"in": "payload", "action": "mask"}),
        json!({"action": "quarantine"}),
    ] {
        let under = |rules: Value| {
            let mut spec = json!({"rules": rules});
            if whole["action"] == "quarantine" {
                spec["quarantineKey"] = "other".into();
            }
            World::of_sets(&[rule_set("r", spec)]).with_schema(SchemaFormat::Avro, &schema)
        };
        let world = under(json!([values, whole]));
        let refusal = world.produce(&by_address).0.unwrap_err();
        assert!(
            refusal.contains("a map's key") && !refusal.contains("ann@"),
            "{refusal}"
        );
        assert_eq!(world.written(&by_word).headers[0].name, b"topicveil:/EUR");
        if whole["action"] != "quarantine" {
            let written = under(json!([values, keys, whole])).written(&by_address);
            assert_eq!(written.headers[0].name, b"topicveil:/[email]");
        }
    }
    let watching = World::new(json!([values, {"in": "payload"}]));
    let world = watching.with_schema(SchemaFormat::Avro, &schema);
    assert_eq!(world.read(&world.written(&by_address)), by_address);
}

#[test]
fn a_persons_name_as_a_key_is_only_reported() {
    let record = of(json!({"scores": {"Michael Jordan": 23}}));
    for action in ["mask", "encrypt", "block"] {
        let (result, findings) = detecting(action, "default").produce(&record);
        assert_eq!(
            (result, findings[0].action, &*findings[0].field),
            (Ok(record.clone()), Action::Report, "scores.*")
        );
    }
}

#[test]
fn the_name_of_a_header_is_examined_too() {
    let world = World::new(json!([{"in": "headers", "type": "detect", "action": "mask"}]));
    let written = world.written(&Message::of("{}").with_header("ack.ann@example.com", b"yes"));
    assert_eq!(written, Message::of("{}").with_header("[email]", b"yes"));
}

#[test]
fn a_survey_shows_keys_that_may_be_data() {
    let (world, mut leaves) = (World::new(json!([{"field": "x"}])), Vec::new());
    let record = Record {
        value: Some(br#"{"seen":{"ann@example.com":3}}"#),
        ..Record::default()
    };
    let mut note = |it: &topicveil_engine::Leaf| {
        leaves.push((it.field.to_owned(), it.text.to_vec(), it.is_name))
    };
    world.rules.survey(&record, &world, &mut note).unwrap();
    assert_eq!(
        leaves,
        [
            ("seen.*".into(), b"ann@example.com".to_vec(), true),
            ("seen.*".into(), b"3".to_vec(), false)
        ]
    );
}

#[test]
fn a_key_with_dots_is_also_the_path_that_it_spells() {
    for (field, key) in [
        ("**.ssn", "profile.ssn"),
        ("$set.profile.ssn", "profile.ssn"),
        ("$set.profile", "profile.ssn"),
        ("$set.profile\\.ssn", "profile.ssn"),
        ("*.people.ssn", "people.2.ssn"),
        ("*.people.ssn", "people.$[adult].ssn"),
        ("**.ssn", "ssn.0"),
    ] {
        let world = World::new(json!([{"field": field.replace('$', "\\$"), "action": "encrypt"}]));
        let record = of(json!({"$set": {key: "111-22-3333", "profile_ssn": "kept"}}));
        let written = world.written(&record);
        assert!(
            !written.text().contains("3333") && written.text().contains("kept"),
            "{field} on {key}"
        );
        assert_eq!(world.read(&written), record);
    }
}

#[test]
fn its_envelope_opens_once_the_update_is_applied() {
    let world = World::new(json!([{"field": "**.ssn", "action": "encrypt"}]));
    let update = world
        .written(&of(json!({"$set": {"profile.ssn": "111-22-3333"}})))
        .json();
    let applied = of(json!({"profile": {"ssn": update["$set"]["profile.ssn"]}}));
    assert_eq!(
        world.read(&applied).json(),
        json!({"profile": {"ssn": "111-22-3333"}})
    );
}

#[test]
fn under_a_very_long_key_an_envelope_is_bound_to_the_key_alone() {
    let world = World::new(json!([{"field": "**.ssn", "action": "encrypt"}]));
    let key = "a.".repeat(512) + "ssn";
    let record = of(json!({key.as_str(): "111-22-3333"}));
    let written = world.written(&record);
    assert_eq!(world.read(&written), record);
    let moved = of(json!({"ssn": written.json()[&key]}));
    assert_eq!(world.read(&moved), moved);
}
