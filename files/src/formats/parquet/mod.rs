//! Parquet, read through Arrow. A rewritten file has the same row groups, and a column chunk that no
//! rule has changed is copied from the old one.

mod copy;
mod footer;
mod group;
mod key_values;
mod layout;
mod outlet;
mod ranges;
mod reader;
mod rewriter;
mod spill;
mod statistics;
mod thrift;
mod types;
mod writer;

use std::io;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use self::reader::{ParquetFile, Projection};
use self::rewriter::{Piece, Pieces, Rewriter};
pub use self::writer::ParquetWriter;
use super::{Pushdown, as_spelled};
use crate::batches::RowGroup;
use crate::batches::evidence::Sample;
use crate::batches::plan::Plan;
use crate::batches::rows::{Rows, kept_rows};
use crate::chunk::{Chunk, Output, Records, Results, Source};
use crate::error::Problem;
use crate::partitions::Partition;
use crate::seekable::{self, Seekable};
use crate::{Input, Task};

fn unreadable(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it cannot be read as Parquet: {error}"))
}

fn seekable(input: &Input) -> Result<Arc<dyn Seekable>, Problem> {
    let problem = || Problem::new("it is a stream, whose footer cannot be read ahead of it");
    input.seekable.clone().ok_or_else(problem)
}

/// The columns to read, those that folders add to them, and what becomes of both.
struct Reading {
    projection: Projection,
    partitions: Vec<Option<String>>,
    plan: Arc<Plan>,
}

impl Reading {
    fn new(
        file: &Arc<ParquetFile>,
        partitions: &[Partition],
        pushdown: &Pushdown,
    ) -> Result<Self, Problem> {
        let projection = Projection::new(file, pushdown)?;
        let is_new = |it: &&(String, _)| file.usual.fields().find(&it.0).is_none();
        let (names, partitions): (Vec<_>, _) = partitions.iter().filter(is_new).cloned().unzip();
        let added = names
            .iter()
            .map(|it| Arc::new(Field::new(it, DataType::Utf8, true)));
        let schema = Arc::new(Schema::new(
            projection
                .fields
                .iter()
                .cloned()
                .chain(added)
                .collect::<Vec<_>>(),
        ));
        let plan = Plan::new(schema.clone(), pushdown.task, |effects| {
            let Some(task) = pushdown.task else {
                return Ok(Vec::new());
            };
            let mut sample = Sample::new(&schema, task);
            projection.sample(&mut sample)?;
            sample.restored_types(effects)
        })?;
        plan.check_indexes(&file.usual)?;
        Ok(Self {
            projection,
            partitions,
            plan: Arc::new(plan),
        })
    }

    fn with_partitions(&self, rows: &RecordBatch) -> Result<RecordBatch, Problem> {
        let repeated = |value: &Option<String>| -> ArrayRef {
            Arc::new(StringArray::from_iter(std::iter::repeat_n(
                value.as_deref(),
                rows.num_rows(),
            )))
        };
        let columns = rows
            .columns()
            .iter()
            .cloned()
            .chain(self.partitions.iter().map(repeated));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        RecordBatch::try_new_with_options(self.plan.input.clone(), columns.collect(), &options)
            .map_err(unreadable)
    }
}

pub(crate) fn row_groups(input: &Input) -> Result<Vec<RowGroup>, Problem> {
    let footer = footer::read(&*seekable(input)?)?;
    let groups = footer.row_groups().iter().map(|it| RowGroup {
        rows: it.num_rows().unsigned_abs(),
        bytes: it.compressed_size().unsigned_abs(),
    });
    Ok(groups.collect())
}

pub(crate) fn exported_schema(
    input: &Input,
    task: &Task,
    columns: &[String],
) -> Result<SchemaRef, Problem> {
    let pushdown = Pushdown {
        columns,
        task: Some(task),
        ..Pushdown::default()
    };
    let reading = Reading::new(
        &ParquetFile::open(seekable(input)?)?,
        &as_spelled(&input.partitions, &task.names()),
        &pushdown,
    )?;
    let all = reading.plan.exported.clone();
    if columns.is_empty() {
        return Ok(all);
    }
    let found: Vec<_> = columns
        .iter()
        .filter_map(|it| all.index_of(it).ok())
        .collect();
    all.project(&found).map(Arc::new).map_err(unreadable)
}

pub(super) fn open(
    mut input: Input,
    names: &[&str],
    pushdown: &Pushdown,
) -> Result<Source, Problem> {
    let file = ParquetFile::open(match input.seekable.clone() {
        Some(seekable) => seekable,
        // The index is at the end, so a pipe has to be kept somewhere: in a file with no name.
        None => tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut input.reader, &mut copy).map(|_| copy))
            .and_then(seekable::local)?,
    })?;
    let (reading, all) = (
        Reading::new(&file, &as_spelled(&input.partitions, names), pushdown)?,
        file.footer.num_row_groups(),
    );
    let selected = input.row_groups.clone().unwrap_or(0..all);
    if selected.end > all {
        return Err(Problem::new(format!("it has only {all} row groups")));
    }
    let mut groups: Vec<_> = selected.collect();
    statistics::keep_possible(&mut groups, reading.projection.index(), pushdown);

    let pieces = Pieces::default();
    let sink = match pushdown.is_rewritten
        && reading.projection.fields.len() < file.usual.fields().len()
    {
        true => {
            let whole = Reading::new(
                &file,
                &[],
                &Pushdown {
                    is_rewritten: false,
                    ..*pushdown
                },
            )?;
            Rewriter::new(whole.projection, whole.plan, pieces.clone())
        }
        false => Rewriter::new(
            reading.projection.clone(),
            reading.plan.clone(),
            pieces.clone(),
        ),
    };
    let sink = sink.for_rows_of(&reading.projection);
    let warnings = key_values::warnings(&file, &reading.plan, pushdown.task);
    let (mut batches, mut has_begun) = (reading.projection.read(groups), false);
    let next = move || {
        let (rows, place, size) = match batches.next().transpose()? {
            Some(read) => {
                let size = file.size_of_rows(read.rows.num_rows());
                (
                    reading.with_partitions(&read.rows)?,
                    Some((read.group, read.first_number)),
                    size,
                )
            }
            None if has_begun => return Ok(None),
            // A reader of no rows still gets their schema.
            None => (RecordBatch::new_empty(reading.plan.input.clone()), None, 0),
        };
        has_begun = true;
        let (group, first_number) = (place.map(|it| it.0), place.map_or(1, |it| it.1));
        let rows = Rows::new(reading.plan.clone(), rows, first_number);
        Ok(Some(ParquetChunk {
            rows,
            group,
            first_number,
            size,
            pieces: pieces.clone(),
        }))
    };
    let mut source = Source::new(next, sink);
    source.warnings = warnings;
    Ok(source)
}

struct ParquetChunk {
    rows: Rows,
    /// None if the file has no rows to read.
    group: Option<usize>,
    first_number: u64,
    size: u64,
    pieces: Pieces,
}

impl Chunk for ParquetChunk {
    fn size(&self) -> u64 {
        self.size
    }

    fn records(&mut self) -> Result<Records, Problem> {
        self.rows.records()
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let (rows, changed) = self.rows.render(results)?;
        if let Some(group) = self.group {
            let kept = kept_rows(results);
            self.pieces.add(
                self.first_number,
                Piece {
                    group,
                    kept,
                    changed,
                },
            );
        }
        Ok(Output::Arrow(rows))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        self.rows.export(results).map(Output::Arrow)
    }
}
