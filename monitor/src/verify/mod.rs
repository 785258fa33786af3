//! `topicveil verify`: reads every stored record, and says what is in clear and what went unread.
//!
//! A [`Verification`] holds names and counts, never a value. Its JSON is the output of `-o json`.

mod html;
mod retention;
mod sections;
mod topics;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use topicveil_rules::{Detector, Direction, Part, PiiRuleSpec, Rule, topics_match};
use topicveil_runtime::{Inspector, PlaintextCounts};

pub use retention::Removal;
pub use topics::TopicVerifier;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub result: Verdict,
    pub started: Timestamp,
    pub finished: Timestamp,
    /// Of this program.
    pub version: &'static str,
    #[serde(flatten)]
    pub scope: Scope,
    pub topics: Vec<Source>,
    pub files: Vec<Source>,
    pub warnings: Vec<String>,
}

/// What the records were judged by.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub brokers: Vec<String>,
    /// The files or the cluster.
    pub rules_from: String,
    /// The produce rules that cover some source.
    pub rules: Vec<NamedRule>,
    pub detectors: Vec<Detector>,
    /// If not, anything with the form of an envelope counts as ciphertext.
    pub knows_keys: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedRule {
    pub name: String,
    /// Globs. Empty means all.
    pub topics: Vec<String>,
    #[serde(flatten)]
    pub rule: Rule,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Clean,
    Unread,
    Plaintext,
    /// Some source could not be read to its end.
    Incomplete,
}

/// A topic or a file.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
    /// Of a file: a line's or a row's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_plaintext_record: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
    pub unread_reasons: BTreeMap<&'static str, u64>,
    pub findings: Vec<FieldInClear>,
    pub has_more_findings: bool,
    /// Some record has a field that a rule selects.
    pub has_met_a_rule: bool,
    /// What is in no record, and was not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// Why the counts are of only a part of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub records: u64,
    pub plaintext: u64,
    pub unread: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    pub partition: i32,
    pub start_offset: i64,
    /// The first that was not read.
    pub end_offset: i64,
    #[serde(flatten)]
    pub counts: Counts,
    pub last_plaintext_offset: Option<u64>,
    pub removal: Option<Removal>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldInClear {
    #[serde(rename = "in")]
    pub part: Part,
    pub field: String,
    /// None if the detectors found it.
    pub rule: Option<String>,
    pub message: String,
    pub records: u64,
}

impl From<&PlaintextCounts> for Counts {
    fn from(counts: &PlaintextCounts) -> Self {
        Self {
            records: counts.records,
            plaintext: counts.plaintext,
            unread: counts.unread_records(),
        }
    }
}

impl Source {
    pub fn new(name: &str, counts: &PlaintextCounts) -> Self {
        let findings = counts.findings.iter().map(|(it, records)| FieldInClear {
            part: it.part,
            field: it.field.clone(),
            rule: Some(it.rule.clone()).filter(|rule| !rule.is_empty()),
            message: it.message.clone(),
            records: *records,
        });
        let mut findings: Vec<_> = findings.collect();
        findings.sort_by_cached_key(|it| {
            (
                it.part,
                it.field.clone(),
                it.rule.clone(),
                it.message.clone(),
            )
        });
        Self {
            name: name.into(),
            counts: counts.into(),
            unread_reasons: counts.unread.clone(),
            findings,
            has_more_findings: counts.has_more_findings,
            has_met_a_rule: counts.has_met_a_rule,
            ..Self::default()
        }
    }

    pub fn failed(name: &str, error: impl ToString) -> Self {
        Self {
            name: name.into(),
            error: Some(error.to_string()),
            ..Self::default()
        }
    }

    fn verdict(&self, counts: Counts) -> Verdict {
        match counts {
            _ if self.error.is_some() => Verdict::Incomplete,
            Counts { plaintext: 1.., .. } => Verdict::Plaintext,
            Counts { unread: 0, .. } if self.skipped.is_empty() => Verdict::Clean,
            _ => Verdict::Unread,
        }
    }
}

impl Verification {
    pub fn of_topics(
        inspector: &Arc<Inspector>,
        started: Timestamp,
        scope: Scope,
        topics: Vec<Source>,
    ) -> Self {
        let mut made = Self::new(started, scope, topics, Vec::new());
        let names: Vec<_> = made.topics.iter().map(|it| Some(it.name.clone())).collect();
        made.list_rules(inspector, &names);
        made
    }

    /// `topic` is the one whose rules the files were held to. With none, all rules apply.
    pub fn of_files(
        inspector: &Arc<Inspector>,
        started: Timestamp,
        scope: Scope,
        topic: Option<&str>,
        files: Vec<Source>,
    ) -> Self {
        let mut made = Self::new(started, scope, Vec::new(), files);
        made.list_rules(inspector, &[topic.map(Into::into)]);
        made
    }

    fn new(started: Timestamp, scope: Scope, topics: Vec<Source>, files: Vec<Source>) -> Self {
        let verdicts = topics.iter().chain(&files).map(|it| it.verdict(it.counts));
        let is_unchecked = |it: &&Source| {
            !it.has_met_a_rule && it.counts.records > it.counts.unread && scope.detectors.is_empty()
        };
        let unchecked = topics.iter().chain(&files).filter(is_unchecked).map(|it| {
            let name = it.name.replace(char::is_control, "?");
            format!("{name} has no field that a rule names, so nothing in it was checked: pass --discover")
        });
        Self {
            warnings: unchecked.collect(),
            result: verdicts.max().unwrap_or(Verdict::Incomplete),
            started,
            finished: Timestamp::now(),
            version: env!("CARGO_PKG_VERSION"),
            scope,
            topics,
            files,
        }
    }

    /// Also warns of each rule that checked nothing, as one with a misspelt field does.
    fn list_rules(&mut self, inspector: &Arc<Inspector>, topics: &[Option<String>]) {
        let policy = inspector.policies().borrow().clone();
        let all = inspector.without_topic();
        let unseen: HashSet<_> = all.rules().unseen(Direction::Produce).collect();
        let has_records = self.sources().any(|it| it.counts.records > 0);
        for set in &policy.rule_sets {
            let Ok(spec) = serde_json::from_str::<PiiRuleSpec>(set.spec.get()) else {
                continue;
            };
            let covers =
                |it: &Option<String>| it.as_ref().is_none_or(|it| topics_match(&spec.topics, it));
            if !topics.iter().any(covers) {
                continue;
            }
            let rules = spec.rules.into_iter().enumerate();
            for (index, rule) in rules.filter(|(_, it)| it.direction == Direction::Produce) {
                let name = format!("{}[{index}]", set.name);
                if has_records && unseen.contains(name.as_str()) {
                    self.warnings.push(format!(
                        "no record shows the field of rule {name}, so it checked nothing: is it misspelt, or inside something masked or encrypted?"
                    ));
                }
                let topics = spec.topics.clone();
                self.scope.rules.push(NamedRule { name, topics, rule });
            }
        }
    }

    /// What to do next, for a terminal.
    pub fn advice(&self) -> Option<String> {
        let failures = self.sources().filter_map(|it| it.error.as_ref());
        let in_clear = |sources: &[Source]| sources.iter().any(|it| it.counts.plaintext > 0);
        let lines: Vec<_> = (failures.map(|it| format!("error: {}", it.replace(char::is_control, "?"))))
            .chain(in_clear(&self.topics).then(|| {
                "hint: once a rule masks or encrypts these fields, `topicveil migrate` cleans the history".into()
            }))
            .chain(in_clear(&self.files).then(|| {
                "hint: once a rule masks or encrypts these fields, `topicveil protect` rewrites the files".into()
            }))
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.topics.iter().chain(&self.files)
    }
}
