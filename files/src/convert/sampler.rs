//! Works out one schema from the first records of some files, as their reader sees them.

use std::io;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema};

use super::arrow_types::{settle, union};
use super::json_types::{MAX_FIELDS, infer};
use super::{Converter, OutputFormat, records, too_wide};
use crate::chunk::{Output, Sink};
use crate::error::Problem;
use crate::{Destination, FileError, OpenFile, Task};

pub struct SchemaSampler(Converter);

#[derive(Default)]
pub(super) struct Sample {
    fields: Fields,
    bytes_wanted: usize,
}

impl Sample {
    /// Once it has seen enough it fails as a closed pipe would, which ends the run.
    pub(super) fn add(&mut self, output: Output) -> Result<(), Problem> {
        let (fields, bytes) = match output {
            Output::Arrow(rows) => (rows.schema().fields().clone(), usize::MAX),
            Output::Bytes(lines) => (infer(records(&lines)).ok_or_else(too_wide)?, lines.len()),
        };
        self.fields = union(&self.fields, &fields);
        self.bytes_wanted = self.bytes_wanted.saturating_sub(bytes);
        match self.bytes_wanted {
            _ if self.fields.len() > MAX_FIELDS => Err(too_wide()),
            0 => Err(Problem::Write(io::ErrorKind::BrokenPipe.into())),
            _ => Ok(()),
        }
    }
}

impl SchemaSampler {
    /// `columns` is empty for all.
    pub fn new(columns: Vec<String>) -> Self {
        Self(Converter {
            sample: Some(Sample::default()),
            ..Converter::new(OutputFormat::Arrow, columns)
        })
    }

    /// Reads about `bytes` of its records, unless it has a schema of its own.
    pub fn add(&mut self, file: OpenFile, task: &Task, bytes: usize) -> Result<(), FileError> {
        self.want(bytes);
        let (converter, out) = (&mut self.0, &mut io::sink());
        let sampled = match file.arrow_schema(task, &converter.columns)? {
            Some(schema) => converter
                .write(Output::Arrow(RecordBatch::new_empty(schema)), out)
                .map_err(|problem| problem.in_file(file.input.name())),
            None => (file.run(task, Destination::Converted(converter, out))).map(drop),
        };
        match sampled {
            Ok(()) | Err(FileError::Write(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub fn add_lines(&mut self, lines: Vec<u8>) -> Result<(), FileError> {
        self.want(usize::MAX);
        self.0.write_lines(lines, &mut io::sink())
    }

    fn want(&mut self, bytes: usize) {
        self.0.sample.get_or_insert_default().bytes_wanted = bytes;
    }

    /// It lacks the columns that were asked for and never met.
    pub fn finish(self) -> Schema {
        let Converter { sample, unmet, .. } = self.0;
        let fields = sample.unwrap_or_default().fields;
        let met = fields.iter().filter(|it| !unmet.contains(it.name()));
        Schema::new(met.map(|it| settle(it)).collect::<Fields>())
    }
}
