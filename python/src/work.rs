//! The side of a [`Job`](crate::job::Job) that runs on the engine's threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use pyo3::PyResult;
use topicveil_files::{Summary, Watcher, batches};
use topicveil_rules::Direction;

use crate::failure::{crashed, data, of_rows, unavailable};
use crate::session::Session;
use crate::settings::Settings;

/// What messages call the input, before a row's number.
const NAME: &str = "row";
/// For the audit of a job that is given up. One that waits on a KMS is left to end by itself.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Event {
    WantsInput,
    Schema(SchemaRef),
    Output(RecordBatch),
    Ended(PyResult<Box<Report>>),
}

#[derive(Default)]
pub struct Report {
    pub summary: Summary,
    pub unmatched_rules: Vec<String>,
    pub findings: Vec<String>,
}

pub struct Input {
    pub schema: SchemaRef,
    pub events: SyncSender<Event>,
    pub batches: Receiver<Option<RecordBatch>>,
}

impl Iterator for Input {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let asked = self.events.send(Event::WantsInput).ok();
        match asked.and_then(|()| self.batches.recv().ok()) {
            Some(batch) => batch.map(Ok),
            None => Some(Err(ArrowError::ComputeError("it was given up".into()))),
        }
    }
}

impl RecordBatchReader for Input {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// The caller is told at the end, from the [`Report`].
struct Unwatched;

impl Watcher for Unwatched {
    fn tell(&self, _: &str) {}

    fn advance(&self, _: u64) {}
}

pub struct Work {
    pub settings: Settings,
    pub direction: Direction,
    pub input: Input,
    pub types: Option<Schema>,
}

impl Work {
    /// Its last event is always `Ended`.
    pub fn run(self) {
        let events = self.input.events.clone();
        let ending = catch_unwind(AssertUnwindSafe(|| self.in_session()));
        let _ = events.send(Event::Ended(ending.unwrap_or_else(|_| Err(crashed()))));
    }

    fn in_session(self) -> PyResult<Box<Report>> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_stack_size(topicveil_engine::STACK_SIZE)
            .enable_all()
            .build()
            .map_err(unavailable)?;
        let session = runtime.block_on(Session::start(self.settings.clone(), self.direction))?;
        let report = {
            let _context = runtime.enter();
            self.stream(&session)
        };
        runtime.block_on(session.end());
        runtime.shutdown_timeout(STOP_TIMEOUT);
        report
    }

    fn stream(self, session: &Session) -> PyResult<Box<Report>> {
        let (task, events) = (session.task()?, self.input.events.clone());
        let send = |event| events.send(event).map_err(|_| data("it was given up"));
        let output = match &self.types {
            Some(types) => batches::run_as(NAME, self.input, &task, Arc::new(Unwatched), types),
            None => batches::run(NAME, self.input, &task, Arc::new(Unwatched)),
        };
        let mut output = output.map_err(of_rows)?;
        send(Event::Schema(output.schema()))?;
        for batch in &mut output {
            send(Event::Output(batch.map_err(of_rows)?))?;
        }
        Ok(Box::new(Report {
            summary: output.summary(),
            findings: output.notable_findings(),
            unmatched_rules: session.unmatched_rules(),
        }))
    }
}
