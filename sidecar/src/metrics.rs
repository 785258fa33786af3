//! Every label's value is a constant, so the number of series is fixed.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use topicveil_telemetry::register;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Counters<const N: usize> = Family<Labels<N>, Counter>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::register);

pub struct Metrics {
    pub connections: Gauge,
    pub request_bytes: Counter,
    pub response_bytes: Counter,
    pub decrypted: Counter,
    pub produce: Inspected,
    pub fetch: Inspected,
    errors: Counters<1>,
    refused: Counters<2>,
    resized: Counters<1>,
}

pub struct Inspected {
    pub unchanged: Counter,
    pub changed: Counter,
    pub blocked: Counter,
    pub seconds: Histogram,
}

fn counters<const N: usize>(name: &str, help: &str) -> Counters<N> {
    register(name, help, Family::default())
}

impl Metrics {
    fn register() -> Self {
        let bytes = counters(
            "proxy_bytes",
            "Bytes received from clients and from brokers",
        );
        let bytes = |direction| bytes.get_or_create(&[("direction", direction)]).clone();
        let records = counters(
            "proxy_records",
            "Records inspected, by what the rules decided",
        );
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(1e-5, 4.0, 10));
        let seconds: Family<Labels<1>, _> = Family::new_with_constructor(histogram);
        let seconds = register("proxy_batch_seconds", "Time spent on one batch", seconds);
        let inspected = |direction| {
            let records = |verdict| {
                records
                    .get_or_create(&[("direction", direction), ("verdict", verdict)])
                    .clone()
            };
            Inspected {
                unchanged: records("unchanged"),
                changed: records("changed"),
                blocked: records("blocked"),
                seconds: seconds.get_or_create(&[("direction", direction)]).clone(),
            }
        };
        Self {
            connections: register(
                "proxy_connections",
                "Open client connections",
                Gauge::default(),
            ),
            request_bytes: bytes("request"),
            response_bytes: bytes("response"),
            decrypted: register(
                "proxy_decrypted_values",
                "Envelopes opened",
                Counter::default(),
            ),
            produce: inspected("produce"),
            fetch: inspected("fetch"),
            errors: counters(
                "proxy_connection_errors",
                "Connections that ended in an error",
            ),
            refused: counters(
                "proxy_refused_batches",
                "Batches that the proxy did not pass on",
            ),
            resized: counters(
                "proxy_resized_batches",
                "Batches made to fit their topic's limit",
            ),
        }
    }

    pub fn connection_failed(&self, reason: &'static str) {
        self.errors.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn refused(&self, direction: &'static str, reason: &'static str) {
        self.refused
            .get_or_create(&[("direction", direction), ("reason", reason)])
            .inc();
    }

    pub fn resized(&self, how: &'static str) {
        self.resized.get_or_create(&[("how", how)]).inc();
    }
}
