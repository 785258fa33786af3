//! One policy, and the lines of a policy stream that carry it. Streams share their bytes.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use serde::Serialize;
use topicveil_api::{Features, Policy, PolicyChange};

pub struct ServedPolicy {
    pub policy: Policy,
    /// What the policy needs and its receiver does not understand.
    pub lacks: Features,
    whole: OnceLock<Option<Bytes>>,
    /// Those who get one policy have nearly always had the same one before it.
    first_change: OnceLock<(Weak<Self>, Option<Bytes>)>,
}

impl ServedPolicy {
    pub(super) fn new(policy: Policy, lacks: Features) -> Self {
        Self {
            policy,
            lacks,
            whole: OnceLock::new(),
            first_change: OnceLock::new(),
        }
    }

    pub fn whole_line(&self) -> Option<Bytes> {
        self.whole.get_or_init(|| line(&self.policy)).clone()
    }

    pub fn change_line(&self, earlier: &Arc<Self>) -> Option<Bytes> {
        let change = || line(&PolicyChange::new(&earlier.policy, &self.policy));
        match self
            .first_change
            .get_or_init(|| (Arc::downgrade(earlier), change()))
        {
            (from, line) if from.as_ptr() == Arc::as_ptr(earlier) => line.clone(),
            _ => change(),
        }
    }
}

fn line(value: &impl Serialize) -> Option<Bytes> {
    let mut line = serde_json::to_vec(value).ok()?;
    line.push(b'\n');
    Some(line.into_boxed_slice().into())
}

#[cfg(test)]
mod tests {
    use topicveil_api::PolicyRuleSet;

    use super::*;

    fn served(names: &str) -> Arc<ServedPolicy> {
        let set = |name: char| PolicyRuleSet::new(name, true, 1, &Default::default());
        let policy = Policy {
            rule_sets: names.chars().map(set).collect(),
            ..Policy::default()
        };
        Arc::new(ServedPolicy::new(policy, Features::default()))
    }

    #[test]
    fn a_stream_that_skipped_a_policy_gets_a_change_of_its_own() {
        let (skipper, usual, latest) = (served("xb"), served("ab"), served("abc"));
        let shared = latest.change_line(&usual).unwrap();
        assert_eq!(
            latest.change_line(&usual).unwrap().as_ptr(),
            shared.as_ptr()
        );
        for earlier in [usual, skipper] {
            let line = latest.change_line(&earlier).unwrap();
            let change: PolicyChange = serde_json::from_slice(&line).unwrap();
            assert_eq!(change.apply(&earlier.policy).as_ref(), Some(&latest.policy));
        }
    }
}
