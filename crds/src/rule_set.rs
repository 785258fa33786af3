use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topicveil_rules::{OnUnreadable, PiiRuleSpec, Processor, Rule, rule_set_spec};

use crate::is_default;
use crate::k8s::{Condition, LabelSelector};

#[cfg(feature = "kube")]
crate::resource::resource! {
    #[kube(kind = "PiiRule", namespaced, status = "RuleStatus")]
    #[kube(doc = "Reports, masks, encrypts or blocks fields for the workloads of its namespace.")]
    #[kube(printcolumn = r#"{"name":"Topics","type":"string","jsonPath":".spec.topics"}"#)]
    #[kube(printcolumn = r#"{"name":"Dry run","type":"boolean","jsonPath":".spec.dryRun"}"#)]
    #[kube(printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.currentSidecars"}"#)]
    #[kube(printcolumn = r#"{"name":"Sidecars","type":"integer","jsonPath":".status.sidecars"}"#)]
    pub struct PiiRule { spec: PiiRuleSpec, status: RuleStatus }
}

rule_set_spec! {
    /// Which fields hold PII, what to do about them, and in which namespaces.
    #[cfg_attr(feature = "kube", derive(kube::CustomResource))]
    #[cfg_attr(feature = "kube", kube(group = "topicveil.dev", version = "v1alpha1", kind = "ClusterPiiRule"))]
    #[cfg_attr(feature = "kube", kube(category = "topicveil", status = "RuleStatus", derive = "PartialEq"))]
    #[cfg_attr(feature = "kube", kube(printcolumn = r#"{"name":"Topics","type":"string","jsonPath":".spec.topics"}"#))]
    #[cfg_attr(feature = "kube", kube(printcolumn = r#"{"name":"Dry run","type":"boolean","jsonPath":".spec.dryRun"}"#))]
    #[cfg_attr(feature = "kube", kube(printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.currentSidecars"}"#))]
    #[cfg_attr(feature = "kube", kube(printcolumn = r#"{"name":"Sidecars","type":"integer","jsonPath":".status.sidecars"}"#))]
    #[cfg_attr(feature = "kube", kube(doc = "Reports, masks, encrypts or blocks fields for workloads in any namespace. A PiiRule can add to it and never weaken it."))]
    pub struct ClusterPiiRuleSpec {
        /// Namespaces whose workloads the rules cover. Omitted: all namespaces.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub namespace_selector: Option<LabelSelector>,
    }
}

impl ClusterPiiRuleSpec {
    /// The rules without the selector.
    pub fn rule_set(&self) -> PiiRuleSpec {
        PiiRuleSpec {
            topics: self.topics.clone(),
            dry_run: self.dry_run,
            on_unreadable: self.on_unreadable,
            quarantine_key: self.quarantine_key.clone(),
            rules: self.rules.clone(),
            processors: self.processors.clone(),
        }
    }
}

/// How far the rules have spread, and whether they find their fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleStatus {
    /// `Ready`: this version is valid and served. `Propagated`: every connected sidecar and
    /// monitor that it covers holds it.
    pub conditions: Vec<Condition>,

    /// Connected sidecars and monitors that the rules cover.
    pub sidecars: i32,

    /// Those of them that hold the current version.
    pub current_sidecars: i32,

    /// Rules whose path no sidecar or monitor has met in a record, which is how a typo shows.
    pub unseen_rules: Vec<String>,

    /// Consequences of these rules that are easy to miss.
    pub warnings: Vec<String>,

    /// The spec in force, as JSON. If an invalid edit gets past admission, this one stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_valid_spec: Option<String>,

    /// The generation that `lastValidSpec` comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_valid_generation: Option<i64>,
}
