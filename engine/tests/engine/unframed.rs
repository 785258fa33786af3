//! Values whose format the caller gives, and values too damaged to be shown to the rules.

use serde_json::json;
use topicveil_engine::*;
use topicveil_rules::{Direction, OnUnreadable};

use crate::world::{World, rule_set};

fn written(world: &World, value: Unframed) -> Vec<u8> {
    let (rules, mut outcome) = (&world.rules, Outcome::default());
    rules.produce_unframed(value, world, &mut outcome).unwrap();
    outcome.value().unwrap().into()
}

fn read(world: &World, value: Unframed) -> Vec<u8> {
    let (rules, mut outcome) = (&world.rules, Outcome::default());
    rules.fetch_unframed(value, world, &mut outcome).unwrap();
    outcome.value().unwrap().into()
}

fn avro(text: &str) -> Schema {
    Schema::compile(&SchemaSource {
        format: SchemaFormat::Avro,
        text: text.into(),
        references: vec![],
        tags: Default::default(),
    })
}

#[test]
fn an_avro_datum_has_no_prefix_and_its_bytes_have_their_length() {
    let (world, schema) = (
        World::new(json!([{"action": "encrypt"}])),
        avro(r#""bytes""#),
    );
    let stored = written(&world, Unframed::new(&schema, b"\x06abc"));
    assert_eq!(schema.measure(&stored), Ok(stored.len()));
    assert_eq!(&stored[1..5], b"tv1\0");
    assert_eq!(read(&world, Unframed::new(&schema, &stored)), b"\x06abc");
}

#[test]
fn a_line_of_text_is_one_string_whatever_it_starts_like() {
    let (world, schema) = (
        World::new(json!([{"action": "encrypt"}])),
        Schema::of_text(),
    );
    for line in [&b"{ann"[..], b"\0\0\0\0\x01ann"] {
        let stored = written(&world, Unframed::new(&schema, line));
        assert!(stored.starts_with(b"tv1:"));
        assert_eq!(read(&world, Unframed::new(&schema, &stored)), line);
    }
}

#[test]
fn cells_are_named_by_their_paths_and_null_is_not_empty() {
    let paths = ["user.id", "user.ssn", "ssn", "note"];
    let schema = Schema::of_cells(&paths.map(|it| it.split('.').map(Into::into).collect()));
    let rule = json!({"field": "user.ssn", "action": "mask", "when": "record.user.id == '7'"});
    for (id, ssn) in [(b"7", &b""[..]), (b"8", b"111")] {
        let world = World::new(json!([rule, {"field": "ssn", "action": "mask"}]));
        let mut row = Vec::new();
        for cell in [Some(&id[..]), Some(b"111"), Some(b"222"), None] {
            push_cell(cell, &mut row);
        }
        let stored = written(&world, Unframed::new(&schema, &row));
        let expected = [Some(&id[..]), Some(ssn), Some(b""), None];
        assert_eq!(split_cells(&stored).unwrap(), expected);
    }
}

#[test]
fn a_value_with_a_schema_is_never_replaced_whole() {
    let world = World::new(json!([{"in": "payload", "action": "encrypt"}]));
    let (schema, mut outcome) = (avro(r#""string""#), Outcome::default());
    let value = Unframed::new(&schema, b"\x06abc");
    world
        .rules
        .produce_unframed(value, &world, &mut outcome)
        .unwrap();
    assert_eq!(
        (outcome.verdict(), outcome.is_unwritable()),
        (Verdict::Blocked, true)
    );
    assert!(written(&world, Unframed::json(b"{}")).starts_with(b"tv1:"));
}

#[test]
fn the_strictest_set_that_would_have_read_a_damaged_value_decides_about_it() {
    use OnUnreadable::{Block, Report};
    let mask = json!([{"field": "ssn", "action": "mask"}]);
    let one = |rule| json!({"rules": [rule]});
    let lenient = json!({"rules": mask, "onUnreadable": "report"});
    for (specs, on_produce, on_fetch) in [
        (vec![json!({"rules": mask})], Some(Block), Some(Report)),
        (vec![lenient.clone()], Some(Report), Some(Report)),
        (
            vec![lenient.clone(), json!({"rules": mask})],
            Some(Block),
            Some(Report),
        ),
        (
            vec![lenient, one(json!({"in": "payload", "action": "mask"}))],
            Some(Block),
            Some(Report),
        ),
        (
            vec![json!({"rules": mask, "dryRun": true})],
            Some(Report),
            Some(Report),
        ),
        (
            vec![one(
                json!({"field": "ssn", "action": "mask", "direction": "fetch"}),
            )],
            None,
            Some(Block),
        ),
        (
            vec![one(
                json!({"field": "ssn", "action": "mask", "when": "record.a == 1"}),
            )],
            Some(Block),
            Some(Report),
        ),
        (
            vec![one(
                json!({"field": "ssn", "action": "mask", "when": "1 == 2"}),
            )],
            None,
            None,
        ),
        (
            vec![one(json!({"in": "key", "action": "mask"}))],
            None,
            None,
        ),
    ] {
        let named = specs.iter().enumerate();
        let sets: Vec<_> = named
            .map(|(at, it)| rule_set(&format!("shop/r{at}"), it.clone()))
            .collect();
        let world = World::of_sets(&sets);
        let ask = |direction| world.rules.on_unreadable(direction, &world);
        assert_eq!(
            [Direction::Produce, Direction::Fetch].map(ask),
            [on_produce, on_fetch],
            "{specs:?}"
        );
    }
}
