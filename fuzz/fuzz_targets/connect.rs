//! Kafka Connect's JSON wrapper. A byte chooses the rules; then come its schema and its payload.
#![no_main]

use serde_json::Value;
use topicveil_engine::{Unframed, connect_payload};
use topicveil_fuzz::checks::{rules, run, run_unframed, sections};
use topicveil_fuzz::world::{Message, World};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, rest @ ..] = input else { return };
    let [schema, payload] = sections(rest);
    let value = match choice & 4 {
        0 => [b"{\"schema\":", schema, b",\"payload\":", payload, b"}"].concat(),
        _ => [b"{\"payload\":", payload, b",\"schema\":", schema, b"}"].concat(),
    };
    let world = World::new(rules(*choice));
    run(&world, &Message::of(&value));
    let written = run_unframed(&world, Unframed::json(&value));
    if let Some(written) = written
        && serde_json::from_slice::<Value>(&value).is_ok()
    {
        serde_json::from_slice::<Value>(&written).expect("JSON stays JSON");
        assert!(connect_payload(&value).is_none() || connect_payload(&written).is_some());
    }
});
