//! What rules write is valid under a JSON Schema, or the record is refused.

use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::SchemaFormat;

use crate::world::{Message, World, framed};

const SSN: &str = r"^(?!000|666)[0-8]\d{2}-(?!00)\d{2}-(?!0000)\d{4}$";

fn holding(schema: &Value) -> Value {
    json!({"type": "object", "properties": {"f": schema}})
}

/// The rule is about `f` unless it names another field.
fn world(mut rule: Value, schema: &Value) -> World {
    rule["field"] = rule.get("field").cloned().unwrap_or("f".into());
    rule["action"] = rule.get("action").cloned().unwrap_or("mask".into());
    World::new(json!([rule])).with_schema(SchemaFormat::Json, holding(schema))
}

fn message(value: &Value) -> Message {
    framed(json!({"f": value}).to_string().as_bytes())
}

fn field(message: &Message) -> Value {
    serde_json::from_slice::<Value>(&message.bytes()[5..]).unwrap()["f"].take()
}

fn passed(rule: Value, schema: &Value, value: Value) -> Result<Value, String> {
    world(rule, schema)
        .produce(&message(&value))
        .0
        .map(|it| field(&it))
}

fn in_header() -> Value {
    json!({"action": "encrypt", "encrypt": {"inHeader": true}})
}

/// A schema, a value, and its zero. Stored records depend on these zeros staying as they are.
fn scalars() -> Vec<[Value; 3]> {
    let rows = json!([
        [{"pattern": r"^\d{3}-\d{2}-\d{4}$"}, "123-45-6789", "000-00-0000"],
        [{"pattern": SSN}, "123-45-6789", "111-11-1111"],
        [{"pattern": r"^[A-Z]{2}[\w-.]+$", "minLength": 6}, "DE12345", "XX0000"],
        [{"pattern": r"^\+(?<code>\d)\/[[\]]{$"}, "+4/]{", "+0/[{"],
        [{"pattern": "^[а-я]+$"}, "иван", "а"],
        [{"pattern": r"@corp\.com$", "format": "email"}, "ann@corp.com", "x@corp.com"],
        [{"minLength": 3, "maxLength": 9}, "secret", "***"],
        [{"format": "date"}, "1984-02-29", "1970-01-01"],
        [{"format": "uri", "maxLength": 99}, "https://ann.test", "https://example.com/"],
        [{"contentEncoding": "base64", "minLength": 2}, "c2VjcmV0", "0000"],
        [{"enum": ["a", "bb", "cc"], "minLength": 2}, "cc", "bb"],
        [{"oneOf": [{"const": "a"}, {"const": "b"}]}, "b", "a"],
        [{"anyOf": [{"type": "null"}, {"type": "string", "pattern": "^a+$"}]}, "aaa", "a"],
        [{"allOf": [{"minLength": 2}, {"pattern": "^[a-c]*$"}]}, "abc", "aa"],
        [{"maxLength": 9, "not": {"const": ""}}, "abc", "1"],
        [{"type": "integer", "minimum": 18}, 44, 18],
        [{"type": "integer", "exclusiveMinimum": 0}, 44, 1],
        [{"type": "integer", "minimum": 0, "exclusiveMinimum": true}, 44, 1],
        [{"type": "integer", "exclusiveMaximum": -3}, -44, -4],
        [{"type": "integer", "minimum": 10, "multipleOf": 7}, 49, 14],
        [{"type": "integer", "minimum": 4000000000000000001_u64}, 4111111111111111111_u64, 4000000000000000001_u64],
        [{"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.7, 0.5],
        [{"type": "number", "minimum": 0.3, "maximum": 0.9, "multipleOf": 0.25}, 0.75, 0.5],
        [{"type": "number", "minimum": 1.5}, 7.5, 2],
        [{"enum": [true, 3, 4]}, 4, 3],
    ]);
    serde_json::from_value(rows).unwrap()
}

#[test]
fn a_default_mask_is_a_valid_constant_and_is_known_again() {
    let card = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer", "minimum": 1}}});
    let others = json!([
        [{"minLength": 1}, "secret", "*"],
        [{"format": "email"}, "ann@corp.com", "masked@example.com"],
        [{"minItems": 2, "items": {"type": "string", "minLength": 1}}, ["a", "b", "c"], ["*", "*"]],
        [{"minItems": 2, "uniqueItems": true, "items": {"type": "integer"}}, [7, 8, 9], [0, 1]],
        [{"minItems": 1, "items": card}, [{"n": 7, "name": "Ann"}], [{"n": 1}]],
        [{"type": "array", "contains": {"type": "integer", "minimum": 5}}, ["a", 7], [5]],
        [{"minProperties": 1, "additionalProperties": {"type": "integer"}}, {"ann@corp.com": 3}, {"masked0": 0}],
        [{"minProperties": 1, "propertyNames": {"pattern": "^[a-z]{2}$"}}, {"de": "a"}, {"xx": ""}],
        [{"required": ["id"]}, {"id": "a", "name": "Ann"}, {"id": ""}],
    ]);
    let others: Vec<[Value; 3]> = serde_json::from_value(others).unwrap();
    for [schema, value, zero] in scalars().into_iter().chain(others) {
        let world = world(json!({}), &schema);
        let written = world.produce(&message(&value)).0;
        assert_eq!(written.as_ref().map(field), Ok(zero), "{schema}");
        assert_eq!(world.observe(&written.unwrap()), [], "{schema}");
        assert_eq!(world.observe(&message(&value)).len(), 1, "{schema}");
    }
}

#[test]
fn in_header_leaves_a_valid_constant_and_the_value_comes_back() {
    for [schema, value, zero] in scalars() {
        let world = world(in_header(), &schema);
        let written = world.written(&message(&value));
        assert_eq!(field(&written), zero, "{schema}");
        assert_eq!(world.written(&written), written, "{schema}");
        assert_eq!(world.read(&written), message(&value), "{schema}");
    }
}

#[test]
fn what_was_stored_with_an_invalid_stand_in_is_restored_but_a_changed_field_is_not() {
    let rows = json!([
        [{"type": "integer", "minimum": 18}, 44, 0, 19],
        [{"type": "number", "minimum": 18}, 44.5, 0, 19],
        [{"pattern": SSN}, "123-45-6789", "", "123-45-6780"],
        [{"format": "email", "maxLength": 20}, "ann@corp.com", "masked@example.invalid", "bob@corp.com"],
        [{"enum": ["a", "bb", "cc"], "minLength": 2}, "cc", "a", "cc"],
    ]);
    for [schema, value, former, changed] in serde_json::from_value::<Vec<[Value; 4]>>(rows).unwrap()
    {
        let world = world(in_header(), &schema);
        let headers = world.written(&message(&value)).headers;
        let stored = |value| Message {
            headers: headers.clone(),
            ..message(value)
        };
        assert_eq!(world.read(&stored(&former)), message(&value), "{schema}");
        assert_eq!(world.observe(&stored(&former)), [], "{schema}");
        assert_eq!(world.read(&stored(&changed)), stored(&changed), "{schema}");
    }
    // Older readers restore only this one.
    let email = passed(
        in_header(),
        &json!({"format": "email"}),
        json!("ann@corp.com"),
    );
    assert_eq!(email, Ok(json!("masked@example.invalid")));
}

#[test]
fn a_mask_that_was_spelled_out_is_written_if_it_is_valid_and_blocks_if_not() {
    let rows = json!([
        [{"pattern": SSN}, "123-45-6789", {"string": "899-99-9999"}, "899-99-9999", {"string": "000-00-0000"}],
        [{"pattern": r"^[*\d]+$"}, "123456", {"keepLast": 2}, "****56", {"string": "x"}],
        [{"pattern": r"^\d"}, "123456", {"keepFirst": 2}, "12****", {"keepLast": 2}],
        [{"maxLength": 3}, "abc", {"string": "ééé"}, "ééé", {"string": "hidden"}],
        [{"format": "email"}, "ann@corp.com", {"keepLast": 9}, "***@corp.com", {"keepFirst": 1}],
        [{"format": "date"}, "1984-02-29", {"string": "2000-02-29"}, "2000-02-29", {"string": "1900-02-29"}],
        [{"enum": ["a", "b", "c"]}, "c", {"string": "b"}, "b", {"string": "x"}],
        [{"minimum": 18}, 44, {"int": 21}, 21, {"int": 0}],
        [{"minimum": 18}, 44, {"string": "x"}, 18, {"int": -1}],
        [{"multipleOf": 0.5}, 7.5, {"double": 1.5}, 1.5, {"double": 0.1}],
        [{"oneOf": [{"minimum": 5}, {"multipleOf": 2}]}, 7, {"int": 2}, 2, {"int": 6}],
    ]);
    for [schema, value, valid, written, invalid] in
        serde_json::from_value::<Vec<[Value; 5]>>(rows).unwrap()
    {
        assert_eq!(
            passed(json!({"mask": valid}), &schema, value.clone()),
            Ok(written),
            "{schema}"
        );
        let reason = passed(json!({"mask": invalid}), &schema, value).unwrap_err();
        assert!(
            reason.contains("schema") && reason.contains("`mask`"),
            "{reason}"
        );
    }
}

#[test]
fn a_detected_span_is_masked_where_that_is_valid_and_else_the_whole_value() {
    let rule = json!({"type": "detect", "detectors": ["email"]});
    for (schema, value, expected) in [
        (json!({"maxLength": 99}), "to ann@corp.com", "to [email]"),
        (
            json!({"format": "email"}),
            "ann@corp.com",
            "masked@example.com",
        ),
        (json!({"minLength": 9}), "ann@corp.com", "*********"),
    ] {
        let world = world(rule.clone(), &schema);
        let written = world.written(&message(&value.into()));
        assert_eq!(
            (field(&written), world.observe(&written)),
            (expected.into(), vec![])
        );
    }
}

#[test]
fn a_schema_with_no_constant_to_be_found_blocks() {
    for (schema, value) in [
        (json!({"pattern": r"^(.)\1$"}), json!("aa")),
        (
            json!({"type": "string", "minLength": 5000, "maxLength": 5000}),
            json!("a".repeat(5000)),
        ),
        (
            json!({"minProperties": 1, "propertyNames": {"pattern": r"^(.)\1$"}}),
            json!({"aa": 1}),
        ),
    ] {
        assert!(
            passed(json!({}), &schema, value)
                .unwrap_err()
                .contains("schema"),
            "{schema}"
        );
    }
    let reason = passed(in_header(), &json!({"pattern": r"^(.)\1$"}), json!("aa"));
    assert!(reason.unwrap_err().contains("schema"));
    // It was invalid as it came, and is masked as usual.
    assert_eq!(
        passed(json!({}), &json!({"type": "string"}), json!(7)),
        Ok(json!(0))
    );
}

#[test]
fn an_envelope_goes_only_where_it_is_valid() {
    let encrypt = || json!({"action": "encrypt", "encrypt": {"key": "joins"}});
    let long = json!({"minLength": 60});
    let written = passed(encrypt(), &long, "a".repeat(60).into()).unwrap();
    assert!(
        written
            .as_str()
            .is_some_and(|it| it.starts_with("tv1:") && it.len() >= 60)
    );
    for (schema, value) in [
        (long, json!(7)),
        (json!({"contentEncoding": "base64"}), json!("c2VjcmV0")),
        (
            json!({"type": "string", "connect.type": "bytes"}),
            json!("c2VjcmV0"),
        ),
        (json!({"not": {"pattern": ":"}}), json!("secret")),
    ] {
        let reason = passed(encrypt(), &schema, value.clone()).unwrap_err();
        assert!(reason.contains("inHeader"), "{reason}");

        // One that was stored there all the same still opens.
        let earlier = world(encrypt(), &json!({}));
        let written = earlier.written(&message(&value));
        let later = earlier.with_schema(SchemaFormat::Json, holding(&schema));
        assert_eq!(later.read(&written), message(&value));
    }
}

#[test]
fn each_branch_gets_a_constant_of_its_own_but_none_that_gives_the_value_away() {
    let branch = |kind: &str, pattern: &str| json!({"properties": {"kind": {"const": kind}, "id": {"pattern": pattern}}});
    let schema = json!({"oneOf": [branch("card", r"^\d{4}$"), branch("bank", "^[A-Z]{2}$")]});
    let masked = |field: &str, kind: &str, id: &str| {
        passed(
            json!({"field": field}),
            &schema,
            json!({"kind": kind, "id": id}),
        )
    };
    assert_eq!(
        masked("f.id", "card", "4111"),
        Ok(json!({"kind": "card", "id": "0000"}))
    );
    assert_eq!(
        masked("f.id", "bank", "DE"),
        Ok(json!({"kind": "bank", "id": "XX"}))
    );
    assert!(
        masked("f.kind", "bank", "DE")
            .unwrap_err()
            .contains("schema")
    );

    let (world, sent) = (
        world(
            json!({"field": "f.id", "action": "encrypt", "encrypt": {"inHeader": true}}),
            &schema,
        ),
        message(&json!({"kind": "bank", "id": "DE"})),
    );
    assert_eq!(world.read(&world.written(&sent)), sent);
}

#[test]
fn values_that_are_each_valid_but_not_together_block() {
    let unique = json!({"type": "array", "uniqueItems": true, "items": {"type": "string"}});
    let each = || json!({"mask": {"string": "x"}});
    assert_eq!(passed(each(), &unique, json!(["a"])), Ok(json!(["x"])));
    assert_eq!(passed(json!({}), &unique, json!(["a", "b"])), Ok(json!([])));
    assert_eq!(
        passed(each(), &unique, json!(["a", "a"])),
        Ok(json!(["x", "x"]))
    );
    let zip = json!({
        "if": {"properties": {"country": {"const": "US"}}},
        "else": {"properties": {"zip": {"pattern": "^[A-Z]"}}},
    });
    for (rule, schema, value) in [
        (each(), unique, json!(["a", "b"])),
        (
            each(),
            json!({"contains": {"const": "a"}}),
            json!(["a", "b"]),
        ),
        (
            json!({"field": "f.country"}),
            zip.clone(),
            json!({"country": "US", "zip": "12345"}),
        ),
        (
            json!({"field": "f.country", "action": "encrypt"}),
            zip,
            json!({"country": "US", "zip": "12345"}),
        ),
    ] {
        let reason = passed(rule, &schema, value).unwrap_err();
        assert!(reason.contains("schema"), "{reason}");
    }
}

fn random_pattern(random: &mut Rng, depth: usize) -> String {
    let mut inner = || random_pattern(&mut random.fork(), depth.saturating_sub(1));
    let (left, right) = if depth == 0 {
        Default::default()
    } else {
        (inner(), inner())
    };
    let atoms = ["a", "b", "é", r"\d", "[a-c]", "[^a]", r"[\d-]", ".", r"\."];
    match random.usize(..if depth == 0 { 1 } else { 5 }) {
        0 => random.choice(atoms).unwrap().into(),
        1 => format!("({left}|{right})"),
        2 => format!(
            "(?:{left}){}",
            random
                .choice(["*", "+", "?", "{2}", "{1,3}", "{2,}?"])
                .unwrap()
        ),
        _ => left + &right,
    }
}

#[test]
fn random_patterns_are_matched_and_met_as_the_regex_crate_has_them() {
    let (mut random, mut verdicts) = (Rng::with_seed(7), [0; 2]);
    for _ in 0..300 {
        let (start, end) = (
            random.choice(["^", ""]).unwrap(),
            random.choice(["$", ""]).unwrap(),
        );
        let pattern = format!("{start}{}{end}", random_pattern(&mut random, 3));
        let (theirs, schema) = (
            regex::Regex::new(&pattern).unwrap(),
            json!({"pattern": pattern}),
        );
        let zero = passed(json!({}), &schema, json!("secret")).unwrap();
        assert!(theirs.is_match(zero.as_str().unwrap()), "{pattern}: {zero}");

        let letters = ['a', 'b', 'é', '1', '-', '.'];
        let text: String = (0..random.usize(1..5))
            .filter_map(|_| random.choice(letters))
            .collect();
        let is_written =
            passed(json!({"mask": {"string": text}}), &schema, json!("secret")).is_ok();
        assert_eq!(is_written, theirs.is_match(&text), "{pattern}: {text}");
        verdicts[usize::from(is_written)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 50), "{verdicts:?}");
}
