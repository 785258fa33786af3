//! `topicveil status`: what is enforced where, and every warning.
//!
//! It asks only the API server, with the user's own rights, so it works while the operator is
//! down, and says that it is.

mod gather;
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

/// Its JSON is the output of `-o json`; `Display` gives the tables.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub operator: Operator,
    pub workloads: Vec<WorkloadOverview>,
    pub resources: Vec<ResourceOverview>,
}

impl Overview {
    /// Whether some pod that should have a sidecar has none.
    pub fn has_unprotected_pods(&self) -> bool {
        self.workloads
            .iter()
            .any(|it| it.has_warning(MISSING_SIDECAR))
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
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Propagation {
    pub dry_run: bool,
    pub sidecars: i32,
    pub current_sidecars: i32,
}

fn warning(reason: &str, message: impl Into<String>) -> Warning {
    Warning {
        reason: reason.into(),
        message: message.into(),
    }
}
