use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// The key of rules that name no other. The operator creates it.
pub const DEFAULT_KEY: &str = "default";

/// How a key's generations are made and kept.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "topicveil.dev", version = "v1alpha1", kind = "EncryptionKey")]
#[kube(category = "topicveil", status = "KeyStatus", derive = "PartialEq")]
#[kube(
    doc = "A key for `encrypt` rules. Its material is kept in Secrets in the operator's namespace, which outlive this resource and the Helm release."
)]
#[kube(
    printcolumn = r#"{"name":"Deterministic","type":"boolean","jsonPath":".spec.deterministic"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Generation","type":"string","jsonPath":".status.currentGeneration"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EncryptionKeySpec {
    /// Equal values give equal ciphertext, so joins and compaction work. Its writers can decrypt,
    /// so they need a grant. Only such a key may encrypt a record key. It cannot be changed later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deterministic: bool,
}

/// The key's generations. No key material is ever shown here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyStatus {
    /// `Ready` says whether the key's material is stored and can be read.
    pub conditions: Vec<Condition>,

    /// ID of the generation that writers use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_generation: Option<String>,

    /// IDs of all generations, oldest first. One whose Secret is missing is an error, and is never
    /// made again.
    pub generations: Vec<String>,
}
