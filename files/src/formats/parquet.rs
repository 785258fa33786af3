//! Parquet, through Arrow. The schema, the metadata and each column's codec stay as they are.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchReader, StructArray};
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowWriter, ProjectionMask};
use parquet::file::properties::WriterProperties;
use topicveil_engine::{Layout, Schema};

use super::Wanted;
use super::arrow_rows::{Column, layout};
use super::parquet_types::Types;
use crate::Input;
use crate::chunk::{Chunk, Fate, Piece, Records, Results, Sink, Source, State, write_all};
use crate::error::Problem;
use crate::input::BUFFER_BYTES;

/// A row group is held in memory until it is complete.
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;
const MAX_BATCH_ROWS: usize = 2048;

struct Batch {
    rows: RecordBatch,
    first_number: u64,
    size: u64,
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it cannot be read as Parquet: {error}"))
}

pub(super) fn open(mut input: Input, wanted: &Wanted) -> Result<Source, Problem> {
    let file = match input.file.take() {
        Some(file) => file,
        // The index is at the end, so a pipe has to be kept somewhere: in a file with no name.
        None => tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut input.reader, &mut copy).map(|_| copy))?,
    };
    let length = file.metadata()?.len();
    let types = Types::of(&file).map_err(unreadable)?;
    let index = &types.index;
    let all_rows = index.metadata().file_metadata().num_rows().max(1) as u64;
    let plain_size = index.metadata().row_groups().iter().fold(0_u64, |sum, it| {
        sum.saturating_add(it.total_byte_size().max(0) as u64)
    });
    let fields = index.schema().fields().iter().enumerate();
    // With no column at all, there would be no rows to count.
    let mut columns: Vec<_> = fields
        .filter(|(_, it)| wanted.needs_column(it.name()))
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
        .with_row_groups(wanted.row_groups(index))
        .with_batch_size(
            (BUFFER_BYTES / (plain_size / all_rows).max(1) as usize).clamp(1, MAX_BATCH_ROWS),
        )
        .build()
        .map_err(unreadable)?;

    let Layout::Optional(row) =
        layout(&DataType::Struct(reader.schema().fields().clone())).map_err(Problem::new)?
    else {
        return Err(unreadable("it has no columns"));
    };
    let writer = ArrowWriter::try_new(Vec::new(), index.schema().clone(), Some(like(&types)))
        .map_err(unreadable)?;
    let mut number = 1;
    let next = move || {
        let Some(rows) = reader.next().transpose().map_err(unreadable)? else {
            return Ok(None);
        };
        let count = rows.num_rows() as u64;
        number += count;
        Ok(Some(Batch {
            rows,
            first_number: number - count,
            size: length.saturating_mul(count) / all_rows,
        }))
    };
    Ok(Source {
        schema: Some(Arc::new(Schema::of_layout(&row))),
        ..Source::new(
            next,
            Writer(
                writer,
                types
                    .has_range_index()
                    .then(|| index.metadata().file_metadata().num_rows()),
            ),
        )
    })
}

fn like(types: &Types) -> WriterProperties {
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
        .set_max_row_group_row_count(largest)
        .set_max_row_group_bytes(Some(MAX_ROW_GROUP_BYTES));
    let columns = original
        .row_groups()
        .first()
        .into_iter()
        .flat_map(|group| group.columns());
    columns
        .fold(builder, |builder, column| {
            builder.set_column_compression(column.column_path().clone(), column.compression())
        })
        .build()
}

impl Batch {
    fn column(&self) -> Result<Column, Problem> {
        let rows: ArrayRef = Arc::new(StructArray::from(self.rows.clone()));
        Column::new(&rows, false).map_err(unreadable)
    }
}

impl Chunk for Batch {
    fn size(&self) -> u64 {
        self.size
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let (column, mut records) = (self.column()?, Records::default());
        for (row, number) in (0..self.rows.num_rows()).zip(self.first_number..) {
            records.push_framed(number, State::Value, |out| column.encode(row, out));
        }
        Ok(records)
    }

    fn render(&self, results: Results) -> Result<Piece, Problem> {
        if !results.kept().any(|record| record.is_changed) {
            let kept: BooleanArray = results
                .1
                .iter()
                .map(|fate| Some(matches!(fate, Fate::Kept)))
                .collect();
            return arrow_select::filter::filter_record_batch(&self.rows, &kept)
                .map(Piece::Arrow)
                .map_err(unreadable);
        }
        // Arrow's own text would quote the value.
        let misfit = |number| {
            Problem::at(
                number,
                "a new value here or just after does not fit its column's type: change the mask, or widen the column",
            )
        };
        let mut column = self.column()?;
        for record in results.kept() {
            column
                .decode(&mut record.datum()?)
                .ok_or_else(|| misfit(record.slot.number))?;
        }
        let rows = column.finish().and_then(|rows| {
            RecordBatch::try_new(self.rows.schema(), rows.as_struct().columns().to_vec())
        });
        rows.map(Piece::Arrow)
            .map_err(|_| misfit(self.first_number))
    }

    fn export(&self, results: Results) -> Result<Piece, Problem> {
        self.render(results)
    }
}

/// Writes to memory, which is emptied after each piece. It may have to write a set number of rows.
struct Writer(ArrowWriter<Vec<u8>>, Option<i64>);

impl Writer {
    fn drain(
        &mut self,
        written: parquet::errors::Result<()>,
        out: &mut dyn Write,
    ) -> Result<(), Problem> {
        written.map_err(|error| Problem::Write(io::Error::other(error)))?;
        write_all(out, &[&std::mem::take(self.0.inner_mut())])
    }
}

impl Sink for Writer {
    fn write(&mut self, piece: Piece, out: &mut dyn Write) -> Result<(), Problem> {
        let Piece::Arrow(rows) = piece else {
            return Err(Problem::new("its records cannot be written as Parquet"));
        };
        let written = self.0.write(&rows);
        self.drain(written, out)
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        let written = self.0.finish().map(|it| it.file_metadata().num_rows());
        if let (Ok(written), Some(all)) = (&written, self.1)
            && *written != all
        {
            return Err(Problem::new(
                "pandas stored its index as a range, which would be lost with a row: save it with index=True",
            ));
        }
        self.drain(written.map(drop), out)
    }
}
