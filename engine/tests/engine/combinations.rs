//! Several rules at once, on records that mix wrappers, JSON in strings, and keys of every kind.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{Message, World};

const ROUNDS: usize = 100;
const NAMES: [&str; 8] = [
    "ssn",
    "a",
    "b",
    "a.ssn",
    "b.0.ssn",
    "payload",
    "ann@example.com",
    "bob@example.com",
];

fn document(random: &mut Rng, depth: usize) -> Value {
    let members = (0..random.usize(1..4)).map(|_| {
        let name = NAMES[random.usize(..NAMES.len())];
        (name.to_owned(), value(random, depth))
    });
    Value::Object(members.collect())
}

fn value(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 5 } else { 9 }) {
        0 => Value::Null,
        1 => 4_111_111_111_111_111_i64.into(),
        2 => "write to \"eve@example.com\"\n".into(),
        3 => "plain".into(),
        4 => true.into(),
        5 => vec![value(random, depth - 1); 2].into(),
        6 => document(random, depth - 1).to_string().into(),
        7 => wrapped(document(random, depth - 1)).to_string().into(),
        _ => document(random, depth - 1),
    }
}

/// Objects with addresses for keys are left out of the schema, as no rule can change a name there.
fn schema_of(value: &Value) -> Value {
    match value {
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(_) => json!({"type": "int64"}),
        Value::Array(items) => json!({"type": "array", "items": schema_of(&items[0])}),
        Value::Object(members) => {
            let declared = members.iter().filter(|(name, _)| !name.contains('@'));
            let fields = declared.map(|(name, member)| {
                let mut field = schema_of(member);
                field["field"] = name.as_str().into();
                field
            });
            json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
        }
        _ => json!({"type": "string"}),
    }
}

fn wrapped(payload: Value) -> Value {
    json!({"schema": schema_of(&payload), "payload": payload})
}

fn record(random: &mut Rng) -> Message {
    let payload = document(random, 3);
    let value = if random.bool() {
        wrapped(payload)
    } else {
        payload
    };
    Message::of(value.to_string()).with_header("a", document(random, 1).to_string().as_bytes())
}

fn encrypting(random: &mut Rng) -> Value {
    let fields = ["ssn", "**.ssn", "a", "a.*", "*.b", "**.a.b", "payload", "*"];
    let mut rule = match random.usize(..10) {
        0 => return json!({"in": "payload", "action": "encrypt"}),
        1 => return json!({"in": "headers", "field": "a", "pointer": "/ssn", "action": "encrypt"}),
        2 => json!({"type": "detect"}),
        3 => json!({"pointer": "/b/0"}),
        4 => json!({"type": "pattern-match", "regex": "plain|4[0-9]+|.*ssn.*"}),
        _ => json!({"field": fields[random.usize(..fields.len())]}),
    };
    let key = match rule.get("type") {
        None if random.bool() => "default",
        _ => "joins",
    };
    (rule["action"], rule["encrypt"]) = ("encrypt".into(), json!({"key": key, "inHeader": true}));
    rule
}

#[test]
fn what_any_rules_encrypt_comes_back() {
    let mut random = Rng::with_seed(5);
    for _ in 0..ROUNDS {
        let rules: Value = (0..random.usize(1..4))
            .map(|_| encrypting(&mut random))
            .collect();
        let world = World::new(rules.clone());
        for _ in 0..10 {
            let sent = record(&mut random);
            let written = world.written(&sent);
            for stored in [&written, &world.written(&written)] {
                let read = world.read(stored);
                assert_eq!(read.text(), sent.text(), "{rules}");
                assert_eq!(read.headers, sent.headers, "{rules} {}", sent.text());
            }
        }
    }
}

#[test]
fn what_detect_masks_reaches_no_reader_whatever_else_is_encrypted() {
    let mut random = Rng::with_seed(6);
    for _ in 0..ROUNDS {
        let masking = json!({"type": "detect", "action": "mask"});
        let rules = json!([encrypting(&mut random), masking, encrypting(&mut random)]);
        let world = World::new(rules.clone());
        for _ in 0..10 {
            let sent = record(&mut random);
            let read = world.read(&world.written(&sent));
            let seen = read.json().to_string();
            assert!(
                !["example", "41111", "tv1:"]
                    .iter()
                    .any(|it| seen.contains(it))
                    && read.headers == sent.headers,
                "{rules} {} {seen}",
                sent.text()
            );
        }
    }
}
