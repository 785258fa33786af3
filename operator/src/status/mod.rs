//! `topicveil status`: what is enforced where, and every warning.
//!
//! It asks only the API server, with the user's own rights, so it works while the operator is
//! down, and says that it is. What those rights do not show is listed as not checked.

mod gather;
pub(crate) mod pod_events;
mod resources;
mod table;
mod workloads;

use serde::Serialize;
use topicveil_api::{Unread, Warning};

pub use gather::gather;
pub(crate) use gather::gather_with;

#[deprecated(note = "renamed to `WorkloadOverview`")]
pub type Workload = WorkloadOverview;
#[deprecated(note = "renamed to `ResourceOverview`")]
pub type Resource = ResourceOverview;
#[deprecated(note = "renamed to `Propagation`")]
pub type Spread = Propagation;

const MISSING_SIDECAR: &str = "MissingSidecar";
pub(crate) const NOT_CONNECTED: &str = "NotConnected";
// Conditions that say whether what a resource names exists.
pub(crate) const TOPICS_FOUND: &str = "TopicsFound";
pub(crate) const SERVICE_ACCOUNTS_FOUND: &str = "ServiceAccountsFound";
pub(crate) const NAMESPACES_FOUND: &str = "NamespacesFound";

/// Its JSON is the output of `-o json`; `Display` gives the tables.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub operator: Operator,
    pub workloads: Vec<WorkloadOverview>,
    pub resources: Vec<ResourceOverview>,
    /// What the user may not read, and so may hide a warning.
    pub not_checked: Vec<Warning>,
}

impl Overview {
    /// Whether some pod that should have a sidecar has none.
    pub fn has_unprotected_pods(&self) -> bool {
        self.workloads
            .iter()
            .any(|it| it.has_warning(MISSING_SIDECAR))
    }

    pub fn has_warnings(&self) -> bool {
        !self.operator.warnings.is_empty()
            || self.resources.iter().any(|it| !it.warnings.is_empty())
            || self.workloads.iter().any(|it| !it.warnings.is_empty())
    }

    /// Whether every check was made.
    pub fn is_complete(&self) -> bool {
        self.not_checked.is_empty() && self.resources.iter().all(|it| it.not_checked.is_empty())
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    pub namespace: String,
    pub replicas: Vec<Replica>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub name: String,
    pub version: String,
    /// Sidecars and monitors that are connected to it.
    pub sidecars: usize,
}

/// The pods of one controller, or a pod that has none.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadOverview {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub pods: usize,
    /// Pods that hold the current version of every rule that covers them.
    pub current: usize,
    /// The user may not read what sidecars report, so `current`, `versions` and `unread` are empty.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reports_hidden: bool,
    /// More than one during a rollout.
    pub captures: Vec<String>,
    pub versions: Vec<String>,
    /// Records that passed with some part unread, since each of the connected pods started.
    pub unread: Vec<Unread>,
    pub warnings: Vec<Warning>,
}

impl WorkloadOverview {
    pub(crate) fn has_warning(&self, reason: &str) -> bool {
        self.warnings.iter().any(|it| it.reason == reason)
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceOverview {
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    /// Whether the operator has found its latest version ready.
    pub ready: bool,
    /// For rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Propagation>,
    pub warnings: Vec<Warning>,
    /// What the operator could not find out about it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<Warning>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Propagation {
    pub dry_run: bool,
    pub sidecars: i32,
    pub current_sidecars: i32,
}

pub(crate) fn unread_warning() -> Warning {
    let message = "records passed with some part unread, which may be plaintext: remove the cause, or set `onUnreadable` to `block` or `quarantine`";
    warning("UnreadRecords", message)
}

fn warning(reason: &str, message: impl Into<String>) -> Warning {
    Warning {
        reason: reason.into(),
        message: message.into(),
    }
}
