use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::Condition;

/// What the operator has observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// `Ready` says whether the resource is in force, and if not, why.
    #[serde(default)]
    pub conditions: Vec<Condition>,

    /// An AccessPolicy's `topics` and `ungranted`, as JSON. If an invalid edit gets past admission,
    /// these stay in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_valid_restriction: Option<String>,
}
