use std::collections::HashSet;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

/// Stands for every value past the limit of a [`BoundedLabel`]. No topic can have this name.
pub const OTHER_LABEL: &str = "(other)";

static REGISTRY: LazyLock<Mutex<Registry>> =
    LazyLock::new(|| Mutex::new(Registry::with_prefix("topicveil")));

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds a metric to the process's registry, as `topicveil_<name>`. Call it once, in a `LazyLock`.
/// A counter gains `_total`, and `help` a full stop.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    registry().register(name, help.trim_end_matches('.'), metric.clone());
    metric
}

/// Every metric of the process, in the OpenMetrics text format.
pub fn render_metrics() -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry());
    text
}

pub(super) fn describe_process(service: &'static str) {
    let process = service.trim_start_matches("topicveil-");
    let labels = vec![("process", process), ("version", env!("CARGO_PKG_VERSION"))];
    registry().register(
        "build",
        "Which process this is, and its version",
        Info::new(labels),
    );
}

/// A label whose values come from outside, such as topic names, and so need a limit.
pub struct BoundedLabel {
    limit: usize,
    admitted: Mutex<HashSet<String>>,
}

impl BoundedLabel {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            admitted: Mutex::default(),
        }
    }

    /// `value` if it is among the first `limit` distinct ones, else [`OTHER_LABEL`]. It comes back
    /// escaped, which prometheus-client leaves to its callers.
    pub fn value(&self, value: &str) -> String {
        let mut admitted = self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        if !admitted.contains(value) {
            if admitted.len() >= self.limit {
                return OTHER_LABEL.to_owned();
            }
            admitted.insert(value.to_owned());
        }
        value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_past_the_limit_share_one_series() {
        let label = BoundedLabel::new(2);
        let values = ["a", "b", "c", "a"].map(|value| label.value(value));
        assert_eq!(values, ["a", "b", OTHER_LABEL, "a"]);
    }

    #[test]
    fn a_value_cannot_end_its_label() {
        assert_eq!(BoundedLabel::new(1).value("a\"} 1\n\\"), r#"a\"} 1\n\\"#);
    }
}
