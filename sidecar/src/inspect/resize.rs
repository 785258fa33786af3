//! Keeps a produced batch under its topic's limit, though ciphertext has made it longer.

use super::BatchOutcome;
use crate::cluster::SizeLimit;
use crate::metrics::METRICS;
use crate::wire::batch::{Batch, BatchError, HEADER_SIZE};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

const SAMPLE_SIZE: usize = 64 << 10;
const MAX_PIECES: usize = 1000;

#[derive(Clone, Copy, Default)]
pub struct Fit(pub SizeLimit);

impl Fit {
    /// Tries the client's codec, then gzip, which every consumer reads, then several batches.
    pub(super) fn encode(self, batch: Batch, records: &[u8]) -> Result<BatchOutcome, BatchError> {
        let Self(SizeLimit { bytes, is_known }) = self;
        let codec = batch.codec()?;
        let mut whole = batch.rebuild(records, batch.count(), codec)?;
        // A client that sends more than the guess has reason to think that the broker takes it.
        let limit = if is_known {
            bytes
        } else {
            bytes.max(batch.size())
        };
        if whole.len() <= limit || batch.size() > limit {
            return Ok(BatchOutcome::Rewritten(vec![whole]));
        }

        // A broker recognises a retry by the sequence numbers of its last five batches, and pieces
        // would use those up. Without sequence numbers, a retry may duplicate records anyway.
        let may_split = batch.sequence().is_none() && batch.count() > 1;
        let size = whole.len();
        if codec != Codec::Gzip && (!may_split || gzip_estimate(records)? <= limit) {
            let compressed = batch.rebuild(records, batch.count(), Codec::Gzip)?;
            if compressed.len() < size {
                whole = compressed;
            }
            if whole.len() <= limit {
                METRICS.resized("compressed");
                return Ok(BatchOutcome::Rewritten(vec![whole]));
            }
        }
        let mut splitter = Splitter {
            batch,
            codec,
            limit,
            pieces: Vec::new(),
        };
        if may_split && splitter.divide(records, size)? {
            METRICS.resized("split");
            return Ok(BatchOutcome::Rewritten(splitter.pieces));
        }
        Ok(if is_known {
            BatchOutcome::OverLimit(whole.len())
        } else {
            BatchOutcome::Rewritten(vec![whole])
        })
    }
}

/// A little low, so that gzip is tried whenever it might be enough.
fn gzip_estimate(records: &[u8]) -> Result<usize, BatchError> {
    let sample = &records[..records.len().min(SAMPLE_SIZE)];
    let mut compressed = Vec::new();
    Codec::Gzip.compress(sample, &mut compressed)?;
    Ok(HEADER_SIZE + scale(records.len(), compressed.len(), sample.len()))
}

/// Nine tenths of `size` times a ratio.
fn scale(size: usize, numerator: usize, denominator: usize) -> usize {
    (size as f64 * 0.9 * numerator as f64 / denominator as f64) as usize
}

struct Splitter<'a> {
    batch: Batch<'a>,
    codec: Codec,
    limit: usize,
    pieces: Vec<Vec<u8>>,
}

impl Splitter<'_> {
    /// Divides records that came to `size` as one batch. False if they cannot be made to fit.
    fn divide(&mut self, mut records: &[u8], size: usize) -> Result<bool, BatchError> {
        let share = scale(records.len(), self.limit, size);
        let mut renumbered = Vec::new();
        while !records.is_empty() {
            let (run, mut count) = (records, 0);
            renumbered.clear();
            while !records.is_empty() {
                let mut after = records;
                let mut record = Record::next(&mut after)?;
                if count > 0 && run.len() - after.len() > share {
                    break;
                }
                record.offset_delta = count;
                record.write(&mut renumbered);
                (records, count) = (after, count + 1);
            }
            let mut piece = self.batch.piece(&renumbered, count, self.codec)?;
            if piece.len() > self.limit && count == 1 {
                piece = self.batch.piece(&renumbered, count, Codec::Gzip)?;
            }
            if piece.len() <= self.limit && self.pieces.len() < MAX_PIECES {
                self.pieces.push(piece);
            } else if count == 1
                || piece.len() <= self.limit
                || !self.divide(&run[..run.len() - records.len()], piece.len())?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
