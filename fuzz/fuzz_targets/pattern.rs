//! A JSON Schema's `pattern` or `format`, for which a mask must be found that is valid.
//!
//! A byte chooses the rules and the least length. Then come the pattern, the value and the format.
#![no_main]

use serde_json::json;
use topicveil_engine::SchemaFormat;
use topicveil_fuzz::checks::{rules, run, sections};
use topicveil_fuzz::world::{World, framed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, rest @ ..] = input else { return };
    let [pattern, value, format] = sections(rest).map(String::from_utf8_lossy);
    let string = json!({"pattern": pattern, "format": format, "minLength": choice / 16});
    let schema = json!({"properties": {"a": string}, "patternProperties": {&*pattern: {}}});
    let world = World::new(rules(*choice)).with_schema(SchemaFormat::Json, schema);
    let record = json!({"a": value, &*value: 1});
    run(&world, &framed(record.to_string().as_bytes()));
});
