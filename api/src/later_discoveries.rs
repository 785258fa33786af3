//! Carries discoveries past an operator that may not know their kind.
//!
//! One unknown kind among `discoveries` would make it refuse the whole message. So those travel in
//! a field that it ignores, with a warning that keeps it from calling the monitor clean. A reader
//! that understands them all takes the warning away.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_rules::Discovery;

use crate::{Report, Warning};

/// Releases recognise it by its text: never change it.
const NOT_UNDERSTOOD: &str =
    "it found PII of a kind that an operator replica does not know: finish upgrading the operator";

/// Empty except on the wire.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaterDiscoveries(Vec<Value>);

impl LaterDiscoveries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Before writing.
    pub fn set_aside(discoveries: &mut Vec<Discovery>, warnings: &mut Vec<Warning>) -> Self {
        let later = discoveries.extract_if(.., |it| !it.kind.is_original());
        let later = Self(later.map(|it| json!(it)).collect());
        if !later.is_empty() {
            // First, since only so many are kept.
            warnings.insert(0, not_understood());
        }
        later
    }

    /// After reading.
    pub fn put_back(&mut self, discoveries: &mut Vec<Discovery>, warnings: &mut Vec<Warning>) {
        let later = std::mem::take(&mut self.0);
        let before = discoveries.len();
        discoveries.extend(
            later
                .iter()
                .filter_map(|it| Discovery::deserialize(it).ok()),
        );
        if !later.is_empty()
            && discoveries.len() - before == later.len()
            && let Some(index) = warnings.iter().position(|it| *it == not_understood())
        {
            warnings.remove(index);
        }
    }
}

fn not_understood() -> Warning {
    Warning {
        reason: Report::DISCOVERY_INCOMPLETE.into(),
        message: NOT_UNDERSTOOD.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(kind: &str) -> Value {
        json!({"topic": "t", "field": "f", "kind": kind})
    }

    fn report() -> Report {
        let discoveries = [found("email"), found("secret")];
        serde_json::from_value(json!({"discoveries": discoveries})).unwrap()
    }

    fn received(sent: &Value) -> Report {
        Report::from_wire(sent.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn an_older_operator_gets_the_kinds_that_it_knows_and_a_warning_and_this_one_gets_all() {
        let sent = json!(report().for_wire());
        assert_eq!(sent["discoveries"], json!([found("email")]));
        assert_eq!(sent["warnings"][0]["reason"], "DiscoveryIncomplete");
        assert_eq!(received(&sent), report());
    }

    #[test]
    fn the_warning_stays_if_a_kind_is_of_a_later_release_or_was_dropped_on_the_way() {
        for (later, known) in [(json!([found("secret"), found("aura")]), 2), (json!([]), 1)] {
            let mut sent = json!(report().for_wire());
            sent["laterDiscoveries"] = later;
            let report = received(&sent);
            assert_eq!(report.discoveries.len(), known);
            assert_eq!(report.warnings, [not_understood()]);
        }
    }
}
