//! Records with all that a log keeps of them: any timestamp, and headers of any name, in order.

use integer_encoding::VarInt;
use topicveil_engine::OwnedHeader;

use crate::wire::WireError;
use crate::wire::batch::{self, Batch, BatchError, HEADER_SIZE};
use crate::wire::compression::Codec;
use crate::wire::record::{Record, encode_headers};

/// Of one batch, decompressed.
pub const MAX_BATCH_SIZE: usize = 256 << 20;

const ATTRIBUTES_LOW: usize = 22;
const LOG_APPEND_TIME_BIT: u8 = 0x08;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredRecord {
    pub offset: i64,
    /// As a consumer sees it. -1 is none.
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<OwnedHeader>,
}

impl StoredRecord {
    /// No less than it takes in a batch, before compression.
    pub fn size(&self) -> usize {
        let length = |part: &Option<Vec<u8>>| 5 + part.as_ref().map_or(0, Vec::len);
        let header = |it: &OwnedHeader| 5 + it.name.len() + length(&it.value);
        26 + length(&self.key)
            + length(&self.value)
            + self.headers.iter().map(header).sum::<usize>()
    }
}

pub struct StoredBatch<'a> {
    bytes: &'a [u8],
    batch: Batch<'a>,
}

/// The whole batches of a fetched partition.
pub fn batches(bytes: &[u8]) -> impl Iterator<Item = Result<StoredBatch<'_>, BatchError>> {
    batch::each(bytes).map(|bytes| Batch::parse(bytes).map(|batch| StoredBatch { bytes, batch }))
}

impl StoredBatch<'_> {
    /// Compaction may have removed the records at some of them.
    pub fn offsets(&self) -> std::ops::Range<i64> {
        let (first, last) = (self.batch.base_offset(), self.batch.last_offset_delta());
        first..first.saturating_add(i64::from(last) + 1)
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn producer(&self) -> Option<i64> {
        self.batch.sequence().map(|it| it.producer)
    }

    pub fn is_control(&self) -> bool {
        self.batch.is_control()
    }

    pub fn is_transactional(&self) -> bool {
        self.batch.is_transactional()
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        self.batch.codec()
    }

    pub fn records(&self) -> Result<Vec<StoredRecord>, BatchError> {
        let mut buffer = Vec::new();
        let mut rest = self.batch.records(&mut buffer, MAX_BATCH_SIZE)?;
        let mut records = Vec::new();
        while !rest.is_empty() {
            let record = Record::next(&mut rest)?;
            let mut headers = Vec::new();
            record.each_header(|name, value| {
                let (name, value) = (name.into(), value.map(Into::into));
                headers.push(OwnedHeader { name, value });
            })?;
            records.push(StoredRecord {
                offset: (self.batch.base_offset()).saturating_add(record.offset_delta.into()),
                timestamp: self.timestamp(record.encoded).ok_or(WireError::Truncated)?,
                key: record.key.map(Into::into),
                value: record.value.map(Into::into),
                headers,
            });
        }
        match i32::try_from(records.len()) == Ok(self.batch.count()) {
            true => Ok(records),
            false => Err(WireError::Length.into()),
        }
    }

    fn timestamp(&self, record: &[u8]) -> Option<i64> {
        let field = |at: usize| Some(i64::from_be_bytes(*self.bytes.get(at..)?.first_chunk()?));
        if self.bytes[ATTRIBUTES_LOW] & LOG_APPEND_TIME_BIT != 0 {
            return field(MAX_TIMESTAMP);
        }
        let (_, length_size) = i32::decode_var(record)?;
        let (delta, _) = i64::decode_var(record.get(length_size + 1..)?)?;
        Some(field(BASE_TIMESTAMP)?.wrapping_add(delta))
    }
}

/// A batch to produce, in which the records' own offsets play no part. `sequence` is a producer's ID
/// and the first record's number, in epoch 0.
pub fn encode_batch(
    records: &[StoredRecord],
    codec: Codec,
    sequence: Option<(i64, i32)>,
) -> Result<Vec<u8>, BatchError> {
    let count = i32::try_from(records.len()).map_err(|_| WireError::TooMany)?;
    let base_time = records.first().map_or(-1, |it| it.timestamp);
    let max_time = records.iter().map(|it| it.timestamp).max().unwrap_or(-1);
    let (producer, epoch, first) = sequence.map_or((-1, -1_i16, -1), |(id, first)| (id, 0, first));
    let header = [
        &0_i64.to_be_bytes()[..],
        &(HEADER_SIZE as i32 - 12).to_be_bytes(),
        &(-1_i32).to_be_bytes(),
        // The format's version, the CRC and the attributes.
        &[2, 0, 0, 0, 0, 0, 0],
        &(count - 1).to_be_bytes(),
        &base_time.to_be_bytes(),
        &max_time.to_be_bytes(),
        &producer.to_be_bytes(),
        &epoch.to_be_bytes(),
        &first.to_be_bytes(),
        &count.to_be_bytes(),
    ]
    .concat();

    let (mut encoded, mut body, mut headers) = (Vec::new(), Vec::new(), Vec::new());
    for (index, record) in (0_i64..).zip(records) {
        body.clear();
        body.push(0);
        put(&mut body, record.timestamp.wrapping_sub(base_time));
        put(&mut body, index);
        for part in [&record.key, &record.value] {
            put(&mut body, part.as_ref().map_or(-1, |it| it.len() as i64));
            body.extend_from_slice(part.as_deref().unwrap_or_default());
        }
        let pairs = record.headers.iter();
        encode_headers(
            pairs.map(|it| (&*it.name, it.value.as_deref())),
            &mut headers,
        );
        put(&mut encoded, (body.len() + headers.len()) as i64);
        encoded.extend_from_slice(&body);
        encoded.extend_from_slice(&headers);
    }
    Batch::parse(&header)?.rebuild(&encoded, count, codec)
}

fn put(out: &mut Vec<u8>, number: i64) {
    let mut bytes = [0; 10];
    let size = number.encode_var(&mut bytes);
    out.extend_from_slice(&bytes[..size]);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(random: &mut fastrand::Rng) -> Option<Vec<u8>> {
        let length = random.usize(..4) * random.usize(..90);
        (random.u8(..4) > 0).then(|| (0..length).map(|_| random.u8(..)).collect())
    }

    fn record(offset: i64, random: &mut fastrand::Rng) -> StoredRecord {
        StoredRecord {
            offset,
            timestamp: [-1, 0, random.i64(0..)][random.usize(..3)],
            key: part(random),
            value: part(random),
            headers: (0..random.u8(..4))
                .map(|_| OwnedHeader {
                    name: part(random).unwrap_or_default(),
                    value: part(random),
                })
                .collect(),
        }
    }

    #[test]
    fn records_come_back_as_they_were_and_no_damage_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let codecs = [Codec::None, Codec::Gzip, Codec::Lz4, Codec::Zstd];
        for codec in codecs.into_iter().cycle().take(200) {
            let count = random.i64(1..20);
            let records: Vec<_> = (0..count).map(|it| record(it, &mut random)).collect();
            let mut bytes = encode_batch(&records, codec, Some((7, 3))).unwrap();
            let batch = batches(&bytes).next().unwrap().unwrap();
            assert_eq!((batch.offsets(), batch.producer()), (0..count, Some(7)));
            assert_eq!(batch.records().unwrap(), records);
            let most = HEADER_SIZE + records.iter().map(StoredRecord::size).sum::<usize>();
            assert!(codec != Codec::None || bytes.len() <= most);

            let damaged = random.usize(BASE_TIMESTAMP..bytes.len());
            bytes[damaged] ^= random.u8(1..);
            assert!(batches(&bytes).all(|it| it.unwrap().records().is_err()));
        }
    }
}
