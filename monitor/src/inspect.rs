use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use topicveil_api::{Origin, Policy, RuleDigest, RuleDigests};
use topicveil_engine::{Finding, Need, Outcome, UnreadReason};
use topicveil_rules::{Action, Direction, Part};
use topicveil_runtime::{BatchOptions, Inspector, TopicPolicy, UnreadCounts, is_plaintext};

use crate::Options;
use crate::client::{with_record, with_record_and_gaps};
use crate::holds::Task;
use crate::metrics::{METRICS, TopicLabel};
use crate::offset_tracker::OffsetTracker;

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long all partitions may wait for lookups.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
/// How a finding begins. `report` knows stored events by it.
pub(crate) const UNREAD_HEADER: &str = "A header was not inspected";

/// Turns records into events.
pub(crate) struct RecordInspector<'a> {
    inspector: &'a Arc<Inspector>,
    options: &'a Options,
    runtime: &'a Handle,
    /// Has changed if `topics` may hold an older policy than the one in force.
    policies: watch::Receiver<Arc<Policy>>,
    topics: Topics,
    outcome: Outcome,
}

struct Topics {
    digests: RuleDigests,
    /// Records come in long runs of one topic, which then need no look-up.
    latest: Option<Box<TopicState>>,
    others: HashMap<String, Box<TopicState>>,
}

struct TopicState {
    rules: TopicPolicy,
    /// `None` if no rule covers the topic.
    digest: Option<RuleDigest>,
    origin: Origin,
    records: Counter,
}

impl<'a> RecordInspector<'a> {
    pub fn new(inspector: &'a Arc<Inspector>, options: &'a Options, runtime: &'a Handle) -> Self {
        let policies = inspector.policies();
        let topics = Topics {
            digests: RuleDigests::new(policies.borrow().clone()),
            latest: None,
            others: HashMap::new(),
        };
        Self {
            inspector,
            options,
            runtime,
            policies,
            topics,
            outcome: Outcome::default(),
        }
    }

    /// Makes the next records meet the rules as they are now.
    pub fn refresh(&mut self) {
        self.policies.mark_unchanged();
        self.topics.latest = None;
        self.topics.others.clear();
    }

    /// `None` if no rule covers the topic.
    pub fn digest(&mut self, topic: &str) -> Option<RuleDigest> {
        self.topics.get(self.inspector, self.options, topic).digest
    }

    pub fn is_outdated(&self) -> bool {
        self.policies.has_changed().unwrap_or(false)
    }

    /// Looks up together all that these records lack. The answers hold until [`Self::refresh`], which
    /// must come before any later record.
    pub fn look_up(&mut self, messages: &[BorrowedMessage]) {
        let options = BatchOptions {
            deadline: Some(Instant::now() + LOOKUP_TIMEOUT),
            ..BatchOptions::without_deadline()
        };
        let mut by_topic = HashMap::<_, Vec<_>>::new();
        for message in messages {
            by_topic.entry(message.topic()).or_default().push(message);
        }
        for (name, messages) in by_topic {
            let (runtime, outcome) = (self.runtime, &mut self.outcome);
            let topic = self.topics.get(self.inspector, self.options, name);
            let driven = topic
                .rules
                .drive_blocking(runtime, options, |rules, needs| {
                    for message in &messages {
                        needs.check(with_record(message, |it| rules.observe(it, outcome)));
                    }
                });
            if let Err(lack) = driven {
                tracing::warn!(topic = name, error = %lack, "waiting for {}", lack.need);
            }
        }
    }

    /// What a record lacks, if anything. Nothing is reported.
    pub fn need_of(&mut self, message: &BorrowedMessage) -> Option<Need> {
        let topic = self
            .topics
            .get(self.inspector, self.options, message.topic());
        with_record(message, |it| topic.rules.observe(it, &mut self.outcome)).err()
    }

    /// Counts a record and makes its events, unless its schema or key is not at hand.
    pub fn inspect(
        &mut self,
        message: &BorrowedMessage,
        tracker: &mut OffsetTracker,
    ) -> Result<(), Need> {
        let (name, partition, offset) = (message.topic(), message.partition(), message.offset());
        let topic = self.topics.get(self.inspector, self.options, name);
        let place = (name, partition, offset);
        let Some(progress) = tracker.assignment.counting(place, topic.digest) else {
            return Ok(());
        };
        with_record_and_gaps(message, |record, lacks_a_header| {
            topic.rules.observe(record, &mut self.outcome)?;
            let findings = self.outcome.findings();
            let malformed = lacks_a_header.then_some(UnreadReason::Malformed);
            let unread = self.outcome.unread().next().or(malformed);
            topic.records.inc();
            (progress.records, progress.next) = (progress.records + 1, offset + 1);
            if findings.iter().any(|it| is_plaintext(it)) {
                progress.plaintext.add(offset);
            }
            if unread.is_some() || findings.iter().any(|it| !is_plaintext(it)) {
                progress.unread.add(offset);
            }
            if offset < progress.reported {
                return Ok(());
            }
            if !findings.is_empty() || lacks_a_header {
                topic.origin.partition = partition;
                let tally = tracker.events.tally(&topic.origin);
                tally.add(offset, record, findings);
                if lacks_a_header {
                    tally.add_finding(offset, Arc::new(unreadable_header()));
                }
            }
            if let Some(reason) = unread {
                let mut unread = UnreadCounts::default();
                unread.add_reason(reason);
                topic.rules.count_unread(Direction::Fetch, &unread);
            }
            Ok(())
        })
    }

    /// A task that ends when a record with this need is worth reading again: the need is met, or
    /// there is another policy, under which the record may not have it.
    pub fn wait_for(&self, topic: &str, need: Need) -> Task {
        let (inspector, policies) = (self.inspector.clone(), self.policies.clone());
        let (connection, topic) = (self.options.connection.clone(), topic.to_owned());
        Task(self.runtime.spawn(async move {
            loop {
                tokio::time::sleep(RETRY_DELAY).await;
                if policies.has_changed().unwrap_or(false)
                    || inspector
                        .topic(&connection, &topic)
                        .resolve(need.clone())
                        .await
                        .is_ok()
                {
                    return;
                }
            }
        }))
    }
}

impl Topics {
    fn get(
        &mut self,
        inspector: &Arc<Inspector>,
        options: &Options,
        topic: &str,
    ) -> &mut TopicState {
        if let Some(other) = self.latest.take_if(|it| it.origin.topic != topic) {
            self.others.insert(other.origin.topic.clone(), other);
        }
        self.latest.get_or_insert_with(|| {
            let new = || {
                Box::new(TopicState::new(
                    inspector,
                    options,
                    &mut self.digests,
                    topic,
                ))
            };
            self.others.remove(topic).unwrap_or_else(new)
        })
    }
}

impl TopicState {
    fn new(
        inspector: &Arc<Inspector>,
        options: &Options,
        digests: &mut RuleDigests,
        topic: &str,
    ) -> Self {
        let label = TopicLabel::new(topic);
        let rules = inspector.topic(&options.connection, topic);
        Self {
            digest: digest_of(&rules, digests, &options.connection, topic),
            rules,
            origin: Origin {
                connection: options.connection.clone(),
                topic: topic.into(),
                partition: 0,
                direction: Direction::Fetch,
                client_id: None,
                group_id: Some(options.group.clone()),
            },
            records: METRICS.records.get_or_create(&label).clone(),
        }
    }
}

/// `None` if no rule covers the topic. It is then left unread.
pub(crate) fn digest_of(
    rules: &TopicPolicy,
    digests: &mut RuleDigests,
    connection: &str,
    topic: &str,
) -> Option<RuleDigest> {
    digests.follow(rules.policy());
    rules
        .inspects_produce()
        .then(|| digests.of(connection, topic))
}

fn unreadable_header() -> Finding {
    Finding {
        rule: String::new(),
        part: Part::Headers,
        record: None,
        field: "*".into(),
        message: format!("{UNREAD_HEADER}, because its name is not UTF-8"),
        action: Action::Report,
        dry_run: false,
    }
}
