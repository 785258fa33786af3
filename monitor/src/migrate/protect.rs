//! Runs records through the produce rules.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::runtime::Handle;
use topicveil_api::{Connection, Counts};
use topicveil_engine::{Finding, Leaf, Need, Outcome, OwnedHeader, Record, UnreadReason, Verdict};
use topicveil_rules::{Action, Direction, Part};
use topicveil_runtime::{BatchOptions, Inspector, TopicPolicy, is_plaintext};
use topicveil_sidecar::client::StoredRecord;

use super::envelopes::envelopes;
use super::{MigrateError, Result};

const MAY_BE_PSEUDONYM: &str = "it has plaintext, and also a value that may be a pseudonym already, \
    which would be hashed twice: give the rules without that `pseudonymize`, with -f";

/// What the rules make of a record.
#[derive(Clone)]
pub struct Protected {
    pub record: StoredRecord,
    /// Names the rule and the field.
    pub blocked: Option<String>,
    /// It is `blocked` because a condition cannot be trusted, and not by a rule.
    pub is_misled: bool,
    pub unread: Option<UnreadReason>,
    /// A rule matched, and has not changed the value.
    pub stays_in_clear: bool,
    pub has_masked_key: bool,
    /// Its person has been erased since it was written.
    pub is_emptied: bool,
}

type Values = (Vec<(Part, String, Vec<u8>)>, Option<String>);

pub struct Protector {
    /// Both topics' rules, under the source's name. A second pass would judge what the first wrote.
    policy: TopicPolicy,
    /// Its own rules.
    destination: TopicPolicy,
    runtime: Handle,
    outcome: Outcome,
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
        let destination = target.unwrap_or(source);
        let policy = inspector.topic_with_rules_of(&connection.name, source, destination);
        if !policy.enforces_produce() {
            return Err(MigrateError::refused(format!(
                "no rule would change a record of {source}: check the rules' `topics`, `action`, `direction` and `dryRun`"
            )));
        }
        if policy.rules().has_processors() {
            return Err(MigrateError::refused(
                "a processor covers the topic, and nothing tells which records have been through it already: \
                 give the rules without it, with -f, if none has",
            ));
        }
        let reading = |variable| policy.rules().produce_rule_reading(variable);
        if let Some(rule) = reading("workload").or(reading("purpose"))
            && !policy.has_workload()
        {
            return Err(MigrateError::refused(format!(
                "the condition of rule {rule} is on the writer, and a record does not say who that was: name the one \
                 writer of {source} with --workload and --purpose, or give the rules without that condition, with -f"
            )));
        }
        Ok(Self {
            policy,
            destination: inspector.topic(&connection.name, destination),
            runtime: runtime.clone(),
            outcome: Outcome::default(),
            has_registry: connection.registry.is_some(),
        })
    }

    /// Whether rules would protect what is later written to the destination.
    pub fn covers_destination(&self) -> bool {
        self.destination.enforces_produce()
    }

    pub fn set_compacted(&mut self, is_compacted: bool) {
        self.policy.set_compacted(is_compacted);
    }

    pub fn protect(&mut self, records: &[StoredRecord]) -> Result<Vec<Protected>> {
        let unchanged = |record: &StoredRecord| Protected {
            record: record.clone(),
            blocked: None,
            is_misled: false,
            unread: None,
            stays_in_clear: false,
            has_masked_key: false,
            is_emptied: false,
        };
        let mut results: Vec<_> = records.iter().map(unchanged).collect();
        self.each(results.len(), |index, policy, outcome| {
            apply(&mut results[index], policy, outcome)
        })?;
        // Such a rule may hold only under the target's name.
        if (self.destination.rules().produce_rule_reading("topic")).is_some() {
            let outcome = &mut self.outcome;
            drive(
                &mut self.destination,
                &self.runtime,
                results.len(),
                |index, policy| {
                    with_record(&results[index].record, |it| policy.observe(it, outcome))?;
                    results[index].stays_in_clear |=
                        outcome.findings().iter().any(|it| is_plaintext(it));
                    Ok(())
                },
            )?;
        }
        Ok(results)
    }

    /// How many rules and fields a monitor would report in each.
    pub fn findings(&mut self, records: &[&StoredRecord]) -> Result<Vec<usize>> {
        let mut counts = vec![0; records.len()];
        self.each(records.len(), |index, policy, outcome| {
            with_record(records[index], |it| policy.observe(it, outcome))?;
            counts[index] = outcome.findings().len();
            Ok(())
        })?;
        Ok(counts)
    }

    /// Every value of each but its envelopes, with its place, and why a part could not be read.
    pub fn values(&mut self, records: &[&StoredRecord]) -> Result<Vec<Values>> {
        let mut values = vec![Values::default(); records.len()];
        self.each(records.len(), |index, policy, _| {
            let (leaves, unread) = &mut values[index];
            let mut add = |it: &Leaf| leaves.push((it.part, it.field.into(), it.text.into()));
            *unread = with_record(records[index], |it| policy.survey(it, &mut add))?;
            Ok(())
        })?;
        Ok(values)
    }

    fn each(
        &mut self,
        count: usize,
        mut step: impl FnMut(usize, &TopicPolicy, &mut Outcome) -> Result<(), Need>,
    ) -> Result<()> {
        drive(&mut self.policy, &self.runtime, count, |index, policy| {
            step(index, policy, &mut self.outcome)
        })
    }

    /// For the audit.
    pub fn count_written(&self, written: u64) {
        self.destination.count(Counts {
            written,
            ..Counts::default()
        });
    }

    /// The rules whose path no record has had.
    pub fn unseen(&self) -> impl Iterator<Item = &str> {
        self.policy.rules().unseen(Direction::Produce)
    }
}

/// Calls `step` until it has succeeded once for each index.
fn drive(
    policy: &mut TopicPolicy,
    runtime: &Handle,
    count: usize,
    mut step: impl FnMut(usize, &TopicPolicy) -> Result<(), Need>,
) -> Result<()> {
    let mut waiting: Vec<_> = (0..count).collect();
    let driven = policy.drive_blocking(
        runtime,
        BatchOptions::without_deadline(),
        |policy, needs| {
            waiting.retain(|&index| needs.check(step(index, policy)).is_none());
        },
    );
    driven.map_err(|lack| MigrateError::Lookup(lack.into()))
}

fn is_unmarked(reason: UnreadReason) -> bool {
    reason == UnreadReason::UnmarkedPseudonym
}

/// Changes nothing if it returns a need.
fn apply(result: &mut Protected, policy: &TopicPolicy, outcome: &mut Outcome) -> Result<(), Need> {
    let has_envelope = envelopes(&result.record).next().is_some() && !policy.is_streams_state();
    if has_envelope || policy.rules().has_unmarked_pseudonyms() {
        with_record(&result.record, |it| policy.observe(it, outcome))?;
        if outcome.findings().is_empty() {
            if has_envelope || outcome.unread().any(is_unmarked) {
                result.unread = outcome.unread().next();
                return Ok(());
            }
        } else if outcome.unread().any(is_unmarked) {
            result.blocked = Some(MAY_BE_PSEUDONYM.into());
            return Ok(());
        }
    }
    let written = Timestamp::from_millisecond(result.record.timestamp).unwrap_or_default();
    with_record(&result.record, |it| {
        policy.produce_stored(it, written, outcome)
    })?;
    let misled = misled_rules(&result.record, has_envelope, policy, outcome)?;
    if let Some(rule) = misled.first() {
        match enforced(outcome).all(|it| misled.contains(&it.rule)) {
            true => result.stays_in_clear = true,
            false => {
                result.is_misled = true;
                result.blocked = Some(format!(
                    "the condition of rule {rule} reads a value that is masked or encrypted already, so it may not have held"
                ));
            }
        }
        return Ok(());
    }
    if outcome.verdict() == Verdict::Blocked {
        result.blocked = Some(outcome.block_reason().unwrap_or_default());
        return Ok(());
    }
    result.unread = outcome.unread().next();
    result.is_emptied = outcome.has_emptied();
    result.has_masked_key |=
        enforced(outcome).any(|it| (it.part, it.action) == (Part::Key, Action::Mask));
    let is_changed = |finding: &Finding| {
        enforced(outcome).any(|it| (it.part, &it.field) == (finding.part, &finding.field))
    };
    result.stays_in_clear |= outcome
        .findings()
        .iter()
        .any(|it| is_plaintext(it) && !is_changed(it));
    rewrite(&mut result.record, outcome);
    Ok(())
}

fn rewrite(record: &mut StoredRecord, outcome: &Outcome) {
    if let Some(key) = outcome.key() {
        record.key = Some(key.into());
    }
    if let Some(value) = outcome.value() {
        record.value = Some(value.into());
    }
    if let Some(headers) = outcome.headers() {
        record.headers = headers.into();
    }
}

fn enforced(outcome: &Outcome) -> impl Iterator<Item = &Arc<Finding>> {
    let findings = outcome.findings().iter();
    findings.filter(|it| !it.dry_run && it.action != Action::Report)
}

/// A condition no longer sees what the writer sent in a field that is masked or encrypted. This finds the
/// rules that for that reason alone may mask or refuse something which they let pass when it was written.
fn misled_rules(
    record: &StoredRecord,
    has_envelope: bool,
    policy: &TopicPolicy,
    outcome: &Outcome,
) -> Result<Vec<String>, Need> {
    let mut destructive = enforced(outcome)
        .filter(|it| it.action != Action::Encrypt && is_plaintext(it))
        .peekable();
    if !policy.rules().has_produce_conditions() || destructive.peek().is_none() {
        return Ok(Vec::new());
    }
    let (mut opened, mut other) = (record.clone(), Outcome::default());
    if has_envelope && !policy.filters_fetch() {
        with_record(record, |it| policy.fetch(it, &mut other))?;
        rewrite(&mut opened, &other);
    }
    with_record(&opened, |it| policy.observe(it, &mut other))?;
    let is_misled = |rule: &String| {
        other.is_assumed(rule) || has_envelope && other.findings().iter().all(|it| it.rule != *rule)
    };
    Ok(destructive
        .map(|it| it.rule.clone())
        .filter(is_misled)
        .collect())
}

pub fn with_record<T>(record: &StoredRecord, use_record: impl FnOnce(&Record) -> T) -> T {
    let headers: Vec<_> = record.headers.iter().map(OwnedHeader::as_header).collect();
    use_record(&Record {
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: &headers,
    })
}
