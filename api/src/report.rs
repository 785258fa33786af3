//! What a sidecar or monitor tells the operator about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topicveil_rules::Discovery;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The reporter's own release.
    pub version: String,
    /// Those in force; one that could not be read is missing here and named in a warning.
    pub rule_sets: Vec<HeldRuleSet>,
    pub warnings: Vec<Warning>,
    pub discoveries: Vec<Discovery>,
    /// Totals since the reporter started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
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

/// Who did it. In a cluster the operator fills this in from the caller's token.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub namespace: String,
    pub service_account: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}
