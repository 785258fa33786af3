//! Who is connected, and what they hold.
//!
//! A sidecar talks to one replica. Each replica sums up its own sidecars in a ConfigMap, its
//! [`ReplicaStatus`]; the leader and `topicveil status` add those together.

mod pods;
mod rate_limit;
mod reports;
mod summary;
mod topic_use;
mod topic_warnings;
pub mod unread;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use topicveil_api::{LaterDiscoveries, MonitorReport, Unread, Warning};
use topicveil_rules::Discovery;

pub use pods::ConnectedPods;
pub use writer::ReplicaStatusWriter;

use crate::kubernetes::Object;
use crate::model::KeyTopics;

// These two, and the end of the ConfigMap's name, are shared with other releases.
pub const REPLICA_STATUS_LABEL: &str = "topicveil.dev/roster";
const ENTRY: &str = "roster.json";
/// A replica whose status is older than this has lost its node or the API server.
const LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// Replicas of two releases read each other's during an upgrade: only add to this.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaStatus {
    pub replica: String,
    pub version: String,
    pub renewed: Timestamp,
    pub groups: Vec<PodGroup>,
    /// By the resource's UID.
    pub rule_sets: BTreeMap<String, RuleSetHolders>,
    /// By topic, the namespaces whose pods write to it under rules for all topics.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub writers: BTreeMap<String, BTreeSet<String>>,
    /// What is granted to its sidecars that cannot open envelopes of version 2.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub old_readers: KeyTopics,
    /// Of the replica itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// Connected pods of one namespace that sent the same report.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroup {
    pub namespace: String,
    /// A name is empty if its token is bound to no pod.
    pub pods: Vec<String>,
    /// `None` until they have reported.
    pub version: Option<String>,
    /// Whether they hold every rule set that covers them, in the version in force.
    pub current: bool,
    pub warnings: Vec<Warning>,
    /// The TopicMonitor whose pods these are.
    pub monitor: Option<String>,
    pub discoveries: Vec<Discovery>,
    #[serde(skip_serializing_if = "LaterDiscoveries::is_empty")]
    pub later_discoveries: LaterDiscoveries,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partly_sampled: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<MonitorReport>,
    /// By pod, since each started.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, Vec<Unread>>,
}

/// One generation of one rule set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleSetHolders {
    pub generation: i64,
    pub holders: usize,
    /// Indexes of rules whose path has been met.
    pub seen: BTreeSet<usize>,
}

impl ReplicaStatus {
    /// `None` if its replica has stopped, or has not been heard from.
    pub fn read(config_map: &Object, now: Timestamp) -> Option<Self> {
        let mut status: Self =
            serde_json::from_str(config_map.data["data"][ENTRY].as_str()?).ok()?;
        for it in &mut status.groups {
            (it.later_discoveries).put_back(&mut it.discoveries, &mut it.warnings);
        }
        (now.duration_since(status.renewed) < LIFETIME).then_some(status)
    }
}
