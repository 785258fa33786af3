//! Decodes some columns of some row groups.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;

use super::ranges::{Ranges, range_of};
use super::{footer, statistics, types, unreadable};
use crate::Task;
use crate::batches::evidence::Sample;
use crate::batches::leaves;
use crate::error::Problem;
use crate::formats::Pushdown;
use crate::input::BUFFER_BYTES;
use crate::seekable::Seekable;

const MAX_BATCH_ROWS: usize = 2048;

pub(super) struct ParquetFile {
    pub bytes: Arc<dyn Seekable>,
    pub footer: Arc<ParquetMetaData>,
    /// As Arrow would read it.
    pub usual: SchemaRef,
    /// For each row group, the place of its first row from 1.
    first_numbers: Vec<u64>,
}

impl ParquetFile {
    pub fn open(bytes: Arc<dyn Seekable>) -> Result<Arc<Self>, Problem> {
        let footer = Arc::new(footer::read(&*bytes)?);
        let index = ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new());
        let usual = index.map_err(unreadable)?.schema().clone();
        if leaves::of(usual.fields()).len() != footer.file_metadata().schema_descr().num_columns() {
            return Err(unreadable("some of its columns have no type in Arrow"));
        }
        let first_numbers = footer.row_groups().iter().scan(1, |next, group| {
            Some(std::mem::replace(
                next,
                *next + group.num_rows().unsigned_abs(),
            ))
        });
        let first_numbers = first_numbers.collect();
        Ok(Arc::new(Self {
            bytes,
            footer,
            usual,
            first_numbers,
        }))
    }

    /// About how many of its bytes so many rows take.
    pub fn size_of_rows(&self, rows: usize) -> u64 {
        let all = self.footer.file_metadata().num_rows().max(1).unsigned_abs();
        self.bytes.size().saturating_mul(rows as u64) / all
    }

    pub fn ranges(&self, groups: &[usize], leaves: &[usize]) -> Ranges {
        let groups = groups.iter().map(|&it| self.footer.row_group(it));
        let needed = groups.flat_map(|group| leaves.iter().map(|&it| range_of(group.column(it))));
        Ranges::new(self.bytes.clone(), needed, leaves.len())
    }
}

/// Some of a file's top-level columns.
#[derive(Clone)]
pub(super) struct Projection {
    pub file: Arc<ParquetFile>,
    pub fields: Fields,
    /// Those of `fields`, as indexes into all that the file has.
    pub leaves: Vec<usize>,
    index: ArrowReaderMetadata,
}

pub(super) struct Decoded {
    pub rows: RecordBatch,
    pub group: usize,
    pub first_number: u64,
}

impl Projection {
    pub fn new(file: &Arc<ParquetFile>, pushdown: &Pushdown) -> Result<Self, Problem> {
        let mut is_read: Vec<_> = file
            .usual
            .fields()
            .iter()
            .map(|it| pushdown.needs_column(it.name()))
            .collect();
        // With no column at all, there would be no rows to count.
        if !is_read.contains(&true) {
            is_read.iter_mut().take(1).for_each(|it| *it = true);
        }
        let all = leaves::of(file.usual.fields()).into_iter().enumerate();
        let leaves: Vec<_> = all
            .filter(|(_, leaf)| is_read[leaf.root])
            .map(|it| it.0)
            .collect();
        let may_be_retyped = matches!(pushdown.task, Some(Task::Protect(_) | Task::Purge { .. }));
        let schema = types::schema_to_read(file, &leaves, may_be_retyped)?;
        let fields = schema
            .fields()
            .iter()
            .zip(is_read)
            .filter(|it| it.1)
            .map(|it| it.0.clone())
            .collect();
        let options = ArrowReaderOptions::new().with_schema(schema);
        let index =
            ArrowReaderMetadata::try_new(file.footer.clone(), options).map_err(unreadable)?;
        Ok(Self {
            file: file.clone(),
            fields,
            leaves,
            index,
        })
    }

    pub fn index(&self) -> &ArrowReaderMetadata {
        &self.index
    }

    pub fn read(&self, groups: Vec<usize>) -> GroupReader {
        self.read_leaves(groups, self.leaves.clone())
    }

    pub fn read_leaves(&self, groups: Vec<usize>, leaves: Vec<usize>) -> GroupReader {
        GroupReader {
            ranges: self.file.ranges(&groups, &leaves),
            file: self.file.clone(),
            index: self.index.clone(),
            leaves,
            groups: groups.into_iter(),
            current: None,
        }
    }

    /// Shows the first values of each column that may hold typed envelopes, from whichever row group has some.
    pub fn sample(&self, sample: &mut Sample) -> Result<(), Problem> {
        let groups = self.file.footer.row_groups();
        let roots: Vec<_> = sample.leaves.iter().map(|it| it.0.root).collect();
        for (at, (_, evidence)) in sample.leaves.iter_mut().enumerate() {
            let has_text = |&leaf: &usize| {
                groups
                    .iter()
                    .any(|it| statistics::has_plain_text(it.column(leaf)))
            };
            evidence.is_text |= self.leaves.get(at).is_none_or(has_text);
        }
        for (index, group) in groups.iter().enumerate() {
            let wanted = |sample: &Sample| -> Vec<usize> {
                let wants = |&at: &usize| {
                    sample.leaves[at].1.wants_more()
                        && !statistics::is_all_null(group.column(self.leaves[at]))
                };
                (0..self.leaves.len())
                    .filter(wants)
                    .map(|at| roots[at])
                    .collect()
            };
            // A map cannot be read without both its keys and its values.
            let wanted_roots = wanted(sample);
            let own: Vec<_> = (0..self.leaves.len())
                .filter(|&at| wanted_roots.contains(&roots[at]))
                .collect();
            let mut batches =
                self.read_leaves(vec![index], own.iter().map(|&at| self.leaves[at]).collect());
            while !wanted(sample).is_empty()
                && let Some(decoded) = batches.next()
            {
                sample.add_leaves(own.iter().copied(), &decoded?.rows);
            }
        }
        Ok(())
    }
}

/// No batch has rows of two row groups.
pub(super) struct GroupReader {
    file: Arc<ParquetFile>,
    index: ArrowReaderMetadata,
    ranges: Ranges,
    leaves: Vec<usize>,
    groups: std::vec::IntoIter<usize>,
    /// A row group, its reader, and how many rows that has given.
    current: Option<(usize, ParquetRecordBatchReader, u64)>,
}

fn miscounted() -> Problem {
    unreadable("a row group does not have the rows that its footer counts")
}

impl GroupReader {
    fn start(&mut self, index: usize) -> Result<(), Problem> {
        let group = self.file.footer.row_group(index);
        let columns = || self.leaves.iter().map(|&it| group.column(it));
        if group.num_rows() == 0 {
            return columns()
                .all(|it| it.num_values() == 0)
                .then_some(())
                .ok_or_else(miscounted);
        }
        self.ranges
            .release_before(columns().map(|it| range_of(it).start).min().unwrap_or(0));
        let bytes = columns().fold(0_u64, |sum, it| {
            sum.saturating_add(it.uncompressed_size().unsigned_abs())
        });
        let row_bytes = (bytes / group.num_rows().unsigned_abs()).max(1) as usize;
        let mask = ProjectionMask::leaves(self.index.parquet_schema(), self.leaves.iter().copied());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.ranges.clone(),
            self.index.clone(),
        )
        .with_projection(mask)
        .with_row_groups(vec![index])
        .with_batch_size((BUFFER_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS))
        .build();
        self.current = Some((index, reader.map_err(|it| self.ranges.explain(it))?, 0));
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Decoded>, Problem> {
        loop {
            let Some((group, reader, count)) = &mut self.current else {
                match self.groups.next() {
                    Some(group) => self.start(group)?,
                    None => return Ok(None),
                }
                continue;
            };
            let rows = reader
                .next()
                .transpose()
                .map_err(|it| self.ranges.explain(it))?;
            let (group, first_number) = (*group, self.file.first_numbers[*group] + *count);
            let all = self.file.footer.row_group(group).num_rows().unsigned_abs();
            *count += rows.as_ref().map_or(0, |it| it.num_rows() as u64);
            match rows {
                Some(rows) if *count <= all => {
                    return Ok(Some(Decoded {
                        rows,
                        group,
                        first_number,
                    }));
                }
                None if *count == all => self.current = None,
                _ => return Err(miscounted()),
            }
        }
    }
}

impl Iterator for GroupReader {
    type Item = Result<Decoded, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
