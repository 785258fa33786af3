//! Counts the stored records that hold plaintext, and those that cannot be judged.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use topicveil_engine::{Finding, Leaf, Need, Outcome, Record, Unframed, UnreadReason, prefixes};
use topicveil_rules::Detector;

use crate::TopicPolicy;
use crate::record_search::RecordSearch;

/// An object's keys may be data without end.
pub(crate) const MAX_FINDINGS: usize = 200;

/// Whether a finding of [`TopicPolicy::observe`] is of a value in clear, and not of something unread.
pub fn is_plaintext(finding: &Finding) -> bool {
    use prefixes::{DECLARED, DETECTED, PATTERN, PLAIN_STREAMS_STATE, PROPER_NAME};
    [
        DECLARED,
        PATTERN,
        DETECTED,
        PROPER_NAME,
        PLAIN_STREAMS_STATE,
    ]
    .iter()
    .any(|prefix| finding.message.starts_with(prefix))
}

/// Counted in records. One record can be both in clear and partly unread.
#[derive(Clone, Debug, Default)]
pub struct PlaintextCounts {
    pub records: u64,
    pub plaintext: u64,
    /// By the first reason of each.
    pub unread: BTreeMap<&'static str, u64>,
    /// An offset, or a record's number in a file.
    pub last_plaintext: Option<u64>,
    /// What is in clear. A finding of the detectors names no rule.
    pub findings: Vec<(Arc<Finding>, u64)>,
    /// There were too many kinds of finding to list. The counts above are still whole.
    pub has_more_findings: bool,
    /// Some record has a field that a rule selects.
    pub has_met_a_rule: bool,
}

impl PlaintextCounts {
    /// Nothing says what is PII in the record.
    pub const NO_RULE: &str = "no-rule";
    /// The detectors could not be shown all of it.
    pub const NOT_SEARCHED: &str = "not-searched";
    pub const PROCESSOR_FAILED: &str = "processor-failed";

    pub fn unread_records(&self) -> u64 {
        self.unread.values().sum()
    }

    pub fn add_unread(&mut self, reason: &'static str) {
        self.records += 1;
        *self.unread.entry(reason).or_default() += 1;
    }

    /// Whether it is of plaintext.
    fn add_finding(&mut self, finding: &Arc<Finding>, records: u64) -> bool {
        // The engine gives the same finding record after record, so its texts are seldom compared.
        let listed = || self.findings.iter().map(|(it, _)| it);
        let place = (listed().position(|it| Arc::ptr_eq(it, finding)))
            .or_else(|| listed().position(|it| it == finding));
        match place {
            Some(place) => self.findings[place].1 += records,
            None if !is_plaintext(finding) => return false,
            None if self.findings.len() == MAX_FINDINGS => self.has_more_findings = true,
            None => self.findings.push((finding.clone(), records)),
        }
        true
    }
}

impl AddAssign<&Self> for PlaintextCounts {
    fn add_assign(&mut self, other: &Self) {
        self.records += other.records;
        self.plaintext += other.plaintext;
        self.last_plaintext = self.last_plaintext.max(other.last_plaintext);
        self.has_more_findings |= other.has_more_findings;
        self.has_met_a_rule |= other.has_met_a_rule;
        for (reason, records) in &other.unread {
            *self.unread.entry(reason).or_default() += records;
        }
        for (finding, records) in &other.findings {
            self.add_finding(finding, *records);
        }
    }
}

/// Judges stored records by the produce rules, and perhaps by the detectors too. Keep one for each thread.
#[derive(Default)]
pub struct PlaintextFinder {
    outcome: Outcome,
    search: Option<RecordSearch>,
}

impl PlaintextFinder {
    /// With no detectors, only the rules say what is PII.
    pub fn new(detectors: &[Detector]) -> Self {
        Self {
            outcome: Outcome::default(),
            search: (!detectors.is_empty()).then(|| RecordSearch::new(detectors)),
        }
    }

    /// Counts nothing if the record lacks something.
    pub fn count(
        &mut self,
        rules: &TopicPolicy,
        (offset, record): (u64, &Record),
        counts: &mut PlaintextCounts,
    ) -> Result<(), Need> {
        rules.observe(record, &mut self.outcome)?;
        let gap = self.search(rules, |visit| rules.survey(record, visit))?;
        self.add(offset, gap, counts);
        Ok(())
    }

    /// [`Self::count`] for a value from a file.
    pub fn count_unframed(
        &mut self,
        rules: &TopicPolicy,
        (number, value): (u64, Unframed),
        counts: &mut PlaintextCounts,
    ) -> Result<(), Need> {
        rules.observe_unframed(value, &mut self.outcome)?;
        let gap = self.search(rules, |visit| rules.survey_unframed(value, visit))?;
        self.add(number, gap, counts);
        Ok(())
    }

    /// Runs the detectors, if any. `Some` says why the record is unread although the rules had no trouble.
    fn search(
        &mut self,
        rules: &TopicPolicy,
        survey: impl FnOnce(&mut dyn FnMut(&Leaf)) -> Result<Option<String>, Need>,
    ) -> Result<Option<&'static str>, Need> {
        let Some(search) = &mut self.search else {
            return Ok((!rules.rules().has_produce_rules()).then_some(PlaintextCounts::NO_RULE));
        };
        search.start();
        let unread = survey(&mut |leaf| search.look_at(leaf))?;
        search.finish();
        Ok(unread.map(|_| PlaintextCounts::NOT_SEARCHED))
    }

    fn add(&self, position: u64, gap: Option<&'static str>, counts: &mut PlaintextCounts) {
        counts.has_met_a_rule |= self.outcome.has_met_a_rule();
        let is_news = |detected: &&Arc<Finding>| {
            let mut of_rules = self.outcome.findings().iter().filter(|it| is_plaintext(it));
            !of_rules.any(|it| (it.part, &it.field) == (detected.part, &detected.field))
        };
        let detected = self.search.iter().flat_map(|it| &it.found).filter(is_news);
        let (mut in_clear, mut other) = (false, None);
        for finding in self.outcome.findings().iter().chain(detected) {
            match counts.add_finding(finding, 1) {
                true => in_clear = true,
                false => other = Some(PlaintextCounts::PROCESSOR_FAILED),
            }
        }
        if in_clear {
            counts.plaintext += 1;
            counts.last_plaintext = counts.last_plaintext.max(Some(position));
        }
        let of_rules = self.outcome.unread().next().map(UnreadReason::name);
        match of_rules.or(other).or(gap) {
            Some(reason) => counts.add_unread(reason),
            None => counts.records += 1,
        }
    }
}
