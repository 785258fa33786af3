//! The report as tables, and as JSON.

use serde_json::{Value, json};

use super::{Lineage, Reader};
use crate::columns;

/// What a reader must not take the report for.
pub(super) const SCOPE: &str = "This report is of events, and has not examined what the topics store. \
    Records written before a rule, or with no sidecar, may be in clear.\n\
    Run `topicveil verify` to read every stored record, and `topicveil migrate` to rewrite those in clear.";

pub(super) struct Section {
    pub title: &'static str,
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub(super) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|it| it.as_ref().into()).collect();
    if items.is_empty() {
        "-".into()
    } else {
        items.join(", ")
    }
}

fn about(reader: &Reader, rest: impl IntoIterator<Item = String>) -> Vec<String> {
    [reader.workload.clone(), list(&reader.purpose)]
        .into_iter()
        .chain(rest)
        .collect()
}

fn merged(mut one: Value, other: Value) -> Value {
    if let (Some(members), Value::Object(more)) = (one.as_object_mut(), other) {
        members.extend(more);
    }
    one
}

impl Lineage {
    pub(super) fn summary(&self) -> String {
        match self.period {
            Some((first, last)) => format!("{} events, from {first:.0} to {last:.0}", self.events),
            None => "No events".into(),
        }
    }

    pub(super) fn sections(&self) -> [Section; 8] {
        let [reads, writes] = self.transfer_sections();
        let fields = self.fields.iter().map(|(name, it)| {
            let counts = [it.protected_writes, it.plaintext_sightings].map(|it| it.to_string());
            [
                name.topic.clone(),
                name.field.clone(),
                name.kind.clone(),
                match self.state(name, it) {
                    "protected" => "protected on write".into(),
                    other => other.into(),
                },
                list(&it.actions),
            ]
            .into_iter()
            .chain(counts)
            .collect()
        });
        let uses = self.uses.iter().map(|((reader, topic), it)| {
            let counts = [
                it.records.written,
                it.records.read,
                it.records.decrypted,
                it.records.withheld,
            ]
            .map(|it| it.to_string());
            about(
                reader,
                [topic.clone()]
                    .into_iter()
                    .chain(counts)
                    .chain([list(it.refused.then_some("yes"))]),
            )
        });
        let keys = self
            .keys
            .iter()
            .map(|((reader, key), answers)| about(reader, [key.clone(), list(answers)]));
        let flows = self
            .flows()
            .into_iter()
            .map(|(reader, (from, to))| about(reader, [list(from), list(to)]));
        let clients = self.client_ids.iter().filter(|(_, ids)| !ids.is_empty());
        let unread = self
            .unread_rows()
            .map(|(topic, reason, records)| vec![topic.into(), reason.into(), records.to_string()]);
        let section = |title, headings, rows| Section {
            title,
            headings,
            rows,
        };
        [
            section(
                "Fields that hold PII",
                &[
                    "TOPIC",
                    "FIELD",
                    "KIND",
                    "STATE",
                    "ACTIONS",
                    "PROTECTED",
                    "SEEN IN CLEAR",
                ],
                fields.collect(),
            ),
            section(
                "Passed unread",
                &["TOPIC", "REASON", "RECORDS"],
                unread.collect(),
            ),
            section(
                "Records by workload",
                &[
                    "WORKLOAD",
                    "PURPOSE",
                    "TOPIC",
                    "WRITTEN",
                    "READ",
                    "DECRYPTED",
                    "WITHHELD",
                    "REFUSED",
                ],
                uses.collect(),
            ),
            reads,
            writes,
            section(
                "Keys",
                &["WORKLOAD", "PURPOSE", "KEY", "ANSWER"],
                keys.collect(),
            ),
            section(
                "Flows",
                &["WORKLOAD", "PURPOSE", "READS", "WRITES"],
                flows.collect(),
            ),
            section(
                "Clients",
                &["WORKLOAD", "CLIENT IDS"],
                clients
                    .map(|(name, ids)| vec![name.clone(), list(ids)])
                    .collect(),
            ),
        ]
    }

    pub fn to_table(&self) -> String {
        let filled = self.sections().into_iter().filter(|it| !it.rows.is_empty());
        let tables = filled.map(|it| format!("\n{}\n{}", it.title, columns(it.headings, it.rows)));
        format!(
            "{}\n{SCOPE}\n{}",
            self.summary(),
            tables.collect::<String>()
        )
    }

    pub fn to_json(&self) -> Value {
        let fields = self.fields.iter().map(|(name, it)| {
            merged(
                merged(json!(name), json!({"state": self.state(name, it)})),
                json!(it),
            )
        });
        let uses = self.uses.iter().map(|((reader, topic), it)| {
            merged(merged(json!(reader), json!({"topic": topic})), json!(it))
        });
        let keys = self.keys.iter().map(|((reader, key), answers)| {
            merged(json!(reader), json!({"key": key, "answers": answers}))
        });
        let flows = self.flows().into_iter().map(|(reader, (from, to))| {
            merged(json!(reader), json!({"reads": from, "writes": to}))
        });
        let clients = self.client_ids.iter().filter(|(_, ids)| !ids.is_empty());
        let unread = self.unread_rows().map(
            |(topic, reason, records)| json!({"topic": topic, "reason": reason, "records": records}),
        );
        json!({
            "events": self.events,
            "from": self.period.map(|it| it.0),
            "to": self.period.map(|it| it.1),
            "storedRecordsExamined": false,
            "fields": fields.collect::<Value>(),
            "unread": unread.collect::<Value>(),
            "records": uses.collect::<Value>(),
            "reads": self.reads_as_json(),
            "writes": self.writes_as_json(),
            "keys": keys.collect::<Value>(),
            "flows": flows.collect::<Value>(),
            "clientIds": clients.map(|(name, ids)| (name, json!(ids))).collect::<Value>(),
        })
    }
}
