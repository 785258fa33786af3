//! A read or a write of the data service.

use serde::{Deserialize, Serialize};

const MAX_NAMES: usize = 200;
const MAX_NAME_BYTES: usize = 250;

/// It holds no filter's text and no path below the source, since either may name a person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Transfer {
    pub source: String,
    /// Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The fields that the filter reads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filtered_by: Vec<String>,
    /// How many were planned. None if only the schema was asked for, and for a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub splits: Option<u64>,
    /// The IDs of the reads that a write came from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
}

pub(super) fn bounded(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
}

impl Transfer {
    /// Callers choose the names. `*` stands for those past the limit.
    pub(super) fn bounded(&self) -> Self {
        let list = |names: &[String]| {
            let kept = names.iter().take(MAX_NAMES).map(|it| bounded(it));
            let rest = (names.len() > MAX_NAMES).then(|| "*".into());
            kept.chain(rest).collect()
        };
        Self {
            source: bounded(&self.source),
            columns: list(&self.columns),
            filtered_by: list(&self.filtered_by),
            splits: self.splits,
            from: list(&self.from),
        }
    }
}
