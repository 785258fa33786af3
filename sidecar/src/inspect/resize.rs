//! Keeps a produced batch under its topic's limit, though ciphertext has made it longer.

use super::{BatchOutcome, Pieces};
use crate::cluster::SizeLimit;
use crate::metrics::METRICS;
use crate::wire::batch::{Batch, BatchError, Draft, HEADER_SIZE};
use crate::wire::compression::Codec;

const SAMPLE_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    pub limit: SizeLimit,
    /// Its request holds too much memory already, so it must leave as soon as it is rewritten.
    pub goes_ahead: bool,
    /// A part of it may be stored already, so it needs [`Pieces`] even if no record changes.
    pub is_in_doubt: bool,
}

impl Resize {
    /// Whether [`Self::encode`] has no more to do for an uncompressed batch than to give it a header.
    pub fn is_quick(self, plain_size: usize) -> bool {
        plain_size <= self.limit.bytes
    }

    /// Tries the client's codec, then gzip, which every consumer reads, then several batches.
    pub fn encode(
        self,
        batch: Batch,
        draft: &mut Draft,
        digest: u32,
    ) -> Result<BatchOutcome, BatchError> {
        let (limit, plain_size) = (self.limit, draft.plain_size());
        let compress = |codec| {
            let compressed = (codec != Codec::None)
                .then(|| batch.rebuild(draft.records(), batch.count(), codec));
            compressed.transpose()
        };
        let whole = |compressed: Option<Vec<u8>>, draft: &mut Draft| {
            let whole = compressed.unwrap_or_else(|| batch.rebuild_in_place(draft, batch.count()));
            Ok(BatchOutcome::Rewritten(whole))
        };
        let mut codec = batch.codec()?;
        let mut compressed = compress(codec)?;
        let size = compressed.as_ref().map_or(plain_size, Vec::len);
        // The broker would have refused it without the proxy, and Java then splits it itself.
        if limit.is_known() && batch.size() > limit.bytes && !self.is_in_doubt {
            return whole(compressed, draft);
        }
        if size > limit.bytes
            && codec != Codec::Gzip
            && limit.keeps(Codec::Gzip)
            && (batch.count() == 1 || gzip_estimate(draft.records())? <= limit.bytes)
        {
            codec = Codec::Gzip;
            compressed = compress(codec)?;
        }
        let whole_size = compressed.as_ref().map_or(plain_size, Vec::len);
        let measured = limit.most_size(whole_size, plain_size, codec);
        // Ciphertext compresses a little differently each time, and a retry must fit as this did.
        let margin = if codec == Codec::None || batch.count() == 1 {
            0
        } else {
            limit.bytes / 100
        };
        let goes_whole = measured + margin <= limit.bytes;
        if goes_whole && size > limit.bytes {
            METRICS.resized("compressed");
        }
        let is_sure = limit.is_sure_of(plain_size) || whole_size <= batch.size();
        if goes_whole && is_sure && !self.goes_ahead && !self.is_in_doubt {
            return whole(compressed, draft);
        }

        drop(compressed);
        let mut pieces = Pieces::new(batch, draft.take_records(), size)?;
        pieces.whole = (measured <= limit.bytes).then_some(codec);
        (pieces.begins_whole, pieces.digest) = (goes_whole, digest);
        if !goes_whole
            && limit.is_known()
            && let Some(size) = too_large_record(&pieces, limit)?
        {
            return Ok(BatchOutcome::OverLimit(size));
        }
        Ok(BatchOutcome::InPieces(Box::new(pieces)))
    }
}

/// Found before any piece is sent, so that nothing is stored of a batch that must fail.
fn too_large_record(pieces: &Pieces, limit: SizeLimit) -> Result<Option<usize>, BatchError> {
    for index in 0..pieces.count() {
        let plain_size = pieces.plain_size(&(index..index + 1));
        if plain_size > limit.bytes {
            let size = limit.least_size(pieces.single(index, limit)?.bytes.len(), plain_size);
            if size > limit.bytes {
                return Ok(Some(size));
            }
        }
    }
    Ok(None)
}

/// A little low, so that gzip is tried whenever it might be enough.
fn gzip_estimate(records: &[u8]) -> Result<usize, BatchError> {
    let sample = &records[..records.len().min(SAMPLE_SIZE)];
    let mut compressed = Vec::new();
    let result = Codec::Gzip.compress(sample, &mut compressed);
    result.map_err(|_| BatchError::Compression)?;
    let ratio = compressed.len() as f64 / sample.len() as f64;
    Ok(HEADER_SIZE + (records.len() as f64 * 0.9 * ratio) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::samples;

    const LIMIT: usize = 10_000;

    fn known(stored_codec: Option<Codec>) -> SizeLimit {
        SizeLimit::known(LIMIT, stored_codec.map(Codec::bits))
    }

    /// Takes a batch with values of `sent_size` that the rules have rewritten to `values`.
    fn resize(sent_size: usize, values: &[Vec<u8>], limit: SizeLimit) -> BatchOutcome {
        let sent = samples::batch(&samples::random(values.len(), sent_size), None);
        let resize = Resize {
            limit,
            goes_ahead: false,
            is_in_doubt: false,
        };
        let records = &mut samples::records(values).into();
        resize
            .encode(Batch::parse(&sent).unwrap(), records, 0)
            .unwrap()
    }

    fn whole(outcome: BatchOutcome) -> Vec<u8> {
        match outcome {
            BatchOutcome::Rewritten(whole) => whole,
            _ => panic!("not whole"),
        }
    }

    fn assert_split_plainly(values: &[Vec<u8>], limit: SizeLimit) {
        let BatchOutcome::InPieces(mut pieces) = resize(1, values, limit) else {
            panic!("not split");
        };
        let mut next = 0;
        while next < values.len() {
            let piece = pieces.cut(next, limit).unwrap();
            assert!(piece.bytes.len() <= LIMIT && piece.indexes.start == next);
            next = piece.indexes.end;
            assert_eq!(piece.bytes, samples::batch(&values[piece.indexes], None));
        }
    }

    #[test]
    fn a_batch_that_fits_keeps_its_codec() {
        let values = samples::random(5, 1000);
        assert_eq!(
            whole(resize(1, &values, known(None))),
            samples::batch(&values, None)
        );
    }

    #[test]
    fn gzip_is_tried_before_splitting_unless_the_broker_would_undo_it() {
        let values = vec![vec![b'a'; 2000]; 10];
        for stored_codec in [None, Some(Codec::Gzip)] {
            let whole = whole(resize(1, &values, known(stored_codec)));
            assert!(whole.len() <= LIMIT);
            assert_eq!(Batch::parse(&whole).unwrap().codec(), Ok(Codec::Gzip));
        }
        for stored_codec in [Codec::None, Codec::Lz4] {
            assert_split_plainly(&values, known(Some(stored_codec)));
        }
    }

    #[test]
    fn pieces_fit_and_hold_every_record_in_order_numbered_from_0() {
        assert_split_plainly(&samples::random(200, 200), known(None));
    }

    #[test]
    fn a_record_that_cannot_fit_refuses_its_batch_before_any_piece() {
        let late = [samples::random(200, 200), samples::random(1, 2 * LIMIT)].concat();
        let cases = [
            (samples::random(1, 2 * LIMIT), None),
            (late, None),
            (vec![vec![b'a'; 2 * LIMIT]], Some(Codec::None)),
        ];
        for (values, stored_codec) in cases {
            let outcome = resize(1, &values, known(stored_codec));
            assert!(matches!(outcome, BatchOutcome::OverLimit(size) if size > LIMIT));
        }
    }

    #[test]
    fn a_batch_that_came_over_a_known_limit_is_left_for_the_broker_to_refuse() {
        let values = samples::random(20, 2000);
        assert_eq!(
            whole(resize(1000, &values, known(None))),
            samples::batch(&values, None)
        );
    }

    #[test]
    fn under_a_guess_a_grown_batch_waits_for_its_answer_until_one_as_long_was_taken() {
        let (values, mut limit) = (samples::random(20, 2000), SizeLimit::default());
        let outcome = resize(1, &values, limit);
        assert!(matches!(outcome, BatchOutcome::InPieces(it) if it.begins_whole));
        limit.on_accepted(50_000);
        whole(resize(1, &values, limit));
    }
}
