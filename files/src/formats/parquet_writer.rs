//! Writes Parquet, with the columns shared out between cores. To encode them is most of the work on a file.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use crate::chunk::{Output, Sink, write_all};
use crate::error::Problem;
use crate::parallel::for_each_in_parallel;

/// A row group is held in memory until it is complete.
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;
/// Rows wait for each other until there are so many, so that a thread stays with one column for a while.
const MAX_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Writer {
    /// Writes to memory, which is emptied after each row group.
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// For each top-level column, those of its leaves. Empty between row groups.
    encoders: Vec<Vec<ArrowColumnWriter>>,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// In the current row group, encoded or waiting.
    rows: usize,
    /// How many the whole file must have.
    required_rows: Option<i64>,
}

impl Writer {
    pub fn new(
        schema: SchemaRef,
        properties: WriterProperties,
        required_rows: Option<i64>,
    ) -> Result<Self> {
        let writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self {
            file,
            factory,
            encoders: Vec::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            rows: 0,
            required_rows,
        })
    }

    fn add(&mut self, mut batch: RecordBatch) -> Result<()> {
        let most_rows = self
            .file
            .properties()
            .max_row_group_row_count()
            .unwrap_or(usize::MAX);
        self.waiting_bytes += batch.get_array_memory_size();
        while batch.num_rows() > 0 {
            let taken = batch.num_rows().min(most_rows - self.rows);
            self.waiting.push(batch.slice(0, taken));
            batch = batch.slice(taken, batch.num_rows() - taken);
            self.rows += taken;
            if self.rows == most_rows || self.waiting_bytes >= MAX_WAITING_BYTES {
                self.encode_waiting()?;
                let leaves = self.encoders.iter().flatten();
                let bytes: usize = leaves
                    .map(ArrowColumnWriter::get_estimated_total_bytes)
                    .sum();
                if self.rows == most_rows || bytes >= MAX_ROW_GROUP_BYTES {
                    self.end_row_group()?;
                }
            }
        }
        Ok(())
    }

    fn encode_waiting(&mut self) -> Result<()> {
        if self.encoders.is_empty() {
            let schema = self.file.schema_descr();
            let leaves = self
                .factory
                .create_column_writers(self.file.flushed_row_groups().len())?;
            self.encoders
                .resize_with(schema.root_schema().get_fields().len(), Vec::new);
            for (leaf, encoder) in leaves.into_iter().enumerate() {
                self.encoders[schema.get_column_root_idx(leaf)].push(encoder);
            }
        }
        let waiting = std::mem::take(&mut self.waiting);
        let columns = self.encoders.iter_mut().enumerate();
        let is_worth_sharing = std::mem::take(&mut self.waiting_bytes) >= MAX_WAITING_BYTES;
        for_each_in_parallel(columns, is_worth_sharing, |(column, encoders)| {
            for batch in &waiting {
                let leaves =
                    compute_leaves(batch.schema_ref().field(column), batch.column(column))?;
                for (encoder, leaf) in encoders.iter_mut().zip(&leaves) {
                    encoder.write(leaf)?;
                }
            }
            Ok(())
        })
    }

    fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        self.encode_waiting()?;
        let mut group = self.file.next_row_group()?;
        for encoder in self.encoders.drain(..).flatten() {
            encoder.close()?.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }

    fn drain(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        let bytes = self.file.inner_mut();
        write_all(out, &[bytes]).map(|()| bytes.clear())
    }
}

fn unwritten(error: ParquetError) -> Problem {
    Problem::Write(io::Error::other(error))
}

impl Sink for Writer {
    fn write(&mut self, output: Output, out: &mut dyn Write) -> Result<(), Problem> {
        let Output::Arrow(rows) = output else {
            return Err(Problem::new("its records cannot be written as Parquet"));
        };
        self.add(rows).map_err(unwritten)?;
        self.drain(out)
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        let footer = self.end_row_group().and_then(|()| self.file.finish());
        let rows = footer.map_err(unwritten)?.file_metadata().num_rows();
        if self.required_rows.is_some_and(|all| all != rows) {
            return Err(Problem::new(
                "pandas stored its index as a range, which would be lost with a row: save it with index=True",
            ));
        }
        self.drain(out)
    }
}
