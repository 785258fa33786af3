//! Carries out the planner's steps for one Produce request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use topicveil_api::Counts;
use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use super::planner::{
    Coverage, Input, LogEntry, Planner, Refusal, RequestStep, Step, UNKNOWN_CLEANUP_POLICY,
    plan_request,
};
use super::response::{PendingReport, PendingResponse};
use crate::cluster::Cluster;
use crate::inspect::Job;
use crate::memory::Reservation;
use crate::metrics::METRICS;
use crate::session::upstream::Upstream;
use crate::session::{Handling, Pending, SessionError};
use crate::wire::api::Head;
use crate::wire::produce::{self, Edit, Partition, Request, Response};
use crate::wire::{Patch, TopicRef};

/// How many times longer a request is expected to become, at most, by encryption.
const GROWTH: usize = 4;

pub async fn forward(
    upstream: &mut Upstream<'_>,
    head: Head,
    bytes: &[u8],
) -> Result<(), SessionError> {
    let session = upstream.session;
    let request = &Request::parse(head, bytes).map_err(SessionError::Request)?;
    if request.acks == 0 {
        session.has_sent_acks_0.store(true, Ordering::Relaxed);
    }
    let ids = request.topics.iter().filter_map(|topic| match topic.topic {
        TopicRef::Id(id) => Some(id),
        TopicRef::Name(_) => None,
    });
    let ids = ids.collect();
    upstream.learn_names(ids).await?;

    let mut executor = Executor {
        upstream,
        head,
        bytes,
        request,
        reservation: Reservation::new(bytes.len() * GROWTH),
        pending: PendingResponse::default(),
    };
    let mut edits = Vec::new();
    for topic in &request.topics {
        let name = session.cluster.topics.name(topic.topic);
        let mut policy = name.as_deref().map(|name| session.cluster.policy(name));
        let name = name.as_deref().unwrap_or_default();
        for partition in &topic.partitions {
            let edit = executor.partition(topic.topic, name, policy.as_mut(), partition);
            edits.push(edit.await?);
        }
    }
    executor.finish(edits).await
}

struct Executor<'a, 's> {
    upstream: &'a mut Upstream<'s>,
    head: Head,
    bytes: &'a [u8],
    request: &'a Request<'a>,
    reservation: Reservation,
    pending: PendingResponse,
}

impl Executor<'_, '_> {
    /// A topic ID that the broker does not know has an empty `name` and no `policy`.
    async fn partition(
        &mut self,
        topic: TopicRef<'_>,
        name: &str,
        mut policy: Option<&mut TopicPolicy>,
        partition: &Partition<'_>,
    ) -> Result<Edit, SessionError> {
        let (server, cluster) = (
            &self.upstream.session.server,
            &self.upstream.session.cluster,
        );
        let input = Input {
            topic,
            partition: partition.index,
            records: partition.records.value,
            acks: self.request.acks,
            coverage: coverage(policy.as_deref()),
        };
        let mut active = ActiveBatch {
            planner: Planner::new(input, &cluster.refused),
            cluster,
            name,
            partition: partition.index,
            client_id: self.request.client_id,
        };
        let planner = &mut active.planner;
        let mut step = planner.start(Instant::now());
        loop {
            step = match step {
                Step::LookUpSettings {
                    needs_cleanup_policy,
                } => planner.on_settings(self.upstream.settings(name, needs_cleanup_policy).await?),
                Step::Inspect {
                    resize,
                    is_compacted,
                } => {
                    let Some(policy) = policy.as_deref_mut() else {
                        unreachable!("a topic with no policy is refused before it is inspected");
                    };
                    policy.set_compacted(is_compacted);
                    let (batch, job) = (planner.batch(), Job::Produce(resize));
                    let inspection = server
                        .workers
                        .inspect(policy, batch, job, &server.memory, &mut self.reservation)
                        .await;
                    let fallback = |why| policy.fallback(Direction::Produce, why);
                    let next = planner.on_inspection(inspection, fallback, Instant::now());
                    if let Some(log_entry) = planner.take_log_entry() {
                        self.log(name, log_entry);
                    }
                    next
                }
                Step::SendPiece(piece) => {
                    let patch = self.request.only(topic, partition.index, piece);
                    let (error, base_offset) = self.call(patch).await?;
                    planner.on_piece_response(error, base_offset, Instant::now())
                }
                Step::SendPieceWithoutAck(piece) => {
                    let mut patch = self.request.only(topic, partition.index, piece);
                    self.upstream.send(&patch.apply(self.bytes), None).await?;
                    planner.next_piece()
                }
                Step::Forward {
                    replacement,
                    records,
                } => {
                    if let Some(report) = active.take_report() {
                        self.pending.add_report(topic, report);
                    }
                    if let Some(policy) = policy {
                        self.count_forwarded(name, policy, replacement.is_some(), records);
                    }
                    return Ok(replacement.map_or(Edit::Keep, Edit::Replace));
                }
                Step::Refuse(mut refusal) => {
                    drop(active);
                    refusal.advise(|| policy?.streams_advice());
                    self.refuse(topic, partition.index, refusal).await;
                    return Ok(Edit::Remove);
                }
                Step::Discard(Refusal {
                    reason, message, ..
                }) => {
                    METRICS.refused("produce", reason);
                    let message = format!(
                        "a batch was dropped, and with acks=0 its producer cannot know: {message}"
                    );
                    server.log.warn("dropped", &message);
                    return Ok(Edit::Remove);
                }
            };
        }
    }

    /// Sends a request for one partition. Returns the response's error and base offset.
    async fn call(&mut self, mut patch: Patch) -> Result<(i16, i64), SessionError> {
        let request = patch.apply(self.bytes);
        let frame = self.upstream.call(self.head, &request).await?;
        let response = Response::parse(self.head, &frame.bytes)?;
        let topic = response.topics.first();
        let partition = topic.and_then(|topic| topic.partitions.first());
        let partition = partition.ok_or(SessionError::UnexpectedResponse)?;
        Ok((partition.error, partition.base_offset.value))
    }

    fn log(&self, name: &str, log_entry: LogEntry) {
        let log = &self.upstream.session.server.log;
        match log_entry {
            LogEntry::UnknownCleanupPolicy => {
                let message = format!("{name}: {UNKNOWN_CLEANUP_POLICY}");
                log.warn_in_status("CleanupPolicyUnknown", message);
            }
            LogEntry::Unavailable(cause) => {
                let message = format!("cannot inspect records of {name}: {cause}");
                log.warn("unavailable", &message);
            }
        }
    }

    fn count_forwarded(
        &mut self,
        name: &str,
        policy: &TopicPolicy,
        is_changed: bool,
        written: u64,
    ) {
        let topics = &self.upstream.session.cluster.topics;
        if is_changed {
            topics.mark_protected(name);
        }
        let is_protected = is_changed || (policy.enforces_produce() && topics.was_protected(name));
        self.upstream
            .warn_if_unprotected(name, policy, is_protected);
        if written > 0 {
            policy.count(Counts {
                written,
                ..Counts::default()
            });
        }
    }

    /// The entry names the records at fault only if there is memory for them.
    async fn refuse(&mut self, topic: TopicRef<'_>, partition: i32, refusal: Refusal) {
        let Refusal {
            code,
            reason,
            message,
            records,
        } = refusal;
        METRICS.refused("produce", reason);
        let entry = |records: &[(i32, String)]| {
            let records = records
                .iter()
                .map(|(index, reason)| (*index, reason.as_str()));
            produce::refusal(self.head, partition, code, &message, records)
        };
        let full = entry(&records);
        drop(records);
        let memory = &self.upstream.session.server.memory;
        if self.reservation.spend(memory, full.len()).await {
            self.pending.add_refusal(topic, full, true);
        } else {
            self.pending.add_refusal(topic, entry(&[]), false);
        }
    }

    async fn finish(self, edits: Vec<Edit>) -> Result<(), SessionError> {
        let (upstream, head, mut pending) = (self.upstream, self.head, self.pending);
        let mut lease = self.reservation.into_lease();
        pending.take_lease(&mut lease);
        match plan_request(self.request, edits) {
            RequestStep::Send(mut patch) => {
                let pending = Pending::Response(head, Handling::Produce(pending));
                upstream.send(&patch.apply(self.bytes), Some(pending)).await
            }
            RequestStep::SendWithoutAck(mut patch) => {
                // No response will come, so the reports need not wait.
                drop(pending);
                upstream.send(&patch.apply(self.bytes), None).await
            }
            RequestStep::Answer => upstream.enqueue(Pending::Refused(head, pending)).await,
            RequestStep::Discard => Ok(()),
        }
    }
}

fn coverage(policy: Option<&TopicPolicy>) -> Coverage {
    match policy {
        None => Coverage::Unknown,
        Some(policy) if policy.enforces_produce() => Coverage::Enforced {
            quarantines: policy.rules().quarantines(),
        },
        Some(policy) if policy.inspects_produce() => Coverage::Reported,
        Some(_) => Coverage::Uncovered,
    }
}

/// A batch whose steps are being carried out. Unless its report is taken, dropping this publishes
/// it: after a refusal, or if the session ends between two pieces.
struct ActiveBatch<'a> {
    planner: Planner<'a>,
    cluster: &'a Arc<Cluster>,
    name: &'a str,
    partition: i32,
    client_id: &'a [u8],
}

impl ActiveBatch<'_> {
    fn take_report(&mut self) -> Option<PendingReport> {
        let cluster = self.cluster;
        Some(PendingReport {
            report: self.planner.take_report()?,
            origin: cluster.origin(
                Direction::Produce,
                self.name,
                self.partition,
                self.client_id,
            ),
            cluster: cluster.clone(),
        })
    }
}

impl Drop for ActiveBatch<'_> {
    fn drop(&mut self) {
        drop(self.take_report());
    }
}
