use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};
use topicveil_rules::Framing;

use crate::world::{Message, World, damaged, framed, random_text};

/// Every type, in a record that holds itself.
fn everything() -> Value {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let types = [
        ("nothing", json!("null")),
        ("flag", json!("boolean")),
        ("int", json!("int")),
        ("secret", json!(["null", "string", "bytes"])),
        ("long", json!("long")),
        ("float", json!("float")),
        ("double", json!("double")),
        ("bytes", json!("bytes")),
        (
            "suit",
            json!({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}),
        ),
        ("hash", json!({"type": "fixed", "name": "Hash", "size": 3})),
        ("day", logical("int", "date")),
        ("time", logical("long", "timestamp-millis")),
        ("uuid", logical("string", "uuid")),
        (
            "price",
            json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}),
        ),
        ("children", json!({"type": "array", "items": "Node"})),
        ("named", json!({"type": "map", "values": ["null", "Node"]})),
        ("text", json!("string")),
    ];
    let fields = types.map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": "Node", "fields": fields})
}

fn random_node(random: &mut Rng, depth: usize) -> Avro {
    let union = |branch, value| Avro::Union(branch, Box::new(value));
    let count = |random: &mut Rng| 0..random.usize(..=depth);
    let values = [
        Avro::Null,
        Avro::Boolean(random.bool()),
        Avro::Int(random.i32(..)),
        match random.u8(..4) {
            0 => union(0, Avro::Null),
            1 => union(2, Avro::Bytes(vec![0xff, random.u8(..)])),
            _ => union(1, Avro::String(random_text(random))),
        },
        Avro::Long(random.i64(..)),
        Avro::Float(random.f32()),
        Avro::Double(random.f64()),
        Avro::Bytes(random_text(random).into()),
        Avro::Enum(1, "B".into()),
        Avro::Fixed(3, vec![random.u8(..); 3]),
        Avro::Date(random.i32(..)),
        Avro::TimestampMillis(random.i64(..)),
        Avro::Uuid(apache_avro::Uuid::from_u128(random.u128(..))),
        Avro::Decimal(apache_avro::Decimal::new([1, random.u8(..)]).unwrap()),
        Avro::Array(
            count(random)
                .map(|_| random_node(random, depth - 1))
                .collect(),
        ),
        Avro::Map(
            count(random)
                .map(|at| (format!("k{at}"), union(1, random_node(random, depth - 1))))
                .collect(),
        ),
        Avro::String(random_text(random)),
    ];
    let schema = everything();
    let names = schema["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| field["name"].as_str().unwrap().into());
    Avro::Record(names.zip(values).collect())
}

fn each_secret(value: &mut Avro, change: &mut dyn FnMut(&mut Avro)) {
    match value {
        Avro::Union(_, inner) => each_secret(inner, change),
        Avro::Array(items) => items.iter_mut().for_each(|item| each_secret(item, change)),
        Avro::Map(entries) => entries
            .values_mut()
            .for_each(|item| each_secret(item, change)),
        Avro::Record(fields) => fields.iter_mut().for_each(|(name, field)| match field {
            Avro::Union(1.., inner) if name == "secret" => change(inner),
            _ => each_secret(field, change),
        }),
        _ => {}
    }
}

fn decode(schema: &Schema, message: &Message) -> Avro {
    let mut body = &message.bytes()[5..];
    let value = GenericDatumReader::builder(schema)
        .build()
        .unwrap()
        .read_value(&mut body);
    assert!(body.is_empty());
    value.unwrap()
}

fn check(rule: Value, judge: impl Fn(&World, &Schema, Avro, Message)) {
    let world = World::new(json!([rule])).with_schema(SchemaFormat::Avro, everything());
    let (schema, mut random) = (Schema::parse(everything()).unwrap(), Rng::with_seed(3));
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    for _ in 0..150 {
        let value = random_node(&mut random, 2);
        let message = framed(&writer.write_value_to_vec(value.clone()).unwrap());
        judge(&world, &schema, value, message);
    }
}

#[test]
fn masking_agrees_with_masking_a_decoded_record() {
    let rule =
        json!({"record": "Node", "field": "secret", "action": "mask", "mask": {"string": "x"}});
    check(rule, |world, schema, mut expected, message| {
        each_secret(&mut expected, &mut |secret| match secret {
            Avro::Bytes(bytes) => *bytes = "x".into(),
            _ => *secret = "x".into(),
        });
        assert_eq!(decode(schema, &world.written(&message)), expected);
    });
}

#[test]
fn an_encrypted_record_decodes_under_its_schema_and_decrypts_to_the_same_bytes() {
    check(
        json!({"field": "**.secret", "action": "encrypt"}),
        |world, schema, mut original, message| {
            let written = world.written(&message);
            assert_eq!(world.read(&written), message);

            let mut stored = decode(schema, &written);
            each_secret(
                &mut stored,
                &mut |secret| match std::mem::replace(secret, Avro::Null) {
                    Avro::Bytes(bytes) => assert!(bytes.starts_with(b"tv1\0")),
                    other => {
                        assert!(matches!(other, Avro::String(text) if text.starts_with("tv1:")))
                    }
                },
            );
            each_secret(&mut original, &mut |secret| *secret = Avro::Null);
            assert_eq!(stored, original);
        },
    );
}

#[test]
fn every_type_can_be_masked_or_carried_in_a_header() {
    check(
        json!({"action": "mask"}),
        |world, schema, original, message| {
            assert_ne!(decode(schema, &world.written(&message)), original);
            assert_eq!(world.observe(&world.written(&message)), []);
        },
    );
    check(
        json!({"action": "encrypt", "encrypt": {"inHeader": true}}),
        |world, schema, _, message| {
            let written = world.written(&message);
            let Avro::Record(fields) = decode(schema, &written) else {
                unreachable!()
            };
            assert_eq!(
                (&fields[2].1, &fields[10].1),
                (&Avro::Int(0), &Avro::Date(0))
            );
            assert_eq!(world.read(&written), message);
        },
    );
}

#[test]
fn a_type_that_cannot_hold_an_envelope_blocks_with_the_cure() {
    check(
        json!({"field": "day", "action": "encrypt"}),
        |world, _, _, message| {
            assert!(world.produce(&message).0.unwrap_err().contains("inHeader"));
        },
    );
}

#[test]
fn a_damaged_record_is_blocked_or_still_decrypts_to_what_was_sent() {
    check(
        json!({"field": "**.secret", "action": "encrypt"}),
        |world, _, _, message| {
            let mut random = Rng::with_seed(message.bytes().len() as u64);
            for _ in 0..20 {
                let broken = framed(&damaged(&mut random, &message.bytes()[5..]));
                match world.produce(&broken).0 {
                    Ok(written) => assert!(world.observe(&written).is_empty()),
                    Err(reason) => assert!(reason.contains("unreadable"), "{reason}"),
                }
            }
        },
    );
}

#[test]
fn a_block_with_a_negative_count_is_read_and_its_size_corrected() {
    let schema = json!({"type": "array", "items": "string"});
    let world = World::new(json!([{"action": "mask", "mask": {"string": "x"}}]))
        .with_schema(SchemaFormat::Avro, &schema);
    assert_eq!(
        world.written(&framed(b"\x03\x10\x06abc\x06def\0")),
        framed(b"\x03\x08\x02x\x02x\0")
    );
}

#[test]
fn a_referenced_record_is_found_under_every_framing() {
    let record = |name: &str, kind: &str| {
        json!({"type": "record", "name": name, "fields": [{"name": "f", "type": kind}]}).to_string()
    };
    let source = SchemaSource {
        format: SchemaFormat::Avro,
        text: record("a.Outer", "b.Inner"),
        references: vec![SchemaReference {
            name: "b.Inner".into(),
            text: record("b.Inner", "string"),
        }],
        tags: Default::default(),
    };
    let guid = [[1].as_slice(), &[9; 16]].concat();
    let in_header = |name, id: &[u8]| Message::of("").with_header(name, id);
    for (framing, id, frame) in [
        (Framing::Confluent, SchemaId::Id(1), framed(b"")),
        (
            Framing::Confluent,
            SchemaId::Guid([9; 16]),
            in_header("__value_schema_id", &guid),
        ),
        (
            Framing::Apicurio2,
            SchemaId::ApicurioGlobal(7),
            Message::of(b"\0\0\0\0\0\0\0\0\x07"),
        ),
        (
            Framing::Apicurio2,
            SchemaId::ApicurioGlobal(7),
            in_header("apicurio.value.globalId", &7_u64.to_be_bytes()),
        ),
        (
            Framing::Apicurio3,
            SchemaId::ApicurioContent(1),
            framed(b""),
        ),
    ] {
        let rules = json!([{"record": "b.Inner", "field": "f", "action": "mask"}]);
        let mut world = World::new(rules).with_source(id, source.clone());
        world.framing = framing;
        let with = |body: &[u8]| Message {
            value: Some([frame.bytes(), body].concat()),
            ..frame.clone()
        };
        assert_eq!(world.written(&with(b"\x06abc")), with(b"\0"), "{id}");
    }
}
