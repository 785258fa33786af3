//! Tags and references in JSON Schemas.

use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};

use crate::world::{World, damaged, framed};

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";

fn source(schema: &Value, references: &[(&str, Value)]) -> SchemaSource {
    let reference = |(name, text): &(&str, Value)| SchemaReference {
        name: name.to_string(),
        text: text.to_string(),
    };
    SchemaSource {
        format: SchemaFormat::Json,
        text: schema.to_string(),
        references: references.iter().map(reference).collect(),
        tags: Default::default(),
    }
}

/// The record with what is tagged PII masked, or why it is blocked.
fn masked(source: SchemaSource, record: &Value) -> Result<String, String> {
    let rules = json!([{"tag": "PII", "action": "mask"}]);
    let world = World::new(rules).with_source(SchemaId::Id(1), source);
    let written = world.produce(&framed(record.to_string().as_bytes())).0?;
    Ok(String::from_utf8(written.bytes()[5..].into()).unwrap())
}

/// Each "secret" in the record is masked, and nothing else.
fn assert_finds(source: SchemaSource, record: &Value) {
    let (text, expected) = (
        source.text.clone(),
        record.to_string().replace("secret", ""),
    );
    assert_eq!(masked(source, record), Ok(expected), "{text}");
}

fn tagged() -> Value {
    json!({"type": "string", "confluent:tags": ["PII"]})
}

fn to(reference: &str) -> Value {
    json!({"$ref": reference})
}

#[test]
fn every_way_to_refer_to_a_subschema_leads_to_its_tags() {
    let named = |keyword: &str, id: &str| json!({keyword: id, "allOf": [tagged()]});
    let beside = |mut rest: Value, a: Value| {
        rest["properties"] = json!({"a": a});
        rest
    };
    let defining = |definition, a| beside(json!({"definitions": {"d": definition}}), a);
    let nested = json!({"$id": "inner.json", "allOf": [to("#/definitions/x")], "definitions": {"x": tagged()}});
    for schema in [
        defining(named("id", "#ssn"), to("#ssn")),
        defining(named("$id", "#ssn"), to("#ssn")),
        defining(named("$anchor", "ssn"), to("#ssn")),
        defining(
            named("$dynamicAnchor", "ssn"),
            json!({"$dynamicRef": "#ssn"}),
        ),
        defining(named("$id", "urn:shop:ssn"), to("urn:shop:ssn")),
        defining(tagged(), to("#/$defs/d")),
        defining(
            tagged(),
            json!({"id": "a", "allOf": [to("#/definitions/d")]}),
        ),
        defining(
            tagged(),
            json!({"$id": "a.json", "$ref": "#/definitions/d"}),
        ),
        beside(
            json!({"definitions": {"a/b c": tagged()}}),
            to("#/definitions/a~1b%20c"),
        ),
        beside(
            json!({"definitions": {"d": nested, "x": {}}}),
            to("inner.json"),
        ),
        beside(
            json!({"$schema": DRAFT_4, "id": "http://shop.test/v1/order.json#", "definitions": {"d": tagged()}}),
            to("http://shop.test/v1/order.json#/definitions/d"),
        ),
        beside(
            json!({"$schema": DRAFT_4, "id": "http://shop.test/v1/order.json", "definitions": {
                "wrong": {"id": "ssn.json"}, "right": named("id", "../v2/ssn.json"),
            }}),
            to("/v2/ssn.json"),
        ),
        beside(
            json!({"examples": [{"id": "#ssn"}], "$defs": {"enum": named("id", "#ssn")}}),
            to("#ssn"),
        ),
    ] {
        assert_finds(source(&schema, &[]), &json!({"a": "secret", "b": "kept"}));
    }
}

#[test]
fn a_registered_reference_is_found_by_its_name_or_its_id() {
    let person = json!({"properties": {"ssn": to("../types/ssn.json")}});
    let references = [
        ("other/ssn.json", json!({})),
        ("types/ssn.json", tagged()),
        ("people/person.json", person),
        (
            "by-id",
            json!({"$schema": DRAFT_4, "id": "http://shop.test/pin#", "allOf": [tagged()]}),
        ),
    ];
    for id in ["", "https://shop.test/order.json"] {
        let properties = json!({"a": to("./people/person.json"), "b": to("http://shop.test/pin")});
        let source = source(&json!({"$id": id, "properties": properties}), &references);
        assert_finds(
            source,
            &json!({"a": {"ssn": "secret"}, "b": "secret", "c": "kept"}),
        );
    }
}

#[test]
fn a_dynamic_reference_gets_the_tags_of_the_schema_that_extends_it() {
    for (anchor, value, reference) in [
        (
            "$recursiveAnchor",
            json!(true),
            json!({"$recursiveRef": "#"}),
        ),
        (
            "$dynamicAnchor",
            json!("node"),
            json!({"$dynamicRef": "#node"}),
        ),
    ] {
        let tree = json!({anchor: value, "properties": {"child": reference}});
        let schema = json!({anchor: value, "$ref": "tree", "properties": {"ssn": tagged()}});
        let record = json!({"child": {"child": {"ssn": "secret", "b": "kept"}}});
        assert_finds(source(&schema, &[("tree", tree)]), &record);
    }
}

#[test]
fn a_meta_schema_needs_no_reference() {
    for address in [
        DRAFT_4,
        "http://json-schema.org/draft-04/schema#/definitions/positiveInteger",
        "https://json-schema.org/draft-07/schema#/properties/title",
        "https://json-schema.org/draft/2020-12/schema",
        "https://json-schema.org/draft/2019-09/meta/validation#/$defs/stringArray",
    ] {
        let schema = json!({"$id": "schema", "properties": {"a": tagged(), "b": to(address)}});
        assert_finds(
            source(&schema, &[]),
            &json!({"a": "secret", "b": {"a": "kept"}}),
        );
    }
}

#[test]
fn every_keyword_that_describes_a_member_or_an_item_gives_it_tags() {
    let of_a = json!({"properties": {"a": tagged()}});
    let (object, array) = (
        json!({"a": "secret", "b": "kept"}),
        json!(["kept", "secret"]),
    );
    for (schema, record) in [
        (json!({"dependencies": {"b": of_a, "a": ["b"]}}), &object),
        (json!({"dependentSchemas": {"b": of_a}}), &object),
        (json!({"if": true, "then": of_a, "else": false}), &object),
        (json!({"allOf": [true, of_a]}), &object),
        (
            json!({"properties": {"b": true}, "unevaluatedProperties": tagged()}),
            &object,
        ),
        (
            json!({"properties": {"b": true}, "additionalProperties": tagged()}),
            &object,
        ),
        (
            json!({"properties": {"a": {}, "b": {}}, "patternProperties": {"^a": tagged()}}),
            &object,
        ),
        (
            json!({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}, "additionalProperties": tagged()}]}),
            &object,
        ),
        (
            json!({"properties": {"$ref": tagged(), "id": {}}}),
            &json!({"$ref": "secret", "id": "kept"}),
        ),
        (json!({"items": [true, tagged()]}), &array),
        (json!({"items": [{}], "additionalItems": tagged()}), &array),
        (json!({"prefixItems": [true], "items": tagged()}), &array),
        (
            json!({"prefixItems": [true], "unevaluatedItems": tagged()}),
            &array,
        ),
        (json!({"contains": tagged()}), &json!(["secret"])),
        (json!(true), &json!({"a": "kept"})),
    ] {
        assert_finds(source(&schema, &[]), record);
    }
}

#[test]
fn a_reference_that_leads_nowhere_is_refused_as_it_could_hide_a_tag() {
    let references = [("a/ssn.json", json!({})), ("b/ssn.json", tagged())];
    for reference in [
        to("#/definitions/gone"),
        to("#gone"),
        to("gone.json"),
        to("c/ssn.json"),
        to("http://json-schema.org/address"),
        json!({"$dynamicRef": "#gone"}),
    ] {
        let source = source(&json!({"properties": {"a": reference}}), &references);
        assert!(
            masked(source, &json!({}))
                .unwrap_err()
                .contains("leads nowhere"),
            "{reference}"
        );
    }
}

#[test]
fn the_registrys_tags_name_places_though_they_share_a_subschema() {
    let person = to("#/definitions/person");
    let schema = json!({
        "properties": {"buyer": person, "seller": person, "all": {"items": person}, "by": {"additionalProperties": person}},
        "definitions": {"person": {"properties": {"ssn": {"type": "string"}, "boss": person}}},
    });
    let record = |[buyer, boss, seller, all, by]: [&str; 5]| {
        let buyer = json!({"ssn": buyer, "boss": {"boss": {"ssn": boss}}});
        json!({"buyer": buyer, "seller": {"ssn": seller}, "all": [{"ssn": all}], "by": {"k": {"ssn": by}}})
    };
    for (path, found) in [
        ("$.buyer.ssn", "x----"),
        ("$.buyer", "xx---"),
        ("$.buyer.boss.boss.ssn", "-x---"),
        ("**.boss.ssn", "-x---"),
        ("$.*r.ssn", "x-x--"),
        ("**.ssn", "xxxxx"),
        ("$.all.ssn", "---x-"),
        ("$.all[*].ssn", "---x-"),
        ("$.all[12].ssn", "---x-"),
        ("$.all[*]", "---x-"),
        ("$.by.*.ssn", "----x"),
        ("$.ssn", "-----"),
        ("buyer.ssn", "-----"),
    ] {
        let mut source = source(&schema, &[]);
        source.tags.insert(path.into(), vec!["PII".into()]);
        let values = std::array::from_fn(|at| {
            if &found[at..=at] == "x" {
                "secret"
            } else {
                "kept"
            }
        });
        assert_finds(source, &record(values));
    }
}

/// A schema with its definitions in `definitions`, and a record whose tagged values are "secret".
fn random_schema(random: &mut Rng, depth: usize, definitions: &mut Vec<Value>) -> (Value, Value) {
    if depth == 0 {
        let leaves = [
            (tagged(), "secret"),
            (json!({}), "kept"),
            (json!(true), "kept"),
        ];
        let (schema, value) = random.choice(leaves).unwrap();
        return (schema, value.into());
    }
    let (inner, value) = random_schema(random, depth - 1, definitions);
    let pointer = to(&format!("#/definitions/{}/allOf/0", definitions.len()));
    let id = format!("folder/{}.json", definitions.len());
    let anchor = format!("a{}", definitions.len());
    let mut define = |keyword: &str, name: &str, reference| {
        definitions.push(json!({keyword: name, "allOf": [inner]}));
        (reference, value.clone())
    };
    match random.u8(..9) {
        0 => define("title", "", pointer),
        1 => define("$anchor", &anchor, to(&format!("#{anchor}"))),
        2 => define("$id", &id, to(&format!("http://shop.test/{id}"))),
        3 => (json!({"anyOf": [{"type": "null"}, inner]}), value),
        4 => (json!({"items": inner}), json!([value, value])),
        5 => (
            json!({"prefixItems": [true, inner]}),
            json!(["kept", value]),
        ),
        6 => (json!({"additionalProperties": inner}), json!({"k": value})),
        _ => {
            let (other, second) = random_schema(random, depth - 1, definitions);
            (
                json!({"properties": {"id": inner, "$ref": other}}),
                json!({"id": value, "$ref": second}),
            )
        }
    }
}

#[test]
fn random_schemas_hide_no_tag_and_damaged_ones_never_panic() {
    let mut random = Rng::with_seed(6);
    for _ in 0..200 {
        let mut definitions = Vec::new();
        let (inner, value) = random_schema(&mut random, 5, &mut definitions);
        let schema = json!({"$id": "http://shop.test/top", "properties": {"a": inner}, "definitions": definitions});
        let (mut source, record) = (source(&schema, &[]), json!({"a": value}));
        assert_finds(source.clone(), &record);

        source.text = String::from_utf8_lossy(&damaged(&mut random, source.text.as_bytes())).into();
        match masked(source, &record) {
            Ok(written) => assert!(serde_json::from_str::<Value>(&written).is_ok()),
            Err(reason) => assert!(reason.contains("schema"), "{reason}"),
        }
    }
}
