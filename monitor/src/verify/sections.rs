//! The sentences and tables that the terminal and the page share.

use std::fmt;

use topicveil_runtime::PlaintextCounts;

use super::{Counts, Source, Verdict, Verification};
use crate::columns;
use crate::discovery::field_name;

pub(super) struct Section {
    pub title: &'static str,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Verdict {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Clean => "clean",
            Self::Unread => "unread",
            Self::Plaintext => "plaintext",
            Self::Incomplete => "incomplete",
        }
    }
}

impl Verification {
    pub(super) fn summary(&self) -> String {
        let sum = |count: fn(Counts) -> u64| self.sources().map(|it| count(it.counts)).sum();
        let read = plural(sum(|it| it.records), "record");
        let sources = plural(
            self.sources().count() as u64,
            &self.heading().to_lowercase(),
        );
        let (plaintext, unread): (u64, u64) = (sum(|it| it.plaintext), sum(|it| it.unread));
        let mut text = format!("{read} in {sources}: {plaintext} with plaintext, {unread} unread");
        let skipped = self.sources().filter(|it| !it.skipped.is_empty()).count();
        let failed = self.sources().filter(|it| it.error.is_some()).count();
        for (count, what) in [
            (skipped, "skipped in whole or part"),
            (failed, "not read to the end"),
        ] {
            if count > 0 {
                let sources = plural(count as u64, &self.heading().to_lowercase());
                text += &format!("; {sources} {what}");
            }
        }
        text
    }

    fn heading(&self) -> &'static str {
        if self.files.is_empty() {
            "TOPIC"
        } else {
            "FILE"
        }
    }

    /// Those that have rows.
    pub(super) fn sections(&self) -> Vec<Section> {
        let mut sections = vec![
            self.partitions(),
            self.file_counts(),
            self.in_clear(),
            self.unread(),
        ];
        sections.retain(|it| !it.rows.is_empty());
        sections
    }

    fn partitions(&self) -> Section {
        let rows = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let offsets = match it.end_offset > it.start_offset {
                    true => format!("{}-{}", it.start_offset, it.end_offset - 1),
                    false => "-".into(),
                };
                let place = [topic.name.clone(), it.partition.to_string(), offsets];
                let last = [or_dash(it.last_plaintext_offset), or_dash(it.removal)];
                [&place[..], &cells(topic, it.counts), &last].concat()
            })
        });
        Section {
            title: "Partitions",
            headings: [
                &["TOPIC", "PARTITION", "OFFSETS"][..],
                &COUNTS,
                &["LAST IN CLEAR", "EXPIRES"],
            ]
            .concat(),
            rows: rows.collect(),
        }
    }

    fn file_counts(&self) -> Section {
        let rows = self.files.iter().map(|it| {
            let (name, last) = ([it.name.clone()], [or_dash(it.last_plaintext_record)]);
            [&name[..], &cells(it, it.counts), &last].concat()
        });
        Section {
            title: "Files",
            headings: [&["FILE"][..], &COUNTS, &["LAST IN CLEAR"]].concat(),
            rows: rows.collect(),
        }
    }

    fn in_clear(&self) -> Section {
        let rows = self.sources().flat_map(|source| {
            let listed = source.findings.iter().map(|it| {
                let rule = it.rule.as_deref().unwrap_or("(detectors)");
                let (field, records) = (field_name(it.part, &it.field), it.records.to_string());
                [&*source.name, &field, &records, rule, &it.message].map(String::from)
            });
            let more = [&*source.name, "(more)", "-", "-", "Too many fields to list"];
            listed.chain(source.has_more_findings.then(|| more.map(String::from)))
        });
        Section {
            title: "In clear",
            headings: vec![
                self.heading(),
                "FIELD IN CLEAR",
                "RECORDS",
                "RULE",
                "FINDING",
            ],
            rows: rows.map(Vec::from).collect(),
        }
    }

    fn unread(&self) -> Section {
        let rows = self.sources().flat_map(|source| {
            let row = |records: String, reason: &str, meaning: &str| {
                vec![source.name.clone(), records, reason.into(), meaning.into()]
            };
            let reasons = source.unread_reasons.iter();
            let counted =
                reasons.map(move |(it, records)| row(records.to_string(), it, meaning(it)));
            let skipped = source
                .skipped
                .iter()
                .map(move |it| row("-".into(), "skipped", it));
            let failed = source
                .error
                .iter()
                .map(move |it| row("-".into(), "error", it));
            counted.chain(skipped).chain(failed)
        });
        Section {
            title: "Unread",
            headings: vec![self.heading(), "UNREAD", "REASON", "MEANING"],
            rows: rows.collect(),
        }
    }
}

const COUNTS: [&str; 4] = ["RESULT", "RECORDS", "PLAINTEXT", "UNREAD"];

fn cells(source: &Source, counts: Counts) -> [String; 4] {
    let numbers = [counts.records, counts.plaintext, counts.unread];
    let [records, plaintext, unread] = numbers.map(|it| it.to_string());
    [
        source.verdict(counts).name().into(),
        records,
        plaintext,
        unread,
    ]
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn meaning(reason: &str) -> &'static str {
    match reason {
        PlaintextCounts::NO_RULE => "No rule covers it: write one, or pass --discover",
        PlaintextCounts::NOT_SEARCHED => {
            "The detectors could not read all of it: `topicveil scan` says why"
        }
        PlaintextCounts::PROCESSOR_FAILED => "A processor could not turn it back",
        "no-schema" => "Its schema is unknown, or a rule needs one: check --registry",
        "unknown-framing" => "It has no fields, or holds binary data",
        "malformed" => "It is damaged, or not in the format that it claims",
        "invalid-schema" => "Its schema cannot be used",
        "trailing-bytes" => "It goes on after its end",
        "unknown-type" | "unknown-field" => "It holds something that its schema does not describe",
        "map-key" => "A map's keys may be data, and only its values are encrypted",
        "no-subject" => "It does not say whose it is",
        "unmarked-pseudonym" => {
            "It looks like a pseudonym, of a format that plaintext could have too"
        }
        "too-deep" | "too-large" | "too-complex" => "It is past a limit",
        _ => "Some part of it could not be inspected",
    }
}

/// The tables for a terminal.
impl fmt::Display for Verification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Section { headings, rows, .. } in self.sections() {
            writeln!(formatter, "{}", columns(&headings, rows))?;
        }
        writeln!(formatter, "{}: {}", self.result.name(), self.summary())
    }
}
