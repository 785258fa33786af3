use serde_json::{Value, json};
use topicveil_engine::{Need, validate};
use topicveil_rules::Action;

use crate::world::{Message, World, rule_set};

const RECORD: &str = r#"{"card":"4111111111111111","ssn":"111-22-3333"}"#;

fn spec(rules: Value) -> Value {
    json!({"topics": ["topic"], "onUnreadable": "quarantine", "quarantineKey": "other", "rules": rules})
}

fn quarantining(rules: Value) -> World {
    World::of_sets(&[rule_set("shop/r", spec(rules))])
}

fn on_cards() -> World {
    quarantining(
        json!([{"field": "card", "action": "quarantine"}, {"field": "ssn", "action": "mask"}]),
    )
}

#[test]
fn the_other_rules_apply_and_then_the_value_is_encrypted_whole_and_marked() {
    let world = on_cards();
    let (written, findings) = world.produce(&Message::of(RECORD));
    let written = written.unwrap();
    assert!(written.text().starts_with("tv1:") && findings[0].action == Action::Quarantine);
    let masked = Message::of(r#"{"card":"4111111111111111","ssn":""}"#);
    assert_eq!(
        world.read(&written),
        masked.with_header("topicveil-quarantine", b"shop/r[0]")
    );
    assert_eq!(
        world.written(&Message::of(r#"{"ssn":"1"}"#)),
        Message::of(r#"{"ssn":""}"#)
    );
}

#[test]
fn an_unreadable_record_is_quarantined_and_so_is_not_unread() {
    let world = on_cards();
    for broken in [&b"{\"ssn\": 111-22"[..], b"\0\0\0\0\x09unknown", b"text"].map(Message::of) {
        let written = world.written(&broken);
        assert!(written.bytes().starts_with(b"tv1") && world.unread(&broken).is_empty());
        assert_eq!(world.read(&written).value, broken.value);
    }
}

#[test]
fn it_is_withheld_from_a_reader_with_no_grant_whatever_its_rules() {
    let mut world = on_cards();
    let written = world.written(&Message::of(RECORD));
    world.is_granted = false;
    assert!(world.fetch(&written).0.unwrap_err().contains("quarantined"));
    assert!(World::of_sets(&[]).fetch(&written).0.is_err());
    assert!(world.observe(&written).is_empty());

    let only_marked = Message::of("{}").with_header("topicveil-quarantine", b"");
    assert_eq!(world.read(&only_marked), only_marked);
}

#[test]
fn it_waits_for_its_own_key() {
    let mut world = on_cards();
    world.forget_key("other");
    assert_eq!(
        world.try_produce(&Message::of(RECORD)),
        Err(Need::WriterKey("other".into()))
    );
}

#[test]
fn it_blocks_where_it_would_do_harm_or_protect_nothing() {
    let mut compacted = on_cards();
    compacted.is_compacted = true;
    assert!(
        compacted
            .produce(&Message::of(RECORD))
            .0
            .unwrap_err()
            .contains("compaction")
    );

    let keyed = |key: &str| Message {
        key: Some(key.into()),
        ..Message::of("{}")
    };
    let in_key = json!({"in": "key", "field": "card", "action": "quarantine"});
    assert!(
        quarantining(json!([in_key]))
            .produce(&keyed(RECORD))
            .0
            .unwrap_err()
            .contains("only the value")
    );
    assert!(
        quarantining(json!([in_key]))
            .produce(&keyed("{broken"))
            .0
            .is_err()
    );
    let in_header =
        quarantining(json!([{"in": "headers", "field": "card", "action": "quarantine"}]));
    assert!(
        in_header
            .produce(&Message::of("{}").with_header("card", b"4111"))
            .0
            .is_err()
    );

    let also_masked =
        quarantining(json!([in_key, {"in": "key", "field": "card", "action": "mask"}]));
    assert!(
        also_masked
            .written(&keyed(r#"{"card":"4111"}"#))
            .text()
            .starts_with("tv1:")
    );
    assert!(
        also_masked
            .produce(&Message {
                value: None,
                ..keyed(RECORD)
            })
            .0
            .is_err()
    );

    let blocking = quarantining(
        json!([{"field": "card", "action": "quarantine"}, {"field": "ssn", "action": "block"}]),
    );
    assert!(blocking.produce(&Message::of(RECORD)).0.is_err());
}

#[test]
fn no_number_of_other_findings_crowds_it_out() {
    let mut members: serde_json::Map<_, _> =
        (0..300).map(|it| (format!("f{it}"), "x".into())).collect();
    members.insert("card".into(), "4111".into());
    let world = quarantining(json!([{}, {"field": "card", "action": "quarantine"}]));
    assert!(
        world
            .written(&Message::of(Value::from(members).to_string()))
            .text()
            .starts_with("tv1:")
    );
}

#[test]
fn a_dry_run_only_reports_it() {
    let mut spec = spec(json!([{"field": "card", "action": "quarantine"}]));
    spec["dryRun"] = true.into();
    let (result, findings) = World::of_sets(&[rule_set("r", spec)]).produce(&Message::of(RECORD));
    assert_eq!(
        (result, findings[0].dry_run),
        (Ok(Message::of(RECORD)), true)
    );
}

#[test]
fn it_needs_its_key_and_the_key_needs_it() {
    for (spec, path) in [
        (
            json!({"rules": [{"action": "quarantine"}]}),
            "quarantineKey",
        ),
        (
            json!({"onUnreadable": "quarantine", "rules": [{}]}),
            "quarantineKey",
        ),
        (
            json!({"quarantineKey": "held", "rules": [{}]}),
            "quarantineKey",
        ),
        (
            spec(json!([{"action": "quarantine", "direction": "fetch"}])),
            "rules[0].action",
        ),
    ] {
        assert_eq!(validate(&rule_set("r", spec).spec).unwrap_err().path, path);
    }
}
