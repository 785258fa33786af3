//! Decode, change and encode, with each format's usual library.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message;
use regex::Regex;

use crate::orders::{AVRO_PREFIX, Codecs, Format, PERSONAL_FIELDS, PROTOBUF_PREFIX};

/// One for each of the personal fields.
pub const PATTERNS: [&str; 3] = [
    "^M.*$",
    r"^[^@]+@example\.com$",
    "^4[0-9]{12}(?:[0-9]{3})?$",
];

/// Takes a record, and returns a number that depends on all the work.
pub type Work<'a> = Box<dyn FnMut(&[u8]) -> Result<usize> + 'a>;

fn avro_text<'a>(record: &'a mut Avro, name: &str) -> Result<&'a mut String> {
    if let Avro::Record(fields) = record
        && let Some((_, Avro::Union(_, value))) = fields.iter_mut().find(|it| it.0 == name)
        && let Avro::String(text) = &mut **value
    {
        return Ok(text);
    }
    bail!("no {name}")
}

/// Reporting changes nothing, so this one does not encode.
pub fn matching(codecs: &Codecs) -> Result<Work<'_>> {
    let reader = GenericDatumReader::builder(&codecs.avro).build()?;
    let patterns: Vec<_> = PATTERNS
        .into_iter()
        .map(Regex::new)
        .collect::<Result<_, _>>()?;
    Ok(Box::new(move |record| {
        let mut order = reader.read_value(&mut &record[AVRO_PREFIX.len()..])?;
        let rules = PERSONAL_FIELDS.iter().zip(&patterns);
        rules
            .map(|(name, pattern)| Ok(usize::from(pattern.is_match(avro_text(&mut order, name)?))))
            .sum()
    }))
}

pub fn encrypting(codecs: &Codecs, format: Format) -> Result<Work<'_>> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[7; 32])?);
    let mut counter = 0_u128;
    let mut encrypt = move |text: &mut String| {
        counter += 1;
        let (nonce, mut bytes) = (
            &counter.to_le_bytes()[..12],
            std::mem::take(text).into_bytes(),
        );
        key.seal_in_place_append_tag(
            Nonce::try_assume_unique_for_key(nonce)?,
            Aad::empty(),
            &mut bytes,
        )?;
        bytes.extend_from_slice(nonce);
        *text = base64_simd::URL_SAFE_NO_PAD.encode_to_string(bytes);
        anyhow::Ok(())
    };
    Ok(match format {
        Format::Avro => {
            let reader = GenericDatumReader::builder(&codecs.avro).build()?;
            let writer = GenericDatumWriter::builder(&codecs.avro).build()?;
            Box::new(move |record| {
                let mut order = reader.read_value(&mut &record[AVRO_PREFIX.len()..])?;
                for name in PERSONAL_FIELDS {
                    encrypt(avro_text(&mut order, name)?)?;
                }
                Ok(writer.write_value_to_vec(order)?.len())
            })
        }
        Format::Json => Box::new(move |record| {
            let mut order: serde_json::Value = serde_json::from_slice(record)?;
            for name in PERSONAL_FIELDS {
                let serde_json::Value::String(text) = &mut order[name] else {
                    bail!("no {name}")
                };
                encrypt(text)?;
            }
            Ok(serde_json::to_vec(&order)?.len())
        }),
        Format::Protobuf => Box::new(move |record| {
            let mut order =
                DynamicMessage::decode(codecs.protobuf.clone(), &record[PROTOBUF_PREFIX.len()..])?;
            for name in PERSONAL_FIELDS {
                encrypt(
                    order
                        .get_field_by_name_mut(name)
                        .and_then(|it| it.as_string_mut())
                        .context(name)?,
                )?;
            }
            Ok(order.encode_to_vec().len())
        }),
    })
}

fn lz4(bytes: &[u8]) -> Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::with_capacity(bytes.len()));
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// The codec's own work: it opens the batch that came, and compresses the one that leaves.
pub fn recompressing<'a>(codec: &str, arriving: &[u8]) -> Result<Work<'a>> {
    let mut plain = Vec::with_capacity(arriving.len());
    if codec == "lz4" {
        let packed = lz4(arriving)?;
        return Ok(Box::new(move |leaving| {
            plain.clear();
            Ok(FrameDecoder::new(&packed[..]).read_to_end(&mut plain)? + lz4(leaving)?.len())
        }));
    }
    let packed = zstd::bulk::compress(arriving, 3)?;
    let (mut reader, mut writer) = (
        zstd::bulk::Decompressor::new()?,
        zstd::bulk::Compressor::new(1)?,
    );
    Ok(Box::new(move |leaving| {
        Ok(reader.decompress_to_buffer(&packed, &mut plain)? + writer.compress(leaving)?.len())
    }))
}
