//! Applies the rules to the batches of one fetched partition.

use std::ops::Range;

use topicveil_api::Counts;
use topicveil_rules::{Action, Direction};
use topicveil_runtime::{Fallback, Tally, TopicPolicy, UnreadCounts};

use super::{Consumer, MAX_EXPANSION};
use crate::cluster::StoredBatch;
use crate::inspect::{
    Ahead, BatchOutcome, Expansion, Inspection, Job, Task, Topics, all_unread, unreadable_finding,
};
use crate::memory::Reservation;
use crate::session::Session;
use crate::wire::api::Head;
use crate::wire::batch::{self, Batch, BatchError};
use crate::wire::compression::Codec;
use crate::wire::fetch::Partition;
use crate::wire::{Patch, code};

/// An error code, and a metric's label.
type Failure = (i16, &'static str);

/// A batch as its reader gets it.
#[derive(Default)]
struct Delivery {
    replacement: Option<Vec<u8>>,
    counts: Counts,
    unread: UnreadCounts,
    ends_withheld: bool,
}

pub struct Rewriter<'a> {
    pub session: &'a Session,
    pub consumer: &'a Consumer,
    pub head: Head,
    pub reservation: Reservation,
    pub expansion: &'a Expansion<'a>,
    pub ahead: Ahead,
}

impl Rewriter<'_> {
    /// Takes all the partitions of a response of this size.
    pub async fn inspect_ahead(&mut self, size: usize, partitions: &[Partition<'_>]) {
        let (server, cluster) = (&self.session.server, &self.session.cluster);
        if !Ahead::may_help(&server.workers, size) {
            return;
        }
        let (mut topics, mut inspected) = (Topics::default(), Vec::new());
        for partitions in partitions.chunk_by(|one, next| one.topic == next.topic) {
            let place = cluster.topics.name(partitions[0].topic).and_then(|name| {
                topics.place(&name, || {
                    Some(cluster.policy(&name)).filter(|it| it.inspects_fetch() && !it.is_denied())
                })
            });
            inspected.extend(place.map(|place| (place, partitions)));
        }
        let (job, mut tasks) = (Job::Fetch(self.expansion), Vec::new());
        for (topic, partitions) in inspected {
            let batches = partitions
                .iter()
                .flat_map(|it| batch::each(it.records.value));
            let batches = batches.flat_map(Batch::parse).filter(has_records);
            let room = Ahead::MAX_TASKS - tasks.len();
            tasks.extend(batches.take(room).map(|batch| Task { topic, batch, job }));
        }
        let (most_bytes, reservation) = (size + MAX_EXPANSION, &mut self.reservation);
        self.ahead = Ahead::inspect(
            &server.workers,
            (topics, &tasks),
            most_bytes,
            &server.memory,
            reservation,
        )
        .await;
    }

    pub async fn partition(
        &mut self,
        name: &str,
        policy: &mut TopicPolicy,
        partition: &Partition<'_>,
        patch: &mut Patch,
    ) -> Result<(), Failure> {
        let mut edits: Vec<(Range<usize>, Vec<u8>)> = Vec::new();
        let (mut rest, mut position) = (partition.records.value, partition.start());
        let (mut counts, mut unread) = (Counts::default(), Vec::new());
        // The edit of the last batch that had records, if they end in withheld ones.
        let mut withheld_end = None;
        self.check_first_size(name, partition)?;
        while let Some((bytes, after)) = batch::split_first(rest) {
            let delivery = match self.batch(name, policy, partition.index, bytes).await {
                Ok(delivery) => delivery,
                Err(_) if position > partition.start() && partition.may_be_cut() => break,
                Err(failure) => return Err(failure),
            };
            counts += delivery.counts;
            if !delivery.unread.is_empty() {
                unread.push((bytes, delivery.unread));
            }
            if Batch::parse(bytes).is_ok_and(|batch| batch.count() > 0) {
                withheld_end = delivery.ends_withheld.then_some(edits.len());
            }
            let range = position..position + bytes.len();
            (rest, position) = (after, range.end);
            edits.extend(delivery.replacement.map(|replacement| (range, replacement)));
        }
        if let Some((_, last)) = withheld_end.and_then(|at| edits.get_mut(at))
            && self.is_stuck(name, partition)
            && let Ok(marked) = Batch::parse(last).and_then(|batch| batch.ending_in_marker())
        {
            *last = marked;
        }
        // The part of a batch that ends a response has not been inspected.
        if !rest.is_empty() && policy.enforces_fetch() {
            edits.push((position..position + rest.len(), Vec::new()));
        }
        if counts != Counts::default() {
            policy.count(counts);
        }
        for (bytes, unread) in unread {
            count_unread(self.session, name, policy, partition.index, bytes, &unread);
        }
        if !edits.is_empty() {
            let mut length = partition.records.value.len();
            for (range, bytes) in edits {
                length = length + bytes.len() - range.len();
                patch.replace(range, bytes);
            }
            partition.set_length(self.head, length, patch);
        }
        Ok(())
    }

    /// For a first batch of which only the start is here, and that will never be here whole.
    fn check_first_size(&self, name: &str, partition: &Partition) -> Result<(), Failure> {
        let (records, limit) = (
            partition.records.value,
            self.session.server.memory.max_batch_size,
        );
        if batch::declared_size(records).is_none_or(|size| size <= limit.max(records.len())) {
            return Ok(());
        }
        let (error, mut tally) = (BatchError::TooLarge(limit), Tally::default());
        tally.add_finding(0, unreadable_finding(Action::Block, error));
        self.consumer.report(
            self.session,
            name,
            partition.index,
            Some(base_offset(records)),
            &tally,
        );
        Err(self.too_large(name, error))
    }

    /// Its records are sound, so they are not skipped: the reader gets them once the limit is raised.
    fn too_large(&self, name: &str, error: BatchError) -> Failure {
        self.session.server.log.warn_too_large(name, error);
        (code::MESSAGE_TOO_LARGE, "too_large")
    }

    /// For a response that ends in withheld records. A share consumer acknowledges such gaps.
    fn is_stuck(&self, name: &str, partition: &Partition) -> bool {
        let (ends, first) = (&self.session.withheld_ends, partition.records.value);
        self.consumer.share_group.is_none()
            && ends.is_repeated(name, partition.index, base_offset(first))
    }

    async fn batch(
        &mut self,
        name: &str,
        policy: &mut TopicPolicy,
        partition: i32,
        bytes: &[u8],
    ) -> Result<Delivery, Failure> {
        let (server, cluster) = (&self.session.server, &self.session.cluster);
        let batch = Batch::parse(bytes);
        if batch.is_ok_and(|batch| !has_records(&batch)) {
            return Ok(Delivery::default());
        }
        let job = Job::Fetch(self.expansion);
        let inspection = match batch.ok().and_then(|batch| self.ahead.take(batch, job)) {
            Some(inspection) => inspection,
            None => {
                let (workers, reservation) = (&server.workers, &mut self.reservation);
                workers
                    .inspect(policy, batch, job, &server.memory, reservation)
                    .await
            }
        };
        let Inspection {
            outcome,
            mut tally,
            unread,
            counts,
            ends_withheld,
            ..
        } = inspection;
        let is_damaged = matches!(outcome, BatchOutcome::Unreadable(BatchError::Crc));
        let too_large = match outcome {
            BatchOutcome::Unreadable(error) if error.is_too_large() => Some(error),
            _ => None,
        };
        let result = match (outcome.uninspected(), outcome) {
            (None, outcome) => Ok(Delivery {
                replacement: match outcome {
                    BatchOutcome::Rewritten(batch) => Some(batch),
                    _ => None,
                },
                counts,
                unread,
                ends_withheld,
            }),
            (Some(why), outcome) => {
                let fallback = policy.fallback(Direction::Fetch, why);
                match outcome {
                    BatchOutcome::Unavailable(cause, need) => {
                        if self.consumer.share_group.is_some() {
                            cluster.topics.set_unmet_need(name, need);
                        }
                        let message = format!("cannot inspect records of {name}: {cause}");
                        server.log.warn("unavailable", &message);
                    }
                    BatchOutcome::Unreadable(error) => {
                        let action = match fallback {
                            Fallback::Pass => Action::Report,
                            Fallback::Block | Fallback::Retry => Action::Block,
                        };
                        tally.add_finding(0, unreadable_finding(action, error));
                    }
                    _ => {}
                }
                match (fallback, too_large) {
                    (Fallback::Pass, _) => Ok(Delivery {
                        counts: Counts {
                            read: batch::count_records(bytes),
                            ..Counts::default()
                        },
                        unread: all_unread(batch, why),
                        ..Delivery::default()
                    }),
                    (_, Some(error)) => Err(self.too_large(name, error)),
                    (Fallback::Block, _) => withhold(batch.ok().filter(|_| !is_damaged)),
                    (Fallback::Retry, _) => Err((code::KAFKA_STORAGE_ERROR, "unavailable")),
                }
            }
        };
        let base_offset = batch.ok().map(|batch| batch.base_offset());
        self.consumer
            .report(self.session, name, partition, base_offset, &tally);
        result
    }
}

fn has_records(batch: &Batch) -> bool {
    !batch.is_control() && batch.count() != 0
}

/// A batch counts once, however often it is fetched.
pub fn count_unread(
    session: &Session,
    topic: &str,
    policy: &TopicPolicy,
    partition: i32,
    bytes: &[u8],
    unread: &UnreadCounts,
) {
    let batch = StoredBatch {
        topic,
        partition,
        base_offset: base_offset(bytes),
        fingerprint: Batch::parse(bytes).map_or(0, |batch| batch.fingerprint()),
    };
    if session.cluster.counted.is_new(Direction::Fetch, &batch) {
        policy.count_unread(Direction::Fetch, unread);
    }
}

/// A batch that is stored like this would stall its partition for ever, so its offsets are skipped.
/// One that was damaged on the way is an error, as it would be without the proxy.
fn withhold(intact: Option<Batch>) -> Result<Delivery, Failure> {
    let emptied = intact.and_then(|batch| batch.rebuild(&[], 0, Codec::None).ok());
    Ok(Delivery {
        replacement: Some(emptied.ok_or((code::CORRUPT_MESSAGE, "unreadable"))?),
        counts: Counts {
            withheld: intact.map_or(0, |batch| batch.count().max(0) as u64),
            ..Counts::default()
        },
        ends_withheld: true,
        ..Delivery::default()
    })
}

/// Every format of batch begins with it.
pub fn base_offset(batch: &[u8]) -> i64 {
    batch.first_chunk().map_or(-1, |it| i64::from_be_bytes(*it))
}
