//! Connect's JSON converter, with the types that Debezium gives it.

use serde_json::{Value, json};
use topicveil_engine::{Filter, Outcome, Record};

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

/// The schema that the converter would write for a row of numbers, strings, structs and arrays.
fn schema_of(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let fields = members.iter().map(|(name, value)| {
                let mut schema = schema_of(value);
                schema["field"] = name.as_str().into();
                schema
            });
            json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
        }
        Value::Array(items) => json!({"type": "array", "items": schema_of(&items[0])}),
        Value::Number(_) => json!({"type": "int64"}),
        _ => json!({"type": "string"}),
    }
}

fn with_and_without_schema(row: &Value) -> [Message; 2] {
    [schema_of(row), Value::Null].map(|schema| wrapped(schema, row.clone()))
}

fn outbox() -> Value {
    json!({"id": 7, "type": "OrderCreated", "payload": r#"{"id":"111-22-3333"}"#})
}

#[test]
fn a_rule_on_a_column_named_payload_does_what_it_does_with_no_wrapper() {
    let change = json!({"after": outbox(), "op": "c"});
    for (mut rule, row) in [
        (json!({"field": "payload"}), outbox()),
        (json!({"field": "payload"}), json!([outbox()])),
        (json!({"field": "payload", "pointer": "/id"}), outbox()),
        (json!({"pointer": "/payload"}), outbox()),
        (json!({"field": "**.payload"}), outbox()),
        (json!({"field": "**.payload"}), json!({"after": {"id": 7}})),
        (json!({"field": "**.payload"}), change.clone()),
        (json!({"field": "**.payload", "pointer": "/op"}), change),
    ] {
        rule["action"] = "mask".into();
        let masking = World::new(json!([rule]));
        rule["action"] = "encrypt".into();
        let encrypting = World::new(json!([rule]));
        let masked = masking.written(&Message::of(row.to_string())).json();
        for record in with_and_without_schema(&row) {
            assert_eq!(masking.written(&record).json()["payload"], masked, "{rule}");
            let written = encrypting.written(&record);
            assert_eq!(written == record, masked == row, "{rule}");
            assert_eq!(encrypting.written(&written), written);
            assert_eq!(encrypting.read(&written), record);
        }
    }

    let world = World::new(json!([{"field": "failed.payload", "action": "mask"}]));
    for record in with_and_without_schema(&outbox()) {
        let written = world.written(&Message::of(json!({"failed": record.text()}).to_string()));
        assert_eq!(
            Message::of(written.json()["failed"].as_str().unwrap()).json()["payload"],
            json!({"id": 7, "type": "OrderCreated", "payload": ""})
        );
    }
}

#[test]
fn a_path_that_cannot_mean_only_such_a_column_still_covers_the_row() {
    let row = json!({"ssn": "111-22-3333"});
    let nested = json!({"ssn": "111-22-3333", "after": {"payload": "x"}});
    let beside = json!({"ssn": "111-22-3333", "payload": "x"});
    let hides = |field: &str, record: &Message| {
        let world = World::new(json!([
            {"field": field, "action": "mask"},
            {"field": "payload", "action": "report"},
        ]));
        !world.written(record).text().contains("3333")
    };
    for (field, row) in [
        ("payload", &row),
        ("payload", &nested),
        ("payload.*", &beside),
        ("payload.**", &beside),
        ("payload.ssn", &beside),
        ("*.ssn", &beside),
    ] {
        for record in with_and_without_schema(row) {
            assert!(hides(field, &record), "{field} {row}");
        }
    }
    for record in with_and_without_schema(&"111-22-3333".into()) {
        assert!(hides("**.payload", &record));
    }
    // Neither a member that the schema lacks nor a column that the value cannot have is one.
    assert!(hides("payload", &wrapped(schema_of(&row), beside.clone())));
    assert!(hides(
        "payload",
        &wrapped(schema_of(&beside), "111-22-3333".into())
    ));
}

#[test]
fn a_condition_on_a_column_named_payload_reads_only_that() {
    let world = World::new(json!([{"field": "name", "action": "encrypt"}]));
    let values = |condition: &str, message: &Message| {
        let record = Record {
            key: None,
            value: Some(message.bytes()),
            headers: &[],
        };
        let filter = Filter::new(condition).unwrap();
        filter
            .values(&record, &world, &mut Outcome::default())
            .unwrap()
    };
    for column in [json!("x"), json!({"user": "x"})] {
        let row = json!({"id": 7, "name": "Ann", "payload": column});
        for record in with_and_without_schema(&row) {
            let stored = world.written(&record);
            assert_eq!(
                values("record.payload", &stored),
                Some(json!({"payload": column}))
            );
            assert_eq!(
                values("record.payload.id", &stored).unwrap()["payload"]["id"],
                7
            );
        }
        assert_eq!(
            values(
                "record.payload",
                &wrapped(schema_of(&row), json!({"id": 7}))
            ),
            None
        );
    }
}

#[test]
fn keys_that_are_not_strings_stay_apart_or_the_record_is_blocked() {
    let map = |values: Value| json!({"type": "map", "keys": {"type": "int64"}, "values": values});
    let by_card = map(json!({"type": "string"}));
    let cards = json!([
        [4_111_111_111_111_111_i64, "a"],
        [5_500_005_555_555_559_i64, "b"]
    ]);
    for record in [
        holding("m", by_card.clone(), cards.clone()),
        holding("m", map(by_card.clone()), json!([[1, cards]])),
    ] {
        for rule in [
            json!({"type": "detect", "action": "mask"}),
            json!({"type": "pattern-match", "regex": "[0-9]{16}", "action": "mask"}),
            json!({"action": "mask"}),
            json!({"field": "m", "action": "encrypt", "encrypt": {"inHeader": true}}),
        ] {
            let refusal = World::new(json!([rule])).produce(&record).0.unwrap_err();
            assert!(refusal.contains("a map's keys"), "{refusal}");
        }
        let world = World::new(json!([{"field": "m", "action": "mask"}]));
        assert_eq!(world.written(&record).json()["payload"], json!({"m": []}));
    }

    let entries = json!([[1, "ann@example.com"], [2, "bob@example.com"]]);
    let world = World::new(json!([{"type": "detect", "action": "mask"}]));
    assert_eq!(
        world.written(&holding("m", by_card, entries)).json()["payload"]["m"],
        json!([[1, "[email]"], [2, "[email]"]])
    );
}

#[test]
fn a_mask_for_a_time_must_be_within_the_day() {
    let time = json!({"type": "int32", "name": "org.apache.kafka.connect.data.Time"});
    let record = holding("at", time, 5.into());
    for (int, stored) in [(-1, None), (90_000_000, None), (0, Some(0)), (9, Some(9))] {
        let world = World::new(json!([{"field": "at", "action": "mask", "mask": {"int": int}}]));
        let written = world.produce(&record).0.ok();
        assert_eq!(
            written.and_then(|it| it.json()["payload"]["at"].as_i64()),
            stored
        );
    }
}

#[test]
fn a_wrapper_in_a_header_or_a_string_keeps_its_types() {
    let in_header = Message::of("{}").with_header("__debezium.oldkey", record().bytes());
    let in_string = Message::of(json!({"failed": record().text()}).to_string());
    for (rule, record) in [
        (
            json!({"in": "headers", "field": "*", "pointer": "/phone", "action": "encrypt"}),
            &in_header,
        ),
        (
            json!({"field": "failed.salary", "action": "encrypt"}),
            &in_string,
        ),
        (
            json!({"field": "failed.salary", "action": "encrypt", "encrypt": {"inHeader": true}}),
            &in_string,
        ),
    ] {
        let refusal = World::new(json!([rule])).produce(record).0.unwrap_err();
        assert!(refusal.contains("`mask`"), "{refusal}");
    }

    let world = World::new(json!([{"field": "failed.salary", "action": "mask"}]));
    let failed = Message::of(world.written(&in_string).json()["failed"].as_str().unwrap());
    assert_eq!(failed.json()["payload"]["salary"], "AA==");

    for field in ["failed.photo", "failed.phone"] {
        let world = World::new(
            json!([{"field": field, "action": "encrypt", "encrypt": {"inHeader": true}}]),
        );
        let written = world.written(&in_string);
        assert!(written.text().contains("tv1:") && written.headers.is_empty());
        assert_eq!(world.read(&written), in_string);
    }
}

#[test]
fn envelopes_that_were_written_into_a_held_wrapper_with_no_regard_for_its_types_open() {
    let world = World::new(json!([{"field": "payload.*", "action": "encrypt"}]));
    let mut plain = record().json();
    plain["other"] = 1.into();
    let mut stored = world.written(&Message::of(plain.to_string())).json();
    stored.as_object_mut().unwrap().remove("other");
    let held = |wrapper: Value| {
        Message::of(json!({"failed": wrapper.to_string()}).to_string())
            .with_header("__debezium.oldkey", wrapper.to_string().as_bytes())
    };
    assert_eq!(world.read(&held(stored)), held(record().json()));
}
