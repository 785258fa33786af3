use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, TopicRules, validate};

use crate::world::{Message, World, damaged, framed, random_text, rule_set};

fn by(subject: &str, fields: &[&str]) -> Value {
    let rule =
        |field| json!({"field": field, "action": "encrypt", "encrypt": {"subject": subject}});
    fields.iter().map(rule).collect()
}

fn record(value: Value) -> Message {
    Message::of(value.to_string())
}

#[test]
fn an_erased_person_reads_as_empty_values_of_the_same_types_and_nobody_else_does() {
    let world = World::new(by("who.id", &["text", "number", "flag", "object", "list"]));
    let of = |id| json!({"who": {"id": id}, "text": "a", "number": 1.5, "flag": true, "object": {"a": 1}, "list": [1]});
    let [gone, kept] = [1, 2].map(|id| world.written(&record(of(id))));
    assert_eq!(gone.text().matches("\"tv2:").count(), 5);
    assert_eq!(world.read(&gone).json(), of(1));
    assert_eq!(
        (world.observe(&gone), world.written(&gone)),
        (vec![], gone.clone())
    );

    world.erase("1");
    let empty =
        json!({"who": {"id": 1}, "text": "", "number": 0, "flag": false, "object": {}, "list": []});
    let (read, findings) = world.fetch(&gone);
    assert_eq!((read.unwrap().json(), findings), (empty.clone(), vec![]));
    assert_eq!(world.read(&kept).json(), of(2));

    let migrated = world.written(&record(of(1)));
    assert_eq!((migrated.json(), world.observe(&migrated)), (empty, vec![]));
}

#[test]
fn one_person_has_one_secret_however_their_id_is_spelled() {
    for spellings in [
        &[
            "42", "\"42\"", "42.0", "4.2e1", "42e0", "\" 42 \"", "[42, 42]",
        ][..],
        &[
            "\"Ann@Example.com\"",
            "\"ann@example.com\"",
            "\"\\u0061nn@example.com\"",
        ],
        &[
            "\"0A1B2C3D-0000-4000-8000-00000000000F\"",
            "\"0a1b2c3d00004000800000000000000f\"",
        ],
    ] {
        let world = World::new(by("id", &["email"]));
        for id in spellings {
            world.written(&Message::of(format!(r#"{{"email": "x", "id": {id}}}"#)));
        }
        assert_eq!(world.people(), 1, "{spellings:?}");
    }
    let world = World::new(by("id", &["email"]));
    for id in ["ann", "Ann", "007", "7"] {
        world.written(&record(json!({"id": id, "email": "x"})));
    }
    assert_eq!(world.people(), 4);
}

#[test]
fn a_record_that_does_not_say_whose_it_is_is_unreadable_if_it_has_something_to_encrypt() {
    let mut rules = by("id", &["email"]);
    let mask = json!({"field": "id", "action": "mask", "mask": {"string": "hidden"}});
    rules.as_array_mut().unwrap().push(mask);
    let world = World::new(rules.clone());
    let envelope = world
        .written(&record(json!({"id": 1, "email": "x"})))
        .json()["email"]
        .clone();
    let lenient = json!({"rules": rules, "onUnreadable": "report"});
    let lenient = World::of_sets(&[rule_set("r", lenient)]);
    for (id, cause) in [
        (json!(null), "no `subject`"),
        (json!(" "), "no `subject`"),
        (json!([1, 2]), "more than one person"),
        (json!("hidden"), "masked, encrypted"),
        (envelope, "masked, encrypted"),
    ] {
        let message = record(json!({"id": id, "email": "x"}));
        let reason = world.produce(&message).0.unwrap_err();
        assert!(reason.contains(cause), "{id}: {reason}");
        assert_eq!(lenient.unread(&message), ["no-subject"]);
        assert!(world.produce(&record(json!({"id": id}))).0.is_ok());
    }
    assert!(world.produce(&record(json!({"email": "x"}))).0.is_err());
    assert_eq!(world.people(), 1);
}

#[test]
fn the_subject_is_read_before_a_rule_changes_it_and_through_wrappers_and_strings() {
    let schema = json!({"type": "struct", "fields": [
        {"type": "string", "field": "id"}, {"type": "string", "field": "email"}]});
    let row = json!({"id": "ann", "email": "x"});
    let wrapped = json!({"schema": schema, "payload": row});
    for (subject, fields, sent) in [
        ("id", ["id", "email"], row.clone()),
        ("id", ["id", "email"], wrapped.clone()),
        ("payload.id", ["id", "email"], wrapped),
        (
            "body.id",
            ["body.id", "body.email"],
            json!({"body": row.to_string()}),
        ),
    ] {
        let world = World::new(by(subject, &fields));
        let stored = world.written(&record(sent.clone()));
        assert_eq!(stored.text().matches("tv2:").count(), 2, "{subject}");
        assert_eq!(world.read(&stored).json(), sent);
        world.erase("ann");
        assert!(!world.read(&stored).text().contains("ann"));
    }
}

#[test]
fn a_record_key_names_the_person_as_its_rule_says_that_it_is_serialized() {
    let uuid = 0x0a1b2c3d_0000_4000_8000_00000000000fu128.to_be_bytes();
    let keyed = |key: &[u8]| Message {
        key: Some(key.into()),
        ..record(json!({"email": "x"}))
    };
    let world =
        |subject| World::new(by(subject, &["email"])).with_schema(SchemaFormat::Avro, "\"long\"");
    for (subject, key, id) in [
        ("$key", &b"1234"[..], "1234"),
        ("$key", br#""42""#, "42"),
        ("$key", br#"{"id": 42}"#, "42"),
        ("$key", &[0, 0, 0, 0, 1, 84], "42"),
        ("$key:int", b"1234", "825373492"),
        ("$key:long", &42i64.to_be_bytes(), "42"),
        ("$key:uuid", &uuid, "0A1B2C3D-0000-4000-8000-00000000000F"),
    ] {
        let world = world(subject);
        let stored = world.written(&keyed(key));
        world.erase(id);
        assert_eq!(world.read(&stored).json()["email"], "", "{subject} {key:?}");
    }
    for (subject, key, cause) in [
        ("$key", &b""[..], "no `subject`"),
        ("$key", &42i32.to_be_bytes(), "`$key:int`"),
        ("$key", &42i64.to_be_bytes(), "`$key:long`"),
        ("$key", br#"{"shop": 1, "id": 42}"#, "more than one"),
        ("$key:long", b"1234", "is not what `subject` says"),
    ] {
        let reason = world(subject).produce(&keyed(key)).0.unwrap_err();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[test]
fn no_other_rule_on_a_value_keeps_it_from_being_erased() {
    let sent = record(
        json!({"id": 1, "seller": 2, "email": "ann@example.com", "address": {"a": 1}, "n": 7}),
    );
    let personal = |mut rule: Value, subject: &str| {
        rule["encrypt"] = json!({"key": "other", "subject": subject});
        rule
    };
    for (selector, erased) in [
        (json!({"field": "email"}), "ann@"),
        (json!({"type": "detect"}), "ann@"),
        (json!({"field": "address"}), "\"a\""),
        (json!({"field": "n"}), ":7"),
        (json!({"in": "payload"}), "ann@"),
        (json!({"in": "payload", "type": "detect"}), "ann@"),
    ] {
        let mut ordinary = selector.clone();
        ordinary["action"] = "encrypt".into();
        let world_with = |first: Value| {
            let mine = json!({"rules": [personal(ordinary.clone(), "id")]});
            World::of_sets(&[
                rule_set("all", json!({"rules": [first]})),
                rule_set("shop/r", mine),
            ])
        };
        let world = world_with(ordinary.clone());
        let stored = world.written(&sent);
        assert_eq!(
            (world.read(&stored), world.written(&stored)),
            (sent.clone(), stored.clone())
        );
        world.erase("1");
        let read = world.fetch(&stored).0;
        assert!(
            !read.is_ok_and(|it| it.text().contains(erased)),
            "{selector}"
        );

        let mut equal = ordinary.clone();
        equal["encrypt"] = json!({"key": "joins"});
        for (first, problem) in [
            (personal(ordinary.clone(), "seller"), "Two rules"),
            (equal, "keep equal values equal"),
        ] {
            let refusal = world_with(first).produce(&sent).0.unwrap_err();
            assert!(refusal.contains(problem), "{selector}: {refusal}");
        }
    }

    let stand_in = json!({"inHeader": true, "standIn": {"key": "joins"}});
    let behind = json!({"field": "address.a", "action": "encrypt", "encrypt": stand_in});
    let mut own_behind = behind.clone();
    own_behind["encrypt"]["key"] = "other".into();
    own_behind["encrypt"]["subject"] = "id".into();
    let address = json!({"field": "address", "action": "encrypt"});
    let payload = json!({"in": "payload", "action": "encrypt"});
    for around in [behind.clone(), address, payload] {
        let around = personal(around, "id");
        let refusal = World::new(json!([behind, around]))
            .produce(&sent)
            .0
            .unwrap_err();
        assert!(refusal.contains("could not erase"), "{around}: {refusal}");
        assert!(
            World::new(json!([own_behind, around]))
                .produce(&sent)
                .0
                .is_ok()
        );
    }
}

#[test]
fn a_value_that_an_earlier_hop_encrypted_for_nobody_is_counted_as_unread() {
    let sent = record(json!({"id": 1, "email": "ann@example.com"}));
    let mut rules = by("id", &["email"]);
    rules
        .as_array_mut()
        .unwrap()
        .push(json!({"field": "to", "action": "encrypt"}));
    let world = World::new(rules);
    let earlier = world.written(&record(json!({"id": 1, "to": "ann@example.com"})));
    let ordinary = Message::of(earlier.text().replace("\"to\"", "\"email\""));
    for run in [TopicRules::produce, TopicRules::observe] {
        assert_eq!(world.unread_by(&ordinary, run), ["encrypted"]);
        assert!(world.unread_by(&world.written(&sent), run).is_empty());
    }
}

#[test]
fn a_masked_key_is_no_number() {
    let mut rules = by("$key:int", &["email"]);
    let mask = json!({"in": "key", "action": "mask", "mask": {"string": "****"}});
    rules.as_array_mut().unwrap().push(mask);
    let (world, mut sent) = (World::new(rules), record(json!({"email": "x"})));
    sent.key = Some(7_i32.to_be_bytes().into());
    assert!(world.produce(&sent).0.is_ok());
    sent.key = Some(b"****".into());
    assert!(world.produce(&sent).0.unwrap_err().contains("is masked"));
}

#[test]
fn a_pseudonym_that_an_earlier_hop_left_is_no_subject() {
    for format in ["token", "integer", "uuid", "card"] {
        let mut rules = by("id", &["email"]);
        let hash = json!({"field": "id", "action": "pseudonymize", "pseudonym": {"key": "joins", "format": format}});
        rules.as_array_mut().unwrap().push(hash);
        let world = World::new(rules);
        let read = world.read(&world.written(&record(json!({"id": 1, "email": "x"}))));
        assert!(
            world.produce(&read).0.unwrap_err().contains("a pseudonym"),
            "{format}"
        );
        assert!(format != "token" || World::new(by("id", &["email"])).produce(&read).0.is_err());
    }
    let world = World::new(by("id", &["email"]));
    assert!(
        world
            .produce(&Message::of(r#"{"id": NaN, "email": "x"}"#))
            .0
            .is_err()
    );
}

#[test]
fn avro_stays_valid_when_its_person_is_erased_even_with_values_in_headers() {
    let text = json!({"type": "record", "name": "R", "fields": [
        {"name": "name", "type": ["null", "string"]}, {"name": "photo", "type": "bytes"},
        {"name": "salary", "type": "long"}, {"name": "id", "type": "long"}]});
    let schema = Schema::parse(text.clone()).unwrap();
    let mut rules = by("id", &["name", "photo", "salary"]);
    rules[2]["encrypt"]["inHeader"] = true.into();
    let world = World::new(rules).with_schema(SchemaFormat::Avro, text);
    let row = |name: &str, photo: &[u8], salary| {
        Avro::Record(vec![
            (
                "name".into(),
                Avro::Union(1, Avro::String(name.into()).into()),
            ),
            ("photo".into(), Avro::Bytes(photo.into())),
            ("salary".into(), Avro::Long(salary)),
            ("id".into(), Avro::Long(5)),
        ])
    };
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    let sent = framed(&writer.write_value_to_vec(row("Ann", &[0xff], 9)).unwrap());
    let stored = world.written(&sent);
    assert_eq!((stored.headers.len(), world.read(&stored)), (1, sent));

    world.erase("5");
    let (read, reader) = (
        world.read(&stored),
        GenericDatumReader::builder(&schema).build().unwrap(),
    );
    assert_eq!(
        reader.read_value(&mut &read.bytes()[5..]).unwrap(),
        row("", &[], 0)
    );
    assert!(read.headers.is_empty());
}

#[test]
fn an_erased_record_that_was_encrypted_whole_is_withheld_with_no_finding() {
    let world =
        World::new(json!([{"in": "payload", "action": "encrypt", "encrypt": {"subject": "$key"}}]));
    let stored = |value: &str| {
        world.written(&Message {
            key: Some(b"ann".into()),
            ..Message::of(value)
        })
    };
    let (structured, text) = (stored(r#"{"a": 1}"#), stored("a line"));
    assert_eq!(world.read(&structured).json(), json!({"a": 1}));
    world.erase("ann");
    assert_eq!(world.fetch(&structured), (Err("withheld".into()), vec![]));
    assert_eq!(world.read(&text).text(), "");
}

#[test]
fn field_binding_and_grants_hold_for_peoples_envelopes() {
    let mut world = World::new(by("id", &["email"]));
    let stored = world.written(&record(json!({"id": 1, "email": "x"})));
    let moved = Message::of(stored.text().replace("email", "note"));
    assert!(world.read(&moved).text().contains("tv2:"));
    world.any_field = true;
    assert_eq!(world.read(&moved).json()["note"], "x");
    world.is_granted = false;
    world.erase("1");
    assert_eq!(world.read(&stored), stored);
}

#[test]
fn damage_to_an_envelope_never_opens_as_anything_else() {
    let (world, mut random) = (World::new(by("id", &["secret"])), Rng::with_seed(16));
    for _ in 0..1500 {
        let secret = random_text(&mut random);
        let stored = world.written(&record(json!({"id": random.u8(..9), "secret": secret})));
        let envelope = stored.json()["secret"].as_str().unwrap().to_owned();
        let altered =
            String::from_utf8_lossy(&damaged(&mut random, envelope.as_bytes())).into_owned();
        let read = world.read(&record(json!({"secret": altered}))).json()["secret"].clone();
        assert_eq!(read, if altered == envelope { secret } else { altered });
    }
}

#[test]
fn a_subject_that_names_no_one_field_is_refused() {
    for (rule, path) in [
        (json!({"encrypt": {"subject": "**.id"}}), "encrypt.subject"),
        (json!({"encrypt": {"subject": "a..b"}}), "encrypt.subject"),
        (json!({"encrypt": {"subject": "$KEY"}}), "encrypt.subject"),
        (
            json!({"in": "key", "encrypt": {"subject": "id"}}),
            "encrypt.subject",
        ),
        (
            json!({"encrypt": {"standIn": {"key": "joins"}}}),
            "encrypt.standIn",
        ),
    ] {
        let mut spec = json!({"rules": [rule]});
        spec["rules"][0]["action"] = "encrypt".into();
        let error = validate(&serde_json::from_value(spec).unwrap()).unwrap_err();
        assert_eq!(error.path, format!("rules[0].{path}"));
    }
}
