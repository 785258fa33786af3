//! Connect's JSON converter, with the types that Debezium gives it.

use serde_json::{Value, json};

use crate::world::{Message, World, damaged, rule_set};

fn schema() -> Value {
    let typed = |field, kind| json!({"type": kind, "optional": true, "field": field});
    let decimal = json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": "salary"});
    let debt = json!({"type": "struct", "fields": [typed("scale", "int32"), typed("value", "bytes")], "name": "io.debezium.data.VariableScaleDecimal", "field": "debt"});
    let seen = json!({"type": "map", "keys": {"type": "string"}, "values": {"type": "int32"}, "field": "seen"});
    let fields = [
        typed("ssn", "string"),
        typed("phone", "int64"),
        typed("photo", "bytes"),
        typed("country", "string"),
        decimal,
        debt,
        seen,
    ];
    json!({"type": "struct", "fields": fields, "optional": false, "name": "shop-1.public.customers.Value"})
}

fn payload() -> Value {
    json!({
        "ssn": "111-22-3333", "phone": 14155550123_i64, "photo": "c2VjcmV0IHBob3Rv", "country": "DE",
        "salary": "AJa0Pw==", "debt": {"scale": 1, "value": "fQ=="}, "seen": {"ann@example.com": 3},
    })
}

fn record() -> Message {
    Message::of(json!({"schema": schema(), "payload": payload()}).to_string())
}

#[test]
fn the_wrapper_is_transparent_to_every_kind_of_path() {
    let reversed = Message::of(format!(
        "{:#}",
        json!({"payload": payload(), "schema": schema()})
    ));
    for mut rule in [
        json!({"field": "ssn"}),
        json!({"field": "payload.ssn"}),
        json!({"field": "**.ssn"}),
        json!({"pointer": "/ssn"}),
        json!({"pointer": "/payload/ssn"}),
        json!({"record": "shop-1.public.customers.Value", "field": "ssn"}),
        json!({"type": "detect", "detectors": ["us-ssn"]}),
    ] {
        rule["action"] = "encrypt".into();
        let world = World::new(json!([rule]));
        for record in [&record(), &reversed] {
            let written = world.written(record);
            assert!(
                written.json()["payload"]["ssn"]
                    .as_str()
                    .unwrap()
                    .starts_with("tv1:"),
                "{rule}"
            );
            assert_eq!(written.json()["schema"], schema());
            assert_eq!(
                (&world.read(&written), world.unread(record)),
                (record, vec![])
            );
        }
    }
}

#[test]
fn only_those_two_members_and_a_connect_schema_make_a_wrapper() {
    let world = World::new(json!([{"field": "ssn", "action": "mask"}]));
    let is_wrapper =
        |record: Value| world.written(&Message::of(record.to_string())).json() != record;
    assert!(is_wrapper(json!({"schema": null, "payload": payload()})));
    assert!(!is_wrapper(
        json!({"schema": schema(), "payload": payload(), "id": 1})
    ));
    assert!(!is_wrapper(json!({"schema": "v2", "payload": payload()})));
    assert!(!is_wrapper(
        json!({"schema": {"type": "object"}, "payload": payload()})
    ));
}

#[test]
fn no_rule_damages_the_schema() {
    let world = World::new(
        json!([{"field": "**.name", "action": "mask"}, {"field": "*", "action": "mask"}]),
    );
    let masked = json!({"ssn": "", "phone": 0, "photo": "", "country": "", "salary": "AA==", "debt": {"scale": 0, "value": "AA=="}, "seen": {}});
    assert_eq!(
        world.written(&record()).json(),
        json!({"schema": schema(), "payload": masked})
    );
}

#[test]
fn a_number_or_a_decimal_is_encrypted_in_a_header_or_not_at_all() {
    for (field, zero) in [
        ("phone", json!(0)),
        ("salary", json!("AA==")),
        ("debt", json!({"scale": 0, "value": "AA=="})),
    ] {
        let refusal = World::new(json!([{"field": field, "action": "encrypt"}]))
            .produce(&record())
            .0
            .unwrap_err();
        assert!(refusal.contains("inHeader"), "{refusal}");

        let world = World::new(
            json!([{"field": field, "action": "encrypt", "encrypt": {"inHeader": true}}]),
        );
        let written = world.written(&record());
        assert_eq!(written.json()["payload"][field], zero);
        assert_eq!(world.written(&written), written);
        assert_eq!(world.read(&written), record());
    }
}

#[test]
fn rules_see_a_decimals_digits_and_the_content_of_bytes() {
    for (field, regex) in [("salary", "98765\\.43"), ("photo", "secret photo")] {
        let world = World::new(json!([{"field": field, "type": "pattern-match", "regex": regex}]));
        assert_eq!(world.observe(&record()).len(), 1, "{field}");
    }
}

#[test]
fn an_envelope_in_bytes_is_base64_and_opens_under_any_number_of_layers() {
    let photo = json!({"field": "photo", "action": "encrypt"});
    let world = World::new(json!([photo]));
    let written = world.written(&record());
    let stored =
        base64_simd::STANDARD.decode_to_vec(written.json()["payload"]["photo"].as_str().unwrap());
    assert!(stored.unwrap().starts_with(b"tv1\0"));
    assert_eq!(world.read(&written), record());

    let world = World::new(json!([photo, {"in": "payload", "action": "encrypt"}]));
    assert_eq!(world.read(&world.written(&record())), record());
}

#[test]
fn envelopes_that_were_written_with_no_regard_for_the_schema_open() {
    let world = World::new(json!([
        {"field": "payload.*", "action": "encrypt"},
        {"field": "schema.name", "action": "encrypt"},
    ]));
    // A third member keeps it from being a wrapper while it is written.
    let mut plain = record().json();
    plain["other"] = 1.into();
    let mut stored = world.written(&Message::of(plain.to_string())).json();
    stored.as_object_mut().unwrap().remove("other");
    assert!(stored["payload"]["phone"].is_string());
    assert_eq!(
        world.read(&Message::of(stored.to_string())).json(),
        record().json()
    );
}

#[test]
fn a_condition_has_both_spellings() {
    for fact in [
        r#"record.country == "DE""#,
        r#"record.payload.country == "DE" && record.phone > 1"#,
        r#"record.schema.name.endsWith("Value") && record.salary == 98765.43"#,
    ] {
        let blocks = |when: String| {
            World::new(json!([{"in": "payload", "action": "block", "when": when}]))
                .produce(&record())
                .0
                .is_err()
        };
        assert!(
            blocks(fact.into()) && !blocks(format!("!({fact})")),
            "{fact}"
        );
    }
}

#[test]
fn a_damaged_wrapper_is_refused_or_has_its_field_protected() {
    let world = World::new(
        json!([{"field": "**.ssn", "action": "encrypt"}, {"field": "salary", "action": "mask"}]),
    );
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..2000 {
        let broken = Message::of(damaged(&mut random, record().bytes()));
        let Ok(written) = world.produce(&broken).0 else {
            continue;
        };
        drop(world.fetch(&written));
        if let Ok(json) = serde_json::from_slice::<Value>(written.bytes()) {
            assert_ne!(json["payload"]["ssn"], "111-22-3333");
        }
    }
}

fn wrapped(schema: Value, payload: Value) -> Message {
    Message::of(json!({"schema": schema, "payload": payload}).to_string())
}

/// A struct of one field.
fn holding(name: &str, mut schema: Value, value: Value) -> Message {
    schema["field"] = name.into();
    wrapped(
        json!({"type": "struct", "fields": [schema]}),
        json!({name: value}),
    )
}

fn base64(text: &str) -> Value {
    base64_simd::STANDARD.encode_to_string(text).into()
}

#[test]
fn an_envelope_in_json_that_bytes_hold_opens_wherever_base64_puts_it() {
    let world = World::new(json!([{"field": "body.ssn", "action": "encrypt"}]));
    for padding in ["", " ", "  "] {
        let body = base64(&format!(r#"{padding}{{"ssn":"111-22-3333"}}"#));
        let record = holding("body", json!({"type": "bytes"}), body);
        let written = world.written(&record);
        assert_ne!(written, record);
        assert_eq!(world.read(&written).text(), record.text());
    }
}

#[test]
fn a_payload_with_no_fields_is_unread_as_it_is_with_no_wrapper() {
    let with = |field: &str| World::new(json!([{"field": field, "action": "mask"}]));
    let line = wrapped(json!({"type": "string"}), json!("ssn=111-22-3333"));
    for record in [
        &line,
        &wrapped(json!({"type": "bytes"}), base64("\0\0\0\0\x01\x06111")),
        &wrapped(json!({"type": "int64"}), json!(111_223_333)),
        &wrapped(Value::Null, json!("[INFO] 111-22-3333")),
    ] {
        for field in ["ssn", "**.ssn", "payload.ssn"] {
            assert_eq!(with(field).unread(record), ["unknown-framing"], "{field}");
        }
        for field in ["payload", "**.payload", "*"] {
            assert!(with(field).unread(record).is_empty(), "{field}");
        }
    }

    let spec = json!({"topics": ["topic"], "rules": [{"field": "ssn", "action": "mask"}]});
    let named = World::of_sets(&[rule_set("r", spec)]);
    assert!(named.produce(&line).0.unwrap_err().contains("no fields"));
    let deleted = wrapped(schema(), Value::Null);
    assert_eq!(named.written(&deleted), deleted);
}

#[test]
fn what_debeziums_sinks_parse_gets_a_value_that_they_can() {
    let typed = |name: &str| json!({"type": "string", "name": format!("io.debezium.{name}"), "parameters": {"allowed": "f,m"}});
    let with = |rule: Value| World::new(json!([rule]));
    for (name, value, masked) in [
        (
            "data.Uuid",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "00000000-0000-0000-0000-000000000000",
        ),
        (
            "time.ZonedTimestamp",
            "1984-02-29T10:00:00Z",
            "1970-01-01T00:00:00Z",
        ),
        ("data.Enum", "m", "f"),
    ] {
        let record = holding("it", typed(name), value.into());
        let written = with(json!({"field": "it", "action": "mask"})).written(&record);
        assert_eq!(written.json()["payload"]["it"], masked);

        let world = with(json!({"field": "it", "action": "encrypt"}));
        let written = world.written(&record);
        let stored = written.json()["payload"]["it"].to_string();
        assert!(stored.starts_with("\"tv1:"), "{stored}");
        assert_eq!(world.read(&written), record);
    }

    let masking = with(json!({"action": "mask"}));
    let document = holding("it", typed("data.Json"), r#"{"ssn":1}"#.into());
    assert_eq!(masking.written(&document).json()["payload"]["it"], "{}");
    let point = wrapped(
        json!({"type": "struct", "name": "io.debezium.data.geometry.Point", "fields": [{"type": "bytes", "field": "wkb"}]}),
        json!({"wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA"}),
    );
    assert_eq!(
        masking.written(&point).json()["payload"]["wkb"],
        "AQEAAAAAAAAAAAAAAAAAAAAAAAAA"
    );
}

#[test]
fn a_field_that_is_named_after_data_is_found_and_never_printed() {
    let record = holding("ann@example.com", json!({"type": "string"}), "x".into());
    // The schema holds the name too, and no rule changes that.
    let refusal = World::new(json!([{"type": "detect", "action": "mask"}])).produce(&record);
    assert!(refusal.0.unwrap_err().contains("PII is in a name"));
    assert_eq!(World::new(json!([{}])).observe(&record)[0].field, "*");

    let long = "a".repeat(257);
    let record = wrapped(
        json!({"type": "struct", "name": long, "fields": [{"type": "int32", "field": long}]}),
        json!({long.as_str(): 1}),
    );
    let finding = &World::new(json!([{}])).observe(&record)[0];
    assert_eq!((&finding.record, &*finding.field), (&None, "*"));
}

#[test]
fn a_schema_too_deep_to_read_leaves_the_wrapper_transparent() {
    let mut deep = json!({"type": "string", "field": "a"});
    for _ in 0..70 {
        deep = json!({"type": "struct", "fields": [deep], "field": "a"});
    }
    let record = wrapped(deep, json!({"ssn": "111-22-3333"}));
    let world = World::new(json!([{"field": "ssn", "action": "mask"}]));
    assert!(!world.written(&record).text().contains("3333"));
}

#[test]
fn a_wrapper_in_a_header_or_a_string_is_transparent_to_paths() {
    let in_header = Message::of("{}").with_header("__debezium.oldkey", record().bytes());
    let in_string = Message::of(json!({"failed": record().text()}).to_string());
    for (mut rule, record) in [
        (
            json!({"in": "headers", "field": "__debezium.oldkey", "pointer": "/ssn"}),
            &in_header,
        ),
        (json!({"field": "failed.ssn"}), &in_string),
        (json!({"field": "failed.payload.ssn"}), &in_string),
    ] {
        rule["action"] = "encrypt".into();
        let world = World::new(json!([rule]));
        let written = world.written(record);
        assert_ne!(&written, record, "{rule}");
        assert_eq!(&world.read(&written), record);
    }
}
