use std::fmt;

use topicveil_crds::Action;
use topicveil_engine::Finding;

use crate::Malformed;

/// Something that the user must hear about one record. It displays as `file:line: ...`.
pub struct Notice<'a> {
    pub file: &'a str,
    pub line: u64,
    pub subject: Subject<'a>,
}

pub enum Subject<'a> {
    Finding(&'a Finding),
    Malformed {
        cause: &'a Malformed,
        left_out: bool,
    },
}

/// What a pass did, counted in records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// All that were read, malformed ones included.
    pub records: u64,
    pub with_findings: u64,
    pub malformed: u64,
    pub changed: u64,
    pub left_out: u64,
}

impl Summary {
    pub fn is_clean(&self) -> bool {
        self.with_findings == 0 && self.malformed == 0 && self.left_out == 0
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
        } = self;
        write!(
            f,
            "records: {records} read, {with_findings} with findings, {malformed} malformed, \
             {changed} changed, {left_out} left out"
        )
    }
}

impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file, self.line)?;
        match self.subject {
            Subject::Malformed {
                cause,
                left_out: true,
            } => write!(f, "left out: {cause}"),
            Subject::Malformed {
                cause,
                left_out: false,
            } => write!(f, "not inspected: {cause}"),
            Subject::Finding(finding) => {
                f.write_str(verb(finding))?;
                if !finding.field.is_empty() {
                    write!(f, " {}", finding.field)?;
                }
                write!(f, ": {}", finding.message)?;
                if !finding.rule.is_empty() {
                    write!(f, " (rule {})", finding.rule)?;
                }
                Ok(())
            }
        }
    }
}

fn verb(finding: &Finding) -> &'static str {
    match (finding.action, finding.dry_run) {
        (Action::Report, _) => "found",
        (Action::Mask, false) => "masked",
        (Action::Encrypt, false) => "encrypted",
        (Action::Block, false) => "blocked",
        (Action::Mask, true) => "would mask",
        (Action::Encrypt, true) => "would encrypt",
        (Action::Block, true) => "would block",
    }
}
