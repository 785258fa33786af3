use std::collections::HashMap;
use std::sync::Arc;

use topicveil_engine::{Finding, Record};
use topicveil_rules::Action;

/// How many events for one rule and topic stay apart in a second.
pub(super) const SINGLES_PER_SECOND: usize = 10;
/// A batch rarely has more kinds of finding than this, and comparing pointers beats hashing text.
const QUICK_SEARCH: usize = 16;

/// The findings of one batch, in space that does not grow with its records.
#[derive(Debug, Default)]
pub struct Tally {
    pub(super) entries: Vec<Entry>,
    positions: HashMap<Arc<Finding>, usize>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub finding: Arc<Finding>,
    pub singles: Vec<Single>,
    /// Whatever came after the singles.
    pub rest: Option<Run>,
}

#[derive(Debug)]
pub(super) struct Single {
    pub offset_delta: i64,
    pub trace_id: Option<String>,
}

/// `count` findings between two offsets, or offset deltas.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub first: i64,
    pub last: i64,
    pub count: u64,
}

impl Run {
    pub fn at(offset: i64) -> Self {
        Self {
            first: offset,
            last: offset,
            count: 1,
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            count: self.count + other.count,
        }
    }
}

impl Tally {
    #[inline]
    pub fn add(&mut self, offset_delta: i64, record: &Record, findings: &[Arc<Finding>]) {
        for (place, finding) in findings.iter().enumerate() {
            // Most records have the findings of the one before.
            if let Some(Entry {
                finding: known,
                rest: Some(rest),
                ..
            }) = self.entries.get_mut(place)
                && Arc::ptr_eq(known, finding)
            {
                *rest = rest.join(Run::at(offset_delta));
                continue;
            }
            let entry = self.entry(finding);
            if entry.singles.len() < SINGLES_PER_SECOND {
                entry.singles.push(Single {
                    offset_delta,
                    trace_id: trace_id(record),
                });
            } else {
                let run = Run::at(offset_delta);
                entry.rest = Some(entry.rest.map_or(run, |rest| rest.join(run)));
            }
        }
    }

    /// For a finding about the batch, not about a record in it.
    pub fn add_finding(&mut self, offset_delta: i64, finding: Arc<Finding>) {
        self.add(offset_delta, &Record::default(), &[finding]);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The rule of each kind of finding that blocks. It is empty for one about the whole batch.
    pub fn blocking_rules(&self) -> impl Iterator<Item = &str> {
        let findings = self.entries.iter().map(|it| &it.finding);
        findings
            .filter(|it| it.action == Action::Block && !it.dry_run)
            .map(|it| it.rule.as_str())
    }

    /// How many of its findings differ, which is what its memory grows with.
    pub fn kinds(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.positions.clear();
    }

    /// How many findings were added.
    pub fn count(&self) -> u64 {
        self.entries.iter().map(Entry::count).sum()
    }

    fn entry(&mut self, finding: &Arc<Finding>) -> &mut Entry {
        let same = |entry: &Entry| Arc::ptr_eq(&entry.finding, finding);
        let position = self
            .entries
            .iter()
            .take(QUICK_SEARCH)
            .position(same)
            .unwrap_or_else(|| {
                *self.positions.entry(finding.clone()).or_insert_with(|| {
                    self.entries.push(Entry {
                        finding: finding.clone(),
                        singles: Vec::new(),
                        rest: None,
                    });
                    self.entries.len() - 1
                })
            });
        &mut self.entries[position]
    }
}

impl Entry {
    pub fn count(&self) -> u64 {
        self.singles.len() as u64 + self.rest.map_or(0, |rest| rest.count)
    }
}

/// From a W3C `traceparent` header. Anything but 32 hex digits could be data, and is left out.
fn trace_id(record: &Record) -> Option<String> {
    let header = record
        .headers
        .iter()
        .rev()
        .find(|header| header.name == b"traceparent")?;
    let id = str::from_utf8(header.value?).ok()?.split('-').nth(1)?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}
