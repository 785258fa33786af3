use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Value, json};
use topicveil_engine::SchemaFormat;

use crate::world::{Message, World, framed};

/// Checks the masks on a value, and again on a key.
fn assert_masks(rules: Value, schema: Option<&Value>, before: Message, after: Message) {
    for part in ["value", "key"] {
        let mut rules = rules.clone();
        for rule in rules.as_array_mut().unwrap() {
            (rule["in"], rule["action"]) = (part.into(), "mask".into());
        }
        let mut world = World::new(rules);
        if let Some(schema) = schema {
            world = world.with_schema(SchemaFormat::Avro, schema);
        }
        let both = Message {
            key: before.value.clone(),
            ..before.clone()
        };
        let expected = match part {
            "key" => Message {
                key: after.value.clone(),
                ..both.clone()
            },
            _ => Message {
                value: after.value.clone(),
                ..both.clone()
            },
        };
        assert_eq!(world.written(&both), expected, "{part}");
    }
}

fn assert_masks_json(rules: Value, before: &str, after: &str) {
    assert_masks(rules, None, Message::of(before), Message::of(after));
}

fn assert_masks_avro(rules: Value, schema: Value, before: Value, after: Value) {
    let parsed = apache_avro::Schema::parse(schema.clone()).unwrap();
    let writer = GenericDatumWriter::builder(&parsed).build().unwrap();
    let encode = |json: Value| {
        let value = apache_avro::types::Value::try_from(json)
            .unwrap()
            .resolve(&parsed);
        framed(&writer.write_value_to_vec(value.unwrap()).unwrap())
    };
    assert_masks(rules, Some(&schema), encode(before), encode(after));
}

#[test]
fn a_pointer_masks_a_member_an_element_or_a_nested_member() {
    assert_masks_json(
        json!([{"pointer": "/ssn"}]),
        r#"{"name":"jon","ssn":"111-22-1212"}"#,
        r#"{"name":"jon","ssn":""}"#,
    );
    assert_masks_json(
        json!([
            {"pointer": "/ssn/0", "mask": {"string": "xxx"}},
            {"pointer": "/ssn/1", "mask": {"string": "xx"}},
        ]),
        r#"{"ssn":["111","22","1212"]}"#,
        r#"{"ssn":["xxx","xx","1212"]}"#,
    );
    assert_masks_json(
        json!([{"pointer": "/user_info/ssn"}]),
        r#"{"ssn": "kept", "user_info": {"ssn": "111-22-1212"}}"#,
        r#"{"ssn": "kept", "user_info": {"ssn": ""}}"#,
    );
}

#[test]
fn a_pointer_reaches_into_json_held_in_an_avro_string() {
    let inner = json!({"type": "record", "name": "Private", "fields": [{"name": "data", "type": "string"}]});
    let holding = |data: &str| json!({"private_info": {"data": data}});
    assert_masks_avro(
        json!([{"field": "private_info.data", "pointer": "/ssn"}]),
        json!({"type": "record", "name": "Person", "fields": [{"name": "private_info", "type": inner}]}),
        holding(r#"{"name":"jon","ssn":"111-22-1212"}"#),
        holding(r#"{"name":"jon","ssn":""}"#),
    );
}

#[test]
fn a_number_gets_the_replacement_of_its_type() {
    let rules = json!([{"field": "*", "mask": {"int": 1, "long": 2, "double": 3.5}}]);
    let before = json!({"int": 111221212, "long": 4111111111111111_i64, "double": 0.25});
    let after = json!({"int": 1, "long": 2, "double": 3.5});
    assert_masks_json(rules.clone(), &before.to_string(), &after.to_string());
    let fields = ["int", "long", "double"].map(|name| json!({"name": name, "type": name}));
    assert_masks_avro(
        rules,
        json!({"type": "record", "name": "N", "fields": fields}),
        before,
        after,
    );
}

#[test]
fn anything_else_gets_its_empty_value_and_null_stays() {
    assert_masks_json(
        json!([{"field": "*"}]),
        r#"{"a":[1],"b":{"c":1},"d":true,"e":null,"f":1.5}"#,
        r#"{"a":[],"b":{},"d":false,"e":null,"f":0.0}"#,
    );
}

#[test]
fn keep_last_never_keeps_a_whole_value() {
    assert_masks_json(
        json!([{"field": "*", "mask": {"keepLast": 4}}]),
        r#"{"long":"4111é1111","short":"1234"}"#,
        r#"{"long":"*****1111","short":"****"}"#,
    );
}

#[test]
fn both_ends_can_be_kept_but_two_masks_keep_only_what_both_do() {
    let (before, both) = (
        r#"{"a":"4111111111"}"#,
        json!({"keepFirst": 2, "keepLast": 3}),
    );
    assert_masks_json(json!([{"mask": both}]), before, r#"{"a":"41*****111"}"#);
    assert_masks_json(
        json!([{"mask": both}, {"mask": {"keepFirst": 6}}]),
        before,
        r#"{"a":"41********"}"#,
    );
    assert_masks_json(
        json!([{"mask": both}]),
        r#"{"a":"41111"}"#,
        r#"{"a":"*****"}"#,
    );
}

#[test]
fn detect_replaces_only_what_it_found_even_in_plain_text() {
    let rules = json!([{"type": "detect", "detectors": ["email", "credit-card"]}]);
    assert_masks_json(
        rules,
        "ann@example.com paid with 4111 1111 1111 1111.",
        "[email] paid with [credit-card].",
    );
}

#[test]
fn a_value_that_was_masked_for_its_name_is_not_found_again() {
    for (mask, stored) in [
        (json!(null), "[secret]"),
        (json!({"string": "hidden-1"}), "hidden-1"),
        (json!({"keepLast": 2}), "*********&3"),
    ] {
        let rule =
            json!({"type": "detect", "detectors": ["secret"], "action": "mask", "mask": mask});
        let world = World::new(json!([rule]));
        let masked = Message::of(json!({"password": stored}).to_string());
        assert_eq!(world.written(&masked), masked);
        assert!(world.observe(&masked).is_empty(), "{stored}");
    }
}
