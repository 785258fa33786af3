//! Each registry's prefixes and headers, Glue's zlib, and Kafka Streams' keys and state.
//!
//! Two bytes choose the framing and the rules. Then come the value, the key, and two headers, each
//! a byte for its name and then its value.
#![no_main]

use std::io::Write;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::json;
use topicveil_engine::{SchemaCandidate, SchemaFormat, SchemaId, SchemaSource, TopicRules};
use topicveil_fuzz::checks::{rules, run, sections};
use topicveil_fuzz::world::{Message, World, rule_set};
use topicveil_rules::Framing;

const FRAMINGS: [Framing; 6] = [
    Framing::Confluent,
    Framing::Glue,
    Framing::Apicurio2,
    Framing::Apicurio3,
    Framing::ApicurioContentId,
    Framing::ApicurioGlobalId,
];
const HEADERS: [&str; 12] = [
    "__value_schema_id",
    "__key_schema_id",
    "apicurio.value.globalId",
    "apicurio.value.contentId",
    "apicurio.value.artifactId",
    "apicurio.value.msgType",
    "apicurio.value.encoding",
    "apicurio.protobuf.type",
    "apicurio.key.globalId",
    "apicurio.key.contentId",
    "apicurio.key.msgType",
    "other",
];
const AVRO: &str =
    r#"{"type": "record", "name": "R", "fields": [{"name": "a", "type": "string"}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; package p; import "google/protobuf/any.proto";
    message R { string a = 1; message Inner { bytes b = 1; } google.protobuf.Any c = 2; }
    message S { repeated int32 n = 1; }"#;
const GLUE_PREFIX_BYTES: usize = 18;

/// For each framing, one for each set of rules and then one for the state of Kafka Streams.
static WORLDS: LazyLock<[[World; 5]; 6]> = LazyLock::new(|| {
    FRAMINGS.map(|framing| {
        [0, 1, 2, 3, 4].map(|choice| {
            let mut world = with_schemas(world(choice));
            world.framing = framing;
            world
        })
    })
});

fn world(choice: u8) -> World {
    let mut rules = rules(choice);
    let on_keys =
        json!({"in": "key", "field": "a", "action": "encrypt", "encrypt": {"key": "joins"}});
    rules.as_array_mut().expect("a list").push(on_keys);
    let mut spec = json!({"topics": ["topic"], "rules": rules});
    if choice == 3 {
        (spec["onUnreadable"], spec["quarantineKey"]) = ("quarantine".into(), "other".into());
    }
    let mut world = World::of_sets(&[rule_set("r", spec)]);
    if choice == 4 {
        world.rules = TopicRules::of_streams_state("app", &["default".into(), "joins".into()]);
    }
    world
}

/// Schemas 1 to 5, under every kind of ID.
fn with_schemas(mut world: World) -> World {
    let source = |format, text: &str| SchemaSource {
        format,
        text: text.into(),
        references: Vec::new(),
        tags: Default::default(),
    };
    let avro = source(SchemaFormat::Avro, AVRO);
    let protobuf = source(SchemaFormat::Protobuf, PROTOBUF);
    let either = [(&avro, true), (&protobuf, false)].map(|(source, is_first)| SchemaCandidate {
        is_default_kind: is_first,
        is_of_topic: !is_first,
        source: source.clone(),
    });
    let json = source(SchemaFormat::Json, "{}");
    let bytes = source(SchemaFormat::Avro, r#""bytes""#);
    let sources = [
        avro,
        protobuf,
        json,
        bytes,
        SchemaSource::of_candidates(&either),
    ];
    for (number, source) in (1_u8..).zip(sources) {
        let uuid = u128::from(number).to_be_bytes();
        for id in [
            SchemaId::Id(number.into()),
            SchemaId::Guid(uuid),
            SchemaId::Glue(uuid),
            SchemaId::ApicurioGlobal(number.into()),
            SchemaId::ApicurioContent(number.into()),
        ] {
            world = world.with_source(id, source.clone());
        }
    }
    world
}

/// A fuzzer cannot guess zlib's checksum, so Glue's compression byte 6 asks for a valid stream.
fn compressed_if_asked(bytes: &[u8]) -> Vec<u8> {
    let Some((prefix @ [3, 6, ..], body)) = bytes.split_at_checked(GLUE_PREFIX_BYTES) else {
        return bytes.into();
    };
    let mut encoder = ZlibEncoder::new([&[3, 5], &prefix[2..]].concat(), Compression::fast());
    encoder.write_all(body).expect("it writes to memory");
    encoder.finish().expect("it writes to memory")
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [framing, choice, rest @ ..] = input else {
        return;
    };
    let [value, key, headers @ ..] = sections::<4>(rest);
    let mut message = Message::of(compressed_if_asked(value));
    message.key = (!key.is_empty()).then(|| compressed_if_asked(key));
    for (name, value) in headers.into_iter().filter_map(<[u8]>::split_first) {
        message = message.with_header(HEADERS[usize::from(*name) % HEADERS.len()], value);
    }
    let world = &WORLDS[usize::from(*framing) % FRAMINGS.len()][usize::from(choice % 5)];
    if !world.rules.is_streams_state() {
        return run(world, &message);
    }
    // State that cannot be opened is waited for, which is no fault.
    let _ = world.try_fetch(&message);
    assert_eq!(world.read(&world.written(&message)), message);
});
