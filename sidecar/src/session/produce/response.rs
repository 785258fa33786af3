//! What a session keeps of a Produce request until its response.

use std::collections::HashMap;
use std::sync::Arc;

use topicveil_api::Origin;
use topicveil_rules::Direction;

use super::planner::{BatchReport, ResponseAction};
use crate::cluster::Cluster;
use crate::memory::Lease;
use crate::session::{Session, SessionError};
use crate::wire::api::Head;
use crate::wire::produce::{PartitionResponse, Response};
use crate::wire::{Patch, TopicRef};

#[derive(Default)]
pub struct PendingResponse {
    /// By the topic's name or ID, and the partition.
    reports: HashMap<(Vec<u8>, i32), PendingReport>,
    refusals: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    leased_bytes: usize,
    _lease: Option<Lease>,
}

impl PendingResponse {
    pub(super) fn add_report(&mut self, topic: TopicRef, report: PendingReport) {
        self.reports
            .insert((topic.as_bytes().into(), report.origin.partition), report);
    }

    pub(super) fn add_refusal(&mut self, topic: TopicRef, entry: Vec<u8>, is_leased: bool) {
        self.leased_bytes += if is_leased { entry.len() } else { 0 };
        self.refusals
            .entry(topic.as_bytes().into())
            .or_default()
            .push(entry);
    }

    /// Keeps the share of the request's lease that the refusals take up.
    pub(super) fn take_lease(&mut self, lease: &mut Option<Lease>) {
        self._lease = lease
            .as_mut()
            .and_then(|lease| lease.split(self.leased_bytes));
    }

    /// Gives findings their offsets, and adds the proxy's refusals to the broker's response.
    pub(in crate::session) fn complete(
        &mut self,
        session: &Session,
        head: Head,
        response: &[u8],
        patch: &mut Patch,
    ) -> Result<(), SessionError> {
        let response = Response::parse(head, response)?;
        for topic in &response.topics {
            for partition in &topic.partitions {
                if self.reports.is_empty() {
                    break;
                }
                let key = (topic.topic.as_bytes().to_vec(), partition.index);
                if let Some(report) = self.reports.remove(&key) {
                    report.complete(partition, patch);
                }
            }
        }
        response.add(std::mem::take(&mut self.refusals), patch);
        session.rewrite_addresses(head, &response.addresses, patch)
    }
}

/// Publishes a report when dropped, so also if no response comes.
pub(super) struct PendingReport {
    pub cluster: Arc<Cluster>,
    pub origin: Origin,
    pub report: BatchReport,
}

impl PendingReport {
    fn complete(mut self, response: &PartitionResponse, patch: &mut Patch) {
        let base_offset = &response.base_offset;
        match self.report.on_response(response.error, base_offset.value) {
            ResponseAction::Relay => {}
            ResponseAction::SetBaseOffset(offset) => {
                patch.replace(base_offset.range.clone(), offset.to_be_bytes().into());
            }
            ResponseAction::LowerLimit(size) => {
                self.cluster.topics.lower_limit(&self.origin.topic, size);
            }
        }
    }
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
