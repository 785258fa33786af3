//! Produce requests. Each partition's batch is forwarded, rewritten record for record, or refused.

use std::sync::atomic::Ordering;

use topicveil_api::Counts;
use topicveil_rules::{Action, Direction};
use topicveil_runtime::{Fallback, Topic};

use super::response::{Note, Parts, PendingResponse};
use crate::cluster::TopicSettings;
use crate::inspect::{BatchOutcome, Fit, Inspection, Job, all_unread, batch_finding};
use crate::memory::Reservation;
use crate::metrics::METRICS;
use crate::session::upstream::Upstream;
use crate::session::{Handling, Pending, SessionError};
use crate::wire::api::Head;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::produce::{self, Edit, Partition, Request, Response};
use crate::wire::{TopicRef, code};

/// How many times longer a request is expected to become, at most, by encryption.
const GROWTH: usize = 4;
const UNKNOWN_CLEANUP: &str = "nothing is quarantined in a topic whose cleanup.policy is not known: \
                               allow this login DescribeConfigs on it";

struct Refusal {
    code: i16,
    /// A metric's label.
    reason: &'static str,
    message: String,
    records: Vec<(i32, String)>,
}

impl Refusal {
    fn new(code: i16, reason: &'static str, message: impl std::fmt::Display) -> Self {
        Self {
            code,
            reason,
            message: format!("Topicveil: {message}"),
            records: Vec::new(),
        }
    }

    fn unreadable(error: BatchError) -> Self {
        let code = match error {
            BatchError::Crc => code::CORRUPT_MESSAGE,
            BatchError::OldFormat => code::UNSUPPORTED_FOR_MESSAGE_FORMAT,
            BatchError::TooLarge => code::MESSAGE_TOO_LARGE,
            BatchError::Malformed(_) | BatchError::Compression => code::INVALID_RECORD,
        };
        Self::new(code, "unreadable", error)
    }
}

struct Forwarding<'a, 's> {
    upstream: &'a mut Upstream<'s>,
    head: Head,
    bytes: &'a [u8],
    request: &'a Request<'a>,
    reservation: Reservation,
    receipts: PendingResponse,
}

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

    let (reservation, receipts) = (
        Reservation::new(bytes.len() * GROWTH),
        PendingResponse::default(),
    );
    let mut forwarding = Forwarding {
        upstream,
        head,
        bytes,
        request,
        reservation,
        receipts,
    };
    let mut edits = Vec::new();
    for topic in &request.topics {
        let name = session.cluster.topics.name(topic.topic);
        let mut named = name
            .as_deref()
            .map(|name| (name, session.cluster.policy(name)));
        for partition in &topic.partitions {
            edits.push(
                forwarding
                    .partition(topic.topic, named.as_mut(), partition)
                    .await?,
            );
        }
    }

    let Forwarding {
        reservation,
        mut receipts,
        ..
    } = forwarding;
    let mut lease = reservation.into_lease();
    receipts.take_lease(&mut lease);
    let is_answered = request.acks != 0;
    match request.edit(edits) {
        Some(mut patch) => {
            let pending = is_answered.then(|| Pending::Response(head, Handling::Produce(receipts)));
            upstream.send(&patch.apply(bytes), pending).await
        }
        None if is_answered => upstream.enqueue(Pending::Refused(head, receipts)).await,
        None => Ok(()),
    }
}

impl Forwarding<'_, '_> {
    async fn partition(
        &mut self,
        topic: TopicRef<'_>,
        mut named: Option<&mut (&str, Topic)>,
        partition: &Partition<'_>,
    ) -> Result<Edit, SessionError> {
        let fences = &self.upstream.session.cluster.refused;
        let batch = Batch::parse(partition.records.value);
        let sequence = batch.ok().and_then(|batch| batch.sequence());
        if sequence.is_some_and(|sequence| !fences.admits(topic, partition.index, sequence)) {
            let message = "an earlier batch of this producer was refused";
            let refusal = Refusal::new(code::OUT_OF_ORDER_SEQUENCE_NUMBER, "out_of_order", message);
            return Ok(self.refuse(topic, partition.index, refusal).await);
        }
        let decision = match &mut named {
            None => {
                let message = "the broker gives no name for this topic ID";
                Err(Refusal::new(
                    code::UNKNOWN_TOPIC_ID,
                    "unknown_topic",
                    message,
                ))
            }
            Some((_, rules)) if !rules.inspects_produce() => Ok(Edit::Keep),
            Some((name, rules)) => self.inspect(topic, name, rules, partition, batch).await?,
        };
        Ok(match decision {
            Ok(edit) => {
                if let Some((name, rules)) = &named {
                    let topics = &self.upstream.session.cluster.topics;
                    let is_changed = matches!(edit, Edit::Replace(_));
                    if is_changed {
                        topics.note_protected(name);
                    }
                    let is_protected =
                        is_changed || (rules.enforces_produce() && topics.was_protected(name));
                    self.upstream.warn_of_destination(name, rules, is_protected);
                }
                if let (Some((_, rules)), Ok(written @ 1..)) =
                    (named, u64::try_from(batch.map_or(0, |it| it.count())))
                {
                    rules.count(Counts {
                        written,
                        ..Counts::default()
                    });
                }
                edit
            }
            Err(refusal) => {
                if let Some(sequence) = sequence {
                    fences.insert(topic, partition.index, sequence);
                }
                self.refuse(topic, partition.index, refusal).await
            }
        })
    }

    async fn inspect(
        &mut self,
        topic: TopicRef<'_>,
        name: &str,
        rules: &mut Topic,
        partition: &Partition<'_>,
        batch: Result<Batch<'_>, BatchError>,
    ) -> Result<Result<Edit, Refusal>, SessionError> {
        let (server, cluster) = (
            &self.upstream.session.server,
            &self.upstream.session.cluster,
        );
        let quarantines = rules.rules().quarantines();
        let settings = if rules.enforces_produce() {
            self.upstream.settings(name, quarantines).await?
        } else {
            TopicSettings::default()
        };
        rules.set_compacted(settings.is_compacted.unwrap_or(true));
        let cannot_quarantine = quarantines && settings.is_compacted.is_none();
        let Inspection {
            outcome: verdict,
            tally,
            mut unread,
            ..
        } = match batch {
            Ok(batch) => {
                let (job, memory) = (Job::Produce(Fit(settings.limit)), &server.memory);
                server
                    .workers
                    .inspect(rules, batch, job, memory, &mut self.reservation)
                    .await
            }
            Err(error) => BatchOutcome::Unreadable(error).into(),
        };
        if matches!(verdict, BatchOutcome::Unchanged) && tally.is_empty() && unread.is_empty() {
            return Ok(Ok(Edit::Keep));
        }
        let mut fails_closed = false;
        if let Some(why) = verdict.uninspected() {
            fails_closed = rules.fallback(Direction::Produce, why) != Fallback::Pass;
            unread = all_unread(batch, why);
        }
        let origin = cluster.origin(
            Direction::Produce,
            name,
            partition.index,
            self.request.client_id,
        );
        let mut note = Note::new(cluster.clone(), origin, tally);
        note.unread = unread;
        if let Ok(batch) = batch {
            note.fingerprint = batch.fingerprint();
            note.is_idempotent = batch.sequence().is_some();
        }
        let decision = match verdict {
            BatchOutcome::Unchanged => Ok(Edit::Keep),
            BatchOutcome::Rewritten(mut batches) => {
                let last = batches.pop().unwrap_or_default();
                note.grew(partition.records.value.len(), last.len());
                let sent = self.send_parts(topic, partition.index, batches, &mut note.parts);
                sent.await?.map(|()| Edit::Replace(last))
            }
            BatchOutcome::Blocked(mut records) => {
                if cannot_quarantine {
                    let warning = format!("{name}: {UNKNOWN_CLEANUP}");
                    server.log.warn_in_status("CleanupPolicyUnknown", warning);
                    for (_, reason) in &mut records {
                        *reason = format!("{reason} ({UNKNOWN_CLEANUP})");
                    }
                }
                let first = records.first().map_or("", |(_, reason)| reason);
                let refusal = Refusal::new(code::INVALID_RECORD, "blocked", first);
                records.retain(|_| self.head.version >= 8);
                Err(Refusal { records, ..refusal })
            }
            BatchOutcome::OverLimit(size) => {
                let message = note.outgrew(partition.records.value.len(), size);
                Err(Refusal::new(code::MESSAGE_TOO_LARGE, "too_large", message))
            }
            BatchOutcome::Unreadable(error) => {
                let action = if fails_closed {
                    Action::Block
                } else {
                    Action::Report
                };
                note.tally
                    .add_finding(0, batch_finding(action, format!("Unreadable: {error}")));
                if fails_closed {
                    Err(Refusal::unreadable(error))
                } else {
                    Ok(Edit::Keep)
                }
            }
            BatchOutcome::Unavailable(cause, _) => {
                server.log.warn(
                    "unavailable",
                    &format!("cannot inspect records of {name}: {cause}"),
                );
                let refusal = Refusal::new(code::NOT_ENOUGH_REPLICAS, "unavailable", cause);
                if fails_closed {
                    Err(refusal)
                } else {
                    Ok(Edit::Keep)
                }
            }
        };
        match &decision {
            Ok(_) => self.receipts.expect(topic, note),
            Err(refusal) => note.was_refused(refusal.code),
        }
        Ok(decision)
    }

    /// Sends all but the last part of a split batch. Each waits for the one before it, so that a
    /// failure leaves no gap.
    async fn send_parts(
        &mut self,
        topic: TopicRef<'_>,
        partition: i32,
        batches: Vec<Vec<u8>>,
        parts: &mut Parts,
    ) -> Result<Result<(), Refusal>, SessionError> {
        for batch in batches {
            let count = Batch::parse(&batch).map_or(0, |batch| batch.count());
            let mut patch = self.request.only(topic, partition, batch);
            let request = patch.apply(self.bytes);
            if self.request.acks == 0 {
                self.upstream.send(&request, None).await?;
                continue;
            }
            let response = self.upstream.call(self.head, &request).await?;
            let response = Response::parse(self.head, &response.bytes)?;
            let receipt = response
                .topics
                .first()
                .and_then(|topic| topic.partitions.first());
            let receipt = receipt.ok_or(SessionError::UnexpectedResponse)?;
            if receipt.error != code::NONE {
                let message = "the broker refused a part of the batch, which had to be split";
                return Ok(Err(Refusal::new(receipt.error, "part_failed", message)));
            }
            parts.add(receipt.base_offset.value, count);
        }
        Ok(Ok(()))
    }

    async fn refuse(&mut self, topic: TopicRef<'_>, partition: i32, refusal: Refusal) -> Edit {
        let Refusal {
            code,
            reason,
            message,
            records,
        } = refusal;
        METRICS.refused("produce", reason);
        let server = &self.upstream.session.server;
        if self.request.acks == 0 {
            let lost =
                format!("a batch was dropped, and with acks=0 its producer cannot know: {message}");
            server.log.warn("dropped", &lost);
            return Edit::Remove;
        }
        let entry = |records: &[(i32, String)]| {
            let records = records
                .iter()
                .map(|(index, reason)| (*index, reason.as_str()));
            produce::refusal(self.head, partition, code, &message, records)
        };
        let full = entry(&records);
        drop(records);
        if self.reservation.spend(&server.memory, full.len()).await {
            self.receipts.refuse(topic, full, true);
        } else {
            self.receipts.refuse(topic, entry(&[]), false);
        }
        Edit::Remove
    }
}
