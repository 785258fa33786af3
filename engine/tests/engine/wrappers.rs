//! `detect` hears a field's name through the wrappers around its value.

use serde_json::{Value, json};
use topicveil_engine::{Leaf, Record, SchemaFormat};

use crate::world::{Message, World, framed};

fn detecting(action: &str) -> World {
    World::new(json!([{"type": "detect", "action": action}]))
}

/// Each holds `536221847`, which only a name makes PII.
fn wrapped() -> Vec<Value> {
    let number = "536221847";
    vec![
        json!({"tax_id": {"value": number}}),
        json!({"phone": {"string": number}}),
        json!({"phone": {"$numberLong": number}}),
        json!({"Item": {"ssn": {"S": number}}}),
        json!({"fields": {"ssn": {"stringValue": number}}}),
        json!({"phones": [{"kind": "home", "number": number}]}),
        json!({"phones": {"array": [number]}}),
        json!({"ssn": {"country": "US", "raw": number}}),
    ]
}

#[test]
fn every_action_sees_through_a_wrapper_even_in_a_string() {
    let [masking, encrypting, reporting] = ["mask", "encrypt", "report"].map(detecting);
    for value in wrapped() {
        for value in [json!({"body": value.to_string()}), value] {
            let record = Message::of(value.to_string());
            assert!(!masking.written(&record).text().contains("536"), "{value}");
            let written = encrypting.written(&record);
            assert!(!written.text().contains("536221847"), "{value}");
            assert_eq!(encrypting.read(&written), record);
            assert_eq!(reporting.observe(&record).len(), 1, "{value}");
        }
    }
}

#[test]
fn a_parent_speaks_only_for_a_generic_name() {
    let record = json!({"phone": {"imported": 536221847}, "cell": {"value": 1250000}});
    let record = Message::of(record.to_string());
    assert_eq!(detecting("mask").written(&record), record);
}

#[test]
fn a_parent_excuses_nothing() {
    let card = "4111111111111111";
    for value in [
        json!({"transaction": {"value": card}}),
        json!({"order": {"number": card}}),
        json!({"ref": {"string": card}}),
    ] {
        for value in [json!({"body": value.to_string()}), value] {
            let written = detecting("mask").written(&Message::of(value.to_string()));
            assert!(!written.text().contains(card), "{value}");
        }
    }
}

#[test]
fn an_envelope_stays_bound_to_the_values_own_name() {
    let world = detecting("encrypt");
    let written = world.written(&Message::of(r#"{"ssn":{"value":"536221847"}}"#));
    let moved = json!({"other": written.json()["ssn"]});
    let read = world.read(&Message::of(moved.to_string()));
    assert_eq!(read.json(), json!({"other": {"value": "536221847"}}));
}

#[test]
fn a_rule_on_the_payload_sees_through_a_wrapper_in_a_schema() {
    let inner =
        json!({"type": "record", "name": "B", "fields": [{"name": "value", "type": "string"}]});
    let schema = json!({"type": "record", "name": "A", "fields": [{"name": "ssn", "type": inner}]});
    for action in ["mask", "encrypt"] {
        let world = World::new(json!([{"in": "payload", "type": "detect", "action": action}]));
        let world = world.with_schema(SchemaFormat::Avro, &schema);
        let written = world.written(&framed(b"\x12536221847"));
        assert!(!String::from_utf8_lossy(written.bytes()).contains("536221847"));
    }
}

#[test]
fn a_survey_gives_the_telling_name_and_the_type() {
    let (world, mut leaves) = (detecting("report"), Vec::new());
    let record = Record {
        value: Some(br#"{"ssn":{"S":"1"},"card":{"number":4,"live":true,"fee":0.5}}"#),
        ..Record::default()
    };
    let mut note = |it: &Leaf| leaves.push(format!("{} {:?}", it.name.unwrap(), it.value_type));
    world.rules.survey(&record, &world, &mut note).unwrap();
    assert_eq!(
        leaves,
        [
            "ssn^ Text",
            "card^.number Integer",
            "live Boolean",
            "fee Float"
        ]
    );
}
