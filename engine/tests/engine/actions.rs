//! How rules combine, and what they say.

use serde_json::json;
use topicveil_engine::Need;
use topicveil_rules::Action;

use crate::world::{Message, World, framed, rule_set};

const CARD: &str = r#"{"card":"4111111111111111"}"#;

#[test]
fn block_wins_and_every_rule_sees_the_original() {
    let world = World::new(json!([
        {"field": "card", "action": "mask"},
        {"field": "card", "type": "pattern-match", "regex": "4.*", "action": "block"},
    ]));
    let reason = world.produce(&Message::of(CARD)).0.unwrap_err();
    assert_eq!(
        reason,
        r#"rule shop/r[1] blocks field card: Value matches pattern "4.*""#
    );
}

#[test]
fn masks_come_before_encryption_and_inner_values_before_outer() {
    let world = World::new(json!([
        {"in": "payload", "action": "encrypt"},
        {"field": "card", "action": "encrypt"},
        {"field": "card", "action": "mask", "mask": {"keepLast": 2}},
    ]));
    let written = world.written(&Message::of(CARD));
    assert!(written.bytes().starts_with(b"tv1"));
    assert_eq!(
        world.read(&written).text(),
        r#"{"card":"**************11"}"#
    );
}

#[test]
fn a_cluster_rules_key_wins() {
    let with_key =
        |key| json!({"rules": [{"field": "card", "action": "encrypt", "encrypt": {"key": key}}]});
    let mut world = World::of_sets(&[
        rule_set("a/own", with_key("default")),
        rule_set("z", with_key("other")),
    ]);
    world.forget_key("other");
    assert_eq!(
        world.try_produce(&Message::of(CARD)),
        Err(Need::WriterKey("other".into()))
    );
}

#[test]
fn a_dry_run_or_a_report_changes_and_refuses_nothing() {
    let rules = json!([{"field": "card", "action": "block"}, {"field": "card", "action": "mask"}]);
    for spec in [
        json!({"dryRun": true, "rules": rules}),
        json!({"rules": [{"field": "card"}]}),
    ] {
        let world = World::of_sets(&[rule_set("r", spec)]);
        for message in [CARD, "{broken"].map(Message::of) {
            let (result, findings) = world.produce(&message);
            assert_eq!(result, Ok(message));
            assert!(findings[0].dry_run || findings[0].action == Action::Report);
        }
    }
}

#[test]
fn a_payload_without_fields_is_unreadable_only_where_the_topics_are_named() {
    let rules = json!([{"field": "card", "action": "mask"}]);
    let outcome = |spec, message| World::of_sets(&[rule_set("r", spec)]).produce(message);
    for message in &[Message::of("text"), framed(b"unknown schema")] {
        assert_eq!(
            outcome(json!({"rules": rules}), message),
            (Ok(message.clone()), vec![])
        );
        assert!(
            outcome(json!({"topics": ["t*"], "rules": rules}), message)
                .0
                .is_err()
        );
        let (result, findings) = outcome(
            json!({"topics": ["t*"], "onUnreadable": "report", "rules": rules}),
            message,
        );
        assert_eq!((result, findings.len()), (Ok(message.clone()), 1));
    }
}

#[test]
fn a_proper_name_is_correctly_capitalised_and_known() {
    let world = World::new(json!([{"field": "name", "type": "proper-name-match"}]));
    let matches = |name: &str| {
        !world
            .observe(&Message::of(json!({"name": name}).to_string()))
            .is_empty()
    };
    assert_eq!(["Terry", "Michael Jordan"].map(matches), [true; 2]);
    assert_eq!(
        ["tom jones", "JUSTIN JEFFERSON", "Abcdefg"].map(matches),
        [false; 3]
    );
}

#[test]
fn a_finding_shows_no_value_and_no_key_that_is_data() {
    let world = World::new(json!([{"field": "users.*.card"}, {"type": "detect"}]));
    let findings = world.observe(&Message::of(format!(
        r#"{{"users":{{"ann@example.com":{CARD}}}}}"#
    )));
    assert_eq!(
        findings
            .iter()
            .map(|it| it.field.as_str())
            .collect::<Vec<_>>(),
        ["users.*", "users.*.card", "users.*.card"]
    );
    assert!(!format!("{findings:?}").contains("4111"));
    assert!(!format!("{findings:?}").contains("ann@"));
}

#[test]
fn fetch_rules_act_after_decryption_and_produce_rules_only_report_there() {
    let world = World::new(json!([
        {"field": "card", "action": "encrypt"},
        {"field": "card", "direction": "fetch", "action": "mask", "mask": {"keepLast": 4}},
        {"field": "ssn", "action": "block"},
    ]));
    assert_eq!(
        world.read(&world.written(&Message::of(CARD))).text(),
        r#"{"card":"************1111"}"#
    );
    let (result, findings) = world.fetch(&Message::of(r#"{"ssn":1}"#));
    assert_eq!((result.is_ok(), findings[0].action), (true, Action::Report));
}
