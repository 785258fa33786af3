use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, TopicRules, validate};

use crate::world::{Message, World, framed, random_text};

fn rule(field: &str, format: &str) -> Value {
    json!({"field": field, "action": "pseudonymize", "pseudonym": {"key": "joins", "format": format}})
}

fn stand_in(field: &str, format: &str) -> Value {
    let encrypt = json!({"inHeader": true, "standIn": {"key": "joins", "format": format}});
    json!({"field": field, "action": "encrypt", "encrypt": encrypt})
}

fn of(value: impl Into<Value>) -> Message {
    Message::of(json!({"a": value.into()}).to_string())
}

fn text_of(world: &World, value: impl Into<Value>) -> String {
    match world.written(&of(value)).json()["a"].take() {
        Value::String(text) => text,
        number => number.to_string(),
    }
}

#[test]
fn each_format_has_its_form_and_is_the_same_for_a_number_and_its_text() {
    for (format, form) in [
        ("token", "tvp_[0-9a-f]{40}"),
        ("email", r"[0-9a-f]{40}@pseudonym\.invalid"),
        (
            "uuid",
            "[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
        ),
        ("integer", "[4-9][0-9]{15}"),
        ("card", "99[0-9]{14}"),
        ("digits", "[1-9][0-9]{11}"),
    ] {
        let (world, form) = (
            World::new(json!([rule("a", format)])),
            Regex::new(&format!("^{form}$")).unwrap(),
        );
        for id in (100_000_000_000u64..).take(200) {
            let pseudonym = text_of(&world, id);
            assert!(form.is_match(&pseudonym), "{pseudonym}");
            assert_eq!(pseudonym, text_of(&world, id.to_string()));
            assert_eq!(pseudonym, text_of(&world, id as f64));
            let by_java = Message::of(format!(r#"{{"a": {:E}}}"#, id as f64));
            assert_eq!(
                world.written(&by_java).json(),
                world.written(&of(id as f64)).json()
            );
            assert_ne!(pseudonym, text_of(&world, id + 1));
        }
        let other_key = World::new(json!([rule("a", format)]));
        assert_ne!(
            text_of(&world, "Ann@Example.com"),
            text_of(&other_key, "Ann@Example.com")
        );
        assert_eq!(
            text_of(&world, "Ann@Example.com"),
            text_of(&world, " ann@example.COM")
        );
        assert_eq!(text_of(&world, ""), "");
    }
}

#[test]
fn digits_keeps_only_separators_and_a_card_ignores_them() {
    let world = World::new(json!([rule("a", "digits")]));
    let pseudonym = text_of(&world, "+44 (AB) 123-456");
    assert!(
        Regex::new(r"^\+\d\d \(\d\d\) \d{3}-\d{3}$")
            .unwrap()
            .is_match(&pseudonym)
    );
    assert_eq!(
        pseudonym.replace(|it: char| !it.is_ascii_digit(), ""),
        text_of(&world, "44AB123456")
    );
    assert!(
        world
            .produce(&of("1".repeat(33)))
            .0
            .unwrap_err()
            .contains("at most 32")
    );
    let world = World::new(json!([rule("a", "card")]));
    assert_eq!(
        text_of(&world, "4111 1111 1111 1111"),
        text_of(&world, 4111111111111111u64)
    );
}

#[test]
fn a_marked_pseudonym_passes_a_second_hop_and_a_look_alike_is_plaintext() {
    let mut random = Rng::with_seed(5);
    for format in ["token", "email"] {
        let detect = json!({"type": "detect", "action": "mask"});
        let world = World::new(json!([rule("a", format), detect]));
        for _ in 0..200 {
            let stored = world.written(&of(format!("x{}", random_text(&mut random))));
            assert_eq!(world.produce(&stored), (Ok(stored.clone()), vec![]));
            assert_eq!(
                (world.observe(&stored), world.fetch(&stored).1),
                (vec![], vec![])
            );
            assert!(world.unread_by(&stored, TopicRules::observe).is_empty());
        }
        let foreign = World::new(json!([rule("a", format)])).written(&of("ann"));
        assert_eq!(world.observe(&foreign).len(), 1);
        assert_ne!(world.written(&foreign), foreign);
    }
}

#[test]
fn an_unmarked_pseudonym_is_unread_and_what_has_not_its_form_is_plaintext() {
    for format in ["uuid", "integer", "card", "digits"] {
        let world = World::new(json!([rule("a", format)]));
        let stored = world.written(&of("ann"));
        assert_eq!(world.observe(&stored), []);
        assert_eq!(
            world.unread_by(&stored, TopicRules::observe),
            ["unmarked-pseudonym"]
        );
        assert_eq!(world.observe(&of("ann")).len(), 1);
    }
    let world = World::new(json!([rule("a", "card")]));
    assert_eq!(world.observe(&of("4111111111111111")).len(), 1);
}

#[test]
fn a_pseudonym_is_valid_under_an_avro_schema_or_its_record_is_refused() {
    let uuid = json!({"type": "string", "logicalType": "uuid"});
    let nil = Avro::Uuid("00000000-0000-4000-8000-000000000001".parse().unwrap());
    for (kind, value, fitting) in [
        (
            json!("long"),
            Avro::Long(4111111111111111),
            &["integer", "card", "digits"][..],
        ),
        (json!("int"), Avro::Int(1234), &["digits"]),
        (json!("double"), Avro::Double(42.0), &["integer"]),
        (
            json!({"type": "long", "logicalType": "timestamp-millis"}),
            Avro::TimestampMillis(5),
            &[],
        ),
        (json!("boolean"), Avro::Boolean(true), &[]),
        (uuid, nil, &["uuid"]),
    ] {
        let text = json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": kind}]});
        let (schema, sent) = (
            Schema::parse(text.clone()).unwrap(),
            Avro::Record(vec![("a".into(), value)]),
        );
        let writer = GenericDatumWriter::builder(&schema).build().unwrap();
        let message = framed(&writer.write_value_to_vec(sent.clone()).unwrap());
        let reader = GenericDatumReader::builder(&schema).build().unwrap();
        for format in ["token", "email", "uuid", "integer", "card", "digits"] {
            for rule in [rule("a", format), stand_in("a", format)] {
                let world = World::new(json!([rule])).with_schema(SchemaFormat::Avro, &text);
                let stored = match world.produce(&message).0 {
                    Ok(stored) => stored,
                    Err(reason) => {
                        assert!(
                            !fitting.contains(&format) && reason.contains("choose a `format`"),
                            "{kind} {format}"
                        );
                        continue;
                    }
                };
                assert!(fitting.contains(&format), "{kind} {format}");
                assert_ne!(reader.read_value(&mut &stored.bytes()[5..]).unwrap(), sent);
                assert_eq!(world.observe(&stored), [], "{kind} {format}");
                assert!(
                    stored.headers.is_empty() || world.read(&stored) == message,
                    "{kind} {format}"
                );
            }
        }
    }
}

#[test]
fn a_pseudonym_of_a_mask_shows_no_more_than_the_mask_and_ciphertext_gets_none() {
    let keep = json!({"field": "a", "action": "mask", "mask": {"keepLast": 2}});
    let world = World::new(json!([rule("a", "token"), keep]));
    let stored = world.written(&of("1234"));
    assert!(stored.text().contains("tvp_"));
    assert_eq!(
        (&world.written(&of("9934")), &world.written(&stored)),
        (&stored, &stored)
    );

    let world = World::new(
        json!([rule("a", "token"), {"field": "a", "action": "mask", "mask": {"date": "year"}}]),
    );
    assert_eq!(text_of(&world, "1984-01-01"), text_of(&world, "1984-07-23"));
    assert_eq!(text_of(&world, "no date"), "");

    let world = World::new(json!([rule("a", "token"), {"field": "b", "action": "encrypt"}]));
    let envelope = world.written(&Message::of(r#"{"b": "x"}"#)).json()["b"].take();
    assert!(
        world
            .produce(&of(envelope))
            .0
            .unwrap_err()
            .contains("cannot be given a pseudonym")
    );

    let world = World::new(json!([rule("a", "token"), {"field": "a", "action": "encrypt"}]));
    let stored = world.written(&of("ann"));
    assert!(stored.text().contains("tv1:") && world.read(&stored).text().contains("tvp_"));
    assert_eq!(world.written(&stored), stored);
}

#[test]
fn keys_of_records_and_of_maps_get_only_formats_that_keep_them_apart() {
    let detect = |format| json!([{"type": "detect", "action": "pseudonymize", "pseudonym": {"key": "joins", "format": format}}]);
    let sent = Message::of(r#"{"seen": {"ann@example.com": 1}, "by": "ANN@example.com"}"#);
    let stored = World::new(detect("token")).written(&sent).json();
    assert_eq!(stored["seen"][stored["by"].as_str().unwrap()], 1);
    assert!(World::new(detect("card")).produce(&sent).0.is_err());

    for (format, is_valid) in [
        ("token", true),
        ("uuid", true),
        ("integer", false),
        ("card", false),
    ] {
        let mut rule = rule("id", format);
        rule["in"] = "key".into();
        let spec = serde_json::from_value(json!({"rules": [rule]})).unwrap();
        assert_eq!(validate(&spec).is_ok(), is_valid, "{format}");
    }
}

#[test]
fn a_stand_in_is_restored_and_counts_as_protected_only_while_the_field_equals_it() {
    let mut world = World::new(json!([stand_in("a", "card")]));
    let sent = of("4111111111111111");
    let stored = world.written(&sent);
    assert!(stored.text().starts_with(r#"{"a":"99"#));
    assert_eq!(
        (world.read(&stored), world.written(&stored)),
        (sent, stored.clone())
    );
    assert_eq!(world.observe(&stored), []);
    assert!(world.unread_by(&stored, TopicRules::observe).is_empty());

    let changed = Message {
        headers: stored.headers.clone(),
        ..of("4012888888881881")
    };
    assert_eq!(
        (world.read(&changed), world.observe(&changed).len()),
        (changed.clone(), 1)
    );
    let again = world.written(&changed);
    assert_eq!(
        (again.headers.len(), world.read(&again)),
        (1, of("4012888888881881"))
    );

    let twice = Message::of(r#"{"a": "1", "a": "2"}"#);
    assert!(world.produce(&twice).0.unwrap_err().contains("sent twice"));

    (world.is_granted, world.masks_ungranted) = (false, true);
    assert_eq!(world.read(&stored).value, stored.value);
}

#[test]
fn a_stand_in_of_an_erased_person_reads_as_empty() {
    let mut rule = stand_in("a", "card");
    rule["encrypt"]["subject"] = "id".into();
    let world = World::new(json!([rule]));
    for (card, empty) in [
        (json!("4111111111111111"), json!("")),
        (json!(4111111111111111u64), json!(0)),
    ] {
        let sent = Message::of(json!({"id": card.to_string(), "a": card}).to_string());
        let stored = world.written(&sent);
        assert_eq!(world.read(&stored), sent);
        world.erase(&card.to_string());
        let read = world.read(&stored);
        assert_eq!((&read.json()["a"], read.headers.len()), (&empty, 0));
    }
}
