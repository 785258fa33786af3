//! Runs a task or a survey over one file. That blocks, and must be done where a Tokio runtime is at hand.

use std::io::Write;

use tokio::runtime::Handle;
use topicveil_engine::Leaf;
use topicveil_runtime::{BatchOptions, TopicPolicy};

use crate::chunk::{Chunk, Results, Sink, Source, State};
use crate::error::Problem;
use crate::formats::Pushdown;
use crate::notice::{ChunkReport, MAX_NOTICES, Notice};
use crate::parallel::in_parallel;
use crate::partitions::{self, FolderRow};
use crate::worker::Worker;
use crate::{Converter, Dialect, FileError, Format, Input, Malformed, Summary, Task, compression};

pub trait Watcher {
    /// A line for the user, which names the file.
    fn tell(&self, line: &str);
    fn advance(&self, bytes: u64);
    /// The size of all files together.
    fn expect(&self, _bytes: u64) {}
    fn begin(&self, _file: &str) {}
}

pub struct OpenFile<'a> {
    pub input: Input,
    pub format: Format,
    pub dialect: Dialect,
    pub watcher: &'a dyn Watcher,
}

pub enum Destination<'a> {
    /// In the input's own format.
    Same(&'a mut dyn Write),
    Converted(&'a mut Converter, &'a mut dyn Write),
}

/// Tells a file's first notices, and adds up its summary.
struct Reporter<'a> {
    file: String,
    watcher: &'a dyn Watcher,
    /// Findings, and records that are malformed or cannot be judged.
    told: [usize; 2],
    summary: Summary,
}

impl Reporter<'_> {
    fn add(&mut self, report: ChunkReport, size: u64) {
        for (number, notice) in report.notices {
            let told = &mut self.told[usize::from(!matches!(notice, Notice::Finding(_)))];
            *told += 1;
            match *told {
                ..=MAX_NOTICES => self
                    .watcher
                    .tell(&format!("{}:{number}: {notice}", self.file)),
                count if count == MAX_NOTICES + 1 => self
                    .watcher
                    .tell(&format!("{}: more like these are only counted", self.file)),
                _ => {}
            }
        }
        self.summary += report.summary;
        self.watcher.advance(size);
    }
}

impl<'a> OpenFile<'a> {
    fn open(self, names: &[&str], pushdown: &Pushdown) -> Result<(Source, Reporter<'a>), Problem> {
        let file = self.input.name.clone();
        let source = self
            .format
            .open(self.input, self.dialect, names, pushdown)?;
        source
            .warnings
            .iter()
            .chain(&source.hint)
            .for_each(|it| self.watcher.tell(&format!("warning: {file}: {it}")));
        Ok((
            source,
            Reporter {
                file,
                watcher: self.watcher,
                told: [0; 2],
                summary: Summary::default(),
            },
        ))
    }

    pub fn run(self, task: &Task, destination: Destination) -> Result<Summary, FileError> {
        let file = self.input.name.clone();
        self.rewrite(task, &[], destination)
            .map_err(|problem| problem.in_file(&file))
    }

    /// Writes it in its own format and compression. It is an error if a rule changes `kept_columns`.
    pub(crate) fn copy(
        self,
        task: &Task,
        kept_columns: &[String],
        out: &mut dyn Write,
    ) -> Result<Summary, FileError> {
        let file = self.input.name.clone();
        compression::write_with(self.input.compression, out, Problem::Write, |out| {
            self.rewrite(task, kept_columns, Destination::Same(out))
        })
        .map_err(|problem| problem.in_file(&file))
    }

    fn rewrite(
        self,
        task: &Task,
        kept_columns: &[String],
        destination: Destination,
    ) -> Result<Summary, Problem> {
        let (converter, out) = match destination {
            Destination::Same(out) => (None, out),
            Destination::Converted(converter, out) => (Some(converter), out),
        };
        let pushdown = match task {
            Task::Reveal(topic, filter) => Pushdown {
                columns: converter.as_ref().map_or(&[], |it| &it.columns),
                filter: filter.as_deref(),
                rules: Some(topic.rules()),
                is_rewritten: converter.is_none(),
                task: Some(task),
            },
            _ => Pushdown {
                is_rewritten: converter.is_none(),
                task: Some(task),
                ..Pushdown::default()
            },
        };
        let (
            Source {
                chunks, mut sink, ..
            },
            mut reporter,
        ) = self.open(&task.names(), &pushdown)?;
        let (converts, shown_columns) = (converter.is_some(), pushdown.columns.to_vec());
        let sink = converter.map_or(&mut *sink, |it| it as &mut dyn Sink);
        let new_worker = || {
            let mut worker = Worker::new(task.clone(), Handle::current());
            worker.kept_columns = kept_columns.into();
            worker.shown_columns.clone_from(&shown_columns);
            move |mut chunk: Box<dyn Chunk>| {
                let (size, records) = (chunk.size(), chunk.records()?);
                let (decisions, report) = worker.decide(&records)?;
                let results = Results(&records, &decisions);
                Ok((
                    if converts {
                        chunk.export(results)
                    } else {
                        chunk.render(results)
                    }?,
                    report,
                    size,
                ))
            }
        };
        for done in in_parallel(chunks, new_worker)? {
            let (output, report, size) = done?;
            reporter.add(report, size);
            sink.write(output, out)?;
        }
        sink.finish(out)?;
        reporter.summary.stale_lists = sink.has_dropped_listed_values().into();
        Ok(reporter.summary)
    }

    /// Shows `visit` every value, with its record's place from 1. Chunks are decoded in parallel.
    pub fn survey(
        self,
        topic: &TopicPolicy,
        visit: &mut dyn FnMut(u64, &Leaf),
    ) -> Result<Summary, FileError> {
        let file = self.input.name.clone();
        let survey = || {
            let names: Vec<_> = topic.rules().names().into_iter().collect();
            let folders = FolderRow::of(&self.input.path, &names);
            let (Source { chunks, .. }, mut reporter) = self.open(&names, &Pushdown::default())?;
            let mut topic = topic.clone();
            let runtime = Handle::current();
            for done in in_parallel(chunks, || {
                |mut chunk: Box<dyn Chunk>| Ok((chunk.size(), chunk.records()?))
            })? {
                let ((size, records), mut report) = (done?, ChunkReport::default());
                let entries = records.entries.iter().enumerate();
                let entries = entries.filter(|(_, entry)| !matches!(entry.state, State::Empty));
                let mut waiting: Vec<_> = (reporter.summary.records + 1..).zip(entries).collect();
                report.summary.records = waiting.len() as u64;
                let options = BatchOptions::without_deadline();
                let driven = topic.drive_blocking(&runtime, options, |topic, needs| {
                    waiting.retain(|&(place, (index, entry))| {
                        let surveyed = match &entry.state {
                            State::Malformed(cause) => Ok(Some(cause.clone())),
                            _ => topic
                                .survey_unframed(records.value(index), &mut |leaf| {
                                    visit(place, leaf)
                                })
                                .map(|reason| reason.map(Malformed::Unreadable)),
                        };
                        if let Ok(Some(cause)) = &surveyed {
                            report.malformed(entry.number, cause, false);
                        }
                        needs.check(surveyed).is_none()
                    });
                });
                let first_waiting = waiting.first().map_or(0, |(_, (_, entry))| entry.number);
                driven.map_err(|lack| Problem::at(first_waiting, lack))?;
                reporter.add(report, size);
            }
            // The records may be none, or plain text, or have columns of their own with these names.
            if let Some(folders) = folders {
                let place = reporter.summary.records.max(1);
                partitions::drive(&topic, |topic| {
                    topic.survey_unframed(folders.record(), &mut |leaf| visit(place, leaf))
                })?;
            }
            Ok(reporter.summary)
        };
        survey().map_err(|problem: Problem| problem.in_file(&file))
    }
}
