//! Varied orders, in three formats.

use anyhow::{Context, Result};
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use integer_encoding::VarInt;
use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, Value as Proto};
use serde_json::{Value, json};

pub const AVRO: &str = include_str!("../order.avsc");
pub const PROTOBUF: &str = include_str!("../order.proto");
/// Confluent's prefixes for schemas 1 and 2.
pub const AVRO_PREFIX: &[u8] = &[0, 0, 0, 0, 1];
pub const PROTOBUF_PREFIX: &[u8] = &[0, 0, 0, 0, 2, 0];
pub const PERSONAL_FIELDS: [&str; 3] = ["name", "email", "card"];

/// Enough that no batch holds a record twice, which would flatter the codecs.
const CORPUS_BYTES: usize = 2 << 20;
const NAMES: &str = "Maria Jon Wei Amara Mehmet Olga Priya Lucas Smith Okafor Tanaka Rossi Novak";
const WORDS: &str = "steel blue cotton lamp garden large travel wooden cable kitchen set of two \
    organic wireless leave at the door please call before delivery gift small spare winter north";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Avro,
    Json,
    Protobuf,
}

pub struct Codecs {
    pub avro: apache_avro::Schema,
    pub protobuf: MessageDescriptor,
}

impl Codecs {
    pub fn new() -> Result<Self> {
        let file = protox::file::File::from_source("order.proto", PROTOBUF)?;
        let mut pool = DescriptorPool::new();
        pool.add_file_descriptor_proto(file.file_descriptor_proto().clone())?;
        Ok(Self {
            avro: apache_avro::Schema::parse_str(AVRO)?,
            protobuf: pool.get_message_by_name("shop.Order").context("no Order")?,
        })
    }

    /// Records whose mean length is nearest to `size`.
    pub fn orders(&self, format: Format, size: usize) -> Result<Vec<Vec<u8>>> {
        let mut random = Rng::with_seed(1);
        let mut length = |items| anyhow::Ok(self.encode(format, order(&mut random, items))?.len());
        let (bare, item) = (length(0)?, length(500)? / 500);
        let items = (size.saturating_sub(bare) + item / 2) / item;
        let varied = |_| {
            let items = random.usize(items - items / 2..=items + items / 2);
            self.encode(format, order(&mut random, items))
        };
        (0..CORPUS_BYTES / size).map(varied).collect()
    }

    fn encode(&self, format: Format, order: Value) -> Result<Vec<u8>> {
        Ok(match format {
            Format::Json => serde_json::to_vec(&order)?,
            Format::Avro => {
                let value = apache_avro::types::Value::try_from(order)?.resolve(&self.avro)?;
                let writer = GenericDatumWriter::builder(&self.avro).build()?;
                [AVRO_PREFIX, &writer.write_value_to_vec(value)?].concat()
            }
            Format::Protobuf => [
                PROTOBUF_PREFIX,
                &message(&self.protobuf, &order).encode_to_vec(),
            ]
            .concat(),
        })
    }
}

/// An Avro order under another ID, which is its first field.
pub fn with_id(order: &[u8], id: usize) -> Vec<u8> {
    let body = &order[AVRO_PREFIX.len()..];
    let length = 1 + body.iter().take_while(|&&it| it >= 0x80).count();
    [AVRO_PREFIX, &(id as i64).encode_var_vec(), &body[length..]].concat()
}

fn pick(random: &mut Rng, from: &str, count: usize) -> String {
    let all: Vec<_> = from.split(' ').collect();
    let picked: Vec<_> = (0..count).map(|_| all[random.usize(..all.len())]).collect();
    picked.join(" ")
}

fn order(random: &mut Rng, items: usize) -> Value {
    let item = |_| {
        let words = random.usize(2..7);
        json!({
            "sku": format!("SKU-{:08X}", random.u32(..)),
            "title": pick(random, WORDS, words),
            "quantity": random.u32(1..20),
            "price": f64::from(random.u32(100..50_000)) / 100.0,
        })
    };
    let items: Vec<_> = (0..items).map(item).collect();
    json!({
        "id": random.u64(..1 << 40),
        "created": 1_700_000_000_000 + random.u64(..1 << 34),
        "name": pick(random, NAMES, 2),
        "email": format!("{}{}@example.com", pick(random, NAMES, 1), random.u16(..)),
        "address": {"street": format!("{} {} Road", random.u8(1..), pick(random, WORDS, 1)), "city": pick(random, WORDS, 1)},
        "items": items,
        "card": format!("4{:015}", random.u64(..10_u64.pow(15))),
        "note": pick(random, WORDS, 3),
    })
}

fn message(kind: &MessageDescriptor, object: &Value) -> DynamicMessage {
    let mut message = DynamicMessage::new(kind.clone());
    for field in kind.fields() {
        message.set_field(&field, proto(&field.kind(), &object[field.name()]));
    }
    message
}

fn proto(kind: &Kind, value: &Value) -> Proto {
    match (kind, value) {
        (_, Value::Array(all)) => Proto::List(all.iter().map(|it| proto(kind, it)).collect()),
        (Kind::Message(kind), _) => Proto::Message(message(kind, value)),
        (Kind::Double, _) => Proto::F64(value.as_f64().unwrap_or_default()),
        (_, Value::String(text)) => Proto::String(text.clone()),
        _ => Proto::I64(value.as_i64().unwrap_or_default()),
    }
}
