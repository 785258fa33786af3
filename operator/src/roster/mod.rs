//! Who is connected, and what they hold.
//!
//! A sidecar talks to one replica. Each replica sums up its own sidecars in a ConfigMap, its
//! roster; the leader and `topicveil status` add the rosters together.

mod members;
mod publish;
pub mod unread;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use topicveil_api::{Unread, Warning};
use topicveil_rules::Discovery;

pub use members::Members;
pub use publish::RosterWriter;

use crate::kubernetes::Object;

pub const ROSTER_LABEL: &str = "topicveil.dev/roster";
const ENTRY: &str = "roster.json";
/// A replica whose roster is older than this has lost its node or the API server.
const LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// Replicas of two releases read each other's rosters during an upgrade: only add to this.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Roster {
    pub replica: String,
    pub version: String,
    pub renewed: Timestamp,
    pub groups: Vec<Group>,
    /// By the resource's UID.
    pub rule_sets: BTreeMap<String, Holding>,
}

/// Connected pods of one namespace that sent the same report.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Group {
    pub namespace: String,
    /// A name is empty if its token is bound to no pod.
    pub pods: Vec<String>,
    /// `None` until they have reported.
    pub version: Option<String>,
    /// Whether they hold every rule set that covers them, in the version in force.
    pub current: bool,
    pub warnings: Vec<Warning>,
    /// The TopicMonitor whose `discoveries` these are.
    pub monitor: Option<String>,
    pub discoveries: Vec<Discovery>,
    /// By pod, since each started.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<String, Vec<Unread>>,
}

/// One generation of one rule set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Holding {
    pub generation: i64,
    pub holders: usize,
    /// Indexes of rules whose path has been met.
    pub seen: BTreeSet<usize>,
}

impl Roster {
    /// `None` if its replica has stopped, or has not been heard from.
    pub fn read(config_map: &Object, now: Timestamp) -> Option<Self> {
        let roster: Self = serde_json::from_str(config_map.data["data"][ENTRY].as_str()?).ok()?;
        (now.duration_since(roster.renewed) < LIFETIME).then_some(roster)
    }
}
