use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use topicveil_telemetry::register;

type Counters<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter>;

pub static REQUESTS: LazyLock<Counters<2>> = LazyLock::new(|| {
    let help = "Requests to the data service, by route and status";
    register("service_requests", help, Family::default())
});
pub static STREAMS: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "Reads being opened, splits being streamed and writes under way";
    register("service_streams", help, Gauge::default())
});
pub static BROKEN_STREAMS: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Splits that failed after their first rows were sent";
    register("service_broken_streams", help, Counter::default())
});
pub static SENT_BYTES: LazyLock<Counter> = LazyLock::new(|| {
    register(
        "service_sent_bytes",
        "Bytes of rows sent",
        Counter::default(),
    )
});

/// An alert on a counter needs to see it at zero first.
pub fn initialise() {
    LazyLock::force(&STREAMS);
    LazyLock::force(&BROKEN_STREAMS);
    LazyLock::force(&SENT_BYTES);
}
