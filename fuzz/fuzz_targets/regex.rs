//! A rule's `regex`, judged by the `regex` crate. The input is the pattern, then up to four texts.
#![no_main]

use regex::bytes::RegexBuilder;
use serde_json::json;
use topicveil_fuzz::checks::sections;
use topicveil_fuzz::world::{Message, World, rule_set};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [pattern, texts @ ..] = sections::<5>(input);
    let Ok(pattern) = str::from_utf8(pattern) else {
        return;
    };
    let rule =
        json!({"in": "headers", "type": "pattern-match", "regex": pattern, "action": "block"});
    let sets = [rule_set("r", json!({"rules": [rule]}))];
    let compile = |it: &str| RegexBuilder::new(it).size_limit(1 << 20).build();
    if topicveil_engine::validate(&sets[0].spec).is_err() {
        assert!(pattern.is_empty() || pattern.len() > 4096 || compile(pattern).is_err());
        return;
    }
    // The line break ends a trailing `(?x)` comment.
    let Ok(theirs) = compile(&format!("\\A(?:{pattern}(?x)\n)\\z")) else {
        return;
    };
    let ours = World::of_sets(&sets);
    // A rule is also shown what is inside JSON, and passes over envelopes.
    let is_plain = |text: &&[u8]| {
        let is_special = text.iter().any(|it| b"{[\"".contains(it));
        !text.is_empty() && !is_special && !text.starts_with(b"tv1")
    };
    for text in texts.into_iter().filter(is_plain) {
        let shown = String::from_utf8_lossy(text);
        let expected = theirs.is_match(text) || theirs.is_match(shown.as_bytes());
        let message = Message::default().with_header("h", text);
        assert_eq!(ours.produce(&message).0.is_err(), expected);
    }
});
