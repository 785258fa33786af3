//! One trip over one file. It blocks, and must be made where a Tokio runtime is at hand.

use std::io::Write;

use tokio::runtime::Handle;
use topicveil_engine::Leaf;
use topicveil_runtime::{BatchOptions, Topic};

use crate::chunk::{Chunk, Results, Sink, Source, State};
use crate::error::Problem;
use crate::formats::Wanted;
use crate::notice::{Log, MAX_NOTICES, Notice};
use crate::pipeline::in_parallel;
use crate::worker::Worker;
use crate::{Converter, Dialect, FileError, Format, Input, Malformed, Summary, Task};

pub trait Watcher {
    /// A line for the user, which names the file.
    fn tell(&self, line: &str);
    fn advance(&self, bytes: u64);
}

pub struct Pass<'a> {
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

/// Passes on a file's first notices.
struct Telling<'a> {
    file: String,
    watcher: &'a dyn Watcher,
    /// Findings, and malformed records.
    told: [usize; 2],
    summary: Summary,
}

impl Telling<'_> {
    fn add(&mut self, log: Log, size: u64) {
        for (number, notice) in log.notices {
            let told = &mut self.told[usize::from(matches!(notice, Notice::Malformed { .. }))];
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
        self.summary += log.summary;
        self.watcher.advance(size);
    }
}

impl<'a> Pass<'a> {
    fn open(self, names: &[&str], wanted: &Wanted) -> Result<(Source, Telling<'a>), Problem> {
        let file = self.input.name.clone();
        let source = self.format.open(self.input, self.dialect, names, wanted)?;
        source
            .warnings
            .iter()
            .for_each(|it| self.watcher.tell(&format!("warning: {file}: {it}")));
        Ok((
            source,
            Telling {
                file,
                watcher: self.watcher,
                told: [0; 2],
                summary: Summary::default(),
            },
        ))
    }

    pub fn run(self, task: &Task, destination: Destination) -> Result<Summary, FileError> {
        let file = self.input.name.clone();
        self.rewrite(task, destination)
            .map_err(|problem| problem.in_file(&file))
    }

    fn rewrite(self, task: &Task, destination: Destination) -> Result<Summary, Problem> {
        let (converter, out) = match destination {
            Destination::Same(out) => (None, out),
            Destination::Converted(converter, out) => (Some(converter), out),
        };
        let wanted = match task {
            Task::Reveal(topic, filter) => Wanted {
                columns: converter.as_ref().map_or(&[], |it| &it.columns),
                filter: filter.as_deref(),
                rules: Some(topic.rules()),
            },
            _ => Wanted::default(),
        };
        let (
            Source {
                chunks, mut sink, ..
            },
            mut telling,
        ) = self.open(&task.names(), &wanted)?;
        let converts = converter.is_some();
        let sink = converter.map_or(&mut *sink, |it| it as &mut dyn Sink);
        let new_worker = || {
            let mut worker = Worker::new(task.clone(), Handle::current());
            move |mut chunk: Box<dyn Chunk>| {
                let (size, records) = (chunk.size(), chunk.records()?);
                let (fates, log) = worker.decide(&records)?;
                let results = Results(&records, &fates);
                Ok((
                    if converts {
                        chunk.export(results)
                    } else {
                        chunk.render(results)
                    }?,
                    log,
                    size,
                ))
            }
        };
        for done in in_parallel(chunks, new_worker) {
            let (piece, log, size) = done?;
            telling.add(log, size);
            sink.write(piece, out)?;
        }
        sink.finish(out).map(|()| telling.summary)
    }

    /// Shows `visit` every value, with its record's place from 1. Chunks are decoded in parallel.
    pub fn survey(
        self,
        topic: &Topic,
        visit: &mut dyn FnMut(u64, &Leaf),
    ) -> Result<Summary, FileError> {
        let file = self.input.name.clone();
        let survey = || {
            let names: Vec<_> = topic.rules().names().into_iter().collect();
            let (Source { chunks, .. }, mut telling) = self.open(&names, &Wanted::default())?;
            let mut topic = topic.clone();
            let runtime = Handle::current();
            for done in in_parallel(chunks, || {
                |mut chunk: Box<dyn Chunk>| Ok((chunk.size(), chunk.records()?))
            }) {
                let ((size, records), mut log) = (done?, Log::default());
                let slots = records.slots.iter().enumerate();
                let slots = slots.filter(|(_, slot)| !matches!(slot.state, State::Empty));
                let mut waiting: Vec<_> = (telling.summary.records + 1..).zip(slots).collect();
                log.summary.records = waiting.len() as u64;
                let options = BatchOptions::without_deadline();
                let driven = topic.drive_blocking(&runtime, options, |topic, needs| {
                    waiting.retain(|&(place, (index, slot))| {
                        let surveyed = match &slot.state {
                            State::Malformed(cause) => Ok(Some(cause.clone())),
                            _ => topic
                                .survey_unframed(records.value(index), &mut |leaf| {
                                    visit(place, leaf)
                                })
                                .map(|reason| reason.map(Malformed::Unreadable)),
                        };
                        if let Ok(Some(cause)) = &surveyed {
                            log.malformed(slot.number, cause, false);
                        }
                        needs.check(surveyed).is_none()
                    });
                });
                let first_waiting = waiting.first().map_or(0, |(_, (_, slot))| slot.number);
                driven.map_err(|lack| Problem::at(first_waiting, lack))?;
                telling.add(log, size);
            }
            Ok(telling.summary)
        };
        survey().map_err(|problem: Problem| problem.in_file(&file))
    }
}
