//! Connect's JSON converter, with the types that Debezium gives it.

use serde_json::{Value, json};

use crate::world::{Message, World, damaged};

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
