use serde_json::json;
use topicveil_engine::{Actor, ConditionContext, SchemaFormat, validate};

use crate::world::{Message, World, damaged, framed, rule_set};

const RECORD: &str = r#"{"age":41,"ratio":0.5,"ok":true,"a b":{"tags":["x","y"]},"country":"DE"}"#;

fn blocking(when: &str) -> World {
    let mut world = World::new(json!([{"in": "payload", "action": "block", "when": when}]));
    let labels = [("team".into(), "ads".into())].into();
    let actor = Actor {
        namespace: "shop".into(),
        labels,
        ..Actor::default()
    };
    world.circumstances =
        ConditionContext::new(Some("people"), Some(&actor), &["clerk"], "billing");
    world
}

fn applies(when: &str, message: &Message) -> bool {
    blocking(when).produce(message).0.is_err()
}

#[test]
fn a_condition_sees_typed_fields_headers_and_who_is_acting() {
    let message = Message::of(RECORD).with_header("zone", b"eu");
    for fact in [
        "record.age > 40 && record.ratio < 1.0 && record.ok",
        r#"record["a b"].tags.exists(tag, tag == "y") && size(record["a b"].tags) == 2"#,
        r#"record.country.startsWith("D") && record.country.matches("^[A-Z]+$")"#,
        r#"!has(record.absent) && "age" in record"#,
        r#"headers.zone == "eu" && topic == "people" && purpose == "billing""#,
        r#"workload.namespace == "shop" && workload.labels.team == "ads" && "clerk" in workload.roles"#,
    ] {
        assert!(applies(fact, &message), "{fact}");
        assert!(!applies(&format!("!({fact})"), &message), "{fact}");
    }
}

#[test]
fn a_condition_reads_avro_and_protobuf_too() {
    let avro = json!({"type": "record", "name": "R", "fields": [{"name": "age", "type": ["null", "int"]}]});
    for (format, schema, body) in [
        (SchemaFormat::Avro, avro.to_string(), &b"\x02\x52"[..]),
        (
            SchemaFormat::Protobuf,
            "message R { optional int32 age = 1; }".into(),
            b"\0\x08\x29",
        ),
    ] {
        assert!(
            blocking("record.age != 41")
                .with_schema(format, schema)
                .produce(&framed(body))
                .0
                .is_ok()
        );
    }
}

#[test]
fn the_rule_applies_if_its_condition_cannot_be_evaluated() {
    let sealed = World::new(json!([{"field": "country", "action": "encrypt"}]))
        .written(&Message::of(RECORD));
    let when = r#"record.country == "FR""#;
    assert!(!applies(when, &Message::of(RECORD)));
    for doubtful in [
        "{}",
        "{broken",
        "text",
        r#"{"country":"DE","country":"FR"}"#,
        sealed.text(),
    ] {
        assert!(applies(when, &Message::of(doubtful)), "{doubtful}");
    }
    assert!(applies("record.age", &Message::of(RECORD)));
}

#[test]
fn an_observer_does_not_take_itself_for_the_writer() {
    let world = blocking(r#"workload.namespace != "shop""#);
    assert!(world.produce(&Message::of(RECORD)).1.is_empty());
    assert_eq!(world.observe(&Message::of(RECORD)).len(), 1);
}

fn complaint(when: &str) -> Option<String> {
    validate(&rule_set("r", json!({"rules": [{"when": when}]})).spec)
        .err()
        .map(|it| it.to_string())
}

#[test]
fn a_condition_that_cannot_work_or_could_run_for_long_is_refused() {
    for (when, cause) in [
        ("country == 'DE'", "write record.country"),
        ("workload.role == 'x'", "no role"),
        ("record.a.lower() == 'x'", "no function lower"),
        ("record.a ==", "not valid CEL"),
        (
            "record.a.all(x, record.a.all(y, x == y))",
            "not one inside another",
        ),
        ("size(record.a.map(x, x + x)) > 0", "no `map`"),
        (&"(".repeat(1000), "not valid CEL"),
        (&"1 + ".repeat(1000), "longer than"),
    ] {
        let complaint = complaint(when).unwrap();
        assert!(
            complaint.starts_with("rules[0].when") && complaint.contains(cause),
            "{complaint}"
        );
    }
}

#[test]
fn any_text_is_refused_or_can_be_run() {
    let mut random = fastrand::Rng::with_seed(5);
    let long = [
        "1+".repeat(500) + "1",
        "record".to_owned() + &".a".repeat(500),
        "!".repeat(1000) + "true",
    ];
    let seed =
        br#"record["a b"].tags.exists(t, t == "y") ? -record.age / 2 % 3 < 1u : {1: [b"x"]}[1][0]"#;
    let texts = (0..300).map(|_| String::from_utf8_lossy(&damaged(&mut random, seed)).into_owned());
    let accepted: Vec<_> = texts
        .chain(long)
        .filter(|when| complaint(when).is_none())
        .collect();
    assert!(
        accepted
            .iter()
            .filter(|when| applies(when, &Message::of(RECORD)))
            .count()
            > 5
    );
}

#[test]
fn values_of_different_types_are_neither_equal_nor_unequal() {
    let message = Message::of(RECORD);
    for comparison in [
        r#"record.age == "41""#,
        r#"record.ok != "true""#,
        "record.country in [1]",
    ] {
        assert!(applies(comparison, &message), "{comparison}");
        assert!(
            applies(&format!("!({comparison})"), &message),
            "{comparison}"
        );
    }
    for false_one in [
        "record.age != 41.0",
        "record.age in [1, 2]",
        r#""x" in workload.labels"#,
    ] {
        assert!(!applies(false_one, &message), "{false_one}");
    }
}

#[test]
fn a_condition_sees_null_and_empty_elements() {
    let when = "!record.consents.all(c, c.ok)";
    let consents = |list: &str| Message::of(format!(r#"{{"consents":{list}}}"#));
    for list in [
        r#"[{"ok":true},{"ok":null}]"#,
        r#"[{"ok":true},{}]"#,
        r#"[{"ok":true},null]"#,
        r#"[{"ok":true},[]]"#,
    ] {
        assert!(applies(when, &consents(list)), "{list}");
        assert!(
            !applies("size(record.consents) != 2", &consents(list)),
            "{list}"
        );
    }
    assert!(!applies(when, &consents(r#"[{"ok":true},{"ok":true}]"#)));
    assert!(!applies(when, &consents("[]")));

    let consent = json!({"type": "record", "name": "C", "fields": [{"name": "ok", "type": ["null", "boolean"]}]});
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "consents", "type": {"type": "array", "items": consent}}]});
    let world = blocking(when).with_schema(SchemaFormat::Avro, schema);
    assert!(world.produce(&framed(b"\x04\x02\x01\x00\x00")).0.is_err());
    assert!(
        world
            .produce(&framed(b"\x04\x02\x01\x02\x01\x00"))
            .0
            .is_ok()
    );
}

#[test]
fn a_null_can_be_asked_for_and_is_otherwise_like_an_absent_field() {
    let message = Message::of(r#"{"a":null,"b":{},"c":"x","twice":1,"twice":null}"#);
    for fact in [
        "record.a == null",
        "record.c != null",
        "!has(record.a)",
        r#"!("a" in record.b)"#,
        "has(record.b) && !has(record.b.x)",
    ] {
        assert!(applies(fact, &message), "{fact}");
        assert!(!applies(&format!("!({fact})"), &message), "{fact}");
    }
    for unknown in [
        r#"record.a == "x""#,
        "record.a > 1",
        "record.a == record.a",
        "record.twice == 1",
    ] {
        assert!(applies(unknown, &message), "{unknown}");
        assert!(applies(&format!("!({unknown})"), &message), "{unknown}");
    }
}

#[test]
fn what_an_envelope_may_hide_is_not_taken_for_absent() {
    let mut world = blocking("has(record.user.card)");
    let writer = World::new(json!([{"field": "user", "action": "encrypt"}]));
    let sealed = writer.written(&Message::of(r#"{"user":{"card":"4111"}}"#));
    world.is_granted = false;
    assert!(world.produce(&sealed).0.is_err());
}

#[test]
fn a_long_name_above_many_values_cannot_be_evaluated() {
    let under = |name: String| Message::of(json!({"m": {name: vec![1; 100]}}).to_string());
    assert!(!applies("size(record.m) == 0", &under("a".repeat(1 << 10))));
    assert!(applies("size(record.m) == 0", &under("a".repeat(1 << 20))));
}

#[test]
fn an_encrypted_or_repeated_header_is_there_and_its_value_is_unknown() {
    let with = |value: &[u8]| Message::of("{}").with_header("zone", value);
    let sealed = World::new(json!([{"in": "headers", "action": "encrypt"}])).written(&with(b"eu"));
    for message in [sealed, with(b"eu").with_header("zone", b"us")] {
        let message = message.with_header("id", b"7").with_header("id", b"7");
        for fact in [
            "has(headers.zone)",
            r#""zone" in headers"#,
            r#"headers.id == "7""#,
        ] {
            assert!(applies(fact, &message), "{fact}");
            assert!(!applies(&format!("!({fact})"), &message), "{fact}");
        }
        for unknown in [
            r#"headers.zone == "eu""#,
            r#"headers.zone in ["eu"]"#,
            r#"headers.zone < "f""#,
            "headers.zone == headers.zone",
            r#"headers.zone.startsWith("e")"#,
            r#"headers.zone.contains("e")"#,
            r#"headers.zone.matches("e")"#,
            r#"string(headers.zone) == "eu""#,
            r#"headers.zone + "" == "eu""#,
            "size(headers.zone) == 2",
            "int(headers.zone) == 2",
        ] {
            assert!(applies(unknown, &message), "{unknown}");
            assert!(applies(&format!("!({unknown})"), &message), "{unknown}");
        }
    }
}

#[test]
fn what_is_emptied_for_a_reader_with_no_grant_is_not_taken_for_empty() {
    let mut world = World::new(json!([
        {"field": "status", "action": "encrypt"},
        {"direction": "fetch", "field": "address", "action": "mask", "when": r#"record.status == "witness""#},
        {"direction": "fetch", "field": "city", "action": "mask", "when": "record.id == 2"},
    ]));
    let record = r#"{"id":1,"status":"witness","address":"1 Main St","city":"Oslo"}"#;
    let written = world.written(&Message::of(record));
    world.masks_ungranted = true;
    for (is_granted, status) in [(true, "witness"), (false, "")] {
        world.is_granted = is_granted;
        assert_eq!(
            world.read(&written).json(),
            json!({"id": 1, "status": status, "address": "", "city": "Oslo"})
        );
    }
}
