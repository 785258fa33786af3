//! Keeps the subscription equal to the topics that match and that a rule covers, and reports on them.

mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use topicveil_api::{MonitorReport, RuleDigests, Warning};
use topicveil_crds::TopicMonitorSpec;
use topicveil_rules::topics_match;
use topicveil_runtime::Inspector;

use self::status::{Listed, TopicStatuses};
use crate::client::{Partition, REQUEST_TIMEOUT};
use crate::context::GroupConsumer;
use crate::inspect::digest_of;
use crate::{Options, lag};

const LISTING_INTERVAL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);
const NOTHING_TO_READ: &str = "NothingToRead";

/// Only brokers write these, and a monitor's own commits land in the first.
const BROKERS_OWN: [&str; 3] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
];

pub(crate) struct Subscriber<'a> {
    pub consumer: &'a GroupConsumer,
    pub inspector: &'a Arc<Inspector>,
    pub options: &'a Options,
    /// Brokers answer, and the group is joined if there is anything to read.
    pub is_connected: &'a AtomicBool,
}

impl Subscriber<'_> {
    /// Returns when the sender of `session` is dropped.
    pub fn follow(&self, session: Receiver<()>) {
        let mut policies = self.inspector.policies();
        let mut digests = RuleDigests::new(policies.borrow().clone());
        let mut statuses = TopicStatuses::default();
        let mut subscribed = None;
        let mut brokers_answer = false;
        let mut next_listing = Instant::now();
        loop {
            if Instant::now() >= next_listing || policies.has_changed().unwrap_or(false) {
                let policy = policies.borrow_and_update().clone();
                let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT);
                brokers_answer = false;
                let measured = metadata.and_then(|metadata| {
                    let listed = self.list(&metadata, &mut digests);
                    self.update(&listed, &mut subscribed)?;
                    brokers_answer = true;
                    // Its failure may be of one partition, which the statuses leave out.
                    if let Err(error) = lag::measure(self.consumer) {
                        tracing::warn!(%error, "cannot measure the lag; trying again");
                    }
                    statuses.measure(self.consumer, self.options.spec.start_from, &listed)
                });
                if let Err(error) = &measured {
                    tracing::warn!(%error, "Kafka does not answer; trying again");
                }
                let report = |it| MonitorReport::new(&policy, &self.options.spec.topics, it);
                self.inspector.report_findings(measured.ok().map(report));
                next_listing = Instant::now() + LISTING_INTERVAL;
            }
            let is_placed = subscribed.as_ref().is_some_and(Vec::is_empty)
                || self.consumer.context().has_joined.load(Ordering::Relaxed);
            self.is_connected
                .store(brokers_answer && is_placed, Ordering::Relaxed);
            if session.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn list<'m>(&self, metadata: &'m Metadata, digests: &mut RuleDigests) -> Vec<Listed<'m>> {
        let Options {
            spec, connection, ..
        } = self.options;
        let matching = metadata.topics().iter().filter(|it| wants(spec, it.name()));
        let listed = matching.map(|topic| {
            let rules = self.inspector.topic(connection, topic.name());
            (topic, digest_of(&rules, digests, connection, topic.name()))
        });
        listed.collect()
    }

    fn update(&self, listed: &[Listed], subscribed: &mut Option<Vec<String>>) -> KafkaResult<()> {
        let partitions: Vec<Partition> = listed
            .iter()
            .flat_map(|(topic, _)| {
                topic
                    .partitions()
                    .iter()
                    .map(|p| (topic.name().to_owned(), p.id()))
            })
            .collect();
        self.consumer
            .context()
            .start
            .note_ends(self.consumer, &partitions)?;

        let names = |has_rules: bool| -> Vec<&str> {
            let chosen = listed.iter().filter(|it| it.1.is_some() == has_rules);
            chosen.map(|(topic, _)| topic.name()).collect()
        };
        let (mut topics, without_rules) = (names(true), names(false));
        topics.sort_unstable();
        // Discovery reads topics that have no rule, outside the group.
        if topics.is_empty() && (without_rules.is_empty() || !self.options.spec.discover) {
            let message = "no topic both matches `topics` and is covered by a rule, \
                           or this login may describe none";
            self.inspector.set_warning(Warning {
                reason: NOTHING_TO_READ.into(),
                message: message.into(),
            });
        } else {
            self.inspector.clear_warning(NOTHING_TO_READ);
        }
        if subscribed
            .as_ref()
            .is_some_and(|subscribed| *subscribed == topics)
        {
            return Ok(());
        }
        if topics.is_empty() {
            self.consumer.unsubscribe();
        } else {
            self.consumer.subscribe(&topics)?;
            tracing::info!(?topics, ?without_rules, "subscribed");
        }
        *subscribed = Some(topics.into_iter().map(String::from).collect());
        Ok(())
    }
}

pub(crate) fn wants(spec: &TopicMonitorSpec, topic: &str) -> bool {
    topics_match(&spec.topics, topic)
        && spec.violations_topic.as_deref() != Some(topic)
        && !BROKERS_OWN.contains(&topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitor_of_everything_skips_only_what_it_writes_and_the_brokers_state() {
        let spec = TopicMonitorSpec {
            topics: vec!["*".into()],
            violations_topic: Some("violations.monitor".into()),
            ..Default::default()
        };
        for topic in [
            "orders",
            "violations",
            "violations.monitor.2",
            "_schemas",
            "__mine",
        ] {
            assert!(wants(&spec, topic), "{topic}");
        }
        assert!(!wants(&spec, "violations.monitor") && !wants(&spec, "__consumer_offsets"));
    }
}
