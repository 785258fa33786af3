//! Carries out the planner's steps for one Produce request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use topicveil_api::Counts;
use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use super::ahead::inspect_ahead;
use super::planner::{
    Coverage, Input, LogEntry, Planner, Refusal, RequestStep, Step, UNKNOWN_CLEANUP_POLICY,
    plan_request,
};
use super::response::{PendingReport, PendingResponse};
use crate::cluster::Cluster;
use crate::inspect::{Ahead, BatchOutcome, Job, run_blocking};
use crate::memory::{Pool, Reservation, SPARE_SIZE};
use crate::metrics::METRICS;
use crate::net::Frame;
use crate::rate_limited_log::RateLimitedLog;
use crate::session::upstream::Upstream;
use crate::session::{Handling, Pending, SessionError};
use crate::wire::TopicRef;
use crate::wire::api::Head;
use crate::wire::batch::BatchError;
use crate::wire::code;
use crate::wire::produce::{self, Edit, Partition, PartitionResponse, Request, Response};

/// How many times longer a request is expected to become, at most, by encryption.
const GROWTH: usize = 4;
/// Once a request holds more of rewritten batches, each further one is sent on at once.
pub(super) const MAX_HELD_BYTES: usize = SPARE_SIZE / 2;

pub async fn forward(
    upstream: &mut Upstream<'_>,
    head: Head,
    bytes: &[u8],
) -> Result<(), SessionError> {
    let (step, pending) = prepare(upstream, head, bytes, Batches::Whole).await?;
    finish(upstream, head, bytes, step, pending).await
}

/// What a request holds of its batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Batches {
    Whole,
    /// They are too large to inspect.
    HeadersAlone,
}

/// Takes every batch to its last step.
pub(super) async fn prepare(
    upstream: &mut Upstream<'_>,
    head: Head,
    bytes: &[u8],
    batches: Batches,
) -> Result<(RequestStep, PendingResponse), SessionError> {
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

    let held = (Pool::Requests, bytes.len());
    let mut reservation = Reservation::new(held, GROWTH, request.acks != 0);
    let ahead = match batches {
        Batches::Whole => inspect_ahead(session, request, bytes.len(), &mut reservation).await,
        Batches::HeadersAlone => Ahead::default(),
    };
    let mut executor = Executor {
        upstream,
        head,
        bytes,
        request,
        batches,
        reservation,
        ahead,
        pending: PendingResponse::default(),
    };
    let mut edits = Vec::new();
    for topic in &request.topics {
        let name = session.cluster.topics.name(topic.topic);
        let mut policy = name
            .as_deref()
            .map(|name| executor.ahead.policy(&session.cluster, name));
        let name = name.as_deref().unwrap_or_default();
        for partition in &topic.partitions {
            let edit = executor.partition(topic.topic, name, policy.as_mut(), partition);
            edits.push(edit.await?);
        }
    }
    let mut pending = executor.pending;
    pending.hold(executor.reservation.into_lease());
    Ok((plan_request(request, edits), pending))
}

pub(super) async fn finish(
    upstream: &mut Upstream<'_>,
    head: Head,
    bytes: &[u8],
    step: RequestStep,
    mut pending: PendingResponse,
) -> Result<(), SessionError> {
    let _lease = pending.take_lease_of_request();
    match step {
        RequestStep::Send(mut patch) => {
            let pending = Pending::Response(head, Handling::Produce(pending));
            upstream.send(&patch.apply(bytes), Some(pending)).await
        }
        RequestStep::SendWithoutAck(mut patch) => {
            // No response will come, so the reports need not wait.
            drop(pending);
            upstream.send(&patch.apply(bytes), None).await
        }
        RequestStep::Answer => upstream.enqueue(Pending::Answered(head, pending)).await,
        RequestStep::Discard => Ok(()),
    }
}

struct Executor<'a, 's> {
    upstream: &'a mut Upstream<'s>,
    head: Head,
    bytes: &'a [u8],
    request: &'a Request<'a>,
    batches: Batches,
    reservation: Reservation,
    ahead: Ahead,
    pending: PendingResponse,
}

impl<'a> Executor<'a, '_> {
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
        let spent = self.reservation.spent();
        let input = Input {
            goes_ahead: spent.saturating_sub(self.ahead.memory) > MAX_HELD_BYTES,
            ..input(
                cluster,
                self.request,
                (topic, name),
                policy.as_deref(),
                partition,
            )
        };
        let mut active = ActiveBatch {
            planner: Planner::new(input, &cluster.refused, &cluster.producers),
            cluster,
            log: &server.log,
            name,
            partition: partition.index,
            client_id: self.request.client_id,
        };
        let planner = &mut active.planner;
        let mut step = planner.start(Instant::now());
        // The broker's answer to the last piece.
        let mut answer: Option<(Frame, PartitionResponse)> = None;
        loop {
            step = match step {
                Step::LookUpSettings {
                    needs_cleanup_policy,
                } => {
                    let settings =
                        self.upstream
                            .settings(name, needs_cleanup_policy, input.records.len());
                    planner.on_settings(settings.await?)
                }
                Step::Inspect {
                    resize,
                    is_compacted,
                } => {
                    let Some(policy) = policy.as_deref_mut() else {
                        unreachable!("a topic with no policy is refused before it is inspected");
                    };
                    policy.set_compacted(is_compacted);
                    let (batch, job) = (planner.batch(), Job::Produce(resize));
                    let batch = batch.and_then(|batch| match self.batches {
                        Batches::Whole => Ok(batch),
                        Batches::HeadersAlone => {
                            Err(BatchError::TooLarge(server.memory.max_batch_size))
                        }
                    });
                    let inspection = match batch.ok().and_then(|it| self.ahead.take(it, job)) {
                        Some(inspection) => inspection,
                        None => {
                            let (memory, reservation) = (&server.memory, &mut self.reservation);
                            server
                                .workers
                                .inspect(policy, batch, job, memory, reservation)
                                .await
                        }
                    };
                    let fallback = |why| policy.fallback(Direction::Produce, why);
                    let cuts = matches!(inspection.outcome, BatchOutcome::InPieces(_));
                    let decide = || planner.on_inspection(inspection, fallback, Instant::now());
                    let next = if cuts { run_blocking(decide) } else { decide() };
                    if let Some(log_entry) = planner.take_log_entry() {
                        self.log(name, log_entry);
                    }
                    next
                }
                Step::SendPiece(piece) => {
                    drop(answer.take());
                    self.save_progress(planner);
                    let (_, entry) = answer.insert(self.call(topic, partition.index, piece).await?);
                    let (error, base_offset) = (entry.error.value, entry.base_offset.value);
                    run_blocking(|| planner.on_piece_response(error, base_offset, Instant::now()))
                }
                Step::SendPieceWithoutAck(piece) => {
                    let [before, after] =
                        produce::around_records(self.head, topic, partition.index, piece.len());
                    self.upstream
                        .send(&[self.preamble(), &before, &piece, &after], None)
                        .await?;
                    run_blocking(|| planner.on_piece_sent(Instant::now()))
                }
                Step::Delivered {
                    base_offset,
                    records,
                } => {
                    self.save_progress(planner);
                    self.reservation.refund_to(spent);
                    if let Some((frame, entry)) = answer {
                        let base_offset = base_offset.unwrap_or(self.no_offset());
                        let entry = entry.with_outcome(&frame.bytes, code::NONE, base_offset);
                        self.pending.add_entry(topic, entry, false);
                    }
                    if let Some(policy) = policy {
                        self.count_forwarded(name, policy, !planner.is_in_doubt(), records);
                    }
                    return Ok(Edit::Remove);
                }
                Step::Relay(error) => {
                    self.reservation.refund_to(spent);
                    let (frame, entry) = answer.ok_or(SessionError::UnexpectedResponse)?;
                    let entry = entry.with_outcome(&frame.bytes, error, -1);
                    self.pending.add_entry(topic, entry, false);
                    return Ok(Edit::Remove);
                }
                Step::Forward {
                    replacement,
                    records,
                } => {
                    self.save_progress(planner);
                    let forwarded = planner.forwarded();
                    self.pending.add_forwarded(
                        topic,
                        partition.index,
                        forwarded,
                        active.take_report(),
                    );
                    if let Some(policy) = policy {
                        self.count_forwarded(name, policy, replacement.is_some(), records);
                    }
                    return Ok(replacement.map_or(Edit::Keep, Edit::Replace));
                }
                Step::Refuse(mut refusal) => {
                    self.save_progress(planner);
                    drop(active);
                    self.reservation.refund_to(spent);
                    refusal.advise(|| policy?.streams_advice());
                    self.refuse(topic, partition.index, refusal);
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

    /// Sends a request for one partition. Returns the response, and the partition's entry in it.
    async fn call(
        &mut self,
        topic: TopicRef<'_>,
        partition: i32,
        records: Vec<u8>,
    ) -> Result<(Frame, PartitionResponse), SessionError> {
        let [before, after] = produce::around_records(self.head, topic, partition, records.len());
        let request = [self.preamble(), &before, &records, &after];
        let frame = self.upstream.call(self.head, &request).await?;
        let mut topics = Response::parse(self.head, &frame.bytes)?.topics;
        let entry = topics.pop().and_then(|mut topic| topic.partitions.pop());
        Ok((frame, entry.ok_or(SessionError::UnexpectedResponse)?))
    }

    /// Java knows -1 as no offset. Other clients add each record's index, and no sum must look like one.
    fn no_offset(&self) -> i64 {
        match self.upstream.is_java {
            true => -1,
            false => i32::MIN.into(),
        }
    }

    fn preamble(&self) -> &'a [u8] {
        &self.bytes[..self.request.preamble_size()]
    }

    fn save_progress(&self, planner: &Planner) {
        self.upstream.session.save_progress(planner.sent());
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
            LogEntry::TooLarge(error) => log.warn_too_large(name, error),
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
    fn refuse(&mut self, topic: TopicRef<'_>, partition: i32, refusal: Refusal) {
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
        if self.reservation.spend(memory, full.len()) {
            self.pending.add_entry(topic, full, true);
        } else {
            self.pending.add_entry(topic, entry(&[]), false);
        }
    }
}

pub(super) fn input<'a>(
    cluster: &Cluster,
    request: &Request,
    (topic, name): (TopicRef<'a>, &'a str),
    policy: Option<&TopicPolicy>,
    partition: &Partition<'a>,
) -> Input<'a> {
    Input {
        topic,
        name,
        topic_id: cluster.topics.id(topic),
        partition: partition.index,
        records: partition.records.value,
        acks: request.acks,
        coverage: coverage(policy),
        goes_ahead: false,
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
    log: &'a RateLimitedLog,
    name: &'a str,
    partition: i32,
    client_id: &'a [u8],
}

impl ActiveBatch<'_> {
    fn take_report(&mut self) -> Option<PendingReport> {
        let (cluster, report) = (self.cluster, self.planner.take_report()?);
        for rule in report.tally.blocking_rules() {
            self.log.warn_blocked(self.name, rule);
        }
        Some(PendingReport {
            report,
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
        if let Some(adjust) = self.planner.limit_adjustment() {
            self.cluster.settings.adjust_limit(self.name, adjust);
        }
        drop(self.take_report());
    }
}
