//! What is done to each record.

use std::sync::Arc;

use tokio::runtime::Handle;
use topicveil_control::{Counts, Topic};
use topicveil_engine::{Filter, Need, Outcome, Record, Schema, Verdict};

use crate::Malformed;
use crate::Subjects;
use crate::chunk::{Fate, Records, State, unwritable};
use crate::error::Problem;
use crate::notice::Log;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each thread")]
pub enum Task {
    /// Applies produce rules.
    Protect(Topic),
    /// Decrypts, applies fetch rules, and then the filter.
    Reveal(Topic, Option<Arc<Filter>>),
    /// Drops the selected records or, with an `eraser`, applies its fetch rules to them. The `opener`
    /// decrypts for the selection alone: what is written is never decrypted.
    Purge {
        opener: Topic,
        selection: Arc<Selection>,
        eraser: Option<Topic>,
    },
}

/// A record is selected if it meets all that is given.
#[derive(Default)]
pub struct Selection {
    pub condition: Option<Filter>,
    pub subjects: Option<Subjects>,
}

impl Selection {
    /// None if that cannot be told.
    fn holds(
        &self,
        record: &Record,
        topic: &Topic,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        let by_condition = self
            .condition
            .as_ref()
            .map_or(Ok(Some(true)), |it| it.test(record, topic, scratch))?;
        let Some(subjects) = self
            .subjects
            .as_ref()
            .filter(|_| by_condition != Some(false))
        else {
            return Ok(by_condition);
        };
        Ok(
            match subjects
                .field
                .values(record, topic, scratch)?
                .and_then(|values| subjects.own(&values))
            {
                Some(true) => by_condition,
                other => other,
            },
        )
    }
}

/// Repeats `attempt` until the engine has the keys it needs.
pub(crate) fn patiently<T>(
    topic: &mut Topic,
    runtime: &Handle,
    number: u64,
    mut attempt: impl FnMut(&Topic) -> Result<T, Need>,
) -> Result<T, Problem> {
    loop {
        match attempt(topic) {
            Ok(done) => return Ok(done),
            Err(need) => runtime
                .block_on(topic.resolve(need))
                .map_err(|cause| Problem::at(number, cause))?,
        }
    }
}

impl Task {
    pub(crate) fn topic(&self) -> &Topic {
        let (Self::Protect(topic) | Self::Reveal(topic, _) | Self::Purge { opener: topic, .. }) =
            self;
        topic
    }

    /// Every field name that it spells.
    pub(crate) fn names(&self) -> Vec<&str> {
        let (mut names, filters) = (
            self.topic().rules().names(),
            match self {
                Self::Protect(_) => [None, None],
                Self::Reveal(_, filter) => [filter.as_deref(), None],
                Self::Purge { selection, .. } => [
                    selection.condition.as_ref(),
                    selection.subjects.as_ref().map(|it| &it.field),
                ],
            },
        );
        names.extend(
            filters
                .into_iter()
                .flatten()
                .flat_map(Filter::paths)
                .flatten()
                .map(String::as_str),
        );
        if let Self::Purge {
            eraser: Some(eraser),
            ..
        } = self
        {
            names.extend(eraser.rules().names());
        }
        names.into_iter().collect()
    }

    pub(crate) fn with_schema(self, schema: Option<&Arc<Schema>>) -> Self {
        let Some(schema) = schema else { return self };
        let with = |topic: Topic| topic.with_schema(schema.clone());
        match self {
            Self::Protect(topic) => Self::Protect(with(topic)),
            Self::Reveal(topic, filter) => Self::Reveal(with(topic), filter),
            Self::Purge {
                opener,
                selection,
                eraser,
            } => Self::Purge {
                opener: with(opener),
                selection,
                eraser: eraser.map(with),
            },
        }
    }
}

/// One thread's copy of a task.
pub(crate) struct Worker {
    task: Task,
    runtime: Handle,
    outcome: Outcome,
    scratch: Outcome,
}

impl Worker {
    pub fn new(task: Task, runtime: Handle) -> Self {
        Self {
            task,
            runtime,
            outcome: Outcome::default(),
            scratch: Outcome::default(),
        }
    }

    pub fn decide(&mut self, records: &Records, log: &mut Log) -> Result<Vec<Fate>, Problem> {
        let (mut fates, mut counts) = (Vec::with_capacity(records.slots.len()), Counts::default());
        for slot in &records.slots {
            log.summary.records += u64::from(!matches!(slot.state, State::Empty));
            let fate = match (&slot.state, &self.task) {
                (State::Empty, Task::Reveal(_, Some(_))) => Fate::Dropped,
                (State::Empty, _) => Fate::Kept,
                (State::Malformed(cause), _) => self.malformed(slot.number, cause, log)?,
                (State::Value, _) => self.value(
                    slot.number,
                    &records.bytes[slot.range.clone()],
                    log,
                    &mut counts,
                )?,
            };
            log.summary.changed += u64::from(matches!(fate, Fate::Changed(_)));
            fates.push(fate);
        }
        self.task.topic().count(counts);
        Ok(fates)
    }

    /// Leaves the result in `self.outcome`.
    fn apply_rules(&mut self, number: u64, record: &Record) -> Result<(), Problem> {
        let Self {
            runtime, outcome, ..
        } = self;
        match &mut self.task {
            Task::Protect(topic) => {
                patiently(topic, runtime, number, |it| it.produce(record, outcome))
            }
            Task::Reveal(topic, _) | Task::Purge { opener: topic, .. } => {
                patiently(topic, runtime, number, |it| it.fetch(record, outcome))
            }
        }
    }

    /// Kafka's path decides by `onUnreadable`, so this asks what it would do with broken JSON.
    fn malformed(
        &mut self,
        number: u64,
        cause: &Malformed,
        log: &mut Log,
    ) -> Result<Fate, Problem> {
        self.apply_rules(
            number,
            &Record {
                value: Some(b"{"),
                ..Record::default()
            },
        )?;
        let is_only_reported =
            self.outcome.verdict() == Verdict::Unchanged && !self.outcome.findings().is_empty();
        let left_out = match &self.task {
            Task::Protect(topic) => topic.enforces_produce() && !is_only_reported,
            Task::Reveal(topic, filter) => {
                filter.is_some() || (topic.filters_fetch() && !is_only_reported)
            }
            Task::Purge { .. } => false,
        };
        log.malformed(number, cause, left_out);
        Ok(if left_out { Fate::Dropped } else { Fate::Kept })
    }

    fn value(
        &mut self,
        number: u64,
        value: &[u8],
        log: &mut Log,
        counts: &mut Counts,
    ) -> Result<Fate, Problem> {
        let stored = Record {
            value: Some(value),
            ..Record::default()
        };
        self.apply_rules(number, &stored)?;
        let Self {
            task,
            runtime,
            outcome,
            scratch,
        } = self;
        // A record in a file has no headers, so an envelope in one would be lost.
        if outcome.headers().is_some() {
            return Err(unwritable(number));
        }
        let seen = Record {
            value: outcome.value().or(stored.value),
            ..stored
        };
        let is_blocked = outcome.verdict() == Verdict::Blocked;
        let is_wanted = match task {
            Task::Purge {
                opener,
                selection,
                eraser,
            } => {
                let is_selected = patiently(opener, runtime, number, |it| {
                    selection.holds(&seen, it, scratch)
                })?;
                log.summary.undecided += u64::from(is_selected.is_none());
                let Some(eraser) = eraser.as_mut().filter(|_| is_selected == Some(true)) else {
                    log.summary.left_out += u64::from(is_selected == Some(true));
                    return Ok(if is_selected == Some(true) {
                        Fate::Dropped
                    } else {
                        Fate::Kept
                    });
                };
                patiently(eraser, runtime, number, |it| it.fetch(&stored, scratch))?;
                log.summary.undecided += u64::from(scratch.verdict() == Verdict::Blocked);
                return Ok(scratch
                    .value()
                    .filter(|it| *it != value)
                    .map_or(Fate::Kept, |it| Fate::Changed(it.into())));
            }
            Task::Reveal(topic, Some(filter)) if !is_blocked => {
                patiently(topic, runtime, number, |it| filter.test(&seen, it, scratch))?
            }
            _ => Some(true),
        };
        if is_wanted != Some(true) {
            log.summary.undecided += u64::from(is_wanted.is_none());
            return Ok(Fate::Dropped);
        }
        log.findings(number, outcome.findings());
        log.summary.left_out += u64::from(is_blocked);
        match task {
            Task::Protect(_) => counts.written += u64::from(!is_blocked),
            _ if is_blocked => counts.withheld += 1,
            _ => {
                *counts += Counts {
                    read: 1,
                    decrypted: u64::from(outcome.decrypted() > 0),
                    ..Counts::default()
                }
            }
        }
        Ok(if is_blocked {
            Fate::Dropped
        } else {
            outcome
                .value()
                .map_or(Fate::Kept, |it| Fate::Changed(it.into()))
        })
    }
}
