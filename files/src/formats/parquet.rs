//! Parquet, through Arrow. The schema, the metadata and each column's codec stay as they are.

use std::io;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{self, EncodingMask};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use topicveil_engine::{Schema, Table, TableError, compact};

use super::Pushdown;
use super::parquet_types::ParquetTypes;
use super::parquet_writer::Writer;
use crate::Input;
use crate::chunk::{Chunk, Encoding, Entry, Output, Records, Results, Source, State};
use crate::error::Problem;
use crate::input::BUFFER_BYTES;

const MAX_BATCH_ROWS: usize = 2048;

struct ParquetChunk {
    table: Arc<Table>,
    first_number: u64,
    size: u64,
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it cannot be read as Parquet: {error}"))
}

pub(super) fn open(mut input: Input, pushdown: &Pushdown) -> Result<Source, Problem> {
    let file = match input.file.take() {
        Some(file) => file,
        // The index is at the end, so a pipe has to be kept somewhere: in a file with no name.
        None => tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut input.reader, &mut copy).map(|_| copy))?,
    };
    let length = file.metadata()?.len();
    let types = ParquetTypes::of(&file).map_err(unreadable)?;
    let index = &types.index;
    let all_rows = index.metadata().file_metadata().num_rows().max(1) as u64;
    let plain_size = index.metadata().row_groups().iter().fold(0_u64, |sum, it| {
        sum.saturating_add(it.total_byte_size().max(0) as u64)
    });
    let fields = index.schema().fields().iter().enumerate();
    // With no column at all, there would be no rows to count.
    let mut columns: Vec<_> = fields
        .filter(|(_, it)| pushdown.needs_column(it.name()))
        .map(|it| it.0)
        .collect();
    columns.extend(
        columns
            .is_empty()
            .then_some(0)
            .filter(|_| !index.schema().fields().is_empty()),
    );
    let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, index.clone())
        .with_projection(ProjectionMask::roots(index.parquet_schema(), columns))
        .with_row_groups(pushdown.row_groups(index))
        .with_batch_size(
            (BUFFER_BYTES / (plain_size / all_rows).max(1) as usize).clamp(1, MAX_BATCH_ROWS),
        )
        .build()
        .map_err(unreadable)?;

    let schema = Arc::new(Schema::of_arrow(reader.schema().fields()).map_err(Problem::new)?);
    let required_rows = types
        .has_range_index()
        .then(|| index.metadata().file_metadata().num_rows());
    let writer = Writer::new(
        index.schema().clone(),
        properties_like(&types),
        required_rows,
    )
    .map_err(unreadable)?;
    let mut number = 1;
    let next = move || {
        let Some(rows) = reader.next().transpose().map_err(unreadable)? else {
            return Ok(None);
        };
        let count = rows.num_rows() as u64;
        number += count;
        Ok(Some(ParquetChunk {
            table: Arc::new(Table::new(schema.clone(), rows).map_err(unreadable)?),
            first_number: number - count,
            size: length.saturating_mul(count) / all_rows,
        }))
    };
    Ok(Source::new(next, writer))
}

fn properties_like(types: &ParquetTypes) -> WriterProperties {
    let original = types.index.metadata();
    let mut metadata = original.file_metadata().key_value_metadata().cloned();
    metadata
        .iter_mut()
        .for_each(|all| all.retain(|entry| entry.key != ARROW_SCHEMA_META_KEY));
    let largest = original
        .row_groups()
        .iter()
        .map(|group| group.num_rows().max(1) as usize)
        .max();
    let builder = WriterProperties::builder()
        .set_coerce_types(types.has_wide_dates)
        .set_key_value_metadata(metadata)
        .set_max_row_group_row_count(largest);
    let columns = original
        .row_groups()
        .first()
        .into_iter()
        .flat_map(|group| group.columns());
    columns
        .fold(builder, |builder, column| {
            let path = column.column_path();
            builder
                .set_column_compression(path.clone(), column.compression())
                .set_column_dictionary_enabled(path.clone(), !has_outgrown_dictionary(column))
        })
        .build()
}

/// Its values have proved too varied for one. To try again in each row group would cost most of the
/// time that writing it takes.
fn has_outgrown_dictionary(column: &ColumnChunkMetaData) -> bool {
    let is_indexed = |pages: &EncodingMask| {
        pages.is_only(basic::Encoding::PLAIN_DICTIONARY)
            || pages.is_only(basic::Encoding::RLE_DICTIONARY)
    };
    column.dictionary_page_offset().is_some()
        && column
            .page_encoding_stats_mask()
            .is_some_and(|it| !is_indexed(it))
}

impl ParquetChunk {
    fn rebuild(&self, results: Results) -> Result<RecordBatch, Problem> {
        let kept = results.kept().map(|record| (record.index, record.bytes));
        self.table.rebuild(kept).map_err(|error| match error {
            TableError::Misfit(row) => Problem::at(self.first_number + row as u64, error),
            _ => unreadable(error),
        })
    }
}

impl Chunk for ParquetChunk {
    fn size(&self) -> u64 {
        self.size
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let entries = (self.first_number..).map(|number| Entry {
            number,
            range: 0..0,
            state: State::Value,
        });
        Ok(Records {
            bytes: Vec::new(),
            entries: entries.take(self.table.len()).collect(),
            encoding: Encoding::Table(self.table.clone()),
        })
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        self.rebuild(results).map(Output::Arrow)
    }

    /// A row group's batches share its dictionaries, which hold what rules take out of any of them.
    fn export(&self, results: Results) -> Result<Output, Problem> {
        let rows = compact(&self.rebuild(results)?);
        rows.map(Output::Arrow).map_err(unreadable)
    }
}
