//! The records of a produced batch, from which smaller batches are cut as they are needed.

use std::cmp::Reverse;
use std::ops::Range;

use crate::cluster::SizeLimit;
use crate::wire::batch::{Batch, BatchError, HEADER_SIZE, Sequence};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

pub struct Pieces {
    header: Vec<u8>,
    sequence: Option<Sequence>,
    /// The client's.
    pub codec: Codec,
    records: Vec<u8>,
    /// Where each record begins, and then where the last ends.
    starts: Vec<u32>,
    /// The codec in which all the records fit in one batch.
    pub whole: Option<Codec>,
    /// Whether that batch is the first to send.
    pub begins_whole: bool,
    /// A checksum of the first record, as the client sent it.
    pub digest: u32,
    /// The size of the last piece that was tried, for each plain byte.
    ratio: f64,
}

pub struct Piece {
    pub indexes: Range<usize>,
    pub bytes: Vec<u8>,
}

impl Pieces {
    /// `size` is that of all the records as one batch.
    pub(super) fn new(batch: Batch, mut records: Vec<u8>, size: usize) -> Result<Self, BatchError> {
        records.shrink_to_fit();
        let (mut rest, mut starts) = (&records[..], vec![0]);
        while !rest.is_empty() {
            Record::next(&mut rest)?;
            starts.push((records.len() - rest.len()) as u32);
        }
        Ok(Self {
            header: batch.rebuild(&[], 0, Codec::None)?,
            sequence: batch.sequence(),
            codec: batch.codec()?,
            ratio: size as f64 / (HEADER_SIZE + records.len()) as f64,
            records,
            starts,
            whole: None,
            begins_whole: false,
            digest: 0,
        })
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn memory(&self) -> usize {
        self.records.len() + size_of_val(&self.starts[..])
    }

    pub fn plain_size(&self, indexes: &Range<usize>) -> usize {
        HEADER_SIZE + (self.starts[indexes.end] - self.starts[indexes.start]) as usize
    }

    pub fn encode(&self, indexes: Range<usize>, codec: Codec) -> Result<Piece, BatchError> {
        self.encode_with(indexes, codec, |_| {})
    }

    /// A batch with the sequence numbers of the whole, and nothing in its records.
    pub fn placeholders(&self) -> Result<Piece, BatchError> {
        self.encode_with(0..self.count(), self.codec, |record| {
            // A compacted topic wants a key before it looks at sequence numbers.
            record.key = record.key.and(Some(&[]));
            (record.value, record.headers) = (Some(&[][..]), &[0][..]);
        })
    }

    fn encode_with(
        &self,
        indexes: Range<usize>,
        codec: Codec,
        change: fn(&mut Record),
    ) -> Result<Piece, BatchError> {
        let mut rest = &self.records[self.starts[indexes.start] as usize..];
        let mut renumbered = Vec::with_capacity(self.plain_size(&indexes));
        for offset_delta in 0..indexes.len() as i32 {
            let mut record = Record::next(&mut rest)?;
            record.offset_delta = offset_delta;
            change(&mut record);
            record.write(&mut renumbered);
        }
        let bytes = Batch::parse(&self.header)?.piece(&renumbered, indexes.clone(), codec)?;
        Ok(Piece { indexes, bytes })
    }

    /// One record, in gzip if it is otherwise too long. It may not fit even so.
    pub fn single(&self, index: usize, limit: SizeLimit) -> Result<Piece, BatchError> {
        let piece = self.encode(index..index + 1, self.codec)?;
        if piece.bytes.len() <= limit.bytes || self.codec == Codec::Gzip {
            return Ok(piece);
        }
        let compressed = self.encode(index..index + 1, Codec::Gzip)?;
        Ok(std::cmp::min_by_key(piece, compressed, |it| it.bytes.len()))
    }

    /// The piece that begins with this record.
    pub fn cut(&mut self, from: usize, limit: SizeLimit) -> Result<Piece, BatchError> {
        // An idempotent batch's last record goes alone. Whatever the cuts before it, a retry can then
        // send that record to learn whether the whole batch is stored.
        let mut most = self.count() - usize::from(self.sequence.is_some());
        loop {
            let end = self.end(from, most, limit);
            if end <= from + 1 {
                return self.single(from, limit);
            }
            let piece = self.encode(from..end, self.codec)?;
            let (size, plain_size) = (piece.bytes.len(), self.plain_size(&piece.indexes));
            self.ratio = size as f64 / plain_size as f64;
            if limit.most_size(size, plain_size, self.codec) <= limit.bytes {
                return Ok(piece);
            }
            most = from + (end - from) * 3 / 4;
        }
    }

    /// Where a piece is likely to fit if it ends, at `most` or before.
    fn end(&self, from: usize, most: usize, limit: SizeLimit) -> usize {
        let room = match self.codec {
            Codec::None => limit.bytes,
            codec if limit.keeps(codec) => (limit.bytes as f64 * 0.9 / self.ratio) as usize,
            _ => limit.bytes,
        };
        let last_byte = self.starts[from] as usize + room.saturating_sub(HEADER_SIZE);
        let fitting = self.starts.partition_point(|it| *it as usize <= last_byte) - 1;
        let end = fitting.min(most);
        if end + 1 >= self.count() || self.sequence.is_none() {
            return end;
        }
        let later_half = from + (end.saturating_sub(from)).div_ceil(2)..=end;
        later_half
            .max_by_key(|it| self.roundness(*it))
            .unwrap_or(end)
    }

    /// The places where an earlier attempt may have cut, the likeliest first. Cuts fall on round
    /// sequence numbers, so a few guesses find one even if the rules or the batch's bounds have changed.
    pub fn likely_cuts(&self, after: usize, most: usize) -> Vec<usize> {
        let mut cuts: Vec<_> = (after + 1..self.count() - 1).collect();
        cuts.sort_by_key(|it| Reverse(self.roundness(*it)));
        cuts.truncate(most);
        cuts
    }

    fn roundness(&self, index: usize) -> u32 {
        self.sequence
            .map_or(0, |it| it.after(index).trailing_zeros())
    }
}
