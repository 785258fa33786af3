//! Which Kafka Streams application an internal topic belongs to.
//!
//! Streams names a topic `<application.id>-<name><suffix>`. Both the ID and the name may hold
//! hyphens, so `orders-eu-store-changelog` may be of `orders` or of `orders-eu`.

use crate::Policy;

/// Changelogs, repartition topics, and the two topics of a foreign-key join that was given a name.
const SUFFIXES: [&str; 4] = [
    "-changelog",
    "-repartition",
    "-subscription-registration-topic",
    "-subscription-response-topic",
];
/// An unnamed foreign-key join's topics end in one of these, a number and `-topic`.
const GENERATED_NAMES: [&str; 2] = [
    "KTABLE-FK-JOIN-SUBSCRIPTION-REGISTRATION-",
    "KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE-",
];

impl Policy {
    /// If `topic` is an internal topic of one of this workload's `streamsApplications`: that
    /// application, and the keys that its grants name outright. The first is the one to write with.
    /// The `topics` of the AccessPolicy do not matter.
    ///
    /// `seen_groups` are those that the proxy's Streams clients have joined. Streams joins the group
    /// named by its ID before it touches an internal topic.
    pub fn streams_state(&self, topic: &str, seen_groups: &[&str]) -> Option<(&str, Vec<String>)> {
        let owner = self.streams_owner(topic, seen_groups)?;
        let application = self.streams_applications().find(|it| *it == owner)?;
        let grants = self
            .grants
            .iter()
            .filter(|grant| grant.streams_applications.iter().any(|it| it == owner));
        let mut keys = Vec::new();
        for key in grants.flat_map(|grant| grant.outright_keys()) {
            if !keys.contains(key) {
                keys.push(key.clone());
            }
        }
        Some((application, keys))
    }

    /// For a topic that is named like an internal one and that [`Policy::streams_state`] does not
    /// cover: a warning with the line that would cover it.
    pub fn streams_advice(&self, topic: &str, seen_groups: &[&str]) -> Option<String> {
        stem(topic)?;
        let Some(owner) = self.streams_owner(topic, seen_groups) else {
            return Some(format!(
                "{topic} is named like an internal topic of Kafka Streams, and is not encrypted whole: add `streamsApplications: [<its application.id>]` to this workload's grant"
            ));
        };
        let is_covered = self.streams_applications().any(|it| it == owner);
        (!is_covered).then(|| {
            format!(
                "{topic} is taken for an internal topic of the Kafka Streams application {owner}, and is not encrypted whole: add `streamsApplications: [{owner}]` to this workload's grant"
            )
        })
    }

    fn streams_applications(&self) -> impl Iterator<Item = &str> {
        let own = self.grants.iter().flat_map(|it| &it.streams_applications);
        own.map(String::as_str)
    }

    /// The longest known ID that the topic begins with, and the version that follows it, if any.
    fn streams_owner<'t>(&self, topic: &'t str, seen_groups: &[&str]) -> Option<&'t str> {
        let stem = stem(topic)?;
        let others = self.grants.iter().flat_map(|it| &it.longer_applications);
        let known = self
            .streams_applications()
            .chain(others.map(String::as_str))
            .chain(seen_groups.iter().copied());
        let name = known
            .filter_map(|id| name_within(stem, id))
            .min_by_key(|name| name.len())?;
        let name = match name.split_once('-') {
            Some((first, rest)) if is_version(first) && !rest.is_empty() => rest,
            _ => name,
        };
        stem.get(..stem.len() - name.len() - 1)
    }
}

/// Globs that match every internal topic of an application, and those of longer IDs too.
pub fn internal_topic_globs(application: &str) -> impl Iterator<Item = String> {
    let named = SUFFIXES.map(|suffix| format!("{application}-*{suffix}"));
    let generated = GENERATED_NAMES.map(|name| format!("{application}-*{name}*-topic"));
    named.into_iter().chain(generated)
}

/// `<application.id>-<name>`, if the topic ends as an internal one does.
fn stem(topic: &str) -> Option<&str> {
    if let Some(stem) = SUFFIXES.iter().find_map(|it| topic.strip_suffix(it)) {
        return Some(stem);
    }
    let numbered = topic.strip_suffix("-topic")?;
    let name = numbered.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_generated = GENERATED_NAMES.iter().any(|it| name.ends_with(it));
    (is_generated && name.len() < numbered.len()).then_some(numbered)
}

/// What follows `application` and a hyphen, unless that is nothing.
pub(crate) fn name_within<'a>(stem: &'a str, application: &str) -> Option<&'a str> {
    let name = stem.strip_prefix(application)?.strip_prefix('-')?;
    (!name.is_empty()).then_some(name)
}

/// `v2`, `V2.1` or `1.4.0`. A bare number is more often a store's, as in `5-minute-counts`.
fn is_version(segment: &str) -> bool {
    let number = segment.strip_prefix(['v', 'V']);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    (number.is_some() || segment.contains('.'))
        && number.unwrap_or(segment).split(['.', '_']).all(is_number)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Policy, Workload, grants_of};

    fn policy(own: &[&str], others: &[&str]) -> Policy {
        let access = serde_json::from_value(json!({"topics": ["people"], "grants": [
            {"serviceAccounts": ["shop/app"], "keys": ["state", "ids"], "streamsApplications": own},
            {"serviceAccounts": ["bank/app"], "keys": ["bank"], "streamsApplications": others},
        ]}));
        let workload = Workload::account("shop", "app");
        Policy {
            grants: grants_of(&[access.unwrap()], &workload, None),
            ..Default::default()
        }
    }

    #[test]
    fn every_kind_of_internal_topic_is_covered_with_or_without_the_group() {
        let policy = policy(&["orders"], &[]);
        for name in [
            "my-store-changelog",
            "v2-changelog",
            "5-minute-counts-changelog",
            "vip-store-changelog",
            "KSTREAM-AGGREGATE-STATE-STORE-0000000003-changelog",
            "KSTREAM-OUTERSHARED-0000000004-store-changelog",
            "KSTREAM-KEY-SELECT-0000000002-repartition",
            "by-customer-repartition",
            "KTABLE-FK-JOIN-SUBSCRIPTION-REGISTRATION-0000000006-topic",
            "KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE-0000000014-topic",
            "with-customer-subscription-registration-topic",
            "with-customer-subscription-response-topic",
        ] {
            let topic = format!("orders-{name}");
            let mut globs = super::internal_topic_globs("orders");
            assert!(globs.any(|it| topicveil_rules::glob_matches(&it, &topic)));
            for groups in [&[][..], &["orders", "orders-archive"]] {
                let keys = vec!["state".to_owned(), "ids".to_owned()];
                assert_eq!(policy.streams_state(&topic, groups), Some(("orders", keys)));
                assert_eq!(policy.streams_advice(&topic, groups), None);
            }
        }
    }

    #[test]
    fn a_topic_of_the_user_is_neither_covered_nor_warned_of() {
        let policy = policy(&["orders"], &[]);
        for topic in [
            "orders",
            "orders-archive",
            "orders-7-topic",
            "orders-KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE--topic",
        ] {
            assert_eq!(policy.streams_state(topic, &["orders"]), None, "{topic}");
            assert_eq!(policy.streams_advice(topic, &["orders"]), None, "{topic}");
        }
        assert_eq!(policy.streams_state("orders-changelog", &[]), None);
    }

    #[test]
    fn a_topic_that_may_be_of_another_application_is_left_and_its_advice_covers_it() {
        for (owner, others, groups) in [
            ("orders-v2", &[][..], &[][..]),
            ("orders-1.4.0", &[], &["orders"]),
            ("orders-eu", &["orders-eu"], &[]),
            ("orders-eu", &[], &["orders", "orders-eu"]),
            ("billing", &[], &["billing"]),
        ] {
            let topic = format!("{owner}-store-changelog");
            let before = policy(&["orders"], others);
            assert_eq!(before.streams_state(&topic, groups), None, "{topic}");
            let advice = before.streams_advice(&topic, groups).unwrap();
            assert!(advice.contains(&format!("streamsApplications: [{owner}]")));
            let after = policy(&["orders", owner], others);
            assert_eq!(after.streams_state(&topic, groups).unwrap().0, owner);
        }
    }

    #[test]
    fn a_workload_hears_only_of_the_applications_that_extend_its_own() {
        let policy = policy(&["orders"], &["orders-eu", "payroll", "orders2"]);
        assert_eq!(policy.grants[0].longer_applications, ["orders-eu"]);
    }
}
