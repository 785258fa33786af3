//! One number that names two schemas: Apicurio's prefix holds a content ID or a global ID, and
//! does not say which.

use serde::{Deserialize, Serialize};

use crate::schema::{SchemaFormat, SchemaSource};

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct SchemaCandidate {
    /// It is what the ID means as the kind that the framing's serializers write by default.
    pub is_default_kind: bool,
    /// It is registered under the name of the record's topic.
    pub is_of_topic: bool,
    pub source: SchemaSource,
}

impl SchemaSource {
    /// A source whose records are each read under the candidate that they fit, if one stands out.
    pub fn of_candidates(candidates: &[SchemaCandidate]) -> Self {
        Self {
            format: SchemaFormat::Candidates,
            text: serde_json::to_string(candidates).unwrap_or_default(),
            references: Vec::new(),
            tags: Default::default(),
        }
    }
}
