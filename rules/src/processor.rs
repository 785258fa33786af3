use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A WebAssembly module. Its `writer` export runs after the rules on produce, and its `reader`
/// export before them on fetch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Processor {
    /// What events call it.
    pub name: String,
    /// The module's SHA-256, in lower-case hexadecimal. No other bytes are run.
    pub sha256: String,
    /// Where the operator finds it: in the PiiRule's namespace or, for a ClusterPiiRule, its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapEntry>,
    /// Where the command line finds it, relative to the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConfigMapEntry {
    /// The ConfigMap's name.
    pub name: String,
    /// A key of its `binaryData` or `data`.
    pub key: String,
}
