//! One topic of one partition for each source, which holds the steps of all its migrations.
//!
//! A line names the last line that its writer knew to count, and counts only if that was still the
//! last. So an append is a compare-and-swap, and needs no lock that a killed run could keep.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use topicveil_sidecar::client::{Codec, StoredRecord, encode_batch};

use super::kafka::{Client, Edge, Topic};
use super::reader::Reader;
use super::state::{Entry, Migration, Plan};
use super::{MigrateError, Result};

const PREFIX: &str = "_topicveil-migrate.";
const MAX_NAME_LENGTH: usize = 249;
const SETTINGS: [(&str, &str); 3] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
];

#[derive(Serialize, Deserialize)]
struct Line<E> {
    after: Option<i64>,
    /// Makes the lines of two runs differ.
    run: String,
    destination: String,
    entry: E,
}

pub struct Journal<'a> {
    client: &'a Client,
    source: String,
    pub name: String,
    run: String,
    /// The offset of the last line that counts, and that of the first line not yet read.
    last: Option<i64>,
    next: i64,
    /// Where each partition began after the last migration in place that rewrote it.
    pub first_copies: BTreeMap<i32, i64>,
}

/// By destination, which for one in place is the source.
pub type Migrations = BTreeMap<String, Migration>;

impl<'a> Journal<'a> {
    /// Writes nothing, and creates nothing.
    pub fn open(client: &'a Client, source: &Topic) -> Result<(Self, Migrations)> {
        let mut journal = Self {
            client,
            source: source.name.clone(),
            name: name(source),
            run: format!("{}-{}", std::process::id(), now().as_nanos()),
            last: None,
            next: 0,
            first_copies: BTreeMap::new(),
        };
        let mut migrations = Migrations::new();
        if client.topic(&journal.name)?.is_some() {
            journal.replay(&source.id, &mut migrations)?;
        }
        migrations.retain(|_, it| it.plan.source_id == source.id);
        Ok((journal, migrations))
    }

    fn replay(&mut self, source_id: &str, migrations: &mut Migrations) -> Result<()> {
        let settings = self.client.settings(&self.name)?;
        let expires = ["retention.ms", "retention.bytes"]
            .iter()
            .any(|it| settings.retention(it).is_some());
        if expires || settings.is_compacted() {
            return Err(self.unusable(
                "set its cleanup.policy to delete, and its retention.ms and retention.bytes to -1",
            ));
        }
        if self.client.offset(&self.name, 0, Edge::Start)? > 0 {
            return Err(self.unusable(
                "its first records have been deleted. If no migration is unfinished, delete it",
            ));
        }
        self.next = self.client.offset(&self.name, 0, Edge::Stable)?;
        let name = self.name.clone();
        let mut reader = Reader::new(self.client, &name, 0, 0..self.next);
        while let Some(record) = reader.next_record()? {
            let Line {
                after,
                destination,
                entry,
                ..
            } = self.parse(&record)?;
            if after != self.last {
                continue;
            }
            self.last = Some(record.offset);
            match (entry, migrations.get_mut(&destination)) {
                (Entry::Begin(plan), _) => {
                    // The offsets from which other topics were copied are about to go.
                    if plan.in_place.is_some() {
                        migrations.clear();
                    }
                    migrations.insert(destination, Migration::new(plan));
                }
                (entry, Some(migration)) => {
                    if matches!(entry, Entry::Finished) && migration.plan.source_id == source_id {
                        let maps = migration.maps.iter();
                        (self.first_copies).extend(maps.map(|(&it, map)| (it, map.first_copy())));
                    }
                    migration.apply(entry);
                }
                (_, None) => return Err(self.unusable("it holds a step of no migration")),
            }
        }
        Ok(())
    }

    fn parse(&self, record: &StoredRecord) -> Result<Line<Entry>> {
        serde_json::from_slice(record.value.as_deref().unwrap_or_default()).map_err(|_| {
            let offset = record.offset;
            self.unusable(&format!(
                "offset {offset} was written by a newer release, or by something else"
            ))
        })
    }

    fn unusable(&self, problem: &str) -> MigrateError {
        MigrateError::Journal {
            topic: self.name.clone(),
            problem: problem.into(),
        }
    }

    pub fn begin(&mut self, source: &Topic, destination: &str, plan: Plan) -> Result<Migration> {
        if self.client.topic(&self.name)?.is_none() {
            (self.client).create_topic(&self.name, 1, source.replication_factor(), &SETTINGS)?;
        }
        self.append(destination, &Entry::Begin(plan.clone()))?;
        Ok(Migration::new(plan))
    }

    /// Fails if another run has written since this one last did.
    pub fn record(
        &mut self,
        destination: &str,
        migration: &mut Migration,
        entry: Entry,
    ) -> Result<()> {
        self.append(destination, &entry)?;
        migration.apply(entry);
        Ok(())
    }

    fn append(&mut self, destination: &str, entry: &Entry) -> Result<()> {
        let line = Line {
            after: self.last,
            run: self.run.clone(),
            destination: destination.into(),
            entry,
        };
        let json = serde_json::to_vec(&line).map_err(|error| self.unusable(&error.to_string()))?;
        let records = [StoredRecord {
            timestamp: now().as_millis() as i64,
            value: Some(json),
            ..StoredRecord::default()
        }];
        let batch = encode_batch(&records, Codec::Gzip, None).map_err(MigrateError::Encoding)?;
        // Of a line that is sent twice, only the first counts.
        let offset = self.client.append(&self.name, 0, batch, || Ok(None))?;
        let counted = match self.successor(offset)? {
            None => offset,
            Some(earlier) if earlier.value == records[0].value => earlier.offset,
            Some(_) => return Err(MigrateError::Concurrent(self.source.clone())),
        };
        (self.last, self.next) = (Some(counted), counted + 1);
        Ok(())
    }

    /// Fails if another run has taken over.
    pub fn require_current(&self) -> Result<()> {
        match self.successor(self.client.offset(&self.name, 0, Edge::Stable)?)? {
            None => Ok(()),
            Some(_) => Err(MigrateError::Concurrent(self.source.clone())),
        }
    }

    /// The line before `end` that counts next, if there is one.
    fn successor(&self, end: i64) -> Result<Option<StoredRecord>> {
        let mut reader = Reader::new(self.client, &self.name, 0, self.next..end);
        while let Some(record) = reader.next_record()? {
            if self.parse(&record)?.after == self.last {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

fn name(source: &Topic) -> String {
    let fits = PREFIX.len() + source.name.len() <= MAX_NAME_LENGTH;
    format!("{PREFIX}{}", if fits { &source.name } else { &source.id })
}

pub fn now() -> std::time::Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::state::Stage;
    use super::*;

    /// A later release must be able to finish a migration that this one began.
    #[test]
    fn every_entry_of_the_first_format_is_read_whole() {
        let lines = include_str!("journal-v1.jsonl").lines();
        let mut entries = lines.map(|text| {
            let line: Line<Entry> = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&line).unwrap(), text);
            line.entry
        });
        let Some(Entry::Begin(plan)) = entries.next() else {
            unreachable!();
        };
        let mut migration = Migration::new(plan);
        entries.for_each(|it| migration.apply(it));
        assert!(migration.stage == Stage::Finished);
        assert_eq!(migration.maps[&0].translate(3), 8);
    }
}
