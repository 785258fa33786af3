//! Every label value here is a constant of the program, so the number of series is fixed.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use topicveil_telemetry::register;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub static LEADER: LazyLock<Gauge> = LazyLock::new(|| {
    register(
        "operator_leader",
        "1 on the replica that runs the controllers",
        Gauge::default(),
    )
});

pub static STREAMS: LazyLock<Gauge> = LazyLock::new(|| {
    register(
        "operator_policy_streams",
        "Open policy streams on this replica",
        Gauge::default(),
    )
});

pub static REQUESTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    register(
        "operator_requests",
        "HTTPS requests, by route and status code",
        Family::default(),
    )
});

pub static REQUEST_SECONDS: LazyLock<Histograms> = LazyLock::new(|| {
    let family =
        Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8)));
    register(
        "operator_request_duration_seconds",
        "Time to answer a request, by route",
        family,
    )
});

pub static EVENTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    let help = "Sidecars' events, by result: published, logged or failed";
    register("operator_events", help, Family::default())
});

pub static STATUS_WRITES: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    register(
        "operator_status_writes",
        "Writes to a resource's status, by kind",
        Family::default(),
    )
});

pub static RECONCILE_ERRORS: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    register(
        "operator_reconcile_errors",
        "Failed reconciliations, by kind",
        Family::default(),
    )
});

pub static NOT_READY: LazyLock<Family<Labels, Gauge>> = LazyLock::new(|| {
    let help = "Resources whose Ready condition is false, by kind, on the leader";
    register("operator_resources_not_ready", help, Family::default())
});

pub static LOST: LazyLock<Family<Labels, Gauge>> = LazyLock::new(|| {
    let help =
        "Resources that went away with their CRD, and are neither restored nor discarded, by kind";
    register("operator_resources_lost", help, Family::default())
});

pub static UNCONFIRMED: LazyLock<Family<Labels, Gauge>> = LazyLock::new(|| {
    let help = "Deleted resources that stay in force because their CRD cannot be read, by kind";
    register("operator_deletions_unconfirmed", help, Family::default())
});

/// Shows the gauges from the start, so that an alert can tell zero from absent.
pub fn initialise() {
    LEADER.set(0);
    STREAMS.set(0);
}
