//! Each fast path against the general one, which the same records reach under other rules.

use std::collections::HashSet;

use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::*;

use crate::world::{Message, World, damaged, framed, random_text, rule_set};

fn random_json(random: &mut Rng, depth: usize) -> Value {
    let members = |random: &mut Rng| {
        let mut members = serde_json::Map::new();
        for name in ["a", "b", "c"] {
            if random.u8(..4) > 0 {
                members.insert(name.into(), random_json(random, depth - 1));
            }
        }
        Value::Object(members)
    };
    match random.u8(..if depth == 0 { 4 } else { 9 }) {
        0 => json!(random.u8(..3)),
        1 => [json!(null), json!(true), json!("x")][random.usize(..3)].clone(),
        2 | 3 => random_text(random).into(),
        4 => (0..random.u8(..3))
            .map(|_| random_json(random, depth - 1))
            .collect(),
        5 => members(random).to_string().into(),
        _ => members(random),
    }
}

fn random_record(random: &mut Rng) -> Message {
    let [a, b, c] = [0, 1, 2].map(|depth| random_json(random, depth));
    Message::of(json!({"a": a, "b": b, "c": c}).to_string())
}

fn rules(rules: Value) -> TopicRules {
    let set = rule_set("shop/r", json!({"rules": rules}));
    Engine::new(&[set]).unwrap().topic("topic")
}

fn encrypt(field: &str, key: &str) -> Value {
    json!({"field": field, "action": "encrypt", "encrypt": {"key": key}})
}

fn record(message: &Message) -> Record<'_> {
    Record {
        value: message.value.as_deref(),
        ..Record::default()
    }
}

#[test]
fn a_sole_encrypting_rule_does_what_it_does_beside_another() {
    let (mut random, world) = (Rng::with_seed(1), World::new(json!([{"field": "z"}])));
    let idle = json!({"field": "**", "type": "pattern-match", "regex": "never"});
    let pairs = [["a", "b"], ["b", "a"], ["c.a", "c.*"], ["c.**", "a"]].map(|fields| {
        let [one, other] = fields.map(|it| encrypt(it, "joins"));
        [json!([one, other]), json!([one, other, idle])].map(rules)
    });
    // These serve every record and every set of rules, as a sidecar's do.
    let [mut quick, mut general] = [(); 2].map(|()| Outcome::default());
    let mut changed = 0;
    for turn in 0..4000 {
        let (message, [alone, beside]) = (random_record(&mut random), &pairs[turn / 5 % 4]);
        alone
            .produce(&record(&message), &world, &mut quick)
            .unwrap();
        beside
            .produce(&record(&message), &world, &mut general)
            .unwrap();
        assert_eq!(quick.value(), general.value(), "{}", message.text());
        assert_eq!(quick.findings(), general.findings(), "{}", message.text());
        changed += usize::from(quick.verdict() == Verdict::Changed);
    }
    assert!(changed > 3000);
}

#[test]
fn a_finding_names_the_record_of_each_schema_in_turn() {
    let mut world = World::new(json!([encrypt("a", "default")]));
    for (id, name) in [(1, "One"), (2, "Two")] {
        let schema =
            json!({"type": "record", "name": name, "fields": [{"name": "a", "type": "string"}]});
        let source = SchemaSource {
            format: SchemaFormat::Avro,
            text: schema.to_string(),
            references: vec![],
            tags: Default::default(),
        };
        world = world.with_source(SchemaId::Id(id), source);
    }
    let mut outcome = Outcome::default();
    for (id, name) in [(1, "One"), (1, "One"), (2, "Two"), (1, "One")] {
        let message = Message::of([0, 0, 0, 0, id, 2, b'x']);
        world
            .rules
            .produce(&record(&message), &world, &mut outcome)
            .unwrap();
        assert_eq!(outcome.findings()[0].record.as_deref(), Some(name));
    }
}

#[test]
fn a_reader_gets_the_same_whether_or_not_a_rule_names_the_envelopes() {
    let (mut random, mut world) = (Rng::with_seed(2), World::new(json!([{"field": "z"}])));
    let whole = |key| json!({"in": "payload", "action": "encrypt", "encrypt": {"key": key}});
    let writers = [
        json!([encrypt("a", "default"), encrypt("b", "joins")]),
        json!([encrypt("a", "other"), encrypt("c.a", "default")]),
        json!([encrypt("c.b.a", "default"), encrypt("c.c", "other")]),
        json!([encrypt("c", "default")]),
        json!([encrypt("a", "default"), whole("default")]),
        json!([whole("other")]),
    ]
    .map(rules);
    let mut stored = Vec::new();
    for _ in 0..3000 {
        let mut message = random_record(&mut random);
        for _ in 0..random.u8(1..3) {
            world.rules = writers[random.usize(..writers.len())].clone();
            message = world.produce(&message).0.unwrap_or(message);
        }
        if random.u8(..8) == 0 {
            message = Message::of(damaged(&mut random, message.bytes()));
        }
        stored.push(message);
    }
    world.forget_key("other");

    let unnamed = Engine::default().topic("topic");
    let [mut quick, mut general] = [(); 2].map(|()| Outcome::default());
    let mut opened = 0;
    for message in &stored {
        let named = &writers[random.usize(..writers.len())];
        named.fetch(&record(message), &world, &mut quick).unwrap();
        unnamed
            .fetch(&record(message), &world, &mut general)
            .unwrap();
        let shown = String::from_utf8_lossy(message.bytes());
        assert_eq!(quick.value(), general.value(), "{shown}");
        assert_eq!(quick.decrypted(), general.decrypted(), "{shown}");
        opened += quick.decrypted();
        let (of_rules, failures): (Vec<_>, _) = quick
            .findings()
            .iter()
            .cloned()
            .partition(|it| !it.rule.is_empty());
        assert_eq!(failures, general.findings(), "{shown}");
        // What was opened must not be reported as stored in clear.
        named
            .observe(&record(message), &world, &mut general)
            .unwrap();
        assert_eq!(of_rules, general.findings(), "{shown}");
    }
    assert!(opened > 2000);
}

#[test]
fn conditions_hold_together_as_they_do_alone() {
    let conditions = [
        "record.a == 1",
        "has(record.c.a) && record.c.a == 'x'",
        "size(record.c) == 2",
        "record.b.a != 0 || record.a == 2",
        "record.c.b.c == null",
        "size(record) == 3 && has(record.b)",
        "!has(record.payload.a)",
    ];
    let rule = |when| json!({"in": "payload", "when": when});
    let alone = conditions.map(|when| rules(json!([rule(when)])));
    let together = rules(conditions.map(rule).into());
    let (mut random, world) = (
        Rng::with_seed(3),
        World::new(json!([encrypt("c.a", "default")])),
    );
    let (mut outcome, mut outcomes) = (Outcome::default(), HashSet::new());
    for _ in 0..2000 {
        let mut message = random_record(&mut random);
        if random.u8(..4) == 0 {
            message = world.written(&message);
        }
        let mut findings = |rules: &TopicRules| {
            rules
                .produce(&record(&message), &world, &mut outcome)
                .unwrap();
            outcome
                .findings()
                .iter()
                .map(|it| it.rule.clone())
                .collect::<Vec<_>>()
        };
        let holding = (0..alone.len()).filter(|&at| !findings(&alone[at]).is_empty());
        let expected: Vec<_> = holding.map(|at| format!("shop/r[{at}]")).collect();
        assert_eq!(findings(&together), expected, "{}", message.text());
        outcomes.insert(expected);
    }
    assert!(outcomes.len() > 8);
}

#[test]
fn no_nonce_is_used_twice_by_threads_that_take_turns_with_keys() {
    let world = World::new(json!([encrypt("a", "default"), encrypt("b", "other")]));
    let write = |seed| {
        let (mut random, mut outcome) = (Rng::with_seed(seed), Outcome::default());
        let mut headers = Vec::new();
        for _ in 0..5000 {
            let message =
                Message::of([r#"{"a":""}"#, r#"{"b":""}"#][usize::from(random.u16(..300) == 0)]);
            world
                .rules
                .produce(&record(&message), &world, &mut outcome)
                .unwrap();
            // Equal plaintexts under one nonce would give equal envelopes.
            headers.push(outcome.value().unwrap().to_vec());
        }
        headers
    };
    let all: HashSet<_> = std::thread::scope(|scope| {
        let threads = [1, 2, 3].map(|seed| scope.spawn(move || write(seed)));
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    assert_eq!(all.len(), 15_000);
}

#[test]
fn one_reader_opens_what_hundreds_of_writers_wrote() {
    let (mut world, generation) = (
        World::new(json!([encrypt("a", "default")])),
        Generation::random(false).unwrap(),
    );
    let message = Message::of(r#"{"a":"Ann"}"#);
    let write = |_| {
        world.add_key("default", &generation);
        world.written(&message)
    };
    let stored: Vec<_> = (0..300).map(write).collect();
    for written in stored.iter().chain(&stored) {
        assert_eq!(world.read(written), message);
    }
}

#[test]
fn fields_that_are_passed_over_end_where_apache_avro_ends_them() {
    let kinds = ["string", "long", "boolean", "float", "double"];
    let mut random = Rng::with_seed(4);
    for _ in 0..200 {
        let chosen: Vec<_> = (0..random.u8(1..6))
            .map(|_| (kinds[random.usize(..5)], random.u8(..3)))
            .collect();
        let field = |(at, &(kind, nullable)): (usize, &(&str, u8))| {
            let kind =
                &[json!(kind), json!(["null", kind]), json!([kind, "null"])][usize::from(nullable)];
            json!({"name": format!("f{at}"), "type": kind})
        };
        let item = json!({"type": "record", "name": "Item", "fields": chosen.iter().enumerate().map(field).collect::<Value>()});
        let fields = json!([{"name": "a", "type": "string"}, {"name": "items", "type": {"type": "array", "items": item}}, {"name": "last", "type": "Item"}]);
        let text = json!({"type": "record", "name": "R", "fields": fields}).to_string();
        let mut item = || {
            let value = |(at, &(kind, nullable)): (usize, &(&str, u8))| {
                let value = match kind {
                    _ if nullable > 0 && random.bool() => json!(null),
                    "string" => json!("x".repeat([0, 5, 63, 64, 200][random.usize(..5)])),
                    "long" => json!(random.i64(..) >> random.u8(..64)),
                    "boolean" => json!(random.bool()),
                    _ => json!(0.5),
                };
                (format!("f{at}"), value)
            };
            Value::Object(chosen.iter().enumerate().map(value).collect())
        };
        let value = json!({"a": "Ann", "items": [item(), item()], "last": item()});
        let schema = apache_avro::Schema::parse_str(&text).unwrap();
        let value = apache_avro::types::Value::try_from(value)
            .unwrap()
            .resolve(&schema)
            .unwrap();
        let writer = GenericDatumWriter::builder(&schema).build().unwrap();
        let body = writer.write_value_to_vec(value).unwrap();

        let world = World::new(json!([{"field": "a"}])).with_schema(SchemaFormat::Avro, &text);
        assert!(world.unread(&framed(&body)).is_empty(), "{text}");
        assert_eq!(
            world.unread(&framed(&[&body[..], &[0]].concat())),
            ["trailing-bytes"]
        );
        for length in (0..body.len()).rev().take(40) {
            assert_eq!(
                world.unread(&framed(&body[..length])),
                ["malformed"],
                "{text}"
            );
        }
    }
}

#[test]
fn a_condition_that_names_the_field_of_a_protobuf_wrapper_changes_nothing_for_another() {
    let schema = r#"syntax = "proto3"; import "google/protobuf/wrappers.proto";
        message M { string ssn = 1; google.protobuf.StringValue country = 2; }"#;
    let world = World::new(json!([
        {"field": "ssn", "action": "mask", "when": "size(record.country) == 2"},
        {"field": "ssn", "action": "block", "when": "record.country == 'DE'"},
        {"field": "ssn", "when": "record.country.value == 'DE'"},
    ]));
    let world = world.with_schema(SchemaFormat::Protobuf, schema);
    let written = world.written(&framed(b"\0\x0a\x03111\x12\x04\x0a\x02US"));
    assert!(!written.bytes().windows(3).any(|it| it == b"111"));
}
