use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
