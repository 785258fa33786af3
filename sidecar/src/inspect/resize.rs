//! Keeps a produced batch under its topic's limit, though ciphertext has made it longer.

use super::BatchOutcome;
use crate::cluster::SizeLimit;
use crate::metrics::METRICS;
use crate::wire::batch::{Batch, BatchError, HEADER_SIZE};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

const SAMPLE_SIZE: usize = 64 << 10;
const MAX_PIECES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    pub limit: SizeLimit,
    pub may_split: bool,
}

impl Resize {
    /// Tries the client's codec, then gzip, which every consumer reads, then several batches.
    pub(super) fn encode(self, batch: Batch, records: &[u8]) -> Result<BatchOutcome, BatchError> {
        let SizeLimit { bytes, is_known } = self.limit;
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

        let may_split = self.may_split && batch.count() > 1;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::samples;

    const LIMIT: usize = 1000;

    fn random(count: usize, size: usize) -> Vec<Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut value = || (0..size).map(|_| random.u8(..)).collect();
        (0..count).map(|_| value()).collect()
    }

    /// Takes a batch with values of `sent_size` that the rules have rewritten to `values`.
    fn resize(
        sent_size: usize,
        values: &[Vec<u8>],
        is_known: bool,
        may_split: bool,
    ) -> Result<Vec<Vec<u8>>, usize> {
        let sent = samples::batch(&random(values.len(), sent_size), None);
        let bytes = LIMIT;
        let limit = SizeLimit { bytes, is_known };
        let outcome = Resize { limit, may_split }
            .encode(Batch::parse(&sent).unwrap(), &samples::records(values));
        match outcome.unwrap() {
            BatchOutcome::Rewritten(pieces) => Ok(pieces),
            BatchOutcome::OverLimit(size) => Err(size),
            _ => panic!("neither rewritten nor over the limit"),
        }
    }

    #[test]
    fn a_batch_that_fits_keeps_its_codec() {
        let values = random(5, 100);
        let whole = samples::batch(&values, None);
        assert_eq!(resize(1, &values, true, true), Ok(vec![whole]));
    }

    #[test]
    fn gzip_is_tried_before_splitting() {
        for may_split in [false, true] {
            let pieces = resize(1, &vec![vec![b'a'; 200]; 10], true, may_split).unwrap();
            assert_eq!(pieces.len(), 1);
            assert!(pieces[0].len() <= LIMIT);
            let codec = Batch::parse(&pieces[0]).unwrap().codec();
            assert!(matches!(codec, Ok(Codec::Gzip)));
        }
    }

    #[test]
    fn pieces_fit_and_hold_every_record_in_order_numbered_from_0() {
        let values = random(20, 200);
        let mut rest = &values[..];
        for piece in resize(1, &values, true, true).unwrap() {
            let held;
            (held, rest) = rest.split_at(Batch::parse(&piece).unwrap().count() as usize);
            assert!(piece.len() <= LIMIT);
            assert_eq!(piece, samples::batch(held, None));
        }
        assert!(rest.is_empty());
    }

    #[test]
    fn what_cannot_fit_is_refused_under_a_known_limit_and_sent_under_a_guess() {
        let cases = [
            (random(20, 200), false),
            (random(1, 2000), true),
            (random(2, 2000), true),
        ];
        for (values, may_split) in cases {
            assert!(resize(1, &values, true, may_split).is_err_and(|size| size > LIMIT));
            assert_eq!(resize(1, &values, false, may_split).unwrap().len(), 1);
        }
    }

    #[test]
    fn a_batch_that_came_over_a_known_limit_is_left_for_the_broker_to_refuse() {
        let values = random(20, 200);
        let whole = samples::batch(&values, None);
        assert_eq!(resize(100, &values, true, true), Ok(vec![whole]));
    }

    #[test]
    fn a_batch_that_came_over_a_guessed_limit_raises_the_guess_to_its_size() {
        let pieces = resize(100, &random(20, 200), false, true).unwrap();
        let largest = pieces.iter().map(Vec::len).max().unwrap();
        let sent = samples::batch(&random(20, 100), None);
        assert!((LIMIT..=sent.len()).contains(&largest));
    }
}
