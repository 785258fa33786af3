//! Regular expressions in rules and conditions, judged by the `regex` crate.

use fastrand::Rng;
use serde_json::json;
use topicveil_engine::validate;

use crate::world::{Message, World, damaged, rule_set};

/// Of each length in UTF-8, and with the odd cases: `K` (Kelvin) and `ſ` fold to ASCII letters.
const CHARACTERS: &str = "abkKsS7_ -@\n\réÉßſ\u{212a}Σσς٣\u{301}\u{80}\u{a0}\u{800}名한\u{d7ff}\u{e000}\u{fffd}𝟗😀\u{10ffff}";
const CLASSES: &str = r"\w \W \d \D \s \S . (?s:.) (?R:.) \pL \p{Greek} \P{Lu} [a-k] [^a] [^\w@] [é-σ]
    [\w&&[^\d]] [[:alpha:]] (?-u:\w) [a&&b] [\x{d7ff}-\x{e000}] [\x00-\x{80}]";
const BYTE_CLASSES: &str = r"(?-u:.) (?-u:[^a]) (?-u:\xff) (?-u:\xc3) (?-u:\xc3\xa9) (?-u:\W)";
const ASSERTIONS: &str = r"^ $ \b \B \< \> \b{start-half} \b{end-half} (?-u:\b) (?m:^) (?m:$)
    (?mR:^) (?mR:$) (?-u:\b{end})";
/// It must remember the last 15 characters, so no table can hold it. No text here matches it.
const TOO_MANY_STATES: &str = "[xy]*x[xy]{14}";

fn pick<'a>(random: &mut Rng, options: &'a str) -> &'a str {
    let options: Vec<_> = options.split_whitespace().collect();
    options[random.usize(..options.len())]
}

fn character(random: &mut Rng) -> char {
    random.choice(Vec::from_iter(CHARACTERS.chars())).unwrap()
}

fn pattern(random: &mut Rng, depth: u8, with_bytes: bool) -> String {
    let inner = |random: &mut Rng| pattern(random, depth - 1, with_bytes);
    match random.u8(..if depth == 0 { 6 } else { 18 }) {
        0 | 1 => regex::escape(&character(random).to_string()),
        2 if with_bytes => pick(random, BYTE_CLASSES).into(),
        2..5 => pick(random, CLASSES).into(),
        5 => pick(random, ASSERTIONS).into(),
        6..10 => inner(random) + &inner(random),
        10 | 11 => format!("({}|{})", inner(random), inner(random)),
        12 => format!("(?i:{})", inner(random)),
        13 => inner(random) + pick(random, ASSERTIONS) + &inner(random),
        _ => format!(
            "(?:{}){}",
            inner(random),
            pick(random, "* + ? *? {2} {0,3}")
        ),
    }
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(1..4)).map(|_| character(random)).collect()
}

fn blocking(regex: &str) -> World {
    World::new(
        json!([{"in": "headers", "type": "pattern-match", "regex": regex, "action": "block"}]),
    )
}

fn blocks(world: &World, text: &[u8]) -> bool {
    let message = Message::default().with_header("h", text);
    world.produce(&message).0.is_err()
}

#[test]
fn a_rule_matches_what_the_regex_crate_matches_whole() {
    let (mut random, mut matches) = (Rng::with_seed(1), [0; 3]);
    for round in 0..600 {
        let mut source = pattern(&mut random, 3, round % 5 == 0);
        if round % 8 == 0 {
            source = format!("{source}|{TOO_MANY_STATES}");
        }
        let theirs = regex::bytes::Regex::new(&format!(r"\A(?:{source})\z")).unwrap();
        let ours = blocking(&source);
        for _ in 0..100 {
            let mut text = text(&mut random).into_bytes();
            if random.u8(..4) == 0 {
                text = damaged(&mut random, &text);
            }
            if text.is_empty() {
                continue;
            }
            let shown = String::from_utf8_lossy(&text);
            let expected = theirs.is_match(&text) || theirs.is_match(shown.as_bytes());
            assert_eq!(blocks(&ours, &text), expected, "{source:?} on {text:x?}");
            let kind = usize::from(!text.is_ascii()) + usize::from(shown.as_bytes() != text);
            matches[kind] += usize::from(expected);
        }
    }
    let [ascii, unicode, invalid] = matches;
    assert!(ascii.min(unicode).min(invalid) > 200, "{matches:?}");
}

#[test]
fn a_condition_matches_what_the_regex_crate_finds() {
    let (mut random, mut answers) = (Rng::with_seed(2), [0; 2]);
    for round in 0..150 {
        let mut source = pattern(&mut random, 2, false);
        if round % 12 == 0 {
            source = format!("{source}|{TOO_MANY_STATES}");
        }
        let theirs = regex::Regex::new(&source).unwrap();
        let when = match random.bool() {
            true => format!("headers.h.matches({})", json!(source)),
            false => format!("matches(headers.h, {})", json!(source)),
        };
        let ours = World::new(json!([{"in": "headers", "action": "block", "when": when}]));
        for _ in 0..30 {
            let text = text(&mut random);
            let expected = theirs.is_match(&text);
            assert_eq!(
                blocks(&ours, text.as_bytes()),
                expected,
                "{when} on {text:?}"
            );
            answers[usize::from(expected)] += 1;
        }
    }
    assert!(answers.iter().all(|&count| count > 500), "{answers:?}");
}

#[test]
fn long_repeats_of_unicode_classes_are_accepted_and_counted_in_characters() {
    for domain in [r"\w{1,64}\.\w{2,24}", r"(?:\w{1,63}\.){1,30}\w{2,24}\b"] {
        let email = blocking(&format!(r"[\w.+-]{{1,64}}@{domain}"));
        let blocks_user = |user: &str| blocks(&email, format!("{user}@пример.рф").as_bytes());
        assert!(blocks_user("ann.lee") && blocks_user(&"名".repeat(64)));
        assert!(!blocks_user("ann😀") && !blocks_user(&"名".repeat(65)));
    }
}

#[test]
fn a_pattern_cannot_leave_its_anchors_and_may_end_in_a_comment() {
    let either = blocking("(?x) a | b # one letter");
    assert!(blocks(&either, b"b") && !blocks(&either, b"ab"));
    assert!(refusal("a)|(b").contains("not a valid regular expression: unopened group"));
}

#[test]
fn a_pattern_past_the_limit_is_refused_with_the_limit_and_the_cure() {
    let refusal = refusal(r"(?:\w{1000}){1000}");
    assert!(refusal.contains("over 4 MiB compiled: use smaller repeat counts"));
}

fn refusal(regex: &str) -> String {
    let spec = json!({"rules": [{"type": "pattern-match", "regex": regex}]});
    validate(&rule_set("r", spec).spec).unwrap_err().to_string()
}

#[test]
fn a_condition_takes_a_pattern_from_the_record_and_applies_if_one_is_unusable() {
    let applies = |when: &str| {
        let world = World::new(json!([{"in": "payload", "action": "block", "when": when}]));
        let record = Message::of(r#"{"a": "né", "p": "^\\w+$", "n": 1, "l": ["x", "y"]}"#);
        world.produce(&record).0.is_err()
    };
    for (call, opposite_applies) in [
        ("record.a.matches(record.p)", false),
        (
            "record.l.exists(it, it.matches('y') && !it.matches('x'))",
            false,
        ),
        ("record.a.matches('(')", true),
        ("record.n.matches('1')", true),
        ("record.absent.matches('')", true),
    ] {
        assert!(applies(call), "{call}");
        assert_eq!(applies(&format!("!{call}")), opposite_applies, "{call}");
    }
}
