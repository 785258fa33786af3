use serde_json::{Value, json};
use topicveil_engine::{Module, Need};

use crate::world::{Message, World, rule_set};

const CAESAR: &str = include_str!("caesar.wat");

fn with_module(text: &str, rules: Value, of_cluster: Option<Value>) -> World {
    let sha256 = "0".repeat(64);
    let processors = json!([{"name": "own", "sha256": sha256, "file": "unused"}]);
    let mut sets = vec![rule_set(
        "shop/r",
        json!({"rules": rules, "processors": processors}),
    )];
    sets.extend(of_cluster.map(|rules| rule_set("central", json!({"rules": rules}))));
    let mut world = World::of_sets(&sets);
    world
        .modules
        .insert(sha256, Module::compile(text.as_bytes()));
    world
}

/// A module whose two halves both have this body.
fn doing(body: &str) -> World {
    let module = format!(
        r#"(module (memory (export "memory") 2) (global $calls (mut i64) (i64.const 0))
            (func (export "allocate") (param i32) (result i32) (i32.const 0))
            (func $half (export "writer") (export "reader") (param i32 i32 i32 i32) (result i64) {body}))"#
    );
    with_module(&module, json!([]), None)
}

fn keyed(value: impl AsRef<[u8]>) -> Message {
    Message::of(value)
        .with_header("other", b"9")
        .with_header("encryptionKey", b"3")
}

#[test]
fn the_writer_runs_after_the_rules_and_the_reader_before_them() {
    let world = with_module(CAESAR, json!([{"field": "ssn", "action": "encrypt"}]), None);
    let written = world.written(&keyed(r#"{"ssn":"1"}"#));
    assert!(written.bytes().starts_with(b"~%vvq%=%wy4="));
    assert_eq!(world.read(&written), keyed(r#"{"ssn":"1"}"#));

    assert_eq!(world.observe(&written), []);
    assert_eq!(world.observe(&keyed(b"~%vvq%=4\x80"))[0].field, "ssn");
}

#[test]
fn a_large_value_passes_and_a_tombstone_is_left_alone() {
    let world = with_module(CAESAR, json!([]), None);
    assert!(world.written(&keyed(vec![1; 200_000])) == keyed(vec![4; 200_000]));
    assert_eq!(world.written(&Message::default()), Message::default());
}

#[test]
fn nothing_survives_from_one_record_to_the_next() {
    let world = doing(
        "(global.set $calls (i64.add (global.get $calls) (i64.const 1))) (global.get $calls)",
    );
    assert_eq!(
        ["ab", "cd"].map(|it| world.written(&Message::of(it))),
        ["a", "c"].map(Message::of)
    );
}

#[test]
fn a_failing_writer_blocks_its_record_and_a_failing_reader_delivers_it_unchanged() {
    for (body, cause) in [
        ("(loop $ever (br $ever)) (i64.const 0)", "out of fuel"),
        ("(unreachable)", "trapped"),
        (
            "(call $half (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0))",
            "trapped",
        ),
        (
            "(loop $ever (drop (memory.grow (i32.const 1))) (br $ever)) (i64.const 0)",
            "out of memory",
        ),
        ("(i64.const 100000)", "more than twice"),
        ("(i64.const 0x7fffffff00000001)", "interface"),
        ("(i64.const -1)", "refused"),
        ("(nonsense)", "does not compile"),
    ] {
        let (world, message) = (doing(body), Message::of("value"));
        let reason = world.produce(&message).0.unwrap_err();
        assert!(
            reason.contains("shop/r[own]") && reason.contains(cause),
            "{body}: {reason}"
        );
        let (result, findings) = world.fetch(&message);
        assert!(result == Ok(message) && findings[0].message.contains(cause));
    }
}

#[test]
fn a_record_waits_for_a_module_that_has_not_arrived() {
    let mut world = doing("(i64.const 0)");
    world.modules.clear();
    assert_eq!(
        world.try_produce(&Message::of("a")),
        Err(Need::Module("0".repeat(64)))
    );
}

#[test]
fn a_namespaces_reader_cannot_slip_a_record_past_the_clusters_fetch_rules() {
    let central = json!([{"field": "ssn", "direction": "fetch", "action": "mask"}]);
    let world = with_module(CAESAR, json!([]), Some(central));
    assert!(
        world
            .fetch(&keyed(r#"{"ssn":"1"}"#))
            .0
            .unwrap_err()
            .contains("ClusterPiiRule")
    );
}
