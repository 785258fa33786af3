//! What a sidecar or monitor tells the operator about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topicveil_rules::{Discovery, TopicStatus, glob_matches};

use crate::{LaterDiscoveries, Policy};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The reporter's own release.
    pub version: String,
    /// Those in force; one that could not be read is missing here and named in a warning.
    pub rule_sets: Vec<HeldRuleSet>,
    pub warnings: Vec<Warning>,
    pub discoveries: Vec<Discovery>,
    #[serde(skip_serializing_if = "LaterDiscoveries::is_empty")]
    pub later_discoveries: LaterDiscoveries,
    /// Totals since the reporter started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
    /// From a monitor that can reach Kafka.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<MonitorReport>,
    /// With `discoveries`: the topics that hold records which discovery has not seen. Of the others
    /// it has seen all. Absent if that is not known, and `*` if they are too many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partly_sampled: Option<Vec<String>>,
}

/// What a monitor's whole group has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MonitorReport {
    /// The name and generation of each rule set that it was judged by.
    pub rule_sets: Vec<(String, i64)>,
    /// The worst first.
    pub topics: Vec<TopicStatus>,
    pub omitted_topics: i32,
    /// The entries of the monitor's `topics` that match some topic, listed or omitted.
    pub matched: Vec<String>,
}

impl MonitorReport {
    pub const MAX_TOPICS: usize = 200;
    /// Of a topic's `lastPlaintext`.
    pub const MAX_PARTITIONS: usize = 10;

    pub fn new(policy: &Policy, patterns: &[String], topics: Vec<TopicStatus>) -> Self {
        let sets = policy.rule_sets.iter();
        let matches = |it: &&String| topics.iter().any(|topic| glob_matches(it, &topic.name));
        let mut report = Self {
            matched: patterns.iter().filter(matches).cloned().collect(),
            rule_sets: sets.map(|it| (it.name.clone(), it.generation)).collect(),
            topics,
            omitted_topics: 0,
        };
        report.keep_worst();
        report
    }

    /// Puts it in order and within its limits.
    pub fn keep_worst(&mut self) {
        (self.topics).sort_unstable_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
        let omitted = self.topics.len().saturating_sub(Self::MAX_TOPICS);
        self.omitted_topics = self.omitted_topics.saturating_add(omitted as i32);
        self.topics.truncate(Self::MAX_TOPICS);
        for topic in &mut self.topics {
            topic.last_plaintext.truncate(Self::MAX_PARTITIONS);
        }
    }
}

/// Records of one topic that passed with some part unread.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Unread {
    /// `*` stands for the topics past the reporter's limit, and for records of no topic.
    pub topic: String,
    /// In kebab case. A newer release may give reasons that this one does not know.
    pub reason: String,
    pub records: u64,
}

impl Report {
    pub const MAX_PARTLY_SAMPLED: usize = 1000;
    /// The reason of a monitor's warning that discovery could not look at something.
    pub const DISCOVERY_INCOMPLETE: &str = "DiscoveryIncomplete";

    /// In the form that an operator of any release can read.
    pub fn for_wire(&self) -> Self {
        let mut it = self.clone();
        it.later_discoveries = LaterDiscoveries::set_aside(&mut it.discoveries, &mut it.warnings);
        it
    }

    pub fn from_wire(text: &[u8]) -> serde_json::Result<Self> {
        let mut it: Self = serde_json::from_slice(text)?;
        (it.later_discoveries).put_back(&mut it.discoveries, &mut it.warnings);
        Ok(it)
    }

    /// How long to hold back the report of a new policy. Thousands at once would slow the operator
    /// while that policy is still on its way to other pods.
    pub fn delay() -> Duration {
        Duration::from_millis(fastrand::u64(250..1000))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldRuleSet {
    pub name: String,
    pub cluster: bool,
    pub generation: i64,
    /// Indexes of the rules whose path has been met.
    pub seen_rules: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Warning {
    /// One CamelCase word. A newer warning replaces an older one with the same reason.
    pub reason: String,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use topicveil_rules::TopicState;

    use super::*;

    #[test]
    fn among_endless_topics_the_one_with_plaintext_is_listed_first() {
        let topic = |n| TopicStatus {
            name: format!("t{n}"),
            state: [TopicState::Clean, TopicState::Plaintext][usize::from(n == 4999)],
            ..TopicStatus::default()
        };
        let patterns = [topic(4998).name, "absent*".into()];
        let topics = (0..5000).map(topic).collect();
        let report = MonitorReport::new(&Policy::default(), &patterns, topics);
        assert_eq!(report.matched, patterns[..1]);
        assert_eq!(report.topics[0].name, "t4999");
        assert_eq!((report.topics.len(), report.omitted_topics), (200, 4800));
    }
}
