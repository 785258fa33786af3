use fastrand::Rng;
use prost_reflect::prost::Message as _;
use prost_reflect::{DynamicMessage, MapKey, MessageDescriptor, Value as Proto};
use serde_json::{Value, json};
use topicveil_engine::SchemaFormat;

use crate::world::{Message, World, damaged, framed, random_text};

const SCHEMA: &str = r#"syntax = "proto3"; package shop;
message Node {
  string secret = 1;
  repeated sint64 numbers = 2;
  repeated Node children = 3;
  map<string, Node> named = 4;
  oneof choice { double ratio = 5; fixed32 code = 6; }
  string text = 900;
}"#;

fn descriptor() -> MessageDescriptor {
    let file = protox::file::File::from_source("node.proto", SCHEMA).unwrap();
    let mut pool = prost_reflect::DescriptorPool::new();
    pool.add_file_descriptor_proto(file.file_descriptor_proto().clone())
        .unwrap();
    pool.get_message_by_name("shop.Node").unwrap()
}

/// The same seed gives the same node, but for what `secret` makes of each secret.
fn node(
    kind: &MessageDescriptor,
    random: &mut Rng,
    depth: usize,
    secret: fn(String) -> String,
) -> DynamicMessage {
    let mut message = DynamicMessage::new(kind.clone());
    let child = |random: &mut Rng| Proto::Message(node(kind, random, depth - 1, secret));
    let fields = [
        ("secret", Proto::String(secret(random_text(random)))),
        (
            "numbers",
            Proto::List(
                (0..random.usize(..4))
                    .map(|_| Proto::I64(random.i64(..)))
                    .collect(),
            ),
        ),
        (
            "children",
            Proto::List((0..random.usize(..=depth)).map(|_| child(random)).collect()),
        ),
        (
            "named",
            Proto::Map(
                (0..depth.min(1))
                    .map(|_| (MapKey::String("k".into()), child(random)))
                    .collect(),
            ),
        ),
        if random.bool() {
            ("ratio", Proto::F64(random.f64()))
        } else {
            ("code", Proto::U32(random.u32(..)))
        },
        ("text", Proto::String(random_text(random))),
    ];
    for (name, value) in fields {
        message.set_field_by_name(name, value);
    }
    message
}

fn world(rule: Value) -> World {
    World::new(json!([rule])).with_schema(SchemaFormat::Protobuf, SCHEMA)
}

fn first_message(body: &[u8]) -> Message {
    framed(&[&[0], body].concat())
}

fn samples() -> impl Iterator<Item = (u64, Message)> {
    let kind = descriptor();
    (0..200).map(move |seed| {
        (
            seed,
            first_message(&node(&kind, &mut Rng::with_seed(seed), 3, |it| it).encode_to_vec()),
        )
    })
}

#[test]
fn masking_agrees_with_prost_reflect() {
    let world = world(
        json!({"record": "shop.Node", "field": "secret", "action": "mask", "mask": {"string": "x"}}),
    );
    let kind = descriptor();
    for (seed, message) in samples() {
        let masked = DynamicMessage::decode(kind.clone(), &world.written(&message).bytes()[6..]);
        assert_eq!(
            masked.unwrap().encode_to_vec(),
            node(&kind, &mut Rng::with_seed(seed), 3, |_| "x".into()).encode_to_vec()
        );
    }
}

#[test]
fn every_value_is_encrypted_and_comes_back_as_the_same_bytes() {
    let world = world(json!({"action": "encrypt", "encrypt": {"inHeader": true}}));
    let kind = descriptor();
    for (_, message) in samples() {
        let written = world.written(&message);
        let stored = DynamicMessage::decode(kind.clone(), &written.bytes()[6..]).unwrap();
        assert!(
            stored
                .get_field_by_name("text")
                .unwrap()
                .as_str()
                .unwrap()
                .starts_with("tv1:")
        );
        assert_eq!(world.read(&written), message);
    }
}

#[test]
fn a_damaged_message_is_blocked_or_left_with_no_plaintext() {
    let world = world(json!({"field": "**.secret", "action": "encrypt"}));
    let mut random = Rng::with_seed(4);
    for (_, message) in samples().flat_map(|sample| vec![sample; 10]) {
        match world
            .produce(&first_message(&damaged(&mut random, &message.bytes()[6..])))
            .0
        {
            Ok(written) => assert_eq!(world.observe(&written), []),
            Err(reason) => assert!(reason.contains("unreadable"), "{reason}"),
        }
    }
}

#[test]
fn a_field_sent_twice_is_masked_twice_and_an_unknown_one_is_kept() {
    let world = world(json!({"field": "secret", "action": "mask"}));
    assert_eq!(
        world.written(&first_message(b"\x0a\x01a\x7a\x02hi\x0a\x01b")),
        first_message(b"\x0a\0\x7a\x02hi\x0a\0")
    );
}

#[test]
fn a_repeated_number_is_found_packed_or_not() {
    let world = world(
        json!({"field": "numbers", "type": "pattern-match", "regex": "21", "action": "block"}),
    );
    for body in [&b"\x12\x02\x02\x2a"[..], b"\x10\x02\x10\x2a"] {
        assert!(
            world
                .produce(&first_message(body))
                .0
                .unwrap_err()
                .contains("field numbers")
        );
    }
}

#[test]
fn a_proto2_group_is_entered() {
    let schema = "message M { optional group Card = 1 { required string number = 2; } }";
    let world = World::new(json!([{"field": "card.number", "action": "mask"}]))
        .with_schema(SchemaFormat::Protobuf, schema);
    assert_eq!(
        world.written(&first_message(b"\x0b\x12\x0241\x0c")),
        first_message(b"\x0b\x12\0\x0c")
    );
}

#[test]
fn two_elements_of_a_message_sent_twice_never_share_a_header() {
    let schema =
        r#"syntax = "proto3"; message M { P p = 1; } message P { repeated int32 ns = 1; }"#;
    let rule = json!({"field": "p.ns", "action": "encrypt", "encrypt": {"inHeader": true}});
    let world = World::new(json!([rule])).with_schema(SchemaFormat::Protobuf, schema);
    let once = framed(b"\0\x0a\x06\x0a\x02\x01\x02\x08\x03");
    assert_eq!(world.read(&world.written(&once)), once);
    let twice = framed(b"\0\x0a\x04\x0a\x02\x01\x02\x0a\x02\x08\x03");
    assert!(world.produce(&twice).0.unwrap_err().contains("in parts"));
}
