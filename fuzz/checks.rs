//! What must hold for any record, under any schema.

use serde_json::{Value, json};
use topicveil_engine::{Outcome, Unframed};

use crate::world::{Message, World};

const SEPARATOR: &[u8] = b"\n--\n";

/// An input's parts, between lines of `--`. Those that it lacks are empty.
pub fn sections<const N: usize>(mut rest: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|index| {
        let found = rest.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
        let Some(end) = found.filter(|_| index + 1 < N) else {
            return std::mem::take(&mut rest);
        };
        let section = &rest[..end];
        rest = &rest[end + SEPARATOR.len()..];
        section
    })
}

/// One of several sets of rules, which between them take each action on any field.
pub fn rules(choice: u8) -> Value {
    let in_header = json!({"inHeader": true});
    match choice % 4 {
        0 => json!([{"action": "mask"}]),
        1 => json!([{"action": "encrypt", "encrypt": in_header}]),
        2 => json!([{"type": "detect", "action": "mask"}, {"field": "a", "action": "encrypt"}]),
        _ => json!([
            {"tag": "PII", "action": "mask", "mask": {"keepLast": 2}},
            {"field": "**.b", "action": "mask"},
            {"pointer": "/c/0", "action": "encrypt", "encrypt": in_header},
            {"field": "n", "action": "mask", "when": "record.a == 'x'"},
        ]),
    }
}

/// Runs a record each way. One that could be read must still be readable once it is rewritten.
pub fn run(world: &World, message: &Message) {
    let _ = (world.observe(message), world.fetch(message));
    let (Ok(written), _) = world.produce(message) else {
        return;
    };
    let _ = world.fetch(&written);
    if written != *message && world.unread(message).is_empty() {
        assert!(!world.unread(&written).contains(&"malformed"));
    }
}

/// Runs a value of a file each way, and returns what the rules write in its place.
pub fn run_unframed(world: &World, value: Unframed) -> Option<Vec<u8>> {
    let (rules, outcome) = (&world.rules, &mut Outcome::default());
    let _ = rules.survey_unframed(value, world, &mut |_| {});
    let _ = rules.fetch_unframed(value, world, outcome);
    rules.produce_unframed(value, world, outcome).ok()?;
    let is_stored = outcome.block_reason().is_none() && outcome.headers().is_none();
    let written = outcome.value().filter(|_| is_stored)?.to_vec();
    let _ = rules.fetch_unframed(value.rewritten(Some(&written)), world, outcome);
    Some(written)
}
