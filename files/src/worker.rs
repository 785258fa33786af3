//! Decides what becomes of each record of a chunk. A chunk is one batch for the driver.

use std::sync::Arc;

use tokio::runtime::Handle;
use topicveil_api::Counts;
use topicveil_engine::{Finding, Need, Outcome, Unframed, UnreadReason, Verdict, prefixes};
use topicveil_rules::{Action, Direction, OnUnreadable};
use topicveil_runtime::{BatchOptions, Fallback, Needs, TopicPolicy, Uninspected};

use crate::chunk::{Decision, Records, State, unwritable};
use crate::error::Problem;
use crate::notice::ChunkReport;
use crate::task::Choice;
use crate::{Malformed, Task};

/// One thread's copy of a task.
pub(crate) struct Worker {
    task: Task,
    /// The task's topics, with the keys as they were for the last chunk.
    topic: TopicPolicy,
    eraser: Option<TopicPolicy>,
    runtime: Handle,
    outcomes: [Outcome; 2],
    /// Columns that are written as the names of folders, in clear, so no rule may change them.
    pub kept_columns: Vec<String>,
    /// Those that the reader is given. Empty for all.
    pub shown_columns: Vec<String>,
}

/// What one run over a chunk comes to.
#[derive(Default)]
struct ChunkResult {
    decisions: Vec<Decision>,
    report: ChunkReport,
    counts: Counts,
    /// The indexes of the records whose fields a purge is to empty.
    to_erase: Vec<usize>,
}

enum RecordError {
    Need(Need),
    Unwritable,
    ChangesFolder(String),
}

impl From<Need> for RecordError {
    fn from(need: Need) -> Self {
        Self::Need(need)
    }
}

impl Worker {
    pub fn new(task: Task, runtime: Handle) -> Self {
        // A file is no compacted topic. Why it cannot quarantine is said in its own words below.
        let mut topic = task.topic().clone();
        topic.set_compacted(false);
        Self {
            topic,
            eraser: match &task {
                Task::Purge { eraser, .. } => eraser.clone(),
                _ => None,
            },
            task,
            runtime,
            outcomes: Default::default(),
            kept_columns: Vec::new(),
            shown_columns: Vec::new(),
        }
    }

    pub fn decide(&mut self, records: &Records) -> Result<(Vec<Decision>, ChunkReport), Problem> {
        let (options, mut first_waiting) = (BatchOptions::without_deadline(), 0);
        let [outcome, scratch] = &mut self.outcomes;
        let driven = self
            .topic
            .drive_blocking(&self.runtime, options, |topic, needs| {
                let run = ChunkRun {
                    task: &self.task,
                    kept_columns: &self.kept_columns,
                    shown_columns: &self.shown_columns,
                    topic,
                    outcome,
                    scratch,
                    result: ChunkResult::default(),
                };
                run.chunk(records, needs, &mut first_waiting)
            });
        let mut result = driven.map_err(|lack| Problem::Lookup(first_waiting, lack.cause))??;
        self.erase(records, &mut result)?;
        let ChunkResult {
            decisions,
            mut report,
            counts,
            ..
        } = result;
        let changed = decisions
            .iter()
            .filter(|it| matches!(it, Decision::Changed(_)));
        report.summary.changed = changed.count() as u64;
        self.topic.count(counts);
        self.topic
            .count_unread(self.task.direction(), &report.summary.unread);
        Ok((decisions, report))
    }

    fn erase(&mut self, records: &Records, result: &mut ChunkResult) -> Result<(), Problem> {
        let Some(eraser) = &mut self.eraser else {
            return Ok(());
        };
        let (options, outcome) = (BatchOptions::without_deadline(), &mut self.outcomes[0]);
        let summary = &mut result.report.summary;
        let driven = eraser.drive_blocking(&self.runtime, options, |eraser, needs| {
            result.to_erase.retain(|&index| {
                let stored = records.value(index);
                let erased = eraser.apply_unframed(Direction::Fetch, stored, outcome);
                if needs.check(erased).is_none() {
                    return true;
                }
                if outcome.verdict() == Verdict::Blocked {
                    summary.undecided += 1;
                } else {
                    summary.unread.add(outcome);
                }
                if let Some(value) = outcome.value().filter(|it| *it != stored.bytes()) {
                    result.decisions[index] = Decision::Changed(value.into());
                }
                false
            });
        });
        let first_waiting = result.to_erase.first();
        let number = first_waiting.map_or(0, |&index| records.entries[index].number);
        driven.map_err(|lack| Problem::at(number, lack))
    }
}

struct ChunkRun<'a> {
    task: &'a Task,
    kept_columns: &'a [String],
    shown_columns: &'a [String],
    topic: &'a TopicPolicy,
    outcome: &'a mut Outcome,
    scratch: &'a mut Outcome,
    result: ChunkResult,
}

impl ChunkRun<'_> {
    fn chunk(
        mut self,
        records: &Records,
        needs: &mut Needs,
        first_waiting: &mut u64,
    ) -> Result<ChunkResult, Problem> {
        self.result.decisions.reserve(records.entries.len());
        for (index, entry) in records.entries.iter().enumerate() {
            self.result.report.summary.records += u64::from(!matches!(entry.state, State::Empty));
            let decision = match (&entry.state, self.task) {
                (State::Empty, Task::Reveal(_, Some(_))) => Ok(Decision::Dropped),
                (State::Empty, _) => Ok(Decision::Kept),
                (State::Malformed(cause), _) => self.malformed(entry.number, cause),
                (State::Value, _) => self.value(entry.number, records.value(index)),
            };
            match decision {
                Ok(decision) => {
                    let is_passed = !matches!(decision, Decision::Dropped)
                        && !matches!(entry.state, State::Empty);
                    self.result.report.summary.passed += u64::from(is_passed);
                    self.result.decisions.push(decision);
                }
                Err(RecordError::ChangesFolder(column)) => {
                    return Err(Problem::at(
                        entry.number,
                        format!(
                            "a rule changes `{column}` in this record but not in its folder's name, which would stay in clear: give that column a rule that depends on no other field, record name or tag"
                        ),
                    ));
                }
                Err(RecordError::Unwritable) => return Err(unwritable(entry.number)),
                Err(RecordError::Need(need)) => {
                    if needs.is_empty() {
                        *first_waiting = entry.number;
                    }
                    needs.check::<()>(Err(need));
                }
            }
        }
        Ok(self.result)
    }

    fn malformed(&mut self, number: u64, cause: &Malformed) -> Result<Decision, RecordError> {
        let on_unreadable = self.topic.on_unreadable(self.task.direction())?;
        let is_only_reported = on_unreadable == Some(OnUnreadable::Report);
        let fallback = self
            .topic
            .fallback(self.task.direction(), Uninspected::Corrupt);
        let left_out = match self.task {
            Task::Reveal(_, Some(_)) => true,
            Task::Protect(_) | Task::Reveal(_, None) => {
                fallback == Fallback::Block && !is_only_reported
            }
            Task::Purge { .. } => false,
        };
        let report = &mut self.result.report;
        report.malformed(number, cause, left_out);
        if left_out {
            return Ok(Decision::Dropped);
        }
        report.summary.unread.add_reason(UnreadReason::Malformed);
        Ok(Decision::Kept)
    }

    fn value(&mut self, number: u64, stored: Unframed) -> Result<Decision, RecordError> {
        self.topic
            .apply_unframed(self.task.direction(), stored, self.outcome)?;
        let (topic, outcome, scratch) = (self.topic, &*self.outcome, &mut *self.scratch);
        let ChunkResult {
            decisions,
            report,
            counts,
            to_erase,
        } = &mut self.result;
        // A record in a file has no headers, so neither the mark of quarantine nor an envelope in
        // one could be kept.
        if outcome.is_quarantined() {
            let findings: Vec<_> = outcome.findings().iter().map(as_block).collect();
            report.findings(number, &findings);
            report.summary.left_out += 1;
            return Ok(Decision::Dropped);
        }
        if outcome.headers().is_some() || outcome.is_unwritable() {
            return Err(RecordError::Unwritable);
        }
        let seen = stored.rewritten(outcome.value());
        let is_blocked = outcome.verdict() == Verdict::Blocked;
        let is_wanted = match self.task {
            Task::Purge {
                selection, eraser, ..
            } => {
                match selection.choose(seen, topic, scratch)? {
                    Choice::Chosen if eraser.is_none() => {
                        report.summary.chosen += 1;
                        report.summary.left_out += 1;
                        return Ok(Decision::Dropped);
                    }
                    Choice::Chosen => {
                        report.summary.chosen += 1;
                        to_erase.push(decisions.len());
                    }
                    Choice::Spared => {}
                    Choice::Nobodys => report.summary.without_subject += 1,
                    Choice::Undecided(reason) => report.undecided(number, reason),
                }
                return Ok(Decision::Kept);
            }
            Task::Reveal(..) if outcome.is_erased() => Some(false),
            Task::Reveal(_, Some(filter)) if !is_blocked => {
                match topic.is_of_subject(stored.bytes(), outcome) {
                    Some(true) => filter.test_unframed(seen, topic, scratch)?,
                    other => other,
                }
            }
            _ => Some(true),
        };
        if is_wanted != Some(true) {
            report.summary.undecided += u64::from(is_wanted.is_none());
            return Ok(Decision::Dropped);
        }
        report.findings(number, outcome.findings());
        report.summary.left_out += u64::from(is_blocked);
        match self.task {
            Task::Protect(_) => counts.written += u64::from(!is_blocked),
            _ if is_blocked => counts.withheld += 1,
            _ => {
                counts.read += 1;
                counts.decrypted += u64::from(outcome.decrypted() > 0);
            }
        }
        if is_blocked {
            let is_unreadable = |it: &Arc<Finding>| {
                it.action == Action::Block && it.message.starts_with(prefixes::UNREADABLE)
            };
            report.summary.unreadable += u64::from(outcome.findings().iter().any(is_unreadable));
            return Ok(Decision::Dropped);
        }
        let is_changed = |it: &&String| {
            outcome
                .findings()
                .iter()
                .any(|finding| changes(finding, it))
        };
        if let Some(column) = self.kept_columns.iter().find(is_changed) {
            return Err(RecordError::ChangesFolder(column.clone()));
        }
        if matches!(self.task, Task::Reveal(..)) && outcome.may_keep_envelope() {
            report.summary.left_closed +=
                seen.count_envelopes_in(self.shown_columns, topic, scratch)?;
        }
        report.summary.unread.add(outcome);
        let changed = outcome.value().map(|it| Decision::Changed(it.into()));
        Ok(changed.unwrap_or(Decision::Kept))
    }
}

fn changes(finding: &Finding, column: &str) -> bool {
    let field = finding.field.trim_start_matches('/');
    let field = field.strip_prefix("payload.").unwrap_or(field);
    finding.action != Action::Report && !finding.dry_run && field.eq_ignore_ascii_case(column)
}

fn as_block(finding: &Arc<Finding>) -> Arc<Finding> {
    if finding.action != Action::Quarantine || finding.dry_run {
        return finding.clone();
    }
    Arc::new(Finding {
        action: Action::Block,
        message: format!(
            "{}; a file cannot hold a quarantined record",
            finding.message
        ),
        ..Finding::clone(finding)
    })
}
