//! A topic's settings, and those that a migration changes for a while.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use topicveil_sidecar::client::Codec;

/// The least `segment.bytes` that Kafka 4 takes.
pub const SMALLEST_SEGMENT: usize = 1 << 20;
pub const NO_LIMIT: &str = "9223372036854775807";
/// Each setting that can replace or refuse a record's time, with the value under which it does not.
pub const KEEPS_TIMES: [(&str, &str); 4] = [
    ("message.timestamp.type", "CreateTime"),
    ("message.timestamp.before.max.ms", NO_LIMIT),
    ("message.timestamp.after.max.ms", NO_LIMIT),
    ("message.timestamp.difference.max.ms", NO_LIMIT),
];
/// These keep the cleaner from compacting, whatever the policy.
pub const COMPACTION_LAGS: [&str; 2] = ["min.compaction.lag.ms", "max.compaction.lag.ms"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub value: String,
    /// Set on the topic, and not a default of the brokers'.
    pub is_own: bool,
}

#[derive(Clone, Default)]
pub struct Settings(pub BTreeMap<String, Setting>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes(BTreeMap<String, Change>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Change {
    before: Setting,
    during: String,
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|it| it.value.as_str())
    }

    pub fn own(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .filter(|it| it.is_own)
            .map(|it| it.value.as_str())
    }

    /// `None` if it is absent, or is -1 for no limit.
    pub fn limit(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    fn has_policy(&self, policy: &str) -> bool {
        let policies = self.get("cleanup.policy").unwrap_or_default();
        policies.split(',').any(|it| it.trim() == policy)
    }

    pub fn is_compacted(&self) -> bool {
        self.has_policy("compact")
    }

    /// `retention.ms` or `retention.bytes`, if it is in effect.
    pub fn retention(&self, name: &str) -> Option<u64> {
        self.limit(name).filter(|_| self.has_policy("delete"))
    }

    pub fn max_batch_size(&self) -> usize {
        let limits = ["max.message.bytes", "segment.bytes"].map(|it| self.limit(it));
        limits
            .into_iter()
            .flatten()
            .min()
            .map_or(SMALLEST_SEGMENT, |it| it as usize)
    }

    /// The codec in which the broker would store a batch that was sent in `sent`.
    pub fn codec(&self, sent: Codec) -> Codec {
        match self.get("compression.type") {
            Some("uncompressed") => Codec::None,
            Some("gzip") => Codec::Gzip,
            Some("snappy") => Codec::XerialSnappy,
            Some("lz4") => Codec::Lz4,
            Some("zstd") => Codec::Zstd,
            _ => sent,
        }
    }

    /// As they will be once these changes are undone.
    pub fn without(mut self, changes: &Changes) -> Self {
        for (name, change) in &changes.0 {
            if self.get(name) == Some(&change.during) {
                self.0.insert(name.clone(), change.before.clone());
            }
        }
        self
    }

    /// Under these nothing is removed, times are kept, and DeleteRecords is allowed.
    pub fn suspension(&self) -> Changes {
        // Not -1, so that someone who sets that meanwhile keeps it.
        let limits = ["retention.ms", "retention.bytes"].into_iter();
        let limits = limits.filter(|it| self.limit(it).is_some());
        let mut wanted = Vec::from_iter(limits.map(|it| (it, NO_LIMIT)));
        wanted.push(("cleanup.policy", "delete"));
        wanted.extend(KEEPS_TIMES);
        if self.is_compacted() {
            wanted.extend(COMPACTION_LAGS.map(|it| (it, NO_LIMIT)));
        }
        self.changes(&wanted)
    }

    /// Under these a batch of [`SMALLEST_SEGMENT`] bytes is stored as it is, and fits only in a new segment.
    /// `segment.ms` would not do: it goes by the records' own times, and copies keep old ones.
    pub fn roll(&self) -> Changes {
        let size = SMALLEST_SEGMENT.to_string();
        let mut wanted = vec![("segment.bytes", size.as_str())];
        if self.limit("max.message.bytes") < Some(SMALLEST_SEGMENT as u64) {
            wanted.push(("max.message.bytes", &size));
        }
        if self.codec(Codec::None) != Codec::None {
            wanted.push(("compression.type", "producer"));
        }
        self.changes(&wanted)
    }

    /// Leaves out what is so already, or is unknown to these brokers.
    fn changes(&self, wanted: &[(&str, &str)]) -> Changes {
        let changes = wanted.iter().filter_map(|&(name, during)| {
            let before = self.0.get(name).filter(|it| it.value != during)?.clone();
            let during = during.into();
            Some((name.into(), Change { before, during }))
        });
        Changes(changes.collect())
    }
}

impl Changes {
    pub fn applying(&self) -> BTreeMap<&str, Option<&str>> {
        let changes = self.0.iter();
        changes
            .map(|(name, it)| (name.as_str(), Some(it.during.as_str())))
            .collect()
    }

    /// A setting that someone has since changed again stays as they set it.
    pub fn undoing(&self, now: &Settings) -> BTreeMap<&str, Option<&str>> {
        let changes = self
            .0
            .iter()
            .filter(|(name, it)| now.get(name) == Some(&it.during));
        let undone = changes.map(|(name, Change { before, .. })| {
            (
                name.as_str(),
                before.is_own.then_some(before.value.as_str()),
            )
        });
        undone.collect()
    }

    /// The first that is not in effect.
    pub fn reverted(&self, now: &Settings) -> Option<&str> {
        let mut changes = self.0.iter();
        changes
            .find(|(name, it)| now.get(name) != Some(&it.during))
            .map(|(name, _)| name.as_str())
    }
}
