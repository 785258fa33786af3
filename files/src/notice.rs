//! What the user is told about a file.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;

use topicveil_engine::Finding;
use topicveil_rules::Action;
use topicveil_runtime::UnreadCounts;

use crate::Malformed;

/// For each file, of findings and of malformed records. The summary counts the rest.
pub(crate) const MAX_NOTICES: usize = 100;

/// What was done, counted in records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// All that were read, malformed ones included.
    pub records: u64,
    pub with_findings: u64,
    pub malformed: u64,
    pub changed: u64,
    /// Blocked, withheld or purged.
    pub left_out: u64,
    /// The user's condition could not be evaluated on them.
    pub undecided: u64,
    /// Those that were written with some part unread.
    pub unread: UnreadCounts,
    /// Those that were written.
    pub passed: u64,
    /// Those of `left_out` that no rule could read, as opposed to those that one blocked or withheld.
    pub unreadable: u64,
    /// Not records but envelopes: those that a reader was given unopened.
    pub left_closed: u64,
    /// Those that a purge selected.
    pub chosen: u64,
    /// Those that a purge kept because they have no subject, and name none of its list elsewhere.
    pub without_subject: u64,
    /// Those with a finding that changed nothing: its rule reports, or is a dry run.
    pub reported: u64,
    /// Not records but files: those that listed, for a column that a purge goes by, values that no row need have.
    pub stale_lists: u64,
}

impl Summary {
    pub fn is_clean(&self) -> bool {
        self.with_findings + self.malformed + self.left_out + self.undecided == 0
    }
}

impl AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.with_findings += other.with_findings;
        self.malformed += other.malformed;
        self.changed += other.changed;
        self.left_out += other.left_out;
        self.undecided += other.undecided;
        self.unread += other.unread;
        self.passed += other.passed;
        self.unreadable += other.unreadable;
        self.left_closed += other.left_closed;
        self.chosen += other.chosen;
        self.reported += other.reported;
        self.without_subject += other.without_subject;
        self.stale_lists += other.stale_lists;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            records,
            with_findings,
            malformed,
            changed,
            left_out,
            ..
        } = self;
        write!(
            f,
            "records: {records} read, {with_findings} with findings, {malformed} malformed, {changed} changed, {left_out} left out"
        )
    }
}

pub(crate) enum Notice {
    Finding(Arc<Finding>),
    Malformed {
        cause: Malformed,
        left_out: bool,
    },
    /// Why a purge cannot judge the record.
    Undecided(&'static str),
}

/// The summary and the notices of one chunk.
#[derive(Default)]
pub(crate) struct ChunkReport {
    pub summary: Summary,
    /// Each with its record's number.
    pub notices: Vec<(u64, Notice)>,
    pub notable: Notable,
}

/// The first findings of each rule that only reported or that blocked. Routine ones, of values that
/// were protected, soon use up [`MAX_NOTICES`].
#[derive(Default)]
pub(crate) struct Notable(pub Vec<Arc<Finding>>);

impl Notable {
    const MAX_PER_RULE: usize = 3;

    pub fn add(&mut self, findings: &[Arc<Finding>]) {
        let is_notable = |it: &&Arc<Finding>| is_only_reported(it) || it.action == Action::Block;
        for new in findings.iter().filter(is_notable) {
            let alike =
                || (self.0.iter()).filter(|it| it.rule == new.rule && it.action == new.action);
            if alike().count() < Self::MAX_PER_RULE && alike().all(|it| it.field != new.field) {
                self.0.push(new.clone());
            }
        }
    }
}

fn is_only_reported(finding: &Arc<Finding>) -> bool {
    finding.dry_run || finding.action == Action::Report
}

impl ChunkReport {
    pub fn findings(&mut self, number: u64, findings: &[Arc<Finding>]) {
        self.summary.with_findings += u64::from(!findings.is_empty());
        self.summary.reported += u64::from(findings.iter().any(is_only_reported));
        self.notable.add(findings);
        if self.summary.with_findings <= MAX_NOTICES as u64 + 1 {
            self.notices.extend(
                findings
                    .iter()
                    .map(|it| (number, Notice::Finding(it.clone()))),
            );
        }
    }

    pub fn undecided(&mut self, number: u64, reason: &'static str) {
        self.summary.undecided += 1;
        if self.summary.undecided <= MAX_NOTICES as u64 + 1 {
            self.notices.push((number, Notice::Undecided(reason)));
        }
    }

    pub fn malformed(&mut self, number: u64, cause: &Malformed, left_out: bool) {
        self.summary.malformed += 1;
        self.summary.left_out += u64::from(left_out);
        self.summary.unreadable += u64::from(left_out);
        self.notices.push((
            number,
            Notice::Malformed {
                cause: cause.clone(),
                left_out,
            },
        ));
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finding = match self {
            Self::Malformed {
                cause,
                left_out: true,
            } => return write!(f, "left out: {cause}"),
            Self::Malformed { cause, .. } => return write!(f, "not inspected: {cause}"),
            Self::Undecided(reason) => return write!(f, "not judged, and kept: {reason}"),
            Self::Finding(finding) => finding,
        };
        f.write_str(verb(finding))?;
        if !finding.field.is_empty() {
            write!(f, " {}", finding.field.replace(char::is_control, "?"))?;
        }
        write!(f, ": {}", finding.message)?;
        if !finding.rule.is_empty() {
            write!(f, " (rule {})", finding.rule)?;
        }
        Ok(())
    }
}

fn verb(finding: &Finding) -> &'static str {
    match (finding.action, finding.dry_run) {
        (Action::Report, _) => "found",
        (Action::Mask, false) => "masked",
        (Action::Encrypt, false) => "encrypted",
        (Action::Pseudonymize, false) => "pseudonymized",
        (Action::Pseudonymize, true) => "would pseudonymize",
        (Action::Block, false) => "blocked",
        (Action::Quarantine, false) => "quarantined",
        (Action::Quarantine, true) => "would quarantine",
        (Action::Mask, true) => "would mask",
        (Action::Encrypt, true) => "would encrypt",
        (Action::Block, true) => "would block",
    }
}
