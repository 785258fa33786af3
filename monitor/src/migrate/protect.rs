//! Runs records through the produce rules.

use std::sync::Arc;

use memchr::memmem;
use tokio::runtime::Handle;
use topicveil_api::{Connection, Counts};
use topicveil_engine::{Need, Outcome, OwnedHeader, Record, UnreadReason, Verdict};
use topicveil_rules::{Action, Direction, Part};
use topicveil_runtime::{BatchOptions, Inspector, TopicPolicy};
use topicveil_sidecar::client::StoredRecord;

use super::{MigrateError, Result};

/// How an envelope begins, in text and in bytes.
const ENVELOPE_PREFIXES: [&[u8]; 2] = [b"tv1:", b"tv1\0"];
/// Of an envelope's first bytes, enough to know it again.
const ENVELOPE_START: usize = 24;

/// What the rules make of a record.
#[derive(Clone)]
pub struct Protected {
    pub record: StoredRecord,
    /// Names the rule and the field.
    pub blocked: Option<String>,
    pub unread: Option<UnreadReason>,
    /// A rule matched that only reports, or is a dry run.
    pub stays_in_clear: bool,
    pub has_masked_key: bool,
}

pub struct Protector {
    /// The source's and then the target's, so that a rule holds whichever of them it names.
    policies: Vec<TopicPolicy>,
    runtime: Handle,
    outcome: Outcome,
    /// Whether rules would protect what is later written to the destination.
    pub covers_destination: bool,
    pub has_registry: bool,
}

impl Protector {
    pub fn new(
        inspector: &Arc<Inspector>,
        connection: &Connection,
        source: &str,
        target: Option<&str>,
        runtime: &Handle,
    ) -> Result<Self> {
        let topics = [source].into_iter().chain(target);
        let mut policies: Vec<_> = topics
            .map(|it| inspector.topic(&connection.name, it))
            .collect();
        if !policies.iter().any(TopicPolicy::enforces_produce) {
            return Err(MigrateError::refused(format!(
                "no rule would change a record of {source}: check the rules' `topics`, `action`, `direction` and `dryRun`"
            )));
        }
        if policies.iter().any(|it| it.rules().has_processors()) {
            return Err(MigrateError::refused(
                "a processor covers the topic, and nothing tells which records have been through it already: \
                 give the rules without it, with -f, if none has",
            ));
        }
        let covers_destination = policies.last().is_some_and(TopicPolicy::enforces_produce);
        policies.retain(TopicPolicy::inspects_produce);
        Ok(Self {
            policies,
            runtime: runtime.clone(),
            outcome: Outcome::default(),
            covers_destination,
            has_registry: connection.registry.is_some(),
        })
    }

    pub fn set_compacted(&mut self, is_compacted: bool) {
        self.policies
            .iter_mut()
            .for_each(|it| it.set_compacted(is_compacted));
    }

    pub fn protect(&mut self, records: &[StoredRecord]) -> Result<Vec<Protected>> {
        let unchanged = |record: &StoredRecord| Protected {
            record: record.clone(),
            blocked: None,
            unread: None,
            stays_in_clear: false,
            has_masked_key: false,
        };
        let mut results: Vec<_> = records.iter().map(unchanged).collect();
        self.each(results.len(), |index, policy, outcome| {
            apply(&mut results[index], policy, outcome)
        })?;
        Ok(results)
    }

    /// How many rules and fields a monitor would report in each.
    pub fn findings(&mut self, records: &[&StoredRecord]) -> Result<Vec<usize>> {
        let mut counts = vec![0; records.len()];
        self.each(records.len(), |index, policy, outcome| {
            with_record(records[index], |it| policy.observe(it, outcome))?;
            counts[index] += outcome.findings().len();
            Ok(())
        })?;
        Ok(counts)
    }

    /// Calls `step` until it has succeeded once for each index and policy.
    fn each(
        &mut self,
        count: usize,
        mut step: impl FnMut(usize, &TopicPolicy, &mut Outcome) -> Result<(), Need>,
    ) -> Result<()> {
        for policy in &mut self.policies {
            let mut waiting: Vec<_> = (0..count).collect();
            let driven = policy.drive_blocking(
                &self.runtime,
                BatchOptions::without_deadline(),
                |policy, needs| {
                    waiting.retain(|&index| {
                        needs
                            .check(step(index, policy, &mut self.outcome))
                            .is_none()
                    });
                },
            );
            driven.map_err(|lack| MigrateError::Lookup(lack.into()))?;
        }
        Ok(())
    }

    /// For the audit.
    pub fn count_written(&self, written: u64) {
        if let Some(policy) = self.policies.last() {
            policy.count(Counts {
                written,
                ..Counts::default()
            });
        }
    }

    /// The rules whose path no record has had, under the source's name or the target's.
    pub fn unseen(&self) -> std::collections::BTreeSet<&str> {
        self.policies
            .iter()
            .flat_map(|it| it.rules().unseen(Direction::Produce))
            .collect()
    }
}

/// Changes nothing if it returns a need.
fn apply(result: &mut Protected, policy: &TopicPolicy, outcome: &mut Outcome) -> Result<(), Need> {
    if result.blocked.is_some() {
        return Ok(());
    }
    // Protecting a record again could do harm: a condition on a field that is now encrypted would hold.
    if first_envelope(&result.record).is_some() && !policy.is_streams_state() {
        with_record(&result.record, |it| policy.observe(it, outcome))?;
        if outcome.findings().is_empty() {
            result.unread = result.unread.or(outcome.unread().next());
            return Ok(());
        }
    }
    with_record(&result.record, |it| policy.produce(it, outcome))?;
    if outcome.verdict() == Verdict::Blocked {
        result.blocked = Some(outcome.block_reason().unwrap_or_default());
        return Ok(());
    }
    result.unread = result.unread.or(outcome.unread().next());
    for finding in outcome.findings() {
        let only_reports = finding.dry_run || finding.action == Action::Report;
        result.has_masked_key |=
            finding.part == Part::Key && finding.action == Action::Mask && !only_reports;
        let is_changed_too = || {
            let mut others = outcome
                .findings()
                .iter()
                .filter(|it| !it.dry_run && it.action != Action::Report);
            others.any(|it| (it.part, &it.field) == (finding.part, &finding.field))
        };
        result.stays_in_clear |= only_reports && result.unread.is_none() && !is_changed_too();
    }
    let record = &mut result.record;
    if let Some(key) = outcome.key() {
        record.key = Some(key.into());
    }
    if let Some(value) = outcome.value() {
        record.value = Some(value.into());
    }
    if let Some(headers) = outcome.headers() {
        record.headers = headers.into();
    }
    Ok(())
}

fn with_record<T>(record: &StoredRecord, use_record: impl FnOnce(&Record) -> T) -> T {
    let headers: Vec<_> = record.headers.iter().map(OwnedHeader::as_header).collect();
    use_record(&Record {
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: &headers,
    })
}

fn parts(record: &StoredRecord) -> impl Iterator<Item = &[u8]> {
    let headers = record.headers.iter().map(|it| &it.value);
    [&record.value, &record.key]
        .into_iter()
        .chain(headers)
        .filter_map(Option::as_deref)
}

/// The start of what looks like one.
fn first_envelope(record: &StoredRecord) -> Option<&[u8]> {
    parts(record).find_map(|part| {
        let mut starts =
            memmem::find_iter(part, b"tv1").filter_map(|at| part.get(at..at + ENVELOPE_START));
        starts.find(|it| {
            ENVELOPE_PREFIXES
                .iter()
                .any(|prefix| it.starts_with(prefix))
        })
    })
}

/// Whether an envelope in the original was taken for plaintext, as one of an unknown key is.
pub fn replaces_envelope(original: &StoredRecord, copy: &StoredRecord) -> bool {
    first_envelope(original)
        .is_some_and(|start| parts(copy).all(|it| memmem::find(it, start).is_none()))
}
