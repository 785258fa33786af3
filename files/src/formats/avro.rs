//! Avro container files. The header, and so the schema, the codec and all metadata, stay as they are.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Codec, Schema as Avro};
use integer_encoding::{VarInt, VarIntReader};
use topicveil_engine::{Schema, SchemaFormat, SchemaSource};

use crate::Input;
use crate::chunk::{ByteSink, Chunk, Entry, Output, Records, Results, Source, State};
use crate::error::Problem;
use crate::input::MAX_RECORD_BYTES;

const MAGIC: &[u8; 4] = b"Obj\x01";
const MAX_BLOCK_RECORDS: u64 = 10_000_000;

struct Container {
    text: String,
    schema: Arc<Schema>,
    codec: Codec,
    marker: [u8; 16],
}

struct Block {
    container: Arc<Container>,
    numbers: std::ops::Range<u64>,
    bytes: Vec<u8>,
}

fn damaged() -> Problem {
    Problem::new(format!(
        "it is not an Avro container file, or is cut short, or has a block of over {} MiB",
        MAX_RECORD_BYTES >> 20
    ))
}

fn read_long(reader: &mut impl Read) -> Option<i64> {
    reader.read_varint().ok()
}

fn push_long(value: i64, out: &mut Vec<u8>) {
    out.extend(value.encode_var_vec());
}

fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    push_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn read_sized(reader: &mut impl Read) -> Option<Vec<u8>> {
    let length = u64::try_from(read_long(reader)?)
        .ok()
        .filter(|&it| it <= MAX_RECORD_BYTES as u64)?;
    let mut bytes = Vec::new();
    (reader.take(length).read_to_end(&mut bytes).ok()? as u64 == length).then_some(bytes)
}

fn read_array<const N: usize>(reader: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).ok().map(|()| bytes)
}

/// Also copies the metadata to `head`.
fn read_metadata(reader: &mut impl Read, head: &mut Vec<u8>) -> Option<HashMap<Vec<u8>, Vec<u8>>> {
    let mut metadata = HashMap::new();
    loop {
        let count = read_long(reader)?;
        push_long(count.checked_abs()?, head);
        match count {
            0 => return Some(metadata),
            ..0 => drop(read_long(reader)?),
            _ => {}
        }
        for _ in 0..count.abs() {
            let (name, value) = (
                read_sized(reader)?,
                read_sized(reader).filter(|_| head.len() < MAX_RECORD_BYTES)?,
            );
            [&name, &value]
                .into_iter()
                .for_each(|bytes| push_bytes(bytes, head));
            metadata.insert(name, value);
        }
    }
}

pub(super) fn open(Input { mut reader, .. }: Input) -> Result<Source, Problem> {
    let mut head = read_array::<4>(&mut reader)
        .filter(|it| it == MAGIC)
        .ok_or_else(damaged)?
        .to_vec();
    let metadata = read_metadata(&mut reader, &mut head).ok_or_else(damaged)?;
    let marker = read_array(&mut reader).ok_or_else(damaged)?;
    head.extend(marker);
    let entry = |name: &str| {
        metadata
            .get(name.as_bytes())
            .map(|it| String::from_utf8_lossy(it))
    };
    let codec = entry("avro.codec").map_or(Ok(Codec::Null), |name| name.parse());
    let codec = codec.map_err(|_| {
        Problem::new("its codec is not supported: use null, deflate, snappy or zstandard")
    })?;
    let text = entry("avro.schema").ok_or_else(damaged)?.into_owned();
    let schema = Arc::new(Schema::compile(&SchemaSource {
        format: SchemaFormat::Avro,
        text: text.clone(),
        references: Vec::new(),
        tags: Default::default(),
    }));

    let (container, mut number) = (
        Arc::new(Container {
            text,
            schema,
            codec,
            marker,
        }),
        1,
    );
    let next = move || {
        if reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let count = read_long(&mut reader)
            .and_then(|it| u64::try_from(it).ok())
            .filter(|&it| it <= MAX_BLOCK_RECORDS)
            .ok_or_else(damaged)?;
        let bytes = read_sized(&mut reader)
            .filter(|_| read_array(&mut reader) == Some(marker))
            .ok_or_else(damaged)?;
        number += count;
        Ok(Some(Block {
            container: container.clone(),
            numbers: number - count..number,
            bytes,
        }))
    };
    Ok(Source::new(
        next,
        ByteSink {
            head,
            ..ByteSink::default()
        },
    ))
}

impl Chunk for Block {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let (mut entries, mut plain) = (Vec::new(), std::mem::take(&mut self.bytes));
        self.container
            .codec
            .decompress(&mut plain)
            .map_err(|_| Problem::at(self.numbers.start, "its block does not decompress"))?;
        let mut end = 0;
        for number in self.numbers.clone() {
            let length = self
                .container
                .schema
                .measure(&plain[end..])
                .map_err(|cause| Problem::at(number, cause))?;
            end += length;
            entries.push(Entry {
                number,
                range: end - length..end,
                state: State::Value,
            });
        }
        if end == plain.len() {
            Ok(Records::with_schema(&self.container.schema, plain, entries))
        } else {
            Err(damaged())
        }
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let datums: Vec<_> = results.kept().map(|record| record.bytes).collect();
        let (mut body, mut out) = (datums.concat(), Vec::new());
        if !datums.is_empty() {
            self.container
                .codec
                .compress(&mut body)
                .map_err(Problem::new)?;
            push_long(datums.len() as i64, &mut out);
            push_bytes(&body, &mut out);
            out.extend(self.container.marker);
        }
        Ok(Output::Bytes(out))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        let schema = Avro::parse_str(&self.container.text).map_err(Problem::new)?;
        let resolved = ResolvedSchema::try_from(&schema).map_err(Problem::new)?;
        let reader = GenericDatumReader::builder(&schema)
            .build()
            .map_err(Problem::new)?;
        let mut out = String::new();
        for record in results.kept() {
            let json = reader
                .read_value(&mut &*record.bytes)
                .and_then(|mut value| {
                    spell_out(&mut value, &schema, resolved.get_names());
                    serde_json::Value::try_from(value)
                });
            // The library's own text would quote the value.
            out += &format!(
                "{}\n",
                json.map_err(|_| Problem::at(
                    record.entry.number,
                    "the record cannot be written as JSON"
                ))?
            );
        }
        Ok(Output::Bytes(out.into()))
    }
}

/// Makes text of the numbers that JSON has no form for.
fn spell_out(value: &mut Value, schema: &Avro, names: &NamesRef) {
    match (&mut *value, schema) {
        (_, Avro::Ref { name }) => names
            .get(name)
            .into_iter()
            .for_each(|it| spell_out(value, it, names)),
        (Value::Union(branch, inner), Avro::Union(union)) => union
            .variants()
            .get(*branch as usize)
            .into_iter()
            .for_each(|it| spell_out(inner, it, names)),
        (Value::Array(items), Avro::Array(array)) => items
            .iter_mut()
            .for_each(|it| spell_out(it, &array.items, names)),
        (Value::Map(entries), Avro::Map(map)) => entries
            .values_mut()
            .for_each(|it| spell_out(it, &map.types, names)),
        (Value::Record(fields), Avro::Record(record)) => fields
            .iter_mut()
            .zip(&record.fields)
            .for_each(|((_, it), field)| spell_out(it, &field.schema, names)),
        (Value::Decimal(digits), Avro::Decimal(decimal)) => {
            *value = BigDecimal::new(digits.clone().into(), decimal.scale as i64)
                .to_string()
                .into()
        }
        (Value::Double(number), _) if !number.is_finite() => *value = number.to_string().into(),
        (Value::Float(number), _) if !number.is_finite() => *value = number.to_string().into(),
        _ => {}
    }
}
