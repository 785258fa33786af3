//! The reads and writes of the data service: one story for each ID, whichever replicas told it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use topicveil_api::{AuditEvent, AuditKind, Counts};

use super::sections::{Section, list};
use super::{Lineage, Reader, slot};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Story {
    time: Option<Timestamp>,
    #[serde(flatten)]
    caller: Option<Reader>,
    source: String,
    /// `*` stands for all.
    columns: BTreeSet<String>,
    filtered_by: BTreeSet<String>,
    splits: u64,
    #[serde(flatten)]
    records: Counts,
    #[serde(skip)]
    from: Vec<String>,
    #[serde(skip)]
    is_write: bool,
    #[serde(skip)]
    is_opened: bool,
}

impl Lineage {
    pub(super) fn transfer(&mut self, caller: &Reader, event: &AuditEvent) -> Option<()> {
        let Some(id) = &event.id else { return Some(()) };
        // With the caller, whom the auditor names, so that nobody can add to another's story.
        let is_write = event.audit == AuditKind::FileWritten;
        let story = slot(
            &mut self.transfers,
            (id.clone(), caller.workload.clone(), is_write),
        )?;
        story.time = story.time.into_iter().chain([event.timestamp]).min();
        story.caller = Some(caller.clone());
        story.records += event.records.unwrap_or_default();
        story.is_write = is_write;
        match &event.transfer {
            Some(transfer) => {
                if !std::mem::replace(&mut story.is_opened, true) {
                    story.source.clone_from(&transfer.source);
                    story.from.clone_from(&transfer.from);
                }
                if let Some(splits) = transfer.splits {
                    story.splits = story.splits.max(splits);
                    let all = transfer.columns.is_empty().then(|| "*".into());
                    (story.columns).extend(transfer.columns.iter().cloned().chain(all));
                    story.filtered_by.extend(transfer.filtered_by.clone());
                }
            }
            None if story.source.is_empty() => story.source = event.topic.clone()?,
            None => {}
        }
        Some(())
    }

    /// The earliest first.
    fn stories(&self, are_writes: bool) -> Vec<(&String, &Story)> {
        let all = self.transfers.iter().map(|((id, ..), story)| (id, story));
        let mut stories: Vec<_> = all.filter(|it| it.1.is_write == are_writes).collect();
        stories.sort_by_key(|it| it.1.time);
        stories
    }

    /// Each read that a write names, with its source if the events include it.
    fn origins<'a>(&'a self, write: &'a Story) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        write.from.iter().map(|id| {
            let key = |it: &Reader| (id.clone(), it.workload.clone(), false);
            let read = (write.caller.as_ref()).and_then(|it| self.transfers.get(&key(it)));
            (id.as_str(), read.map(|it| it.source.as_str()))
        })
    }

    pub(super) fn transfer_sections(&self) -> [Section; 2] {
        let row = |id: &String, it: &Story, rest: Vec<String>| {
            let caller = it.caller.as_ref();
            let start = [
                id.clone(),
                list(it.time.map(|it| format!("{it:.0}"))),
                list(caller.map(|it| &it.workload)),
                list(caller.and_then(|it| it.purpose.as_ref())),
                it.source.clone(),
            ];
            start.into_iter().chain(rest).collect()
        };
        let reads = self.stories(false).into_iter().map(|(id, it)| {
            let records = it.records;
            let counts = [it.splits, records.read, records.decrypted, records.withheld];
            let names = [list(&it.columns), list(&it.filtered_by)].into_iter();
            let rest = names.chain(counts.map(|it| it.to_string()));
            row(id, it, rest.collect())
        });
        let writes = self.stories(true).into_iter().map(|(id, it)| {
            let origin = |(id, source): (&str, Option<&str>)| match source {
                Some(source) => format!("{source} ({id})"),
                None => id.into(),
            };
            let from = list(self.origins(it).map(origin));
            row(id, it, vec![it.records.written.to_string(), from])
        });
        [
            Section {
                title: "Reads through the data service",
                headings: &[
                    "ID",
                    "TIME",
                    "WORKLOAD",
                    "PURPOSE",
                    "SOURCE",
                    "COLUMNS",
                    "FILTERED BY",
                    "SPLITS",
                    "READ",
                    "DECRYPTED",
                    "WITHHELD",
                ],
                rows: reads.collect(),
            },
            Section {
                title: "Writes through the data service",
                headings: &[
                    "ID", "TIME", "WORKLOAD", "PURPOSE", "SOURCE", "WRITTEN", "FROM",
                ],
                rows: writes.collect(),
            },
        ]
    }

    pub(super) fn reads_as_json(&self) -> Value {
        let read = |(id, story)| {
            let mut read = json!(story);
            read["id"] = json!(id);
            read
        };
        self.stories(false).into_iter().map(read).collect()
    }

    pub(super) fn writes_as_json(&self) -> Value {
        let write = |(id, story): (&String, &Story)| {
            let origin = |(id, source)| json!({"id": id, "source": source});
            let caller = story.caller.as_ref();
            json!({
                "id": id,
                "time": story.time,
                "workload": caller.map(|it| &it.workload),
                "purpose": caller.and_then(|it| it.purpose.as_ref()),
                "source": story.source,
                "written": story.records.written,
                "from": self.origins(story).map(origin).collect::<Value>(),
            })
        };
        self.stories(true).into_iter().map(write).collect()
    }
}
