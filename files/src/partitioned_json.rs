//! Adds the partitions' columns to JSON records, and takes them out again for the file's own format.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::json;
use topicveil_engine::connect_payload;

use crate::chunk::{Chunk, Decision, Entry, Output, Records, Results, Source, State, unwritable};
use crate::error::Problem;
use crate::json_lines::non_finite_as_null;
use crate::partitions::Partition;

struct Column {
    name: String,
    /// Both as JSON.
    key: String,
    value: String,
}

struct PartitionedChunk {
    inner: Box<dyn Chunk>,
    columns: Arc<[Column]>,
    stored: Records,
}

pub(crate) fn with_partitions(source: Source, partitions: Vec<Partition>) -> Source {
    if partitions.is_empty() {
        return source;
    }
    let columns = partitions.into_iter().map(|(name, value)| Column {
        key: json!(name).to_string(),
        value: json!(value).to_string(),
        name,
    });
    let columns: Arc<[_]> = columns.collect();
    let chunks = source.chunks.map(move |chunk| {
        Ok(Box::new(PartitionedChunk {
            inner: chunk?,
            columns: columns.clone(),
            stored: Records::default(),
        }) as _)
    });
    Source {
        chunks: Box::new(chunks),
        ..source
    }
}

/// The object whose members are a record's columns: in Connect's wrapper, the payload.
fn row_of(record: &[u8]) -> Option<Range<usize>> {
    let row = connect_payload(record).unwrap_or(record);
    let start = row.as_ptr().addr() - record.as_ptr().addr();
    matches!(row, [b'{', .., b'}']).then_some(start..start + row.len())
}

/// A record's own member of the same name comes first, or rules would not see it.
fn lacked<'a>(columns: &'a [Column], row: &[u8]) -> Vec<&'a Column> {
    let is_mentioned = |it: &Column| memchr::memmem::find(row, it.key.as_bytes()).is_some();
    let own: HashMap<String, IgnoredAny> = match columns.iter().any(is_mentioned) {
        true => serde_json::from_slice(&non_finite_as_null(row)).unwrap_or_default(),
        false => HashMap::new(),
    };
    columns
        .iter()
        .filter(|it| !own.contains_key(&it.name))
        .collect()
}

fn add(columns: &[Column], record: &[u8], out: &mut Vec<u8>) {
    let Some(row) = row_of(record) else {
        return out.extend_from_slice(record);
    };
    let (before, after) = record.split_at(row.end - 1);
    let mut has_members = !before.trim_ascii_end().ends_with(b"{");
    out.extend_from_slice(before);
    for Column { key, value, .. } in lacked(columns, &record[row]) {
        out.extend(std::mem::replace(&mut has_members, true).then_some(b','));
        out.extend([key, ":", value].into_iter().flat_map(str::bytes));
    }
    out.extend_from_slice(after);
}

/// Undoes [`add`] on what the rules made of `stored`. None if the members are no longer last.
fn remove(columns: &[Column], stored: &[u8], changed: &[u8]) -> Option<Vec<u8>> {
    let Some(stored_row) = row_of(stored) else {
        return Some(changed.into());
    };
    let (mut before, after) = changed.split_at(row_of(changed)?.end - 1);
    for column in lacked(columns, &stored[stored_row]).into_iter().rev() {
        let start = without_scalar(before)?.strip_suffix(b":")?;
        let start = start.strip_suffix(column.key.as_bytes())?;
        before = start.strip_suffix(b",").unwrap_or(start);
    }
    Some([before, after].concat())
}

fn without_scalar(json: &[u8]) -> Option<&[u8]> {
    let Some(inside) = json.strip_suffix(b"\"") else {
        return Some(&json[..=memchr::memrchr(b':', json)?]);
    };
    // A quote inside a string always follows a backslash, and the opening one a colon.
    let mut quotes = memchr::memrchr_iter(b'"', inside);
    Some(&json[..quotes.find(|&at| !inside[..at].ends_with(b"\\"))?])
}

impl Chunk for PartitionedChunk {
    fn size(&self) -> u64 {
        self.inner.size()
    }

    fn records(&mut self) -> Result<Records, Problem> {
        self.stored = self.inner.records()?;
        let mut records = Records::default();
        for entry in &self.stored.entries {
            let (record, start) = (&self.stored.bytes[entry.range.clone()], records.bytes.len());
            match entry.state {
                State::Value => add(&self.columns, record, &mut records.bytes),
                _ => records.bytes.extend_from_slice(record),
            }
            records.entries.push(Entry {
                number: entry.number,
                range: start..records.bytes.len(),
                state: entry.state.clone(),
            });
        }
        Ok(records)
    }

    fn render(&self, Results(_, decisions): Results) -> Result<Output, Problem> {
        let own = |(entry, decision): (&Entry, &Decision)| match decision {
            Decision::Kept => Ok(Decision::Kept),
            Decision::Dropped => Ok(Decision::Dropped),
            Decision::Changed(changed) => remove(
                &self.columns,
                &self.stored.bytes[entry.range.clone()],
                changed,
            )
            .map(Decision::Changed)
            .ok_or_else(|| unwritable(entry.number)),
        };
        let decisions = self.stored.entries.iter().zip(decisions).map(own);
        let decisions: Vec<_> = decisions.collect::<Result<_, _>>()?;
        self.inner.render(Results(&self.stored, &decisions))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        self.inner.export(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_columns_have_become_the_record_is_restored() {
        let mut random = fastrand::Rng::with_seed(18);
        let mut text = || -> String {
            let letters = (0..random.usize(..5)).map(|_| *random.choice(br#"a"\:,{}"#).unwrap());
            letters.map(char::from).collect()
        };
        for round in 0..2000 {
            let mut columns = || {
                ["k", "a\""].map(|name| Column {
                    name: name.into(),
                    key: json!(name).to_string(),
                    value: json!(Some(text()).filter(|it| !it.is_empty())).to_string(),
                })
            };
            let (before, after) = (columns(), columns());
            let stored = match round % 4 {
                0 => "{ }".into(),
                1 => json!({"k": text()}).to_string(),
                _ => format!("{:#}", json!({text(): text(), "in": {"k": 1}})),
            };
            let mut changed = Vec::new();
            add(&after, stored.as_bytes(), &mut changed);
            let parsed: serde_json::Value = serde_json::from_slice(&changed).unwrap();
            assert!(parsed.get("k").is_some() && parsed.get("a\"").is_some());
            assert_eq!(
                remove(&before, stored.as_bytes(), &changed).unwrap(),
                stored.as_bytes()
            );
        }
    }
}
