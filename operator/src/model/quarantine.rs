//! The topics that may hold quarantined records. Every reader is told of them, whichever namespace
//! the rule set is in, so what one tenant can add to everyone's policy is bounded.

use std::collections::{BTreeMap, BTreeSet};

use topicveil_api::PolicyGrant;
use topicveil_rules::PiiRuleSpec;

/// Past this many, readers inspect every topic.
const MAX_GLOBS: usize = 200;

/// By glob of topics, the keys that records are quarantined under.
#[derive(Default, PartialEq)]
pub struct Quarantines(BTreeMap<String, BTreeSet<String>>);

impl Quarantines {
    /// A dry run counts, since what was quarantined before it is still stored.
    pub(super) fn of<'a>(specs: impl Iterator<Item = &'a PiiRuleSpec>) -> Self {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for spec in specs {
            let Some(key) = &spec.quarantine_key else {
                continue;
            };
            for glob in globs_or_all(&spec.topics) {
                keys.entry(glob).or_default().insert(key.clone());
            }
        }
        if keys.len() > MAX_GLOBS {
            keys = [("*".into(), keys.into_values().flatten().collect())].into();
        }
        Self(keys)
    }

    pub(super) fn topics(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// The topics on which a reader with these grants can open no quarantined record.
    pub(super) fn closed_to(&self, grants: &[PolicyGrant]) -> Vec<String> {
        let opens = |(glob, keys): &(&String, &BTreeSet<String>)| {
            grants.iter().any(|grant| {
                keys.iter().any(|key| grant.names_key(key))
                    && globs_or_all(&grant.topics).any(|it| may_overlap(&it, glob))
            })
        };
        let open: Vec<_> = self.0.iter().filter(opens).map(|it| it.0).collect();
        let is_closed = |glob: &&String| !open.iter().any(|it| may_overlap(it, glob));
        self.0.keys().filter(is_closed).cloned().collect()
    }
}

/// A resource's `topics`, with `*` for an empty list.
pub(super) fn globs_or_all(topics: &[String]) -> impl Iterator<Item = String> {
    let all = topics.is_empty().then(|| "*".to_owned());
    topics.iter().cloned().chain(all)
}

/// False only if no topic matches both. It judges by what precedes their first wildcards.
pub(super) fn may_overlap(one: &str, other: &str) -> bool {
    let differs = |(a, b): &(char, char)| a != b || "*?".contains(*a);
    let padded = |glob| str::chars(glob).chain(['\0']);
    let first = padded(one).zip(padded(other)).find(differs);
    first.is_none_or(|(a, b)| "*?".contains(a) || "*?".contains(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(topics: &[&str], key: &str) -> PiiRuleSpec {
        PiiRuleSpec {
            topics: topics.iter().map(|it| (*it).into()).collect(),
            quarantine_key: Some(key.into()),
            ..Default::default()
        }
    }

    #[test]
    fn a_tenant_cannot_make_every_policy_large() {
        let topics: Vec<_> = (0..=MAX_GLOBS).map(|it| it.to_string()).collect();
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        assert_eq!(Quarantines::of([spec(&topics, "k")].iter()).topics(), ["*"]);
    }

    #[test]
    fn no_topic_is_closed_on_which_the_reader_might_open_a_record() {
        let specs = [
            spec(&["hr.pay"], "granted"),
            spec(&["hr.*", "hr.pay", "hr.pay2", "hr", "shop.*"], "other"),
            spec(&["bank"], "granted"),
        ];
        let grant = PolicyGrant {
            topics: vec!["hr.*".into()],
            keys: vec!["granted".into()],
            ..Default::default()
        };
        let closed = Quarantines::of(specs.iter()).closed_to(&[grant]);
        assert_eq!(closed, ["bank", "hr", "hr.pay2", "shop.*"]);
    }
}
