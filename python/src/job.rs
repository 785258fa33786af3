//! One stream of batches through the engine.
//!
//! The engine's threads never call Python. They ask for each batch of input, and the caller's thread
//! fetches it, so the input's exceptions and Ctrl-C arrive as they are. No buffer is copied either way.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel, sync_channel};

use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use arrow_schema::{Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use topicveil_rules::Direction;

use crate::failure::data;
use crate::settings::Settings;
use crate::waiting::{Inbox, spawn};
use crate::work::{Event, Input, Report, STOP_TIMEOUT, Work};

struct Running {
    events: Inbox<Event>,
    batches: Sender<Option<RecordBatch>>,
    /// Disconnects when the job's thread ends.
    stopped: Inbox<()>,
}

#[pyclass(module = "topicveil._native")]
pub struct Job {
    input: Py<PyIterator>,
    input_schema: SchemaRef,
    running: Option<Running>,
    process: u32,
    report: Box<Report>,
    rows_in: u64,
    rows_out: u64,
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        settings: &Settings,
        protects: bool,
        schema: &Bound<PyAny>,
        batches: &Bound<PyAny>,
        types: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let schema = SchemaRef::new(Schema::from_pyarrow_bound(schema).map_err(data)?);
        let ((events, received), (sent, taken)) = (sync_channel(1), channel());
        let (alive, stopped) = channel();
        let work = Work {
            settings: settings.clone(),
            direction: match protects {
                true => Direction::Produce,
                false => Direction::Fetch,
            },
            input: Input {
                schema: schema.clone(),
                events,
                batches: taken,
            },
            types: types.map(Schema::from_pyarrow_bound).transpose()?,
        };
        let input = batches.try_iter()?.unbind();
        spawn(move || {
            work.run();
            drop::<Sender<()>>(alive);
        })?;
        Ok(Self {
            input,
            input_schema: schema,
            running: Some(Running {
                events: Inbox::new(received),
                batches: sent,
                stopped: Inbox::new(stopped),
            }),
            process: std::process::id(),
            report: Box::default(),
            rows_in: 0,
            rows_out: 0,
        })
    }

    /// First the output's schema, then each of its batches, then None.
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let taken = self.serve(py);
        if !matches!(taken, Ok(Some(_))) {
            self.close(py);
        }
        taken
    }

    fn close(&mut self, py: Python) {
        let Some(running) = self.running.take() else {
            return;
        };
        if self.process != std::process::id() {
            // Its threads stayed in the parent, and may have held the channels' locks.
            return std::mem::forget(running);
        }
        drop((running.events, running.batches));
        let _ = running.stopped.within(py, STOP_TIMEOUT);
    }

    /// Once it has ended. All are rows but `left_closed`, which is envelopes.
    fn counts(&self) -> BTreeMap<&'static str, u64> {
        let summary = &self.report.summary;
        BTreeMap::from([
            ("given", self.rows_in),
            ("returned", self.rows_out),
            ("unreadable", summary.unreadable),
            ("reported", summary.reported),
            ("unread", summary.unread.total()),
            ("left_closed", summary.left_closed),
        ])
    }

    fn unmatched_rules(&self) -> Vec<String> {
        self.report.unmatched_rules.clone()
    }

    /// Examples of what was only reported, or blocked. None quotes a value.
    fn findings(&self) -> Vec<String> {
        self.report.findings.clone()
    }
}

impl Job {
    fn serve<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let is_ours = |_: &&Running| self.process == std::process::id();
        let running = self.running.as_ref().filter(is_ours).ok_or_else(|| {
            data("this stream has ended, or was opened before a fork: open another")
        })?;
        loop {
            py.check_signals()?;
            match running.events.next(py)? {
                Event::WantsInput => {
                    let next = self.input.bind(py).clone().next().transpose()?;
                    let batch = next.map(|it| import(&it, &self.input_schema)).transpose()?;
                    self.rows_in += batch.as_ref().map_or(0, |it| it.num_rows() as u64);
                    // If the job has failed meanwhile, the next event says why.
                    let _ = running.batches.send(batch);
                }
                Event::Schema(schema) => return schema.to_pyarrow(py).map(Some),
                Event::Output(batch) => {
                    self.rows_out += batch.num_rows() as u64;
                    return batch.to_pyarrow(py).map(Some);
                }
                Event::Ended(report) => {
                    self.report = report?;
                    return Ok(None);
                }
            }
        }
    }
}

/// As a stream of one batch: importing it as a batch would check every byte of every column again.
fn import(batch: &Bound<PyAny>, schema: &Schema) -> PyResult<RecordBatch> {
    let mut stream = RecordBatchStreamReader::from_pyarrow_bound(batch)?;
    let own = stream.schema();
    let batch = stream
        .next()
        .unwrap_or_else(|| Ok(RecordBatch::new_empty(own)));
    let batch = batch.map_err(data)?;
    let shape = |it: &arrow_schema::FieldRef| (it.name().clone(), it.data_type().clone());
    if !(batch.schema().fields().iter().map(shape)).eq(schema.fields().iter().map(shape)) {
        return Err(data("a batch has other columns than its stream's schema"));
    }
    Ok(batch)
}
