//! Tells whether what was found in a topic's stored records still holds under another policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_rules::{Action, Direction, PiiRuleSpec, Rule, topics_match};

use crate::{Policy, PolicyRuleSet};

/// Of the produce rules that cover one topic. Their names and order make no difference. Monitors
/// store it, so a change to how it is made has every monitor read its topics again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleDigest {
    /// Of what decides which stored values are violations.
    pub matching: u64,
    /// Of what the rules do about them, which has a say only in what counts as unread.
    pub acting: u64,
}

/// Make one for each policy: it parses every rule set.
pub struct RuleDigests {
    policy: Arc<Policy>,
    sets: Vec<SetDigests>,
}

#[derive(Default)]
struct SetDigests {
    topics: Vec<String>,
    rules: Vec<RuleDigest>,
    processors: Vec<String>,
}

impl RuleDigests {
    pub fn new(policy: Arc<Policy>) -> Self {
        let sets = policy.rule_sets.iter().map(SetDigests::new).collect();
        Self { policy, sets }
    }

    /// Does nothing if this is the policy that they were made of.
    pub fn follow(&mut self, policy: &Arc<Policy>) {
        if !Arc::ptr_eq(&self.policy, policy) {
            *self = Self::new(policy.clone());
        }
    }

    pub fn of(&self, connection: &str, topic: &str) -> RuleDigest {
        let sets = || (self.sets.iter()).filter(|set| topics_match(&set.topics, topic));
        let rules = || sets().flat_map(|set| &set.rules);
        let processors: Vec<_> = sets().flat_map(|set| &set.processors).collect();
        let mut connections = self.policy.connections.iter();
        let schemas = connections
            .find(|it| it.name == connection)
            .map(|it| (it.framing, &it.registry));
        let matching: BTreeSet<_> = rules().map(|it| it.matching).collect();
        let acting: BTreeSet<_> = rules().map(|it| it.acting).collect();
        RuleDigest {
            matching: short_digest(&json!([matching, processors, schemas])),
            acting: short_digest(&json!(acting)),
        }
    }
}

impl SetDigests {
    fn new(set: &PolicyRuleSet) -> Self {
        // Topics that an unreadable set might enforce on are not read at all.
        let spec: PiiRuleSpec = serde_json::from_str(set.spec.get()).unwrap_or_default();
        let produce = (spec.rules.iter()).filter(|rule| rule.direction == Direction::Produce);
        Self {
            rules: produce.map(|rule| of_rule(rule, spec.dry_run)).collect(),
            processors: spec.processors.into_iter().map(|it| it.sha256).collect(),
            topics: spec.topics,
        }
    }
}

fn of_rule(rule: &Rule, dry_run: bool) -> RuleDigest {
    let selector = Rule {
        action: Action::Report,
        mask: None,
        encrypt: None,
        pseudonym: None,
        ..rule.clone()
    };
    // A rule's own mask, and the zero that `inHeader` leaves, are no violation.
    let in_header = rule.encrypt.as_ref().is_some_and(|it| it.in_header);
    let leaves_a_value = rule.action == Action::Mask || in_header;
    let excused = leaves_a_value.then_some((rule.action, &rule.mask, dry_run));
    // Nor is its pseudonym, or the empty value of an erased person.
    let excused = match (&rule.pseudonym, rule.subject()) {
        (None, None) => json!(excused),
        (pseudonym, _) => json!([excused, pseudonym, dry_run]),
    };
    RuleDigest {
        matching: short_digest(&json!([selector, excused])),
        acting: short_digest(&json!([selector, rule.action, dry_run])),
    }
}

fn short_digest(value: &Value) -> u64 {
    let whole = digest(&SHA256, value.to_string().as_bytes());
    u64::from_be_bytes(whole.as_ref().first_chunk().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_orders(specs: Value) -> RuleDigest {
        let specs: Vec<PiiRuleSpec> = serde_json::from_value(specs).unwrap();
        let sets = specs.iter().enumerate();
        let policy = Policy {
            rule_sets: sets
                .map(|(n, spec)| PolicyRuleSet::new(n.to_string(), false, n as i64, spec))
                .collect(),
            ..Policy::default()
        };
        RuleDigests::new(Arc::new(policy)).of("default", "orders")
    }

    #[test]
    fn only_an_edit_that_bears_on_the_topic_changes_its_digest() {
        let before = of_orders(json!([{"rules": [{"field": "a"}, {"field": "b"}]}]));
        let reshuffled = json!([
            {"topics": ["hr"], "rules": [{"field": "c"}]},
            {"topics": ["ord*"], "rules": [{"field": "b"}, {"field": "d", "direction": "fetch"}]},
            {"rules": [{"field": "a"}, {"field": "b"}]},
        ]);
        assert_eq!(of_orders(reshuffled), before);

        let with = |b: Value| of_orders(json!([{"rules": [{"field": "a"}, b]}]));
        let enforced = with(json!({"field": "b", "action": "encrypt"}));
        assert!(enforced.matching == before.matching && enforced.acting != before.acting);
        for other in [
            json!({"field": "c"}),
            json!({"field": "b", "in": "key"}),
            json!({"field": "b", "type": "detect"}),
            json!({"field": "b", "when": "record.a == 1"}),
            json!({"field": "b", "action": "mask"}),
        ] {
            assert_ne!(with(other.clone()).matching, before.matching, "{other}");
        }
    }
}
