//! What a session keeps of a Produce request until its response.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use topicveil_api::Origin;
use topicveil_rules::Direction;

use super::planner::{BatchReport, Forwarded};
use crate::cluster::Cluster;
use crate::memory::Lease;
use crate::session::{Session, SessionError};
use crate::wire::api::Head;
use crate::wire::produce::Response;
use crate::wire::{Patch, TopicRef};

#[derive(Default)]
pub struct PendingResponse {
    /// By the topic's name or ID, and the partition.
    forwarded: HashMap<(Vec<u8>, i32), (Forwarded, Option<PendingReport>)>,
    /// The proxy's own answers, by the topic's name or ID.
    entries: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    leased_bytes: usize,
    lease: Option<Lease>,
    /// Takes the response in place of the client, if it is to a part of an oversized request.
    pub(in crate::session) collector: Option<oneshot::Sender<Vec<u8>>>,
}

impl PendingResponse {
    pub(super) fn add_forwarded(
        &mut self,
        topic: TopicRef,
        partition: i32,
        forwarded: Forwarded,
        report: Option<PendingReport>,
    ) {
        if report.is_some() || !forwarded.is_plain() {
            let key = (topic.as_bytes().into(), partition);
            self.forwarded.insert(key, (forwarded, report));
        }
    }

    pub(super) fn add_entry(&mut self, topic: TopicRef, entry: Vec<u8>, is_leased: bool) {
        self.leased_bytes += if is_leased { entry.len() } else { 0 };
        self.entries
            .entry(topic.as_bytes().into())
            .or_default()
            .push(entry);
    }

    /// Takes the lease on the rewritten batches and on the entries.
    pub(super) fn hold(&mut self, lease: Option<Lease>) {
        self.lease = lease;
    }

    pub(in crate::session) fn leased_bytes(&self) -> usize {
        self.leased_bytes
    }

    /// The share of the lease that ends once the request has been sent.
    pub(super) fn take_lease_of_request(&mut self) -> Option<Lease> {
        let mut whole = self.lease.take()?;
        self.lease = Some(whole.split(self.leased_bytes));
        Some(whole)
    }

    /// Gives findings their offsets, and adds the proxy's own answers to the broker's response.
    pub(in crate::session) fn complete(
        &mut self,
        session: &Session,
        head: Head,
        response: &[u8],
        patch: &mut Patch,
    ) -> Result<(), SessionError> {
        let (response, cluster) = (Response::parse(head, response)?, &session.cluster);
        for topic in &response.topics {
            for partition in &topic.partitions {
                if self.forwarded.is_empty() {
                    break;
                }
                let key = (topic.topic.as_bytes().to_vec(), partition.index);
                let Some((forwarded, report)) = self.forwarded.remove(&key) else {
                    continue;
                };
                let error = partition.error.value;
                if let Some(mut pending) = report {
                    pending
                        .report
                        .on_response(error, partition.base_offset.value);
                }
                let told = forwarded.on_response(error, &cluster.producers, |adjust| {
                    if let Some(name) = cluster.topics.name(topic.topic) {
                        cluster.settings.adjust_limit(&name, adjust);
                    }
                });
                session.save_progress(forwarded.sent);
                if told != error {
                    patch.replace(partition.error.range.clone(), told.to_be_bytes().into());
                }
            }
        }
        response.add(std::mem::take(&mut self.entries), patch);
        session.rewrite_addresses(head, &response.addresses, patch)
    }
}

/// Publishes a report when dropped, so also if no response comes.
pub(super) struct PendingReport {
    pub cluster: Arc<Cluster>,
    pub origin: Origin,
    pub report: BatchReport,
}

impl Drop for PendingReport {
    fn drop(&mut self) {
        let (cluster, origin, report) = (&self.cluster, &self.origin, &self.report);
        let (inspector, topic) = (&cluster.inspector, &origin.topic);
        if !report.tally.is_empty() {
            inspector.report(origin, report.base_offset, &report.tally);
        }
        if !report.unread.is_empty()
            && report
                .identity(topic, origin.partition)
                .is_none_or(|batch| cluster.counted.is_new(Direction::Produce, &batch))
        {
            inspector.count_unread(&cluster.name, topic, Direction::Produce, &report.unread);
        }
    }
}
