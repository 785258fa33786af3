//! Apicurio's and Glue's framings. The prefixes and headers are those that their serializers write.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde_json::json;
use topicveil_engine::{SchemaCandidate, SchemaFormat, SchemaId, SchemaSource};
use topicveil_rules::Framing;

use crate::world::{Message, World, damaged};

const GLUE_ID: [u8; 16] = [7; 16];
const PROTO: &str = r#"syntax = "proto3"; package shop;
    message Zone { string line = 2; }
    message Basket { map<string, string> items = 1; message Line { string line = 2; } }
    message Person { string name = 1; string ssn = 2; }"#;

fn source(format: SchemaFormat, text: impl ToString) -> SchemaSource {
    SchemaSource {
        format,
        text: text.to_string(),
        references: vec![],
        tags: Default::default(),
    }
}

fn avro(fields: &[&str]) -> SchemaSource {
    let fields = fields
        .iter()
        .map(|it| json!({"name": it, "type": "string"}));
    let schema = json!({"type": "record", "name": "R", "fields": fields.collect::<Vec<_>>()});
    source(SchemaFormat::Avro, schema)
}

fn world(action: &str, framing: Framing, id: SchemaId, source: SchemaSource) -> World {
    let mut world = World::new(json!([{"field": "ssn", "action": action}])).with_source(id, source);
    world.framing = framing;
    world
}

fn glue_world(source: SchemaSource) -> World {
    world("encrypt", Framing::Glue, SchemaId::Glue(GLUE_ID), source)
}

fn glue(is_compressed: bool, body: &[u8]) -> Message {
    if !is_compressed {
        return Message::of([&[3, 0], &GLUE_ID[..], body].concat());
    }
    let mut encoder = ZlibEncoder::new([&[3, 5], &GLUE_ID[..]].concat(), Compression::fast());
    encoder.write_all(body).unwrap();
    Message::of(encoder.finish().unwrap())
}

fn glue_body(message: &Message) -> Vec<u8> {
    let (prefix, mut body) = (&message.bytes()[..18], Vec::new());
    assert_eq!(prefix[2..], GLUE_ID);
    let rest = &message.bytes()[18..];
    if prefix[1] == 0 {
        return rest.to_vec();
    }
    ZlibDecoder::new(rest).read_to_end(&mut body).unwrap();
    body
}

#[test]
fn glue_records_are_encrypted_and_opened_in_every_format_with_and_without_zlib() {
    for (source, body) in [
        (avro(&["name", "ssn"]), &b"\x06Ann\x0csecret"[..]),
        (
            source(SchemaFormat::Json, "{}"),
            br#"{"name":"Ann","ssn":"secret"}"#,
        ),
        (
            source(SchemaFormat::Protobuf, PROTO),
            b"\x03\x0a\x03Ann\x12\x06secret",
        ),
    ] {
        let world = glue_world(source);
        for is_compressed in [false, true] {
            let written = world.written(&glue(is_compressed, body));
            let stored = String::from_utf8_lossy(&glue_body(&written)).into_owned();
            assert!(
                stored.contains("Ann") && stored.contains("tv1:") && !stored.contains("secret")
            );
            assert_eq!(glue_body(&world.read(&written)), body);
        }
    }
}

#[test]
fn a_zlib_body_that_no_rule_changes_keeps_its_bytes() {
    let (world, message) = (glue_world(avro(&["name"])), glue(true, b"\x06Ann"));
    assert_eq!(world.read(&world.written(&message)), message);
}

#[test]
fn a_zlib_body_that_is_too_large_cut_short_or_followed_by_more_is_refused() {
    let (world, whole) = (glue_world(avro(&["ssn"])), glue(true, b"\x0csecret"));
    let whole = whole.bytes();
    for (message, reason) in [
        (glue(true, &vec![0; (32 << 20) + 1]), "more than 32 MiB"),
        (Message::of(&whole[..whole.len() - 1]), "not the zlib"),
        (Message::of([whole, b"secret"].concat()), "after its zlib"),
    ] {
        let refusal = world.produce(&message).0.unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_damaged_glue_record_is_protected_refused_or_counted() {
    let (world, mut random) = (glue_world(avro(&["ssn"])), fastrand::Rng::with_seed(3));
    for round in 0..1000 {
        let whole = glue(round % 2 == 0, b"\x0csecret");
        let message = Message::of(damaged(&mut random, whole.bytes()));
        if let Ok(written) = world.produce(&message).0 {
            let is_kept =
                written == message && message.bytes().windows(6).any(|it| it == b"secret");
            assert!(
                !is_kept || !world.unread(&message).is_empty(),
                "{message:?}"
            );
        }
    }
}

#[test]
fn top_level_bytes_have_a_length_except_under_confluents_framing() {
    let glue = [&[3, 0], &GLUE_ID[..]].concat();
    for (framing, id, prefix, lengths) in [
        (
            Framing::Confluent,
            SchemaId::Id(1),
            &b"\0\0\0\0\x01"[..],
            [&b""[..], b""],
        ),
        (
            Framing::Apicurio3,
            SchemaId::ApicurioContent(1),
            b"\0\0\0\0\x01",
            [b"\x1e", b"\x0e"],
        ),
        (
            Framing::Glue,
            SchemaId::Glue(GLUE_ID),
            &glue,
            [b"\x1e", b"\x0e"],
        ),
    ] {
        let mut world = World::new(json!([{"type": "pattern-match", "regex": "ann@.*", "action": "mask", "mask": {"string": "[email]"}}]))
            .with_source(id, source(SchemaFormat::Avro, r#""bytes""#));
        world.framing = framing;
        let written = world.written(&Message::of(
            [prefix, lengths[0], b"ann@example.com"].concat(),
        ));
        assert_eq!(
            written.bytes(),
            [prefix, lengths[1], b"[email]"].concat(),
            "{framing}"
        );
    }
}

#[test]
fn apicurios_prefix_is_read_in_either_width_as_the_kind_that_the_framing_says() {
    let (short, long) = (&b"\0\0\0\0\x07"[..], &b"\0\0\0\0\0\0\0\0\x07"[..]);
    for (framing, id) in [
        (Framing::Apicurio3, SchemaId::ApicurioContent(7)),
        (Framing::ApicurioContentId, SchemaId::ApicurioContent(7)),
        (Framing::ApicurioGlobalId, SchemaId::ApicurioGlobal(7)),
    ] {
        let world = world("mask", framing, id, avro(&["ssn"]));
        for prefix in [short, long] {
            let written = world.written(&Message::of([prefix, b"\x0csecret"].concat()));
            assert_eq!(written.bytes(), [prefix, b"\0"].concat(), "{framing}");
        }
    }
}

#[test]
fn apicurios_headers_name_a_dynamic_message_and_an_artifact_alone_is_refused() {
    let id = SchemaId::ApicurioGlobal(7);
    let world = world(
        "mask",
        Framing::Apicurio2,
        id,
        source(SchemaFormat::Protobuf, PROTO),
    );
    let person = Message::of(b"\x12\x06secret")
        .with_header("apicurio.value.globalId", &7_u64.to_be_bytes())
        .with_header(
            "apicurio.value.msgType",
            b"com.google.protobuf.DynamicMessage",
        )
        .with_header("apicurio.protobuf.type", b"Person");
    assert_eq!(world.written(&person).bytes(), b"\x12\0");

    let by_name = Message::of(b"\x12\x06secret").with_header("apicurio.value.artifactId", b"a");
    assert!(world.produce(&by_name).0.unwrap_err().contains("no ID"));
}

#[test]
fn a_number_that_names_two_schemas_is_read_under_the_one_that_stands_out_or_refused() {
    let of_two = |content: (&[&str], bool), global: (&[&str], bool)| {
        let candidates =
            [(content, true), (global, false)].map(|((fields, is_of_topic), is_default_kind)| {
                SchemaCandidate {
                    is_default_kind,
                    is_of_topic,
                    source: avro(fields),
                }
            });
        let source = SchemaSource::of_candidates(&candidates);
        world(
            "mask",
            Framing::Apicurio3,
            SchemaId::ApicurioContent(7),
            source,
        )
    };
    let message = Message::of(b"\0\0\0\0\x07\x0csecret");
    let (ssn, line, longer): (&[&str], &[&str], &[&str]) = (&["ssn"], &["line"], &["a", "b"]);
    for (content, global) in [
        ((ssn, false), (longer, false)),
        ((longer, false), (ssn, false)),
        ((longer, true), (ssn, false)),
        ((ssn, true), (line, false)),
        ((line, false), (ssn, true)),
    ] {
        let written = of_two(content, global).written(&message);
        assert_eq!(written.bytes(), b"\0\0\0\0\x07\0", "{content:?} {global:?}");
    }
    let in_header =
        Message::of(b"\x0csecret").with_header("apicurio.value.contentId", &7_u64.to_be_bytes());
    for are_of_topic in [false, true] {
        let world = of_two((ssn, are_of_topic), (line, are_of_topic));
        assert!(
            world
                .produce(&message)
                .0
                .unwrap_err()
                .contains("apicurioGlobalId")
        );
        assert_eq!(world.written(&in_header).bytes(), b"\0");
    }
}

#[test]
fn top_level_bytes_that_were_encrypted_with_their_length_open() {
    let (prefix, bytes) = (b"\0\0\0\0\x01", source(SchemaFormat::Avro, r#""bytes""#));
    let mut world = World::new(json!([{"action": "encrypt"}]))
        .with_source(SchemaId::Id(1), bytes.clone())
        .with_source(SchemaId::ApicurioContent(1), bytes);
    let sent = Message::of([&prefix[..], b"\x0csecret"].concat());
    // Confluent's framing takes the length for part of the value.
    let stored = world.written(&sent);
    assert!(stored.bytes()[prefix.len()..].starts_with(b"tv1\0"));

    world.framing = Framing::Apicurio3;
    assert_eq!(world.fetch(&stored), (Ok(sent), vec![]));
    assert_eq!(world.written(&stored), stored);
}
