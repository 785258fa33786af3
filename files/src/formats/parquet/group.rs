//! The row group that is being written.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Field;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::errors::Result;

use crate::batches::leaves::Leaf;
use crate::parallel::for_each_in_parallel;

/// Rows wait for each other until there are so many, so that a thread stays with one column for a while.
pub(super) const MAX_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Group {
    pub index: usize,
    /// For each of its rows so far.
    pub kept: Vec<bool>,
    /// For each leaf. Only those that are `encoded` get rows.
    pub encoders: Vec<ArrowColumnWriter>,
    pub encoded: Vec<bool>,
    pub changed: Vec<bool>,
    pub waiting: Vec<RecordBatch>,
    pub waiting_bytes: usize,
}

pub(super) fn encode(
    field: &Field,
    array: &ArrayRef,
    encoders: &mut [ArrowColumnWriter],
    chosen: &[bool],
) -> Result<()> {
    let leaves = compute_leaves(field, array)?;
    let mut chosen = encoders
        .iter_mut()
        .zip(&leaves)
        .zip(chosen)
        .filter(|it| *it.1);
    chosen.try_for_each(|((encoder, leaf), _)| encoder.write(leaf))
}

impl Group {
    /// Of the file's `leaves`, the waiting rows have those that are `decoded`.
    pub fn encode_waiting(&mut self, leaves: &[Leaf], decoded: &[usize]) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let (mut encoders, mut next, mut columns) = (&mut self.encoders[..], 0, Vec::new());
        for own in leaves.chunk_by(|one, other| one.root == other.root) {
            let encoders = encoders.split_off_mut(..own.len()).unwrap_or_default();
            if decoded.binary_search(&next).is_ok() {
                columns.push((columns.len(), encoders, &self.encoded[next..][..own.len()]));
            }
            next += own.len();
        }
        columns.retain(|(.., chosen)| chosen.contains(&true));
        let is_worth_sharing =
            std::mem::take(&mut self.waiting_bytes) >= MAX_WAITING_BYTES && columns.len() > 1;
        for_each_in_parallel(
            columns.into_iter(),
            is_worth_sharing,
            |(at, encoders, chosen)| {
                let encode = |rows: &RecordBatch| {
                    encode(
                        rows.schema_ref().field(at),
                        rows.column(at),
                        encoders,
                        chosen,
                    )
                };
                waiting.iter().try_for_each(encode)
            },
        )
    }
}
