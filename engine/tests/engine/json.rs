use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{Message, World, damaged, random_text};

fn random_value(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 => (f64::from(random.i16(..)) / 8.0).into(),
        4 => random_text(random).into(),
        5 => (0..random.usize(..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => random_object(random, depth - 1),
    }
}

fn random_object(random: &mut Rng, depth: usize) -> Value {
    let member = |_| {
        let name = if random.bool() {
            "ssn".into()
        } else {
            random_text(random)
        };
        (name, random_value(random, depth))
    };
    Value::Object((0..4).map(member).collect())
}

fn each_ssn(value: &mut Value, change: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_ssn(item, change)),
        Value::Object(members) => {
            members
                .iter_mut()
                .for_each(|(name, member)| match name.as_str() {
                    "ssn" if !member.is_null() => change(member),
                    _ => each_ssn(member, change),
                })
        }
        _ => {}
    }
}

fn samples() -> impl Iterator<Item = (Value, Message)> {
    let mut random = Rng::with_seed(1);
    (0..500).map(move |_| {
        let value = random_object(&mut random, 3);
        let text = if random.bool() {
            format!("{value:#}")
        } else {
            value.to_string()
        };
        (value, Message::of(text))
    })
}

#[test]
fn masking_agrees_with_masking_a_tree() {
    let world = World::new(json!([{"field": "**.ssn", "action": "mask"}]));
    for (mut expected, message) in samples() {
        each_ssn(&mut expected, &mut |value| {
            *value = match value {
                Value::Bool(_) => false.into(),
                Value::Number(number) if number.is_f64() => 0.0.into(),
                Value::Number(_) => 0.into(),
                Value::Array(_) => json!([]),
                Value::Object(_) => json!({}),
                _ => "".into(),
            }
        });
        assert_eq!(world.written(&message).json(), expected);
    }
}

#[test]
fn any_value_becomes_an_envelope_and_gets_its_type_back() {
    let world = World::new(json!([{"field": "**.ssn", "action": "encrypt"}]));
    for (mut original, message) in samples() {
        let written = world.written(&message);
        assert_eq!(world.read(&written), message);
        assert_eq!(world.written(&written), written, "encrypted twice");

        let mut stored = written.json();
        each_ssn(&mut stored, &mut |value| {
            assert!(value.take().as_str().unwrap().starts_with("tv1:"))
        });
        each_ssn(&mut original, &mut |value| drop(value.take()));
        assert_eq!(stored, original);
    }
}

#[test]
fn damaged_json_is_blocked_or_protected_and_never_passed_in_clear() {
    let world = World::new(json!([{"field": "**.ssn", "action": "encrypt"}]));
    let mut random = Rng::with_seed(2);
    for (_, message) in samples().flat_map(|sample| vec![sample; 8]) {
        let broken = Message::of(damaged(&mut random, message.bytes()));
        let result = world.produce(&broken).0;
        if serde_json::from_slice::<Value>(broken.bytes()).is_ok() {
            each_ssn(&mut result.unwrap().json(), &mut |value| {
                assert!(value.as_str().unwrap().starts_with("tv1:"))
            });
        }
    }
}

#[test]
fn no_spelling_hides_a_value() {
    let rule =
        json!({"field": "card", "type": "pattern-match", "regex": "4[0-9]{15}", "action": "block"});
    let world = World::new(json!([rule]));
    assert!(world.produce(&Message::of(r#"{"card":"none"}"#)).0.is_ok());
    for spelling in [
        r#"{"c\u0061rd":"4111111111111111"}"#,
        r#"{"card":"\u0034111111111111111"}"#,
        r#"{"card":"none","card":"4111111111111111"}"#,
        r#"{"card":"4111111111111111","card":"none"}"#,
        r#"{"card":4111111111111111}"#,
        r#"{"card":4.111111111111111e15}"#,
        r#"[{"card":["4111111111111111"]}]"#,
        "\u{feff} \r\n{\"card\":\"4111111111111111\"}",
    ] {
        let reason = world.produce(&Message::of(spelling)).0.unwrap_err();
        assert!(reason.contains("blocks field card"), "{spelling}: {reason}");
    }
    for broken in [
        r#"{card:"4111111111111111"}"#,
        r#"{} {"card":"4111111111111111"}"#,
    ] {
        assert!(
            world
                .produce(&Message::of(broken))
                .0
                .unwrap_err()
                .contains("unreadable")
        );
    }
}

#[test]
fn pythons_nan_and_infinity_are_numbers() {
    let record = Message::of(r#"{"a":NaN,"b":[Infinity,-Infinity],"ssn":"111-22-3333"}"#);
    let masking =
        World::new(json!([{"field": "ssn", "action": "mask"}, {"field": "a", "action": "mask"}]));
    assert_eq!(
        masking.written(&record).text(),
        r#"{"a":0.0,"b":[Infinity,-Infinity],"ssn":""}"#
    );

    let encrypting = World::new(json!([{"field": "*", "action": "encrypt"}]));
    let written = encrypting.written(&record);
    assert!(written.json()["a"].as_str().unwrap().starts_with("tv1:"));
    assert_eq!(encrypting.read(&written), record);
}

#[test]
fn detect_sees_through_the_escapes_of_json_in_a_string_and_leaves_it_valid() {
    let inner = r#"{"q":"card\u003d4111111111111111","n":4111111111111111,"to":"x\nann\u0040example.com","ann@example.com":1}"#;
    let masked = json!({"q": "card=[credit-card]", "n": 0, "to": "x\n[email]", "[email]": 1});
    let world = World::new(json!([{"type": "detect", "action": "mask"}]));
    let (mut text, parse) = (inner.to_owned(), |it: &Value| {
        serde_json::from_str::<Value>(it.as_str().unwrap()).unwrap()
    });
    for depth in 1..=3 {
        text = json!({"body": text}).to_string();
        let stored = world.written(&Message::of(&text)).json();
        assert_eq!(
            (0..depth).fold(stored, |outer, _| parse(&outer["body"])),
            masked
        );
    }
}

#[test]
fn escapes_hide_nothing_from_any_action_even_in_text_that_is_not_json() {
    for body in [
        r#"{"q":"card\u003d4111111111111111"}"#,
        r#"{"c":4.111111111111111E15}"#,
        r#"sent {"q":"card\u003d4111111111111111", and"#,
        r#"{"q":"{\"to\":\"ann\\u0040example.com\"}"}"#,
    ] {
        let record = Message::of(json!({"body": body}).to_string());
        let with =
            |action| World::new(json!([{"field": "body", "type": "detect", "action": action}]));
        assert!(with("block").produce(&record).0.is_err(), "{body}");
        assert_eq!(with("report").observe(&record).len(), 1, "{body}");
        for action in ["mask", "encrypt"] {
            let written = with(action).written(&record);
            assert!(
                !written.text().contains("41111111") && !written.text().contains("example"),
                "{body}"
            );
        }
    }
}

#[test]
fn a_path_goes_on_into_json_that_a_string_holds() {
    let update = json!({"$set": {"profile.ssn": "111-22-3333"}, "city": "Oslo"}).to_string();
    let record = Message::of(
        json!({"patch": update, "note": "{name} has no ssn", "log": "[INFO] ssn"}).to_string(),
    );
    for (setting, path) in [
        ("field", "**.ssn"),
        ("field", "patch.*.profile.ssn"),
        ("pointer", "/patch/$set/profile.ssn"),
    ] {
        let world = World::new(json!([{setting: path, "action": "encrypt"}]));
        let written = world.written(&record);
        let patch: Value = serde_json::from_str(written.json()["patch"].as_str().unwrap()).unwrap();
        assert!(
            patch["$set"]["profile.ssn"]
                .as_str()
                .unwrap()
                .starts_with("tv1:")
                && patch["city"] == "Oslo"
        );
        assert_eq!(
            (world.written(&written), world.read(&written)),
            (written, record.clone())
        );
        assert!(world.unread(&record).is_empty());
    }
}

#[test]
fn json_in_strings_is_read_four_deep_and_refused_past_that() {
    let world = World::new(json!([{"field": "**.ssn", "action": "encrypt"}]));
    let mut text = r#"{"ssn":"111-22-3333"}"#.to_owned();
    for _ in 0..4 {
        text = json!({"a": text}).to_string();
        let written = world.written(&Message::of(&text));
        assert!(!written.text().contains("3333"));
        assert_eq!(world.read(&written).text(), text);
    }
    let refusal = world
        .produce(&Message::of(json!({"a": text}).to_string()))
        .0
        .unwrap_err();
    assert!(refusal.contains("over 4 deep"), "{refusal}");
}

#[test]
fn a_pattern_or_a_proper_name_is_matched_in_json_that_a_string_holds() {
    let after = |document: Value| Message::of(json!({"after": document.to_string()}).to_string());
    let record = after(json!({"card": "4111111111111111", "name": "Michael Jordan"}));
    let with = |mut rule: Value, action: &str| {
        rule["action"] = action.into();
        World::new(json!([rule]))
    };
    let card = json!({"type": "pattern-match", "regex": "4[0-9]{15}"});
    let name = json!({"field": "after", "type": "proper-name-match"});
    for (rule, masked) in [
        (card, json!({"card": "", "name": "Michael Jordan"})),
        (name, json!({"card": "4111111111111111", "name": ""})),
    ] {
        assert_eq!(with(rule.clone(), "mask").written(&record), after(masked));
        assert!(with(rule.clone(), "block").produce(&record).0.is_err());
        let world = with(rule, "encrypt");
        let written = world.written(&record);
        assert!(written.text().contains("tv1:") && world.read(&written) == record);
    }

    // A string that matches is one value, and a payload always is.
    let all = with(json!({"type": "pattern-match", "regex": ".+"}), "report");
    assert_eq!(all.observe(&record).len(), 1);
    let payload = json!({"in": "payload", "type": "pattern-match", "regex": "4[0-9]{15}"});
    assert!(with(payload, "report").observe(&record).is_empty());
}
