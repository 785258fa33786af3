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

/// What a monitor knows of one topic's stored records, under the current rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicStatus {
    /// The topic.
    pub name: String,

    /// The first that holds of `Plaintext`, `Unread`, `Reading`, `Skipped` and `Clean`, or
    /// `NoRules` for a topic that no rule covers, which is not read.
    pub state: TopicState,

    /// Whether all records but those of the last few seconds have been read under the current rules.
    pub read_everything: bool,

    /// Records read. Once Kafka has deleted some, this and the next two counts are upper bounds.
    pub records: i64,

    /// Records with a value in clear that a rule matches.
    pub plaintext: i64,

    /// Records of which some part could not be inspected.
    pub unread: i64,

    /// Offsets that are yet to be read.
    pub lag: i64,

    /// Offsets that `startFrom: latest` passed over, and that are still stored.
    pub skipped: i64,

    /// The last record in clear of each partition that has one, for the first 10 of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_plaintext: Vec<PartitionOffset>,
}

impl TopicStatus {
    pub fn without_rules(name: &str) -> Self {
        Self {
            name: name.into(),
            state: TopicState::NoRules,
            ..Self::default()
        }
    }
}

// In the order in which a status lists topics.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum TopicState {
    Plaintext,
    Unread,
    #[default]
    Reading,
    Skipped,
    NoRules,
    Clean,
}

/// Where a record is in its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartitionOffset {
    /// The partition's number.
    pub partition: i32,

    /// The record's offset.
    pub offset: i64,
}
