//! The header and the blocks of an Avro container file.

use std::io::{BufRead, Read};
use std::ops::Range;

use apache_avro::Codec;
use integer_encoding::{VarInt, VarIntReader};

use crate::error::Problem;
use crate::input::MAX_RECORD_BYTES;

const MAGIC: &[u8; 4] = b"Obj\x01";
const SCHEMA_KEY: &[u8] = b"avro.schema";
const MAX_BLOCK_RECORDS: u64 = 10_000_000;

pub(super) struct Header {
    metadata: Vec<(Vec<u8>, Vec<u8>)>,
    pub schema: String,
    codec: Codec,
    marker: [u8; 16],
}

/// As it is stored.
#[derive(Clone)]
pub(super) struct Block {
    /// Those of its records, from 1.
    pub numbers: Range<u64>,
    pub bytes: Vec<u8>,
}

pub(super) fn damaged() -> Problem {
    Problem::new(format!(
        "it is not an Avro container file, or is cut short, or has a block of over {} MiB",
        MAX_RECORD_BYTES >> 20
    ))
}

pub(super) fn read_long(reader: &mut impl Read) -> Option<i64> {
    reader.read_varint().ok()
}

pub(super) fn push_long(value: i64, out: &mut Vec<u8>) {
    out.extend(value.encode_var_vec());
}

pub(super) fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    push_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

pub(super) fn read_sized(reader: &mut impl Read) -> Option<Vec<u8>> {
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

fn read_metadata(reader: &mut impl Read) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let (mut metadata, mut size) = (Vec::new(), 0);
    loop {
        let count = read_long(reader)?;
        match count {
            0 => return Some(metadata),
            ..0 => drop(read_long(reader)?),
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            let (name, value) = (
                read_sized(reader)?,
                read_sized(reader).filter(|_| size < MAX_RECORD_BYTES)?,
            );
            size += size_of::<[Vec<u8>; 2]>() + name.len() + value.len();
            metadata.push((name, value));
        }
    }
}

impl Header {
    pub fn read(reader: &mut impl Read) -> Result<Self, Problem> {
        read_array(reader)
            .filter(|it| it == MAGIC)
            .ok_or_else(damaged)?;
        let metadata = read_metadata(reader).ok_or_else(damaged)?;
        let marker = read_array(reader).ok_or_else(damaged)?;
        let entry = |name: &[u8]| {
            metadata
                .iter()
                .rfind(|it| it.0 == name)
                .map(|it| String::from_utf8_lossy(&it.1))
        };
        let codec = entry(b"avro.codec").map_or(Ok(Codec::Null), |name| name.parse());
        let codec = codec.map_err(|_| {
            Problem::new("its codec is not supported: use null, deflate, snappy or zstandard")
        })?;
        let schema = entry(SCHEMA_KEY).ok_or_else(damaged)?.into_owned();
        Ok(Self {
            metadata,
            schema,
            codec,
            marker,
        })
    }

    pub fn with_schema(&self, schema: &str) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        push_long(self.metadata.len() as i64, &mut out);
        for (name, value) in &self.metadata {
            push_bytes(name, &mut out);
            push_bytes(
                if name == SCHEMA_KEY {
                    schema.as_bytes()
                } else {
                    value
                },
                &mut out,
            );
        }
        push_long(0, &mut out);
        out.extend(self.marker);
        out
    }

    /// None at the end of the file.
    pub fn read_block(
        &self,
        reader: &mut impl BufRead,
        first_number: u64,
    ) -> Result<Option<Block>, Problem> {
        if reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let count = read_long(reader).and_then(|it| u64::try_from(it).ok());
        let count = count
            .filter(|&it| it <= MAX_BLOCK_RECORDS)
            .ok_or_else(damaged)?;
        let bytes = read_sized(reader).filter(|_| read_array(reader) == Some(self.marker));
        Ok(Some(Block {
            numbers: first_number..first_number + count,
            bytes: bytes.ok_or_else(damaged)?,
        }))
    }

    pub fn decompress(&self, Block { numbers, mut bytes }: Block) -> Result<Vec<u8>, Problem> {
        let problem = |_| Problem::at(numbers.start, "its block does not decompress");
        self.codec
            .decompress(&mut bytes)
            .map_err(problem)
            .map(|()| bytes)
    }

    /// Nothing, if there is no datum.
    pub fn write_block(&self, count: usize, mut datums: Vec<u8>) -> Result<Vec<u8>, Problem> {
        let mut out = Vec::new();
        if count > 0 {
            self.codec.compress(&mut datums).map_err(Problem::new)?;
            push_long(count as i64, &mut out);
            push_bytes(&datums, &mut out);
            out.extend(self.marker);
        }
        Ok(out)
    }
}
