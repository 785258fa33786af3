//! A record's way through a writer's sidecar and a reader's.

use std::sync::Arc;

use serde::Serialize;
use tokio::runtime::Handle;
use topicveil_api::ControlError;
use topicveil_backends::{Direct, DirectOptions, HeldKeys};
use topicveil_crds::Resource;
use topicveil_engine::{Outcome, OwnedHeader, Record};
use topicveil_rules::{Action, DEFAULT_CONNECTION, Direction, Part};
use topicveil_runtime::{BatchOptions, Inspector, TopicPolicy};

use crate::fields::{Field, compare};
use crate::sample::{OwnedRecord, Sample};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// It is stored or delivered, with its fields as listed.
    Passed,
    /// The same, and no produce rule covers this writer on this topic.
    Uncovered,
    /// The send fails.
    Blocked,
    Quarantined,
    /// A key, schema or module cannot be had, and the client retries.
    Held,
    /// The reader is not given this record.
    Withheld,
    /// The reader may not read the topic.
    Denied,
}

/// The record after a write, or after a read.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub fields: Vec<Field>,
    pub findings: Vec<Finding>,
    /// Why some part passed without being inspected.
    pub unread: Vec<&'static str>,
    /// Rules with no condition whose path the record does not have.
    pub unseen_rules: Vec<String>,
    #[serde(skip)]
    record: Option<OwnedRecord>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub rule: String,
    pub part: Part,
    pub field: String,
    pub action: Action,
    pub dry_run: bool,
    pub message: String,
}

impl Stage {
    fn stopped(verdict: Verdict, reason: String) -> Self {
        Self {
            verdict,
            reason: Some(reason),
            fields: Vec::new(),
            findings: Vec::new(),
            unread: Vec::new(),
            unseen_rules: Vec::new(),
            record: None,
        }
    }
}

pub struct Simulation<'a> {
    pub topic: &'a str,
    /// Nothing is quarantined in a compacted topic.
    pub is_compacted: bool,
    pub sample: &'a Sample,
}

impl Simulation<'_> {
    /// The writer's and the readers' options must share their [`HeldKeys`].
    pub async fn write(&self, writer: &DirectOptions) -> Result<Stage, ControlError> {
        let topic = self.topic_policy(writer).await?;
        let is_covered = topic.inspects_produce();
        let is_processed = topic.rules().has_processors();
        let mut stage = run(topic, Direction::Produce, self.sample.record.clone()).await?;
        if !is_covered {
            stage.verdict = Verdict::Uncovered;
        }
        self.add_fields(stage, writer, is_processed)
    }

    /// `None` if nothing was stored.
    pub async fn read(
        &self,
        written: &Stage,
        reader: &DirectOptions,
    ) -> Result<Option<Stage>, ControlError> {
        let Some(stored) = written.record.clone() else {
            return Ok(None);
        };
        let topic = self.topic_policy(reader).await?;
        if topic.is_denied() {
            let reason = "an AccessPolicy says `ungranted: deny`, and it has no grant on the topic";
            return Ok(Some(Stage::stopped(Verdict::Denied, reason.into())));
        }
        let is_changed = |it: &Field| matches!(it.outcome, crate::FieldOutcome::Changed { .. });
        let is_processed = !topic.rules().has_processors() && written.fields.iter().any(is_changed);
        let stage = run(topic, Direction::Fetch, stored).await?;
        self.add_fields(stage, reader, is_processed).map(Some)
    }

    async fn topic_policy(&self, options: &DirectOptions) -> Result<TopicPolicy, ControlError> {
        let mut options = options.clone();
        options.schemas.extend(self.sample.schemas());
        if !options.schemas.is_empty() {
            // The sample has Confluent's framing, and IDs that no registry gave out.
            let documents = &mut options.manifests.documents;
            documents.retain(|it| !matches!(it.resource, Resource::KafkaConnection(_)));
            options.registry = None;
        }
        (options.audits, options.is_quiet) = (false, true);
        let inspector = Inspector::start(Direct::start(options).await?).await;
        let mut topic = inspector.topic(DEFAULT_CONNECTION, self.topic);
        topic.set_compacted(self.is_compacted);
        Ok(topic)
    }

    fn add_fields(
        &self,
        mut stage: Stage,
        options: &DirectOptions,
        is_processed: bool,
    ) -> Result<Stage, ControlError> {
        let keys: &Arc<HeldKeys> = (options.held_keys.as_ref())
            .ok_or_else(|| ControlError::Invalid("a simulation takes throwaway keys".into()))?;
        if let Some(record) = &stage.record {
            stage.fields = compare(self.sample, record, keys, is_processed);
        }
        Ok(stage)
    }
}

/// On a thread of the runtime, which has the stack that the engine needs.
async fn run(
    topic: TopicPolicy,
    direction: Direction,
    record: OwnedRecord,
) -> Result<Stage, ControlError> {
    let running = tokio::task::spawn_blocking(move || run_blocking(topic, direction, &record));
    let cut_short = |_| ControlError::Unavailable("the simulation was cut short".into());
    running.await.map_err(cut_short)
}

fn run_blocking(mut topic: TopicPolicy, direction: Direction, before: &OwnedRecord) -> Stage {
    let headers = Vec::from_iter(before.headers.iter().map(OwnedHeader::as_header));
    let record = Record {
        key: before.key.as_deref(),
        value: before.value.as_deref(),
        headers: &headers,
    };
    let (mut outcome, options) = (Outcome::default(), BatchOptions::without_deadline());
    let driven = topic.drive_blocking(&Handle::current(), options, |topic, needs| {
        needs.check(match direction {
            Direction::Produce => topic.produce(&record, &mut outcome),
            Direction::Fetch => topic.fetch(&record, &mut outcome),
        })
    });
    if let Err(lack) = driven {
        return Stage::stopped(Verdict::Held, lack.to_string());
    }
    let reason = outcome.block_reason();
    let verdict = match (&reason, direction) {
        (Some(_), Direction::Produce) => Verdict::Blocked,
        (Some(_), Direction::Fetch) => Verdict::Withheld,
        (None, _) if outcome.is_quarantined() => Verdict::Quarantined,
        (None, _) => Verdict::Passed,
    };
    let findings = outcome.findings().iter().map(|it| Finding {
        rule: it.rule.clone(),
        part: it.part,
        field: it.field.clone(),
        action: it.action,
        dry_run: it.dry_run,
        message: it.message.clone(),
    });
    let after = || OwnedRecord {
        key: outcome.key().or(record.key).map(Vec::from),
        value: outcome.value().or(record.value).map(Vec::from),
        headers: outcome.headers().unwrap_or(&before.headers).into(),
    };
    // A block may end the walk before other rules' fields are reached.
    let unseen = topic.rules().unseen(direction).filter(|_| reason.is_none());
    Stage {
        verdict,
        fields: Vec::new(),
        findings: findings.collect(),
        unread: outcome.unread().map(|it| it.name()).collect(),
        unseen_rules: unseen.map(String::from).collect(),
        record: reason.is_none().then(after),
        reason,
    }
}
