//! Reads the newest records of a topic. It joins no group and commits nothing.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};
use tokio::runtime::Handle;
use topicveil_api::{Connection, ControlError, Credentials};
use topicveil_backends::KafkaContext;
use topicveil_engine::Need;
use topicveil_runtime::{BatchOptions, TopicPolicy};

use super::Inventory;
use crate::client::{
    Backlog, Offsets, Partition, consumer_config, list_of, list_of_offsets, offsets_in, with_record,
};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    // rdkafka's own text for this can repeat a setting's value, which may be a key.
    #[error("cannot make a Kafka client: check the TLS settings and the credentials")]
    Client,

    #[error(
        "no answer from Kafka at {bootstrap} ({cause}): check the address, TLS and the credentials"
    )]
    Unreachable {
        bootstrap: String,
        cause: KafkaError,
    },

    #[error("cannot read {topic}: {cause}")]
    Read { topic: String, cause: KafkaError },

    #[error(
        "cannot read {0}: no record came for {STALL_TIMEOUT:?}; check that its partitions have leaders"
    )]
    Stalled(String),

    #[error("cannot inspect {topic}: {cause}")]
    Schema { topic: String, cause: ControlError },
}

/// Every method blocks.
pub struct Sampler {
    consumer: BaseConsumer<KafkaContext>,
    bootstrap: String,
    runtime: Handle,
}

/// The offsets to read in each partition of one topic.
pub struct Sample {
    pub topic: String,
    ranges: BTreeMap<i32, Range<i64>>,
}

impl Sample {
    /// Compaction and transactions leave fewer records than offsets.
    pub fn offsets(&self) -> u64 {
        self.ranges
            .values()
            .map(|range| range.start.abs_diff(range.end))
            .sum()
    }

    /// Leaves out what an earlier sample has read.
    pub(super) fn skip(&mut self, earlier: &Self) {
        for (partition, range) in &mut self.ranges {
            // An end that went backwards is a topic made anew.
            if let Some(read) = earlier
                .ranges
                .get(partition)
                .filter(|read| read.end <= range.end)
            {
                range.start = range.start.max(read.end);
            }
        }
    }
}

impl Sampler {
    pub fn connect(
        connection: &Connection,
        credentials: &Credentials,
        runtime: Handle,
    ) -> Result<Self, SampleError> {
        let consumer = consumer_config(connection, credentials)
            // librdkafka reads nothing without one, even though the group is never joined.
            .set("group.id", "topicveil-scan")
            .set("client.id", "topicveil-scan")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "50")
            .create_with_context(KafkaContext::new(credentials))
            .map_err(|_| SampleError::Client)?;
        Ok(Self {
            consumer,
            bootstrap: connection.bootstrap.join(","),
            runtime,
        })
    }

    /// Every topic that this login may describe, with its partitions.
    pub fn topics(&self) -> Result<BTreeMap<String, Vec<i32>>, SampleError> {
        // An OAuth token is requested, and renewed, only inside a poll.
        let _ = self.consumer.poll(POLL_TIMEOUT);
        let metadata = self.consumer.fetch_metadata(None, ANSWER_TIMEOUT);
        let metadata = metadata.map_err(|cause| SampleError::Unreachable {
            bootstrap: self.bootstrap.clone(),
            cause,
        })?;
        let topics = metadata.topics().iter().map(|topic| {
            (
                topic.name().into(),
                topic
                    .partitions()
                    .iter()
                    .map(|partition| partition.id())
                    .collect(),
            )
        });
        Ok(topics.collect())
    }

    /// Chooses the newest `limit` records, evenly from the partitions.
    pub fn choose(
        &self,
        topic: &str,
        partitions: &[i32],
        limit: u64,
    ) -> Result<Sample, SampleError> {
        let partitions: Vec<Partition> = partitions.iter().map(|&id| (topic.into(), id)).collect();
        let failed = |cause| SampleError::Read {
            topic: topic.into(),
            cause,
        };
        let starts = self
            .boundary(&partitions, Offset::Beginning)
            .map_err(failed)?;
        let ends = self.boundary(&partitions, Offset::End).map_err(failed)?;
        let stored = ends.iter().map(|(partition, &end)| {
            (
                partition.1,
                starts.get(partition).map_or(0, |&start| start.min(end))..end,
            )
        });
        Ok(Sample {
            topic: topic.into(),
            ranges: newest(stored.collect(), limit),
        })
    }

    fn boundary(&self, partitions: &[Partition], which: Offset) -> KafkaResult<Offsets> {
        let question = list_of(partitions.iter().map(|partition| (partition, which)))?;
        let answer = self.consumer.offsets_for_times(question, ANSWER_TIMEOUT)?;
        answer
            .elements()
            .iter()
            .try_for_each(|entry| entry.error())?;
        Ok(offsets_in(&answer))
    }

    /// Adds the sample's records to `inventory`. `progress` is told often how many more offsets are
    /// done, and may end the reading early.
    pub fn read(
        &self,
        sample: &Sample,
        rules: &mut TopicPolicy,
        inventory: &mut Inventory,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        // The sample was chosen before now, so what the registry does not know holds for all of it.
        let (options, mut backlog) = (BatchOptions::without_deadline(), Backlog::default());
        let take = &mut |message| {
            if let Err(need) = survey(&message, rules, inventory) {
                backlog.push(message, Some(need));
            }
            match backlog.is_full() {
                true => self.survey_all(std::mem::take(&mut backlog), rules, options, inventory),
                false => Ok(()),
            }
        };
        self.visit(sample, take, progress)?;
        let rest = self.survey_all(backlog, rules, options, inventory);
        rest.map_err(|cause| SampleError::Schema {
            topic: sample.topic.clone(),
            cause,
        })
    }

    /// Shows `take` the value of each record.
    pub fn values(
        &self,
        sample: &Sample,
        take: &mut dyn FnMut(&[u8]),
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        self.visit(
            sample,
            &mut |message| {
                take(message.payload().unwrap_or_default());
                Ok(())
            },
            progress,
        )
    }

    fn visit<'a>(
        &'a self,
        sample: &Sample,
        take: &mut dyn FnMut(BorrowedMessage<'a>) -> Result<(), ControlError>,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        let failed = |cause| SampleError::Read {
            topic: sample.topic.clone(),
            cause,
        };
        let mut unread = sample.ranges.clone();
        unread.retain(|_, range| !range.is_empty());
        if unread.is_empty() {
            return Ok(());
        }
        let starts = unread
            .iter()
            .map(|(&id, range)| ((sample.topic.clone(), id), range.start));
        self.consumer
            .assign(&list_of_offsets(&starts.collect()).map_err(failed)?)
            .map_err(failed)?;
        let outcome = self.drain(&sample.topic, unread, take, progress);
        outcome.and(self.consumer.unassign().map_err(failed))
    }

    fn drain<'a>(
        &'a self,
        topic: &str,
        mut unread: BTreeMap<i32, Range<i64>>,
        take: &mut dyn FnMut(BorrowedMessage<'a>) -> Result<(), ControlError>,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        let mut last_advance = Instant::now();
        while !unread.is_empty() {
            let (partition, next) = match self.consumer.poll(POLL_TIMEOUT) {
                Some(Ok(message)) if message.topic() == topic => {
                    let (partition, offset) = (message.partition(), message.offset());
                    if unread
                        .get(&partition)
                        .is_some_and(|range| range.contains(&offset))
                    {
                        take(message).map_err(|cause| SampleError::Schema {
                            topic: topic.into(),
                            cause,
                        })?;
                    }
                    (partition, offset + 1)
                }
                // The last offsets may be markers of transactions, which are never delivered.
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition, i64::MAX),
                Some(Err(cause)) if is_final(&cause) => {
                    return Err(SampleError::Read {
                        topic: topic.into(),
                        cause,
                    });
                }
                _ => (-1, 0),
            };
            let mut done = 0;
            if let Some(range) = unread.get_mut(&partition) {
                let next = next.clamp(range.start, range.end);
                done = std::mem::replace(&mut range.start, next).abs_diff(next);
                last_advance = Instant::now();
                if range.is_empty() {
                    unread.remove(&partition);
                }
            }
            if progress(done).is_break() {
                break;
            }
            if last_advance.elapsed() > STALL_TIMEOUT {
                return Err(SampleError::Stalled(topic.into()));
            }
        }
        Ok(())
    }

    fn survey_all(
        &self,
        mut backlog: Backlog,
        rules: &mut TopicPolicy,
        options: BatchOptions,
        inventory: &mut Inventory,
    ) -> Result<(), ControlError> {
        let driven = rules.drive_blocking(&self.runtime, options, |rules, needs| {
            backlog
                .messages
                .retain(|it| needs.check(survey(it, rules, inventory)).is_none());
        });
        driven.map_err(|lack| lack.cause)
    }
}

/// Adds nothing to `inventory` if the record lacks something.
fn survey(
    message: &BorrowedMessage,
    rules: &TopicPolicy,
    inventory: &mut Inventory,
) -> Result<(), Need> {
    inventory.records += 1;
    with_record(message, |record| {
        let surveyed = rules.survey(record, &mut |leaf| inventory.add(leaf));
        if let Some(reason) = surveyed.inspect_err(|_| inventory.records -= 1)? {
            inventory.add_unreadable(&reason);
        } else if record.headers.len() < message.headers().map_or(0, Headers::count) {
            inventory.add_unreadable("a header's name is not UTF-8");
        }
        Ok(())
    })
}

/// librdkafka retries everything else.
fn is_final(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || error.rdkafka_error_code() == Some(RDKafkaErrorCode::TopicAuthorizationFailed)
}

/// Shares `limit` among the partitions. What a short one cannot use goes to the longer ones.
pub(super) fn newest(
    mut stored: Vec<(i32, Range<i64>)>,
    mut limit: u64,
) -> BTreeMap<i32, Range<i64>> {
    stored.sort_by_key(|(_, range)| range.end - range.start);
    let partitions_left = (1..=stored.len() as u64).rev();
    let chosen = stored
        .into_iter()
        .zip(partitions_left)
        .map(|((partition, range), left)| {
            let share = (limit / left).min(range.start.abs_diff(range.end));
            limit -= share;
            (
                partition,
                range.end.saturating_sub_unsigned(share)..range.end,
            )
        });
    chosen.collect()
}
