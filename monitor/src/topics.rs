//! Keeps the subscription equal to the topics that match and that there is a reason to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use topicveil_api::Warning;
use topicveil_crds::TopicMonitorSpec;
use topicveil_rules::topics_match;
use topicveil_runtime::Inspector;

use crate::client::{Partition, REQUEST_TIMEOUT};
use crate::context::GroupConsumer;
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
        let mut subscribed = None;
        let mut brokers_answer = false;
        let mut next_listing = Instant::now();
        loop {
            if Instant::now() >= next_listing || policies.has_changed().unwrap_or(false) {
                policies.mark_unchanged();
                let listing = self.update(&mut subscribed);
                brokers_answer = listing.is_ok();
                if let Err(error) = listing.and_then(|()| lag::measure(self.consumer)) {
                    tracing::warn!(%error, "Kafka does not answer; trying again");
                }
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

    fn update(&self, subscribed: &mut Option<Vec<String>>) -> KafkaResult<()> {
        let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT)?;
        let matching = metadata
            .topics()
            .iter()
            .filter(|topic| wants(&self.options.spec, topic.name()));
        let partitions: Vec<Partition> = matching
            .clone()
            .flat_map(|topic| {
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

        let (mut topics, without_rules): (Vec<&str>, Vec<&str>) = matching
            .map(|topic| topic.name())
            .partition(|name| self.has_reason_to_read(name));
        topics.sort_unstable();
        if subscribed
            .as_ref()
            .is_some_and(|subscribed| *subscribed == topics)
        {
            return Ok(());
        }
        if topics.is_empty() {
            self.consumer.unsubscribe();
            let message = "no topic both matches `topics` and is covered by a rule, \
                           or this login may describe none";
            self.inspector.set_warning(Warning {
                reason: NOTHING_TO_READ.into(),
                message: message.into(),
            });
        } else {
            self.consumer.subscribe(&topics)?;
            tracing::info!(?topics, ?without_rules, "subscribed");
            self.inspector.clear_warning(NOTHING_TO_READ);
        }
        *subscribed = Some(topics.into_iter().map(String::from).collect());
        Ok(())
    }

    /// A topic with no rule is left unread, so that a rule applied later still sees its history.
    fn has_reason_to_read(&self, topic: &str) -> bool {
        self.options.spec.discover
            || self
                .inspector
                .topic(&self.options.connection, topic)
                .inspects_produce()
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
