use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::{Detector, Part, is_default};

choice!(StartFrom { Earliest => "earliest", Latest => "latest", });

/// One kind of PII in one field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    /// The topic in which it was seen.
    pub topic: String,

    /// The part of the Kafka record, as a rule's `in`.
    #[serde(default, rename = "in", skip_serializing_if = "is_default")]
    pub part: Part,

    /// The schema's record or message, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,

    /// The path, as a rule's `field`. Empty for a plain-text payload.
    pub field: String,

    /// The detector that found it.
    pub kind: Detector,
}
