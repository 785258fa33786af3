//! Appends each copy exactly once, at the offset that the journal has for it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use kafka_protocol::ResponseError;
use topicveil_engine::OwnedHeader;
use topicveil_sidecar::client::{Codec, StoredRecord, encode_batch};

use super::journal::Journal;
use super::kafka::{Client, Edge, Topic};
use super::reader::{Chunk, Reader, each_batch};
use super::settings::{SMALLEST_SEGMENT, Settings};
use super::state::{Entry, Migration};
use super::{MigrateError, Result, Run};

/// Marks the record that rolls a segment.
pub const FILLER_HEADER: &[u8] = b"topicveil-migrate";
const PREFERRED_BATCH_SIZE: usize = 512 << 10;
/// Keeps an entry of the journal small, even if every record follows a gap.
const MAX_RECORDS_PER_ENTRY: usize = 20_000;

/// A migration that is under way.
pub struct Copier<'a> {
    pub client: &'a Client,
    pub journal: Journal<'a>,
    pub migration: Migration,
    pub destination: Topic,
    /// The destination's, apart from what the migration has changed for a while.
    pub settings: Settings,
}

/// What has been appended to a partition of the destination besides the migration's own records.
#[derive(Clone, Copy, PartialEq)]
pub enum Foreign {
    None,
    After(i64),
    /// Some copy follows it, and so is not where the journal says.
    Among(i64),
}

impl Run<'_> {
    /// Copies the committed records at these offsets. `between` is called before each chunk.
    /// Returns how many of the offsets were deleted before they could be read.
    pub(super) fn copy(
        &mut self,
        copier: &mut Copier,
        partition: i32,
        offsets: Range<i64>,
        mut between: impl FnMut(&mut Copier) -> Result<()>,
    ) -> Result<u64> {
        let mut missed = 0;
        let reader = Reader::new(self.client, &self.options.topic, partition, offsets);
        let mut reader = reader.skipping(&copier.migration.own_producers());
        while let Some(Chunk {
            records,
            codec,
            offsets,
            deleted,
            ..
        }) = reader.next_chunk()?
        {
            between(copier)?;
            for originals in records.chunks(MAX_RECORDS_PER_ENTRY) {
                let copies = self.protector.protect(originals)?.into_iter().map(|it| match it.blocked {
                    None => Ok(it.record),
                    Some(reason) => Err(MigrateError::Stopped(format!(
                        "partition {partition}, offset {} would be dropped: {reason}. Mask, encrypt or quarantine it instead",
                        it.record.offset
                    ))),
                });
                copier.append(partition, &copies.collect::<Result<Vec<_>>>()?, codec)?;
                self.protector.count_written(originals.len() as u64);
            }
            self.console.advance(offsets);
            missed += deleted;
        }
        Ok(missed)
    }
}

impl Copier<'_> {
    pub fn record(&mut self, entry: Entry) -> Result<()> {
        self.journal
            .record(&self.destination.name, &mut self.migration, entry)
    }

    /// Changes the destination's settings, unless another run has taken over.
    pub fn set(&self, values: &BTreeMap<&str, Option<&str>>) -> Result<()> {
        self.journal.require_current()?;
        self.client.set(&self.destination.name, values)
    }

    /// Each copy still has its original's offset.
    fn append(&mut self, partition: i32, copies: &[StoredRecord], codec: Codec) -> Result<()> {
        let map = self.migration.maps.get(&partition);
        let mut offset = map.map_or(0, |it| it.next_copy());
        let spans = copies.chunk_by(|one, next| one.offset + 1 == next.offset);
        let originals = spans.map(|it| (it[0].offset, it.len() as i64)).collect();
        self.record(Entry::Copying {
            partition,
            offset,
            originals,
        })?;
        if self
            .client
            .offset(&self.destination.name, partition, Edge::End)?
            != offset
        {
            return Err(self.foreign(partition, offset));
        }
        for batch in cut(copies, self.settings.max_batch_size()) {
            self.send(partition, offset, batch, self.settings.codec(codec))?;
            offset += batch.len() as i64;
        }
        Ok(())
    }

    /// Appends one record that fills a segment, unless an earlier run has. It has no value for a monitor to report. It is deleted with the originals.
    pub fn append_filler(&self, partition: i32, timestamp: i64) -> Result<()> {
        let base = self.migration.base(partition);
        if self.find(partition, base..base + 1)?.is_some() {
            return Ok(());
        }
        let filler = |size: usize| {
            let name = FILLER_HEADER.into();
            [StoredRecord {
                timestamp,
                headers: vec![OwnedHeader {
                    name,
                    value: Some(vec![b' '; size]),
                }],
                ..StoredRecord::default()
            }]
        };
        let nearly = SMALLEST_SEGMENT - 1000;
        let lacking = SMALLEST_SEGMENT - stored_size(&filler(nearly), Codec::None)?;
        self.send(partition, base, &filler(nearly + lacking), Codec::None)
    }

    fn send(
        &self,
        partition: i32,
        offset: i64,
        records: &[StoredRecord],
        codec: Codec,
    ) -> Result<()> {
        let (client, topic, producer) = (
            self.client,
            &self.destination.name,
            self.migration.plan.producer,
        );
        let sequence = (offset - self.migration.base(partition)) as i32 & i32::MAX;
        let batch = encode_batch(records, codec, Some((producer, sequence)))
            .map_err(MigrateError::Encoding)?;
        // The broker alone cannot be trusted to know a second send: it soon forgets a producer whose
        // records have old times.
        let find = || self.find(partition, offset..offset + records.len() as i64);
        match client.append(topic, partition, batch, find) {
            Ok(stored) if stored == offset => Ok(()),
            Ok(_) => Err(self.foreign(partition, offset)),
            Err(error) if error.code() == Some(ResponseError::OutOfOrderSequenceNumber) => {
                Err(MigrateError::Stopped(
                    "another run's last batch has just been stored: run the same command again"
                        .into(),
                ))
            }
            Err(error) => Err(error),
        }
    }

    /// Where the batch for these offsets is, if it is stored. Anything else in its place is an error.
    fn find(&self, partition: i32, offsets: Range<i64>) -> Result<Option<i64>> {
        let (topic, first) = (&self.destination.name, offsets.start);
        if self.client.offset(topic, partition, Edge::End)? == first {
            return Ok(None);
        }
        let mut is_stored = false;
        each_batch(self.client, topic, partition, first..first + 1, |it| {
            is_stored =
                it.producer() == Some(self.migration.plan.producer) && it.offsets() == offsets;
            ControlFlow::Break(())
        })?;
        is_stored
            .then_some(Some(first))
            .ok_or_else(|| self.foreign(partition, first))
    }

    pub fn foreign(&self, partition: i32, offset: i64) -> MigrateError {
        let topic = self.destination.name.clone();
        MigrateError::ForeignAppend {
            topic,
            partition,
            offset,
        }
    }
}

/// Cuts a partition's map to the copies that were stored, now that the destination ends at `end`.
pub fn reconcile(
    client: &Client,
    destination: &str,
    migration: &mut Migration,
    partition: i32,
    end: i64,
) -> Result<Foreign> {
    let (base, producer) = (migration.base(partition), migration.plan.producer);
    let Some(map) = migration.maps.get_mut(&partition) else {
        return Ok(if end == base {
            Foreign::None
        } else {
            Foreign::After(base)
        });
    };
    let planned = map.next_copy();
    // Each earlier entry was stored whole before the next was written.
    let start = base.max(planned - MAX_RECORDS_PER_ENTRY as i64 - 1);
    let mut foreign = Foreign::None;
    each_batch(client, destination, partition, start..end, |batch| {
        let (is_own, offsets) = (batch.producer() == Some(producer), batch.offsets());
        foreign = match foreign {
            Foreign::None if !is_own => Foreign::After(offsets.start),
            Foreign::None if offsets.end > planned => Foreign::Among(offsets.start),
            Foreign::After(first) if is_own => Foreign::Among(first),
            known => known,
        };
        match foreign {
            Foreign::Among(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    })?;
    // Retention or compaction may have removed what lay past the plan.
    if foreign == Foreign::None && end > planned {
        foreign = Foreign::After(planned);
    }
    map.truncate(match foreign {
        Foreign::None => end,
        Foreign::After(offset) | Foreign::Among(offset) => offset,
    });
    Ok(foreign)
}

/// How many bytes of records surely fit in a batch, even if a codec makes them longer.
pub fn room(max_batch_size: usize) -> usize {
    (max_batch_size - max_batch_size / 4).saturating_sub(128)
}

/// Into batches. A record that needs more than the room goes alone.
pub fn cut(
    mut records: &[StoredRecord],
    max_batch_size: usize,
) -> impl Iterator<Item = &[StoredRecord]> {
    let room = room(max_batch_size).min(PREFERRED_BATCH_SIZE);
    std::iter::from_fn(move || {
        let mut size = 0;
        let fitting = records.iter().take_while(|it| {
            size += it.size();
            size <= room
        });
        records.split_off(..fitting.count().max(1))
    })
}

pub fn stored_size(records: &[StoredRecord], codec: Codec) -> Result<usize> {
    let batch = encode_batch(records, codec, None);
    batch.map(|it| it.len()).map_err(MigrateError::Encoding)
}
