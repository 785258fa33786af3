//! Reads a range of one partition, and tells committed records from aborted ones.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::{ControlFlow, Range};

use topicveil_sidecar::client::{BatchError, Codec, StoredBatch, StoredRecord, batches};

use super::kafka::{Client, Edge, Fetched};
use super::{MigrateError, Result};

/// A chunk ends with the batch that takes it past this.
const CHUNK_SIZE: usize = 4 << 20;

pub struct Chunk {
    pub records: Vec<StoredRecord>,
    pub aborted: Vec<StoredRecord>,
    /// The offset and time of each that ends a transaction.
    pub markers: Vec<(i64, i64)>,
    /// How many offsets before it were deleted before they could be read.
    pub deleted: u64,
    /// That of its last compressed batch.
    pub codec: Codec,
    /// How many offsets it spans, and how many bytes of the log.
    pub offsets: u64,
    pub bytes: u64,
}

pub struct Reader<'a> {
    client: &'a Client,
    topic: &'a str,
    partition: i32,
    /// It must end no later than the first open transaction begins.
    unread: Range<i64>,
    skipped_producers: BTreeSet<i64>,
    fetched: Fetched,
    aborting: HashSet<i64>,
    /// For [`Self::next_record`].
    waiting: VecDeque<StoredRecord>,
}

impl<'a> Reader<'a> {
    pub fn new(client: &'a Client, topic: &'a str, partition: i32, offsets: Range<i64>) -> Self {
        Self {
            client,
            topic,
            partition,
            unread: offsets,
            skipped_producers: BTreeSet::new(),
            fetched: Fetched::default(),
            aborting: HashSet::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn skipping(mut self, producers: &BTreeSet<i64>) -> Self {
        self.skipped_producers = producers.clone();
        self
    }

    pub fn next_record(&mut self) -> Result<Option<StoredRecord>> {
        while self.waiting.is_empty()
            && let Some(chunk) = self.next_chunk()?
        {
            self.waiting = chunk.records.into();
        }
        Ok(self.waiting.pop_front())
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let start = self.unread.start;
        if batches(&self.fetched.batches).next().is_none() {
            let unread = self.unread.clone();
            self.fetched = (self.client).fetch(self.topic, self.partition, unread, Edge::Stable)?;
            self.unread.start = self.fetched.offset.min(self.unread.end);
            self.aborting.clear();
        }
        let mut chunk = Chunk {
            records: Vec::new(),
            aborted: Vec::new(),
            markers: Vec::new(),
            deleted: start.abs_diff(self.unread.start),
            codec: Codec::None,
            offsets: 0,
            bytes: 0,
        };
        let (fetched, mut used, mut size) = (self.fetched.batches.clone(), 0, 0);
        for batch in batches(&fetched) {
            if self.unread.is_empty() || size >= CHUNK_SIZE {
                break;
            }
            let batch = batch.map_err(|cause| self.failed(cause))?;
            size += self
                .add(&batch, &mut chunk)
                .map_err(|cause| self.failed(cause))?;
            self.unread.start = batch
                .offsets()
                .end
                .clamp(self.unread.start, self.unread.end);
            used += batch.size();
        }
        self.fetched.batches = fetched.slice(used..);
        (chunk.offsets, chunk.bytes) = (start.abs_diff(self.unread.start), used as u64);
        Ok(Some(chunk))
    }

    /// Returns the size of what it added.
    fn add(&mut self, batch: &StoredBatch, chunk: &mut Chunk) -> Result<usize, BatchError> {
        let has_begun = |(first, _): &mut (i64, i64)| *first < batch.offsets().end;
        while let Some((_, producer)) = self.fetched.aborted.pop_if(has_begun) {
            self.aborting.insert(producer);
        }
        let producer = batch.producer().unwrap_or(-1);
        if batch.is_control() {
            self.aborting.remove(&producer);
            let markers = batch.records()?.into_iter();
            (chunk.markers).extend(markers.map(|it| (it.offset, it.timestamp)));
            return Ok(0);
        }
        if self.skipped_producers.contains(&producer) {
            return Ok(0);
        }
        let mut records = batch.records()?;
        records.retain(|it| self.unread.contains(&it.offset));
        let size = records.iter().map(StoredRecord::size).sum();
        if batch.is_transactional() && self.aborting.contains(&producer) {
            chunk.aborted.append(&mut records);
        } else {
            chunk.records.append(&mut records);
        }
        if batch.codec()? != Codec::None {
            chunk.codec = batch.codec()?;
        }
        Ok(size)
    }

    fn failed(&self, cause: BatchError) -> MigrateError {
        unreadable(self.topic, self.partition, self.unread.start, cause)
    }
}

/// Shows each batch unopened, those of open transactions too.
pub fn each_batch(
    client: &Client,
    topic: &str,
    partition: i32,
    mut offsets: Range<i64>,
    mut visit: impl FnMut(&StoredBatch) -> ControlFlow<()>,
) -> Result<()> {
    while !offsets.is_empty() {
        let fetched = client.fetch(topic, partition, offsets.clone(), Edge::End)?;
        offsets.start = fetched.offset;
        for batch in batches(&fetched.batches) {
            let batch =
                batch.map_err(|cause| unreadable(topic, partition, offsets.start, cause))?;
            if batch.offsets().start >= offsets.end || visit(&batch).is_break() {
                return Ok(());
            }
            offsets.start = offsets.start.max(batch.offsets().end);
        }
    }
    Ok(())
}

pub fn unreadable(topic: &str, partition: i32, offset: i64, cause: BatchError) -> MigrateError {
    MigrateError::Batch {
        topic: topic.into(),
        partition,
        offset,
        cause,
    }
}

pub fn length(offsets: &Range<i64>) -> u64 {
    (offsets.end - offsets.start).max(0) as u64
}
