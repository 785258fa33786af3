use std::sync::LazyLock;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use topicveil_telemetry::{BoundedLabel, register};

static TOPICS: LazyLock<BoundedLabel> = LazyLock::new(|| BoundedLabel::new(200));

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    records: register("monitor_records", "Records inspected", Family::default()),
    lag: register(
        "monitor_lag_records",
        "Records past the committed offsets of this replica's partitions",
        Family::default(),
    ),
    assigned_partitions: register(
        "monitor_assigned_partitions",
        "Partitions that this replica reads",
        Gauge::default(),
    ),
    waiting_partitions: register(
        "monitor_waiting_partitions",
        "Partitions paused until a schema, a key or the violations topic is available",
        Gauge::default(),
    ),
    publish_failures: register(
        "monitor_publish_failures",
        "Attempts to publish events that failed and were repeated",
        Counter::default(),
    ),
    kafka_errors: register(
        "monitor_kafka_errors",
        "Errors of the consumer, such as a refused login or a lost broker",
        Counter::default(),
    ),
});

pub(crate) struct Metrics {
    pub records: Family<TopicLabel, Counter>,
    pub lag: Family<TopicLabel, Gauge>,
    pub assigned_partitions: Gauge,
    pub waiting_partitions: Gauge,
    pub publish_failures: Counter,
    pub kafka_errors: Counter,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub(crate) struct TopicLabel {
    topic: String,
}

impl TopicLabel {
    pub fn new(topic: &str) -> Self {
        Self {
            topic: TOPICS.value(topic),
        }
    }
}
