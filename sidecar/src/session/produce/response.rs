//! What a session remembers of a Produce request until its response.

use std::collections::HashMap;
use std::sync::Arc;

use topicveil_api::Origin;
use topicveil_rules::{Action, Direction};
use topicveil_runtime::{Tally, UnreadCounts};

use crate::cluster::{Cluster, StoredBatch};
use crate::inspect::batch_finding;
use crate::memory::Lease;
use crate::session::{Session, SessionError};
use crate::wire::api::Head;
use crate::wire::produce::{PartitionResponse, Response};
use crate::wire::{Patch, TopicRef, code};

#[derive(Default)]
pub struct PendingResponse {
    /// By the topic's name or ID, and the partition.
    notes: HashMap<(Vec<u8>, i32), Note>,
    refusals: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    leased_bytes: usize,
    _lease: Option<Lease>,
}

impl PendingResponse {
    pub fn expect(&mut self, topic: TopicRef, note: Note) {
        self.notes
            .insert((topic.as_bytes().into(), note.origin.partition), note);
    }

    pub fn refuse(&mut self, topic: TopicRef, entry: Vec<u8>, is_leased: bool) {
        self.leased_bytes += if is_leased { entry.len() } else { 0 };
        self.refusals
            .entry(topic.as_bytes().into())
            .or_default()
            .push(entry);
    }

    /// Keeps the share of the request's lease that the refusals take up.
    pub fn take_lease(&mut self, lease: &mut Option<Lease>) {
        self._lease = lease
            .as_mut()
            .and_then(|lease| lease.split(self.leased_bytes));
    }

    /// Gives findings their offsets, and adds the proxy's refusals to the broker's response.
    pub fn complete(
        &mut self,
        session: &Session,
        head: Head,
        response: &[u8],
        patch: &mut Patch,
    ) -> Result<(), SessionError> {
        let response = Response::parse(head, response)?;
        for topic in &response.topics {
            for receipt in &topic.partitions {
                if self.notes.is_empty() {
                    break;
                }
                let key = (topic.topic.as_bytes().to_vec(), receipt.index);
                if let Some(note) = self.notes.remove(&key) {
                    note.settle(receipt, patch);
                }
            }
        }
        response.add(std::mem::take(&mut self.refusals), patch);
        session.rewrite_addresses(head, &response.addresses, patch)
    }
}

/// The parts of a split batch that the broker has stored so far.
#[derive(Default)]
pub struct Parts {
    first_offset: Option<i64>,
    records: i64,
    is_scattered: bool,
}

impl Parts {
    pub fn add(&mut self, base_offset: i64, count: i32) {
        let first = *self.first_offset.get_or_insert(base_offset);
        self.is_scattered |= first.checked_add(self.records) != Some(base_offset);
        self.records += i64::from(count);
    }
}

/// One batch's findings. They are reported when this is dropped, so also if no response comes.
pub struct Note {
    pub tally: Tally,
    /// Counted when this is dropped, unless the broker has refused the batch.
    pub unread: UnreadCounts,
    pub fingerprint: u64,
    /// However often it is sent, the broker stores it only once.
    pub is_idempotent: bool,
    pub parts: Parts,
    cluster: Arc<Cluster>,
    origin: Origin,
    base_offset: Option<i64>,
    /// The size before and after, if the batch has grown.
    growth: Option<(usize, usize)>,
}

impl Note {
    pub fn new(cluster: Arc<Cluster>, origin: Origin, tally: Tally) -> Self {
        Self {
            tally,
            unread: UnreadCounts::default(),
            fingerprint: 0,
            is_idempotent: false,
            parts: Parts::default(),
            cluster,
            origin,
            base_offset: None,
            growth: None,
        }
    }

    pub fn grew(&mut self, before: usize, after: usize) {
        self.growth = (after > before).then_some((before, after));
    }

    /// Adds a finding, and returns its message.
    pub fn outgrew(&mut self, before: usize, after: usize) -> String {
        let message = "Batch exceeds max.message.bytes once protected: raise the topic's limit, \
                       or lower the producer's batch.size";
        self.tally
            .add_finding(0, batch_finding(Action::Block, message.into()));
        format!("{message} (it grew from {before} to {after} bytes)")
    }

    /// After an error. Its unread records still count if some of them may be in the log.
    pub fn was_refused(&mut self, error: i16) {
        let is_appended = matches!(
            error,
            code::REQUEST_TIMED_OUT | code::NOT_ENOUGH_REPLICAS_AFTER_APPEND
        );
        if !is_appended && self.parts.first_offset.is_none() {
            self.unread = UnreadCounts::default();
        }
    }

    fn settle(mut self, receipt: &PartitionResponse, patch: &mut Patch) {
        if receipt.error != code::NONE {
            self.was_refused(receipt.error);
        }
        match (receipt.error, self.growth) {
            (code::NONE, _) => {
                let was_split = self.parts.first_offset.is_some();
                self.parts.add(receipt.base_offset.value, 0);
                let Parts {
                    first_offset,
                    is_scattered,
                    ..
                } = self.parts;
                self.base_offset = first_offset.filter(|offset| *offset >= 0 && !is_scattered);
                if was_split {
                    // Clients add each record's index to this. If another producer's records came
                    // between the parts, no sum may look like a real offset.
                    let base_offset = self.base_offset.unwrap_or(i32::MIN.into());
                    patch.replace(
                        receipt.base_offset.range.clone(),
                        base_offset.to_be_bytes().into(),
                    );
                }
            }
            (code::MESSAGE_TOO_LARGE, Some((before, after))) => {
                self.cluster.topics.was_exceeded(&self.origin.topic, after);
                self.outgrew(before, after);
            }
            _ => {}
        }
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        if !self.tally.is_empty() {
            self.cluster
                .inspector
                .report(&self.origin, self.base_offset, &self.tally);
        }
        if self.unread.is_empty() {
            return;
        }
        let (cluster, topic) = (&self.cluster, &self.origin.topic);
        // The fingerprint covers an idempotent batch's producer and sequence, so it needs no offset.
        let place = self.is_idempotent.then_some(-1).or(self.base_offset);
        let is_new = place.is_none_or(|base_offset| {
            let batch = StoredBatch {
                topic,
                partition: self.origin.partition,
                base_offset,
                fingerprint: self.fingerprint,
            };
            cluster.counted.is_new(Direction::Produce, &batch)
        });
        if is_new {
            let inspector = &cluster.inspector;
            inspector.count_unread(&cluster.name, topic, Direction::Produce, &self.unread);
        }
    }
}
