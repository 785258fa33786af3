use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use topicveil_api::{Origin, Policy};
use topicveil_engine::{Finding, Need, Outcome, Record, UnreadReason};
use topicveil_rules::{Action, Direction, Part};
use topicveil_runtime::{
    BatchOptions, EventAggregator, Inspector, Tally, TopicPolicy, UnreadCounts,
};

use crate::Options;
use crate::client::with_record;
use crate::holds::Task;
use crate::metrics::{METRICS, TopicLabel};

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
    topics: HashMap<String, TopicState>,
    outcome: Outcome,
    tally: Tally,
}

struct TopicState {
    rules: TopicPolicy,
    origin: Origin,
    records: Counter,
}

impl<'a> RecordInspector<'a> {
    pub fn new(inspector: &'a Arc<Inspector>, options: &'a Options, runtime: &'a Handle) -> Self {
        let (topics, outcome, tally) = Default::default();
        Self {
            inspector,
            options,
            runtime,
            policies: inspector.policies(),
            topics,
            outcome,
            tally,
        }
    }

    /// Makes the next records meet the rules as they are now.
    pub fn refresh(&mut self) {
        self.policies.mark_unchanged();
        self.topics.clear();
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
            let topic = state_of(&mut self.topics, self.inspector, self.options, name);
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
        let topic = state_of(
            &mut self.topics,
            self.inspector,
            self.options,
            message.topic(),
        );
        with_record(message, |it| topic.rules.observe(it, &mut self.outcome)).err()
    }

    /// Adds a record's findings to `events`, unless its schema or key is not at hand.
    pub fn inspect(
        &mut self,
        message: &BorrowedMessage,
        events: &mut EventAggregator,
    ) -> Result<(), Need> {
        let topic = state_of(
            &mut self.topics,
            self.inspector,
            self.options,
            message.topic(),
        );
        let mut unread = UnreadCounts::default();
        self.tally.clear();
        with_record(message, |record| {
            topic.rules.observe(record, &mut self.outcome)?;
            self.tally.add(0, record, self.outcome.findings());
            unread.add(&self.outcome);
            if lacks_a_header(record, message) {
                self.tally.add_finding(0, Arc::new(unreadable_header()));
                if unread.is_empty() {
                    unread.add_reason(UnreadReason::Malformed);
                }
            }
            Ok::<_, Need>(())
        })?;
        topic.rules.count_unread(Direction::Fetch, &unread);
        topic.records.inc();
        if !self.tally.is_empty() {
            topic.origin.partition = message.partition();
            events.add(
                &topic.origin,
                Some(message.offset()),
                &self.tally,
                jiff::Timestamp::now(),
            );
        }
        Ok(())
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

fn state_of<'a>(
    topics: &'a mut HashMap<String, TopicState>,
    inspector: &Arc<Inspector>,
    options: &Options,
    topic: &str,
) -> &'a mut TopicState {
    let entry = topics.entry(topic.into());
    entry.or_insert_with(|| TopicState::new(inspector, options, topic))
}

impl TopicState {
    fn new(inspector: &Arc<Inspector>, options: &Options, topic: &str) -> Self {
        let label = TopicLabel::new(topic);
        Self {
            rules: inspector.topic(&options.connection, topic),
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

fn lacks_a_header(record: &Record, message: &BorrowedMessage) -> bool {
    record.headers.len() < message.headers().map_or(0, Headers::count)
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
