//! Writes record batches as a new Parquet file.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::FileError;
use crate::chunk::write_all;
use crate::error::Problem;

/// A row group is held in memory until it is complete.
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;

/// What has been written is no file until [`Self::finish`].
pub struct ParquetWriter<W: Write> {
    /// Writes to memory, which is emptied after each batch.
    file: ArrowWriter<Vec<u8>>,
    out: W,
}

pub(super) fn unwritten(error: ParquetError) -> Problem {
    Problem::Write(io::Error::other(error))
}

fn failed(error: ParquetError) -> FileError {
    FileError::Write(io::Error::other(error))
}

impl<W: Write> ParquetWriter<W> {
    pub fn new(schema: SchemaRef, out: W) -> Result<Self, FileError> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(MAX_ROW_GROUP_BYTES));
        let file = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
        Ok(Self {
            file: file.map_err(failed)?,
            out,
        })
    }

    pub fn write(&mut self, rows: RecordBatch) -> Result<(), FileError> {
        self.file.write(&rows).map_err(failed)?;
        self.drain()
    }

    pub fn finish(mut self) -> Result<W, FileError> {
        self.file.finish().map_err(failed)?;
        self.drain().map(|()| self.out)
    }

    fn drain(&mut self) -> Result<(), FileError> {
        let bytes = std::mem::take(self.file.inner_mut());
        write_all(&mut self.out, &[&bytes]).map_err(|problem| problem.in_file("the output"))
    }
}
