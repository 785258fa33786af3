//! Record batches. A rewritten batch keeps every field of its header that need not change.

use std::ops::Range;

use super::WireError;
use super::compression::{Codec, CompressionError};

pub const HEADER_SIZE: usize = 61;
const LENGTH: usize = 8;
/// What the length does not count: the base offset and itself.
const PREFIX_SIZE: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;

const CODEC_BITS: u8 = 0x07;
const TRANSACTIONAL_BIT: u8 = 0x10;
const CONTROL_BIT: u8 = 0x20;

/// A commit marker: its length, attributes and two deltas; a key of version 0 and type 1; a value of
/// version 0 and coordinator epoch 0; and no headers.
const MARKER_RECORD: [u8; 17] = [32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is malformed: {0}")]
    Malformed(#[from] WireError),
    #[error("the batch fails its CRC check")]
    Crc,
    #[error("the batch has a message format older than Kafka 0.11: upgrade the client")]
    OldFormat,
    #[error("the batch does not decompress")]
    Compression,
    #[error(
        "the batch holds more than {} MiB, as sent, decompressed or rewritten: raise the proxy's \
         --max-batch-size, or the pod's annotation topicveil.dev/max-batch-size",
        .0 >> 20
    )]
    TooLarge(usize),
    #[error(
        "the batch names more than {0} schemas and keys, too many to look up: its producer must send smaller batches"
    )]
    TooManyLookups(usize),
}

impl BatchError {
    /// Whether the batch may be sound, and is past a limit of the proxy's.
    pub fn is_too_large(self) -> bool {
        matches!(self, Self::TooLarge(_) | Self::TooManyLookups(_))
    }

    fn of_codec(error: CompressionError, limit: usize) -> Self {
        match error {
            CompressionError::TooLarge => Self::TooLarge(limit),
            CompressionError::Corrupt => Self::Compression,
        }
    }
}

/// The size of the batch that begins here, in any format.
pub fn declared_size(records: &[u8]) -> Option<usize> {
    let length = u32::from_be_bytes(*records.get(LENGTH..)?.first_chunk()?);
    PREFIX_SIZE.checked_add(length as usize)
}

/// The header of the batch that begins here, as a batch with no body. Its count and CRC stay.
pub fn header_alone(records: &[u8]) -> Vec<u8> {
    let mut header = records[..records.len().min(HEADER_SIZE)].to_vec();
    if let Some(length) = header.get_mut(LENGTH..PREFIX_SIZE) {
        length.copy_from_slice(&((HEADER_SIZE - PREFIX_SIZE) as u32).to_be_bytes());
    }
    header
}

/// Splits off the first batch, of any format. `None` if only a part of it is there.
pub fn split_first(records: &[u8]) -> Option<(&[u8], &[u8])> {
    records.split_at_checked(declared_size(records)?)
}

/// Where an idempotent producer's batch stands in its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: i64,
    pub epoch: i16,
    pub first: i32,
}

impl Sequence {
    /// The number that follows `records` records. Numbers wrap at 2^31.
    pub fn after(self, records: usize) -> i32 {
        self.first.wrapping_add(records as i32) & i32::MAX
    }
}

/// How many sequence numbers `later` is ahead by. Negative if it is behind.
pub fn distance(earlier: i32, later: i32) -> i32 {
    later.wrapping_sub(earlier) << 1 >> 1
}

/// Records behind room for a header, so that an uncompressed batch is made of them with no copy.
#[derive(Default)]
pub struct Draft(Vec<u8>);

impl Draft {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Where to append records. If there are none yet, it makes room for `expected` bytes of them.
    #[inline]
    pub fn end(&mut self, expected: usize) -> &mut Vec<u8> {
        if self.0.is_empty() {
            self.0.reserve(HEADER_SIZE + expected);
            self.0.resize(HEADER_SIZE, 0);
        }
        &mut self.0
    }

    pub fn records(&self) -> &[u8] {
        self.0.get(HEADER_SIZE..).unwrap_or_default()
    }

    /// That of a batch of these records, without compression.
    pub fn plain_size(&self) -> usize {
        self.0.len().max(HEADER_SIZE)
    }

    pub fn take_records(&mut self) -> Vec<u8> {
        self.end(0).drain(..HEADER_SIZE);
        std::mem::take(&mut self.0)
    }
}

#[cfg(test)]
impl From<Vec<u8>> for Draft {
    fn from(records: Vec<u8>) -> Self {
        Self([vec![0; HEADER_SIZE], records].concat())
    }
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    header: &'a [u8; HEADER_SIZE],
    body: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the header of exactly one batch.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        if matches!(bytes.get(MAGIC), Some(0 | 1)) {
            return Err(BatchError::OldFormat);
        }
        let (header, body) = bytes.split_first_chunk().ok_or(WireError::Truncated)?;
        match split_first(bytes) {
            Some((_, [])) if header[MAGIC] == 2 => Ok(Self { header, body }),
            Some((_, [_, ..])) => Err(WireError::Trailing.into()),
            _ => Err(WireError::Length.into()),
        }
    }

    fn field<const N: usize>(&self, position: usize) -> [u8; N] {
        std::array::from_fn(|index| self.header[position + index])
    }

    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }

    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(0))
    }

    pub fn count(&self) -> i32 {
        i32::from_be_bytes(self.field(COUNT))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    /// The same whenever the batch is sent or fetched again.
    pub fn fingerprint(&self) -> u64 {
        u64::from(u32::from_be_bytes(self.field(CRC))) << 32 | self.size() as u64
    }

    pub fn is_control(&self) -> bool {
        self.header[ATTRIBUTES + 1] & CONTROL_BIT != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.header[ATTRIBUTES + 1] & TRANSACTIONAL_BIT != 0
    }

    pub fn sequence(&self) -> Option<Sequence> {
        let producer = i64::from_be_bytes(self.field(PRODUCER_ID));
        (producer >= 0).then(|| Sequence {
            producer,
            epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH)),
            first: i32::from_be_bytes(self.field(BASE_SEQUENCE)),
        })
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let bits = self.header[ATTRIBUTES + 1] & CODEC_BITS;
        Codec::identify(bits, self.body).ok_or(BatchError::Compression)
    }

    /// Checks the CRC and returns the records, decompressed into `buffer` if they have to be.
    pub fn records<'b>(&self, buffer: &'b mut Vec<u8>, limit: usize) -> Result<&'b [u8], BatchError>
    where
        'a: 'b,
    {
        if checksum(self.header, self.body) != self.field(CRC) {
            return Err(BatchError::Crc);
        }
        let records = self.codec()?.decompress(self.body, buffer, limit);
        records.map_err(|error| BatchError::of_codec(error, limit))
    }

    /// The same span of offsets, holding `count` other records.
    pub fn rebuild(&self, records: &[u8], count: i32, codec: Codec) -> Result<Vec<u8>, BatchError> {
        encode(*self.header, records, count, codec)
    }

    /// [`Self::rebuild`] with no codec, in the draft's own memory.
    pub fn rebuild_in_place(&self, draft: &mut Draft, count: i32) -> Vec<u8> {
        let batch = std::mem::take(draft.end(0));
        with_header(*self.header, batch, count, Codec::None)
    }

    /// Where it lies in memory, which tells it from the other batches of its message.
    pub fn address(&self) -> usize {
        self.header.as_ptr().addr()
    }

    /// A batch of its own for the records at these indexes, which are given numbered from 0.
    pub fn piece(
        &self,
        records: &[u8],
        indexes: Range<usize>,
        codec: Codec,
    ) -> Result<Vec<u8>, BatchError> {
        let (mut header, count) = (*self.header, indexes.len() as i32);
        header[LAST_OFFSET_DELTA..][..4].copy_from_slice(&(count - 1).to_be_bytes());
        if let Some(sequence) = self.sequence() {
            let first = sequence.after(indexes.start);
            header[BASE_SEQUENCE..][..4].copy_from_slice(&first.to_be_bytes());
        }
        encode(header, records, count, codec)
    }

    /// For a batch with no record at its last offset: the batch without that offset, and then a
    /// control batch there. It is of no producer, so it ends no transaction.
    pub fn ending_in_marker(&self) -> Result<Vec<u8>, BatchError> {
        let (last, mut batches) = (self.last_offset_delta(), Vec::new());
        if last > 0 {
            let mut header = *self.header;
            header[LAST_OFFSET_DELTA..][..4].copy_from_slice(&(last - 1).to_be_bytes());
            let crc = checksum(&header, self.body);
            header[CRC..][..4].copy_from_slice(&crc);
            batches = [&header, self.body].concat();
        }
        let (mut header, offset) = (*self.header, self.base_offset().saturating_add(last.into()));
        header[..LENGTH].copy_from_slice(&offset.to_be_bytes());
        header[ATTRIBUTES..BASE_TIMESTAMP].copy_from_slice(&[0, CONTROL_BIT, 0, 0, 0, 0]);
        header.copy_within(MAX_TIMESTAMP..PRODUCER_ID, BASE_TIMESTAMP);
        header[PRODUCER_ID..COUNT].fill(0xff);
        batches.extend(encode(header, &MARKER_RECORD, 1, Codec::None)?);
        Ok(batches)
    }
}

fn checksum(header: &[u8], body: &[u8]) -> [u8; 4] {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    digest.update(&header[ATTRIBUTES..]);
    digest.update(body);
    (digest.finalize() as u32).to_be_bytes()
}

fn encode(
    header: [u8; HEADER_SIZE],
    records: &[u8],
    count: i32,
    codec: Codec,
) -> Result<Vec<u8>, BatchError> {
    // The log cleaner, too, leaves an empty batch uncompressed.
    let codec = if count == 0 { Codec::None } else { codec };
    let mut batch = Vec::with_capacity(HEADER_SIZE + records.len());
    batch.resize(HEADER_SIZE, 0);
    let compressed = codec.compress(records, &mut batch);
    compressed.map_err(|_| BatchError::Compression)?;
    Ok(with_header(header, batch, count, codec))
}

/// Fills the room at the start of `batch`, which the body follows.
fn with_header(
    mut header: [u8; HEADER_SIZE],
    mut batch: Vec<u8>,
    count: i32,
    codec: Codec,
) -> Vec<u8> {
    header[ATTRIBUTES + 1] = header[ATTRIBUTES + 1] & !CODEC_BITS | codec.bits();
    header[COUNT..].copy_from_slice(&count.to_be_bytes());
    let length = (batch.len() - PREFIX_SIZE) as u32;
    header[LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = checksum(&header, &batch[HEADER_SIZE..]);
    header[CRC..][..4].copy_from_slice(&crc);
    batch[..HEADER_SIZE].copy_from_slice(&header);
    batch.shrink_to_fit();
    batch
}

/// The whole batches among these bytes.
pub fn each(mut batches: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let first;
        (first, batches) = split_first(batches)?;
        Some(first)
    })
}

/// The records in these batches, by their headers alone.
pub fn count_records(batches: &[u8]) -> u64 {
    let batches = each(batches)
        .flat_map(Batch::parse)
        .filter(|batch| !batch.is_control());
    batches.map(|batch| batch.count().max(0) as u64).sum()
}
