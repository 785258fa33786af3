//! What passed without being read. Nothing on such a topic can be called protected.

use std::collections::BTreeMap;

use topicveil_api::add_unread;
use topicveil_engine::prefixes;
use topicveil_runtime::Uninspected;

use super::Lineage;
use crate::inspect::UNREAD_HEADER;

/// How the findings about a record or batch that was not inspected begin.
const FINDINGS: [&str; 4] = [
    prefixes::UNREADABLE,
    Uninspected::PREFIX,
    UNREAD_HEADER,
    prefixes::PLAIN_STREAMS_STATE,
];
/// The reason of what only violation events tell.
const UNREADABLE: &str = "unreadable";
/// The topic of counts that had no room under their own.
const ANY_TOPIC: &str = "*";

#[derive(Default)]
pub(super) struct TopicUnread {
    /// From usage events, by reason.
    counted: BTreeMap<String, u64>,
    /// From violation events, which are all that there is without the audit or from an older sidecar.
    reported: u64,
}

pub(super) fn is_about_unreadable(message: &str) -> bool {
    FINDINGS.iter().any(|start| message.starts_with(start))
}

impl TopicUnread {
    pub fn count(&mut self, records: &BTreeMap<String, u64>) {
        add_unread(&mut self.counted, records);
    }

    pub fn report(&mut self, records: u64) {
        self.reported = self.reported.saturating_add(records);
    }

    /// Both kinds of event may tell of one record, so the two are never added.
    pub fn by_reason(&self) -> Vec<(&str, u64)> {
        if self.counted.is_empty() {
            return vec![(UNREADABLE, self.reported)];
        }
        let counted = self.counted.iter();
        counted.map(|(reason, n)| (reason.as_str(), *n)).collect()
    }
}

impl Lineage {
    /// Topic, reason and records.
    pub(super) fn unread_rows(&self) -> impl Iterator<Item = (&str, &str, u64)> {
        self.unread.iter().flat_map(|(topic, unread)| {
            let reasons = unread.by_reason().into_iter();
            reasons.map(|(reason, records)| (topic.as_str(), reason, records))
        })
    }

    pub(super) fn may_have_unread(&self, topic: &str) -> bool {
        self.unread.contains_key(topic) || self.unread.contains_key(ANY_TOPIC)
    }
}
