//! Where envelopes of version 2 are written, and which connected sidecars could not open them.

use std::collections::BTreeSet;

use topicveil_api::PolicyGrant;
use topicveil_rules::{Direction, PiiRuleSpec};

use super::quarantine::{globs_or_all, may_overlap};

/// Each is a key, and a glob of topics.
pub type KeyTopics = BTreeSet<(String, String)>;

/// Where these rules write them. A dry run counts, since what it wrote before is still stored.
pub(super) fn written<'a>(specs: impl Iterator<Item = &'a PiiRuleSpec>) -> KeyTopics {
    let mut written = KeyTopics::new();
    for spec in specs {
        let rules = spec
            .rules
            .iter()
            .filter(|it| it.direction == Direction::Produce);
        for rule in rules.filter(|it| it.writes_envelope_v2()) {
            written.extend(globs_or_all(&spec.topics).map(|it| (rule.key_name().into(), it)));
        }
    }
    written
}

pub fn granted(grants: &[PolicyGrant]) -> KeyTopics {
    let of_grant = |grant: &PolicyGrant| {
        let of_key =
            |key: &String| Vec::from_iter(globs_or_all(&grant.topics).map(|it| (key.clone(), it)));
        Vec::from_iter(grant.keys.iter().flat_map(of_key))
    };
    grants.iter().flat_map(of_grant).collect()
}

/// The topics that are both written and read. Of two globs that overlap, it is the one with no
/// wildcard if there is one, and else the writers'.
pub(super) fn shared_topics(written: &KeyTopics, read: &KeyTopics) -> BTreeSet<String> {
    let mut shared = BTreeSet::new();
    for (key, glob) in written {
        let of_key = read
            .range((key.clone(), String::new())..)
            .take_while(|it| it.0 == *key);
        for (_, other) in of_key.filter(|it| may_overlap(glob, &it.1)) {
            shared.insert(
                if other.contains(['*', '?']) {
                    glob
                } else {
                    other
                }
                .clone(),
            );
        }
    }
    shared
}
