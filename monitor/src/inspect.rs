use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use tokio::runtime::Handle;
use topicveil_control::{EventFolder, Inspector, Origin, Tally, Topic};
use topicveil_crds::{Action, Direction, Part};
use topicveil_engine::{Finding, Need, Outcome, Record};

use crate::Options;
use crate::client::with_record;
use crate::holds::Task;
use crate::metrics::{METRICS, TopicLabel};

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Turns records into events.
pub(crate) struct Inspection<'a> {
    inspector: &'a Arc<Inspector>,
    options: &'a Options,
    runtime: &'a Handle,
    topics: HashMap<String, TopicState>,
    outcome: Outcome,
    tally: Tally,
}

struct TopicState {
    rules: Topic,
    origin: Origin,
    records: Counter,
}

impl<'a> Inspection<'a> {
    pub fn new(inspector: &'a Arc<Inspector>, options: &'a Options, runtime: &'a Handle) -> Self {
        let (topics, outcome, tally) = Default::default();
        Self {
            inspector,
            options,
            runtime,
            topics,
            outcome,
            tally,
        }
    }

    /// Makes the next records meet the rules as they are now.
    pub fn refresh(&mut self) {
        self.topics.clear();
    }

    /// Adds a record's findings to `events`. If its schema or key is out of reach, gives instead a
    /// task that ends when the record is worth reading again.
    pub fn inspect(
        &mut self,
        message: &BorrowedMessage,
        events: &mut EventFolder,
    ) -> Result<(), Task> {
        let topic = match self.topics.get_mut(message.topic()) {
            Some(topic) => topic,
            None => {
                let topic = TopicState::new(self.inspector, self.options, message.topic());
                self.topics.entry(message.topic().into()).or_insert(topic)
            }
        };
        self.tally.clear();
        let inspected = with_record(message, |record| {
            while let Err(need) = topic.rules.observe(record, &mut self.outcome) {
                if let Err(error) = self.runtime.block_on(topic.rules.resolve(need.clone())) {
                    let (topic, partition) = (message.topic(), message.partition());
                    tracing::warn!(topic, partition, %error, "waiting for {need}");
                    return Err(need);
                }
            }
            self.tally.add(0, record, self.outcome.findings());
            if lacks_a_header(record, message) {
                self.tally.add_finding(0, Arc::new(unreadable_header()));
            }
            Ok(())
        });
        if let Err(need) = inspected {
            return Err(self.fetch_in_background(message.topic(), need));
        }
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

    fn fetch_in_background(&self, topic: &str, need: Need) -> Task {
        let inspector = self.inspector.clone();
        let (connection, topic) = (self.options.connection.clone(), topic.to_owned());
        Task(self.runtime.spawn(async move {
            loop {
                tokio::time::sleep(RETRY_DELAY).await;
                if inspector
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
        message: "A header was not inspected, because its name is not UTF-8".into(),
        action: Action::Report,
        dry_run: false,
    }
}
