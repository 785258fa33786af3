//! Answers an auditor from the events: where PII is, who touches it, and how it flows.

mod graph;
mod html;
mod open_lineage;
mod sections;
mod source;
mod transfers;
mod unread;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use topicveil_api::{AuditEvent, AuditKind, Counts, Violation, Workload};
use topicveil_engine::prefixes;
use topicveil_rules::{Action, Direction};

pub use self::source::{SourceError, event_topics, whole_topics};
use self::unread::{TopicUnread, is_about_unreadable};
use crate::discovery::field_name;

/// For each kind of fact. Names in events are chosen by clients.
const MAX_FACTS: usize = 100_000;
const MAX_CLIENT_IDS: usize = 5;
/// How the engine's findings begin, and what to call the PII if they do not go on to say.
const KINDS: [(&str, Option<&str>); 5] = [
    (prefixes::DETECTED, None),
    (prefixes::PROPER_NAME, Some("proper-name")),
    (prefixes::PATTERN, Some("pattern")),
    (prefixes::DECLARED, Some("declared")),
    (prefixes::STREAMS_STATE, Some("streams-state")),
];

#[derive(Default)]
pub struct Lineage {
    pub events: u64,
    /// Records that are no event, and events that there was no room for.
    pub skipped: u64,
    period: Option<(Timestamp, Timestamp)>,
    fields: BTreeMap<FieldName, Field>,
    uses: BTreeMap<(Reader, String), Use>,
    keys: BTreeMap<(Reader, String), BTreeSet<&'static str>>,
    client_ids: BTreeMap<String, BTreeSet<String>>,
    /// By topic.
    unread: BTreeMap<String, TopicUnread>,
    /// By ID, caller, and whether it is a write.
    transfers: BTreeMap<(String, String, bool), transfers::Story>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct FieldName {
    topic: String,
    field: String,
    kind: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Field {
    actions: BTreeSet<String>,
    protected_writes: u64,
    plaintext_sightings: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Reader {
    workload: String,
    purpose: Option<String>,
}

#[derive(Default, Serialize)]
struct Use {
    #[serde(flatten)]
    records: Counts,
    refused: bool,
}

fn name_of(workload: Option<&Workload>) -> String {
    workload.map_or("(unnamed)".into(), Workload::to_string)
}

/// Events that have no topic are written among the lines of Topicveil's own log.
fn is_log_line(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct LogLine {
        #[serde(rename = "level")]
        _level: IgnoredAny,
        #[serde(rename = "target")]
        _target: IgnoredAny,
    }
    serde_json::from_slice::<LogLine>(json).is_ok()
}

fn slot<K: Ord, V: Default>(map: &mut BTreeMap<K, V>, key: K) -> Option<&mut V> {
    (map.len() < MAX_FACTS || map.contains_key(&key)).then(|| map.entry(key).or_default())
}

impl Lineage {
    /// Takes a violation or an audit event, unless it is older than `since`.
    pub fn add(&mut self, json: &[u8], since: Option<Timestamp>) {
        let is_recent = |time| since <= Some(time);
        let added = match serde_json::from_slice::<Violation>(json)
            .map_err(|_| serde_json::from_slice::<AuditEvent>(json))
        {
            Ok(event) if is_recent(event.timestamp) => {
                self.violation(&event).map(|()| event.timestamp)
            }
            Err(Ok(event)) if is_recent(event.timestamp) => {
                self.audit(&event).map(|()| event.timestamp)
            }
            Err(Err(_)) if is_log_line(json) => return,
            Err(Err(_)) => None,
            _ => return,
        };
        let Some(time) = added else {
            return self.skipped += 1;
        };
        self.events += 1;
        self.period = Some(self.period.map_or((time, time), |(first, last)| {
            (first.min(time), last.max(time))
        }));
    }

    fn violation(&mut self, event: &Violation) -> Option<()> {
        let ids = slot(&mut self.client_ids, name_of(event.workload.as_ref()))?;
        ids.extend(
            event
                .client_id
                .clone()
                .filter(|_| ids.len() < MAX_CLIENT_IDS),
        );
        let detail = &event.violation;
        let passed = event.action == Action::Report || event.dry_run;
        if passed && is_about_unreadable(&detail.message) {
            slot(&mut self.unread, event.topic.clone())?.report(event.count);
        }
        let kind = KINDS.iter().find_map(|(start, kind)| {
            detail
                .message
                .strip_prefix(start)
                .map(|rest| kind.unwrap_or(rest))
        });
        let Some(kind) = kind else { return Some(()) };
        let name = FieldName {
            topic: event.topic.clone(),
            field: field_name(detail.part, &detail.field),
            kind: kind.into(),
        };
        let field = slot(&mut self.fields, name)?;
        if passed {
            field.plaintext_sightings = field.plaintext_sightings.saturating_add(event.count);
        } else if event.direction == Direction::Produce {
            field.protected_writes = field.protected_writes.saturating_add(event.count);
            field.actions.insert(event.action.to_string());
        } else {
            field.actions.insert(format!("{} on fetch", event.action));
        }
        Some(())
    }

    fn audit(&mut self, event: &AuditEvent) -> Option<()> {
        let reader = Reader {
            workload: name_of(event.workload.as_ref()),
            purpose: event.purpose.clone(),
        };
        if let Some(topic) = &event.topic {
            if event.unread.values().any(|&records| records > 0) {
                slot(&mut self.unread, topic.clone())?.count(&event.unread);
            }
            let used = slot(&mut self.uses, (reader.clone(), topic.clone()))?;
            used.records += event.records.unwrap_or_default();
            used.refused |= event.audit == AuditKind::TopicRefused;
            self.transfer(&reader, event)?;
        } else if let (AuditKind::KeyGranted | AuditKind::KeyRefused, Some(key)) =
            (event.audit, &event.key)
        {
            let answer = if event.audit == AuditKind::KeyGranted {
                "granted"
            } else {
                "refused"
            };
            slot(&mut self.keys, (reader, key.clone()))?.insert(answer);
        }
        Some(())
    }

    pub fn has_plaintext(&self) -> bool {
        self.fields
            .values()
            .any(|field| field.plaintext_sightings > 0)
    }

    fn state(&self, name: &FieldName, field: &Field) -> &'static str {
        match (field.protected_writes, field.plaintext_sightings) {
            (0, 0) => "unknown",
            (_, 0) if self.may_have_unread(&name.topic) => "unverified",
            (_, 0) => "protected",
            (0, _) => "plaintext",
            _ => "mixed",
        }
    }

    fn fields_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a FieldName, &'a Field)> {
        let first = FieldName {
            topic: topic.into(),
            field: String::new(),
            kind: String::new(),
        };
        self.fields
            .range(first..)
            .take_while(move |(name, _)| name.topic == topic)
    }

    /// The topics that each workload reads, and those that it writes.
    fn flows(&self) -> BTreeMap<&Reader, (Vec<&str>, Vec<&str>)> {
        let mut flows = BTreeMap::<_, (Vec<&str>, Vec<&str>)>::new();
        for ((reader, topic), Use { records, .. }) in &self.uses {
            if records.read > 0 {
                flows.entry(reader).or_default().0.push(topic);
            }
            if records.written > 0 {
                flows.entry(reader).or_default().1.push(topic);
            }
        }
        flows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_of_stored_events_are_still_known() {
        for message in [
            "Record is unreadable: x",
            "Unreadable: x",
            "A header was not inspected, because its name is not UTF-8",
            "State of a Streams application is stored without being encrypted whole",
        ] {
            assert!(is_about_unreadable(message), "{message}");
        }
        let stored = [
            "Value contains PII of type email",
            "Value was recognized as a proper name",
            "Value matches pattern \"x\"",
            "Value is in a field declared as PII",
            "Value is state of a Streams application",
        ];
        for (message, (start, _)) in stored.into_iter().zip(KINDS) {
            assert!(message.starts_with(start), "{message}");
        }
    }
}
