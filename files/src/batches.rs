//! A task over Arrow record batches, which come from no file.

pub(crate) mod evidence;
pub(crate) mod leaves;
pub(crate) mod metadata;
pub(crate) mod plan;
pub(crate) mod rows;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use tokio::runtime::Handle;
use topicveil_engine::columns::type_name;

use self::evidence::{MAX_READ_AHEAD_ROWS, Sample};
use self::plan::Plan;
use self::rows::Rows;
use crate::chunk::Results;
use crate::error::Problem;
#[cfg(feature = "parquet")]
pub use crate::formats::parquet::ParquetWriter;
use crate::notice::{ChunkReport, MAX_NOTICES, Notable, Notice};
use crate::parallel::in_parallel;
use crate::worker::Worker;
use crate::{FileError, Summary, Task, Watcher};

/// A larger batch is cut, so that all cores get some of it.
const MAX_ROWS: usize = 8192;
const MAX_BYTES: usize = 4 << 20;
const MAX_READ_AHEAD_BYTES: usize = 64 << 20;

type Done = Result<(RecordBatch, ChunkReport), Problem>;

/// The output of a task, in order. Only a few batches are in memory at once.
pub struct Batches {
    name: String,
    schema: SchemaRef,
    /// None after an error.
    done: Option<Box<dyn Iterator<Item = Done> + Send>>,
    watcher: Arc<dyn Watcher + Send + Sync>,
    told: usize,
    notable: Notable,
    summary: Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowGroup {
    pub rows: u64,
    /// As it is stored.
    pub bytes: u64,
}

/// Blocks, and must be called where a Tokio runtime is at hand. `name` is for messages.
///
/// To reveal, it reads ahead until each column of strings has shown a value, since envelopes name their
/// column's type. The schema of any other task follows from that of the input.
pub fn run(
    name: &str,
    mut input: impl RecordBatchReader + Send + 'static,
    task: &Task,
    watcher: Arc<dyn Watcher + Send + Sync>,
) -> Result<Batches, FileError> {
    let start = || {
        let (schema, mut first) = (input.schema(), Vec::new());
        let (mut sample, mut rows, mut bytes) = (Sample::new(&schema, task), 0, 0);
        while sample.lacks_values() && rows < MAX_READ_AHEAD_ROWS && bytes < MAX_READ_AHEAD_BYTES {
            let Some(batch) = input.next().transpose().map_err(unreadable)? else {
                break;
            };
            sample.add(&batch);
            (rows, bytes) = (rows + batch.num_rows().max(1), bytes + size_of_rows(&batch));
            first.push(Ok(batch));
        }
        let plan = Plan::new(schema, Some(task), |effects| sample.restored_types(effects))?;
        Batches::start(name, plan, first.into_iter().chain(input), task, watcher)
    };
    start().map_err(|problem: Problem| problem.in_file(name))
}

/// [`run`] for a part of a larger whole. Columns of envelopes get the types that `schema` has under
/// their names, whatever these batches hold.
pub fn run_as(
    name: &str,
    input: impl RecordBatchReader + Send + 'static,
    task: &Task,
    watcher: Arc<dyn Watcher + Send + Sync>,
    schema: &Schema,
) -> Result<Batches, FileError> {
    let own = input.schema();
    let types = own.fields().iter().flat_map(|field| {
        let wanted = schema.field_with_name(field.name()).unwrap_or(field);
        let [own, wanted] = [&**field, wanted].map(|it| leaves::of(&vec![it.clone()].into()));
        let is_alike = own.len() == wanted.len();
        let name = |wanted: &Field| {
            let is_bytes = *wanted.data_type() == DataType::Binary;
            type_name(wanted).or(is_bytes.then(|| "binary".into()))
        };
        (0..own.len()).map(move |at| is_alike.then(|| name(&wanted[at].field))?)
    });
    let types = types.collect();
    Plan::new(own, Some(task), |_| Ok(types))
        .and_then(|plan| Batches::start(name, plan, input, task, watcher))
        .map_err(|problem| problem.in_file(name))
}

fn unreadable(error: arrow_schema::ArrowError) -> Problem {
    Problem::Read(std::io::Error::other(error))
}

fn size_of_rows(rows: &RecordBatch) -> usize {
    let columns = rows.columns().iter();
    columns
        .map(|it| it.to_data().get_slice_memory_size().unwrap_or(0))
        .sum()
}

/// Only the columns that the engine sees count towards a slice's size, as the others are not copied.
fn cut(plan: &Arc<Plan>, batch: RecordBatch, first_number: u64) -> Result<Vec<Rows>, Problem> {
    if batch.schema_ref().fields().len() != plan.input.fields().len() {
        return Err(Problem::new(
            "a batch does not have the columns of its schema",
        ));
    }
    let (seen, count) = (plan.columns_to_show(&batch), batch.num_rows());
    let bytes = size_of_rows(&batch.project(&seen).map_err(unreadable)?);
    let slices = count
        .div_ceil(MAX_ROWS)
        .max(bytes.div_ceil(MAX_BYTES))
        .max(1);
    let length = count.div_ceil(slices).max(1);
    let slice = |start: usize| {
        let rows = batch.slice(start, length.min(count - start));
        Rows::new(plan.clone(), rows, first_number + start as u64).sliced(seen.clone())
    };
    Ok((0..count).step_by(length).map(slice).collect())
}

impl Batches {
    fn start(
        name: &str,
        plan: Plan,
        input: impl Iterator<Item = Result<RecordBatch, arrow_schema::ArrowError>> + Send + 'static,
        task: &Task,
        watcher: Arc<dyn Watcher + Send + Sync>,
    ) -> Result<Self, Problem> {
        let (schema, plan, mut number) = (plan.exported.clone(), Arc::new(plan), 1);
        let slices = input.flat_map(move |batch| {
            let slices = batch.map_err(unreadable).and_then(|batch| {
                let first_number = number;
                number += batch.num_rows() as u64;
                cut(&plan, batch, first_number)
            });
            match slices {
                Ok(slices) => slices.into_iter().map(Ok).collect(),
                Err(problem) => vec![Err(problem)],
            }
        });
        let (task, runtime) = (task.clone(), Handle::current());
        let new_worker = move || {
            let mut worker = Worker::new(task.clone(), runtime.clone());
            move |mut rows: Rows| {
                let records = rows.records()?;
                let (decisions, report) = worker.decide(&records)?;
                Ok((rows.export(Results(&records, &decisions))?, report))
            }
        };
        Ok(Self {
            name: name.into(),
            schema,
            done: Some(Box::new(in_parallel(slices, new_worker)?)),
            watcher,
            told: 0,
            notable: Notable::default(),
            summary: Summary::default(),
        })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Of the batches so far.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// What each rule has only reported or has blocked so far, however many notices came before.
    pub fn notable_findings(&self) -> Vec<String> {
        let findings = self.notable.0.iter().cloned().map(Notice::Finding);
        findings.map(|it| it.to_string()).collect()
    }

    fn tell(&mut self, report: ChunkReport) {
        self.notable.add(&report.notable.0);
        let name = &self.name;
        for (number, notice) in report
            .notices
            .iter()
            .take((MAX_NOTICES + 1).saturating_sub(self.told))
        {
            self.told += 1;
            self.watcher.tell(&match self.told {
                ..=MAX_NOTICES => format!("{name}:{number}: {notice}"),
                _ => format!("{name}: more like these are only counted"),
            });
        }
        self.summary += report.summary;
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.done.as_mut()?.next()? {
            Ok((rows, report)) => {
                self.tell(report);
                Ok(rows)
            }
            Err(problem) => {
                self.done = None;
                Err(problem.in_file(&self.name))
            }
        })
    }
}

#[cfg(not(feature = "parquet"))]
impl crate::OpenFile<'_> {
    /// Only a Parquet file has one, and this build refuses to read those.
    pub fn arrow_schema(&self, _: &Task, _: &[String]) -> Result<Option<SchemaRef>, FileError> {
        Ok(None)
    }
}

#[cfg(feature = "parquet")]
impl crate::OpenFile<'_> {
    /// None unless it is a Parquet file.
    pub fn row_groups(&self) -> Result<Option<Vec<RowGroup>>, FileError> {
        self.of_parquet(crate::formats::parquet::row_groups)
    }

    /// What [`Self::run`] gives a converter with these `columns`, or with all if there are none. It is
    /// the same whichever row groups are selected. None unless it is a Parquet file.
    pub fn arrow_schema(
        &self,
        task: &Task,
        columns: &[String],
    ) -> Result<Option<SchemaRef>, FileError> {
        self.of_parquet(|input| crate::formats::parquet::exported_schema(input, task, columns))
    }

    fn of_parquet<T>(
        &self,
        read: impl FnOnce(&crate::Input) -> Result<T, Problem>,
    ) -> Result<Option<T>, FileError> {
        let found = (self.format == crate::Format::Parquet).then(|| read(&self.input));
        found
            .transpose()
            .map_err(|problem| problem.in_file(self.input.name()))
    }
}
