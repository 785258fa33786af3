//! `detect` where tags and lengths lie between the texts: on a payload, and in `bytes`.

use std::io::{Read, Write};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use prost_reflect::prost::Message as _;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, SchemaId, SchemaSource};
use topicveil_rules::Framing;

use crate::world::{Message, World, framed};

const CARD: &str = "4111111111111111";
const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
/// Avro writes its length as `F`.
const EMAIL: &str = "annabel.richardson@mail.example.com";

fn schema(types: &[&str]) -> Value {
    let field = |(name, kind)| json!({"name": name, "type": kind});
    let fields: Vec<_> = ["a", "b", "c"].iter().zip(types).map(field).collect();
    json!({"type": "record", "name": "R", "fields": fields})
}

fn datum(values: &[Avro]) -> Vec<u8> {
    let encode = |value: &Avro| {
        let schema = match value {
            Avro::String(_) => apache_avro::Schema::String,
            Avro::Bytes(_) => apache_avro::Schema::Bytes,
            _ => apache_avro::Schema::Long,
        };
        let writer = GenericDatumWriter::builder(&schema).build().unwrap();
        writer.write_value_to_vec(value.clone()).unwrap()
    };
    values.iter().flat_map(encode).collect()
}

fn decoded(schema: &Value, mut bytes: &[u8]) -> Value {
    let schema = apache_avro::Schema::parse(schema.clone()).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let value = reader.read_value(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    value.try_into().unwrap()
}

fn on_payload(action: &str) -> Value {
    json!({"in": "payload", "type": "detect", "detectors": ["email", "credit-card"], "action": action})
}

fn on_values(action: &str) -> Value {
    json!({"type": "detect", "detectors": ["email", "credit-card"], "action": action})
}

fn world(rules: Value, types: &[&str]) -> World {
    World::new(rules).with_schema(SchemaFormat::Avro, schema(types))
}

fn outbox(body: &[u8]) -> Message {
    framed(&datum(&[body.into()]))
}

fn stars(text: &str) -> String {
    "*".repeat(text.len())
}

#[test]
fn a_mask_on_the_payload_spares_every_length_and_observers_find_nothing_after_it() {
    let types = ["string", "string", "long"];
    let world = world(json!([on_payload("mask"), on_payload("report")]), &types);
    for found in [EMAIL, "ann@example.com", CARD] {
        for note in (0..70).map(|length| "x".repeat(length)) {
            let sent = framed(&datum(&[found.into(), note.as_str().into(), 1_i64.into()]));
            let stored = world.written(&sent);
            assert_eq!(
                decoded(&schema(&types), &stored.bytes()[5..]),
                json!({"a": stars(found), "b": note, "c": 1})
            );
            assert_eq!(world.observe(&sent).len(), 2);
            assert!(world.observe(&stored).is_empty() && world.fetch(&stored).1.is_empty());
            assert!(world.unread(&sent).is_empty());
        }
    }
}

#[test]
fn a_mask_on_the_payload_follows_the_rules_on_fields_and_is_valid_under_the_schema() {
    let email = json!({"type": "string", "format": "email"});
    let schema = json!({"properties": {"to": email, "from": email}});
    let field = json!({"field": "from", "action": "mask"});
    let world = World::new(json!([field, on_payload("mask"), on_payload("report")]))
        .with_schema(SchemaFormat::Json, schema);
    let sent = json!({"to": EMAIL, "from": EMAIL, "card": 4111111111111111_i64});
    let stored = world.written(&framed(sent.to_string().as_bytes()));
    assert_eq!(
        serde_json::from_slice::<Value>(&stored.bytes()[5..]).unwrap(),
        json!({"to": "masked@example.com", "from": "masked@example.com", "card": 0})
    );
    assert_eq!(world.observe(&stored), []);
}

#[test]
fn no_length_hides_a_card_from_a_rule_on_the_payload() {
    let with = |action| world(json!([on_payload(action)]), &["string", "string"]);
    for id in ["a", "507f1f77bcf86cd799439011", UUID] {
        let sent = framed(&datum(&[CARD.into(), id.into()]));
        assert!(with("block").produce(&sent).0.is_err(), "{id}");
        let encrypting = with("encrypt");
        let (stored, findings) = encrypting.produce(&sent);
        let stored = stored.unwrap();
        assert!(stored.bytes().starts_with(b"tv1") && findings.len() == 1);
        assert!(encrypting.observe(&stored).is_empty() && encrypting.unread(&stored).is_empty());
        assert_eq!(encrypting.read(&stored), sent);
    }
}

#[test]
fn compression_hides_nothing_from_a_rule_on_the_payload() {
    let with = |action| {
        let source = SchemaSource {
            format: SchemaFormat::Json,
            text: "{}".into(),
            references: vec![],
            tags: Default::default(),
        };
        let mut world = World::new(json!([on_payload(action)]));
        world.framing = Framing::Glue;
        world.with_source(SchemaId::Glue([7; 16]), source)
    };
    for (card, masked) in [
        (json!(CARD), json!(stars(CARD))),
        (json!(4111111111111111_i64), json!(0)),
    ] {
        let prefix = [&[3, 5][..], &[7; 16]].concat();
        let mut zlib = flate2::write::ZlibEncoder::new(prefix, flate2::Compression::best());
        write!(zlib, "{}", json!({"n": card, "pad": "x".repeat(50)})).unwrap();
        let sent = Message::of(zlib.finish().unwrap());
        assert!(with("block").produce(&sent).0.is_err());

        let (stored, mut body) = (with("mask").written(&sent), String::new());
        let mut inflated = flate2::read::ZlibDecoder::new(&stored.bytes()[18..]);
        inflated.read_to_string(&mut body).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["n"], masked);
    }
}

#[test]
fn a_rule_on_the_payload_reads_connects_bytes() {
    let schema = json!({"type": "struct", "fields": [{"field": "a", "type": "bytes"}]});
    let record = |a| Message::of(json!({"schema": schema, "payload": {"a": a}}).to_string());
    let sent = record("YW5uQGV4YW1wbGUuY29t");
    assert!(
        World::new(json!([on_payload("block")]))
            .produce(&sent)
            .0
            .is_err()
    );
    assert_eq!(
        World::new(json!([on_payload("mask")])).written(&sent),
        record("KioqKioqKioqKioqKioq")
    );
}

#[test]
fn what_a_schema_does_not_show_is_counted_and_still_searched() {
    let proto = r#"syntax = "proto3"; message M { string a = 1; }"#;
    let with =
        |action| World::new(json!([on_payload(action)])).with_schema(SchemaFormat::Protobuf, proto);
    for (prefix, reason) in [
        (&b"\0\0\0\0\x01\0\x12\x0f"[..], "unknown-field"),
        (b"\0\0\0\0\x01\0\x0a\x7f", "malformed"),
        (b"\0\0\0\0\x09\0\x0a\x0f", "no-schema"),
        (b"\x0a\x0f", "unknown-framing"),
    ] {
        let record = |text: &str| Message::of([prefix, text.as_bytes()].concat());
        for world in [with("block"), with("mask")] {
            let harmless = record("nothing in here");
            assert_eq!(world.unread(&harmless), [reason]);
            assert_eq!(world.written(&harmless), harmless);
            assert!(world.produce(&record("ann@example.com")).0.is_err());
        }
    }
}

#[test]
fn a_span_that_may_take_in_a_length_is_not_masked() {
    let note = "please leave the parcel at the door!!";
    for body in [
        datum(&[EMAIL.into(), "hi".into(), 1_i64.into()]),
        datum(&["ann@example.com".into(), note.into(), 1_i64.into()]),
        // These are printable.
        datum(&[UUID.into(), EMAIL.into()]),
        datum(&["anna@example.com".into(), note.into()]),
        format!("{}@example.com", "a".repeat(36)).encode_to_vec(),
    ] {
        for rule in [on_values("mask"), on_payload("mask")] {
            let refusal = world(json!([rule]), &["bytes"]).produce(&outbox(&body)).0;
            assert!(refusal.unwrap_err().contains("use `encrypt`"));

            let whole = world(json!([rule, {"field": "a", "action": "mask"}]), &["bytes"]);
            assert_eq!(whole.written(&outbox(&body)), outbox(b""));
        }
    }
}

#[test]
fn a_mask_keeps_the_size_of_bytes_and_of_a_message_that_looks_like_text() {
    let text = "please write to ann@example.com about it";
    let masked = text.replace("ann@example.com", &stars("ann@example.com"));
    let world = world(json!([on_values("mask")]), &["bytes"]);
    let message = text.to_owned().encode_to_vec();
    let unframed = world.written(&Message::of(&message));
    assert_eq!(String::decode(unframed.bytes()).unwrap(), masked);
    assert_eq!(world.written(&outbox(&message)), outbox(unframed.bytes()));
    assert_eq!(
        world.written(&outbox(text.as_bytes())),
        outbox(masked.as_bytes())
    );
    assert_eq!(
        world.written(&Message::of(text)).text(),
        "please write to [email] about it"
    );
}

#[test]
fn text_in_latin_1_is_masked_and_not_refused() {
    let line = |found: &str| Message::of([b"Zo\xeb wrote to ", found.as_bytes()].concat());
    let world = World::new(json!([on_values("mask")]));
    assert_eq!(world.written(&line(EMAIL)), line(&stars(EMAIL)));
}

#[test]
fn a_line_of_text_is_never_taken_for_a_record() {
    let world = World::new(json!([on_values("mask")]));
    for opening in ["", "<34>", "\"", "(", "INFO ", "2026 "] {
        for padding in (0..130).map(|length| " ".repeat(length)) {
            let line = |found| Message::of(format!("{opening}{found}{padding}"));
            assert_eq!(world.written(&line(EMAIL)), line("[email]"));
        }
    }
}

#[test]
fn no_length_hides_a_card_in_bytes_that_look_like_text() {
    let body = datum(&[CARD.into(), UUID.into()]);
    for rule in [on_values, on_payload] {
        for sent in [outbox(&body), Message::of(&body)] {
            assert!(
                world(json!([rule("block")]), &["bytes"])
                    .produce(&sent)
                    .0
                    .is_err()
            );
            let masking = world(json!([rule("mask")]), &["bytes"]);
            let stored = masking.written(&sent);
            let inner = &stored.bytes()[stored.bytes().len() - body.len()..];
            assert_eq!(
                decoded(&schema(&["string", "string"]), inner),
                json!({"a": stars(CARD), "b": UUID})
            );
            assert!(masking.observe(&stored).is_empty());
        }
    }
}

#[test]
fn a_binary_value_is_counted_unless_it_is_hidden_or_its_type_explains_it() {
    let body = datum(&[CARD.into(), UUID.into(), 1_i64.into()]);
    let sent = outbox(&body);
    for rule in [on_values("block"), on_payload("block"), on_payload("mask")] {
        let alone = world(json!([rule]), &["bytes"]);
        assert_eq!(alone.unread(&sent), ["unknown-framing"]);
        assert_eq!(alone.written(&sent), sent);
        assert!(alone.unread(&outbox(b"text")).is_empty());

        for action in ["mask", "encrypt"] {
            let hiding = world(json!([rule, {"field": "a", "action": action}]), &["bytes"]);
            assert!(hiding.unread(&sent).is_empty());
            assert!(hiding.unread(&hiding.written(&sent)).is_empty());
        }
        for typed in [
            json!({"type": "bytes", "logicalType": "decimal", "precision": 9}),
            json!({"type": "fixed", "name": "F", "size": 3}),
        ] {
            let schema =
                json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": typed}]});
            let world = World::new(json!([rule])).with_schema(SchemaFormat::Avro, schema);
            assert!(world.unread(&outbox(b"\x01\x02")).is_empty());
        }
    }
    let headers = World::new(json!([{"in": "headers", "type": "detect"}]));
    assert_eq!(
        headers.unread(&Message::default().with_header("id", &body)),
        ["unknown-framing"]
    );
}

#[test]
fn a_mask_leaves_no_half_of_an_escape() {
    let world = World::new(json!([on_values("mask")]));
    for (before, after) in [
        (r#""Bob \u003cbob@example.com\u003e""#, "Bob <[email]>"),
        (r#""\u00e9ric@example.com""#, "[email]"),
        (r#""\fbob@example.com""#, "\u{c}[email]"),
        (r#""\\u003cbob@example.com""#, r"\u003c[email]"),
        (r#""to \u003c@example.com""#, "to [email]"),
    ] {
        let stored = world.written(&Message::of(format!("INFO {before}")));
        let read = serde_json::from_str::<String>(&stored.text()[5..]);
        assert_eq!(read.unwrap(), after);
    }
}
