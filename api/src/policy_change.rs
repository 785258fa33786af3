//! A policy as a change to the one before it, so that an edit to one rule set does not resend them all.

use serde::{Deserialize, Serialize};

use crate::{Policy, PolicyRuleSet};

/// On a request for the policy stream, the caller can read changes. On the answer, each line after
/// the first is one.
pub const POLICY_CHANGES_HEADER: &str = "topicveil-policy-changes";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyChange {
    /// How many rule sets stay, from the start and from the end of the earlier list.
    kept_first: usize,
    kept_last: usize,
    /// Whole, but for those rule sets.
    policy: Policy,
}

impl PolicyChange {
    pub fn new(earlier: &Policy, later: &Policy) -> Self {
        let (earlier, sets) = (&earlier.rule_sets, &later.rule_sets);
        let is_same = |(one, other): &(&PolicyRuleSet, &PolicyRuleSet)| one == other;
        let kept_first = earlier.iter().zip(sets).take_while(is_same).count();
        let [earlier, rest] = [earlier, sets].map(|it| it[kept_first..].iter().rev());
        let kept_last = earlier.zip(rest).take_while(is_same).count();
        let policy = Policy {
            rule_sets: sets[kept_first..sets.len() - kept_last].to_vec(),
            grants: later.grants.clone(),
            connections: later.connections.clone(),
            keys: later.keys.clone(),
            restrictions: later.restrictions.clone(),
            actor: later.actor.clone(),
            destructions: later.destructions,
            quarantine_topics: later.quarantine_topics.clone(),
        };
        Self {
            kept_first,
            kept_last,
            policy,
        }
    }

    /// `None` if it keeps more than there is.
    pub fn apply(self, earlier: &Policy) -> Option<Policy> {
        let (first, rest) = earlier.rule_sets.split_at_checked(self.kept_first)?;
        let last = &rest[rest.len().checked_sub(self.kept_last)?..];
        Some(Policy {
            rule_sets: [first, &self.policy.rule_sets, last].concat(),
            ..self.policy
        })
    }
}

#[cfg(test)]
mod tests {
    use topicveil_rules::PiiRuleSpec;

    use super::*;

    fn policy(sets: impl IntoIterator<Item = (u8, i64)>) -> Policy {
        let spec = PiiRuleSpec::default();
        let set =
            |(name, generation)| PolicyRuleSet::new(format!("set-{name}"), true, generation, &spec);
        Policy {
            rule_sets: sets.into_iter().map(set).collect(),
            ..Policy::default()
        }
    }

    #[test]
    fn a_stream_of_changes_gives_each_policy_whole() {
        let (mut random, mut held) = (fastrand::Rng::with_seed(14), Policy::default());
        for destructions in 0..2000 {
            let sets: Vec<_> = (0..random.usize(..6))
                .map(|_| (random.u8(..3), random.i64(1..3)))
                .collect();
            let next = Policy {
                destructions,
                ..policy(sets)
            };
            let line = serde_json::to_vec(&PolicyChange::new(&held, &next)).unwrap();
            let change: PolicyChange = serde_json::from_slice(&line).unwrap();
            held = change.apply(&held).unwrap();
            assert_eq!(held, next);
        }
    }

    #[test]
    fn an_edit_sends_one_rule_set_and_fits_only_a_policy_that_has_the_others() {
        let earlier = policy((0..50).map(|name| (name, 1)));
        let later = policy((0..50).map(|name| (name, 1 + i64::from(name == 20))));
        let change = PolicyChange::new(&earlier, &later);
        assert_eq!(change.policy, policy([(20, 2)]));
        assert_eq!(change.apply(&policy((0..48).map(|name| (name, 1)))), None);
    }
}
