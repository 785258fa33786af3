use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, TopicPartitionList};
use topicveil_backends::KafkaContext;

use crate::client::partitions_in;
use crate::metrics::METRICS;
use crate::offset_tracker::{Assignment, OffsetTracker};
use crate::start::Start;

pub(crate) type GroupConsumer = BaseConsumer<GroupContext>;

/// What librdkafka's callbacks share with a session. They run inside `poll`, between records.
pub(crate) struct GroupContext {
    kafka: KafkaContext,
    tracker: Mutex<OffsetTracker>,
    pub start: Arc<Start>,
    pub has_joined: AtomicBool,
}

impl GroupContext {
    pub fn new(kafka: KafkaContext, tracker: OffsetTracker, start: Arc<Start>) -> Self {
        Self {
            kafka,
            tracker: Mutex::new(tracker),
            start,
            has_joined: AtomicBool::new(false),
        }
    }

    pub fn tracker(&self) -> MutexGuard<'_, OffsetTracker> {
        self.tracker.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for GroupContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = KafkaContext::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.kafka.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        METRICS.kafka_errors.inc();
        self.kafka.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.kafka.generate_oauth_token(config)
    }
}

impl ConsumerContext for GroupContext {
    fn pre_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => {
                self.start.pin(consumer, partitions);
                self.tracker().assignment = Assignment::new(partitions_in(partitions));
                self.has_joined.store(true, Ordering::Relaxed);
                tracing::info!(partitions = partitions.count(), "partitions were assigned");
            }
            Rebalance::Revoke(_) | Rebalance::Error(_) => self.tracker().hand_over(consumer),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            tracing::warn!(%error, "offsets were not committed; trying again");
            self.tracker().forget_commits();
        }
    }
}
