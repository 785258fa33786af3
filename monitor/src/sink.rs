use std::time::Duration;

use topicveil_api::{ControlError, Violation, log_events};
use topicveil_backends::KafkaPublisher;

use crate::metrics::METRICS;

const RETRY_DELAY: Duration = Duration::from_secs(2);
const EVENTS_PER_ATTEMPT: usize = 500;

/// Where a monitor's events go.
pub(crate) enum Sink {
    Topic {
        publisher: KafkaPublisher,
        name: String,
    },
    Log,
}

impl Sink {
    /// Returns when every event has been acknowledged, however long that takes.
    pub async fn deliver(&self, events: &[Violation]) {
        for events in events.chunks(EVENTS_PER_ATTEMPT) {
            while let Err(error) = self.attempt(events).await {
                METRICS.publish_failures.inc();
                tracing::warn!(%error, "events were not acknowledged; trying again");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn attempt(&self, events: &[Violation]) -> Result<(), ControlError> {
        match self {
            Self::Topic { publisher, name } => publisher.publish(name, events).await,
            Self::Log => {
                log_events(events);
                Ok(())
            }
        }
    }
}
