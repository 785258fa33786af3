//! Schemas: how records name them, their text, and the words in them that rules can name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Copy, Clone, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Id(u32),
    Guid([u8; 16]),
    ApicurioGlobal(u64),
    ApicurioContent(u64),
    /// The ID of a schema version in AWS Glue.
    Glue([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(formatter, "id-{id}"),
            Self::Guid(guid) => write!(formatter, "guid-{}", apache_avro::Uuid::from_bytes(*guid)),
            Self::ApicurioGlobal(id) => write!(formatter, "global-{id}"),
            Self::ApicurioContent(id) => write!(formatter, "content-{id}"),
            Self::Glue(id) => write!(formatter, "glue-{}", apache_avro::Uuid::from_bytes(*id)),
        }
    }
}

impl FromStr for SchemaId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uuid = |text: &str| text.parse().ok().map(apache_avro::Uuid::into_bytes);
        let id = match text.split_once('-') {
            Some(("id", id)) => id.parse().ok().map(Self::Id),
            Some(("guid", id)) => uuid(id).map(Self::Guid),
            Some(("glue", id)) => uuid(id).map(Self::Glue),
            Some(("global", id)) => id.parse().ok().map(Self::ApicurioGlobal),
            Some(("content", id)) => id.parse().ok().map(Self::ApicurioContent),
            _ => None,
        };
        id.ok_or_else(|| "a schema ID is id-N, guid-UUID, global-N, content-N or glue-UUID".into())
    }
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum SchemaFormat {
    Avro,
    Protobuf,
    Json,
    /// Several schemas that one ID may mean. See [`SchemaSource::of_candidates`].
    Candidates,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct SchemaSource {
    pub format: SchemaFormat,
    pub text: String,
    /// Transitive, dependencies first.
    #[serde(default)]
    pub references: Vec<SchemaReference>,
    /// The registry's `metadata.tags`: the tags of the fields that each path or wildcard names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct SchemaReference {
    pub name: String,
    pub text: String,
}

/// A word of a schema that a rule could name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Label {
    Field(String),
    Record(String),
    Tag(String),
}

/// An index into a schema's labels.
pub(crate) type LabelId = usize;

#[derive(Default)]
pub(crate) struct Labels {
    pub list: Vec<Label>,
    ids: HashMap<Label, LabelId>,
    /// A record may hold types that the schema does not list, so no rule can be ruled out by name.
    pub is_open: bool,
}

impl Labels {
    pub fn add(&mut self, label: Label) -> LabelId {
        *self.ids.entry(label).or_insert_with_key(|label| {
            self.list.push(label.clone());
            self.list.len() - 1
        })
    }

    /// Adds the value of a `confluent:tags` attribute.
    pub fn add_tags(&mut self, tags: Option<&serde_json::Value>) -> Vec<LabelId> {
        let tags = tags.map(|tags| {
            tags.as_array()
                .map_or(std::slice::from_ref(tags), |list| list)
        });
        let names = tags.into_iter().flatten().filter_map(|tag| tag.as_str());
        names.map(|tag| self.add(Label::Tag(tag.into()))).collect()
    }
}
