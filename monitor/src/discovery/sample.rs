//! Finds topics and the offsets that they hold. It joins no group and commits nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::runtime::Handle;
use topicveil_api::{Connection, ControlError, Credentials};
use topicveil_backends::KafkaContext;
use topicveil_rules::glob_matches;

use crate::client::{Offsets, Partition, consumer_config, list_of, offsets_in};

pub(super) const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// librdkafka waits out its timeout on a broker that has just died, so this allows a second try.
const RETRY_PERIOD: Duration = Duration::from_secs(15);
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Topics are asked about and read in groups of about this many partitions.
const GROUP_PARTITIONS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    // rdkafka's own text for this can repeat a setting's value, which may be a key.
    #[error("cannot make a Kafka client: check the TLS settings and the credentials")]
    Client,

    #[error("cannot make a Kafka client: {0}")]
    Login(ControlError),

    #[error(
        "no answer from Kafka at {bootstrap} ({cause}): check the address, TLS and the credentials"
    )]
    Unreachable {
        bootstrap: String,
        cause: KafkaError,
    },

    #[error("no topic matches --topic {0:?}, or this login may not describe it")]
    NoTopic(String),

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
    pub(super) consumer: BaseConsumer<KafkaContext>,
    bootstrap: String,
    pub(crate) runtime: Handle,
    retry_period: Duration,
    /// An OAuth token is requested, and renewed, only inside a poll.
    first_poll: Duration,
}

/// The offsets to read in each partition of one topic.
pub struct Sample {
    pub topic: String,
    pub(crate) ranges: BTreeMap<i32, Range<i64>>,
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
        Self::with_settings(connection, credentials, runtime, &[])
    }

    /// [`Self::connect`] for reading a [`Spread`](super::Spread). It fetches little ahead, since
    /// what lies past the end of a stretch is thrown away.
    pub fn connect_for_stretches(
        connection: &Connection,
        credentials: &Credentials,
        runtime: Handle,
    ) -> Result<Self, SampleError> {
        let settings = [
            // A larger batch still comes whole.
            ("max.partition.fetch.bytes", "65536"),
            ("queued.min.messages", "1000"),
            // A fetch that waits at the end of a log holds up the next stretch.
            ("fetch.wait.max.ms", "10"),
        ];
        Self::with_settings(connection, credentials, runtime, &settings)
    }

    fn with_settings(
        connection: &Connection,
        credentials: &Credentials,
        runtime: Handle,
        settings: &[(&str, &str)],
    ) -> Result<Self, SampleError> {
        let (mut config, context) =
            consumer_config(connection, credentials).map_err(SampleError::Login)?;
        config
            // librdkafka reads nothing without one, even though the group is never joined.
            .set("group.id", "topicveil-scan")
            .set("client.id", "topicveil-scan")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "50");
        for &(name, value) in settings {
            config.set(name, value);
        }
        let consumer = config
            .create_with_context(context)
            .map_err(|_| SampleError::Client)?;
        Ok(Self {
            consumer,
            bootstrap: connection.bootstrap.join(","),
            runtime,
            retry_period: RETRY_PERIOD,
            first_poll: match credentials.login {
                Some(_) => POLL_TIMEOUT,
                None => Duration::ZERO,
            },
        })
    }

    /// For a caller that will come back by itself, and must be quick to stop.
    pub(super) fn without_retries(mut self) -> Self {
        self.retry_period = Duration::ZERO;
        self
    }

    fn retrying<T>(&self, ask: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
        let began = Instant::now();
        loop {
            match ask() {
                Err(error) if may_pass(&error) && began.elapsed() < self.retry_period => {
                    drop(self.consumer.poll(POLL_TIMEOUT));
                }
                answer => return answer,
            }
        }
    }

    /// Every topic that this login may describe, with its partitions.
    pub fn topics(&self) -> Result<BTreeMap<String, Vec<i32>>, SampleError> {
        let _ = self.consumer.poll(self.first_poll);
        let metadata = self.retrying(|| self.consumer.fetch_metadata(None, ANSWER_TIMEOUT));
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

    /// Those of [`Self::topics`] that some glob names. Each glob must name one.
    pub fn topics_named(
        &self,
        globs: &[String],
    ) -> Result<BTreeMap<String, Vec<i32>>, SampleError> {
        let mut topics = self.topics()?;
        // As in a shell with dot files, a glob passes over `__consumer_offsets` and our journals.
        let names = |glob: &str, topic: &str| {
            let is_internal = topic.starts_with("__") || topic.starts_with("_topicveil-");
            glob_matches(glob.trim(), topic) && (glob.starts_with('_') || !is_internal)
        };
        let is_idle = |glob: &&String| !topics.keys().any(|topic| names(glob, topic));
        if let Some(glob) = globs.iter().find(is_idle) {
            return Err(SampleError::NoTopic(glob.clone()));
        }
        topics.retain(|topic, _| globs.iter().any(|glob| names(glob, topic)));
        Ok(topics)
    }

    /// Chooses the newest `limit` records, evenly from the partitions.
    pub fn choose(
        &self,
        topic: &str,
        partitions: &[i32],
        limit: u64,
    ) -> Result<Sample, SampleError> {
        let stored = self.retrying(|| self.stored(&[(topic, partitions)]));
        let stored = stored.map_err(|cause| SampleError::Read {
            topic: topic.into(),
            cause,
        })?;
        Ok(stored.sample(topic, partitions, limit))
    }

    /// [`Self::choose`] for each topic in turn, asking about many at once.
    pub fn choose_all<'a>(
        &'a self,
        topics: &'a BTreeMap<String, Vec<i32>>,
        limit: u64,
    ) -> impl Iterator<Item = Result<Sample, SampleError>> + 'a {
        let topics = topics.iter().map(|(name, ids)| (name.as_str(), &ids[..]));
        groups(topics, |(_, partitions)| partitions.len()).flat_map(move |group| {
            let together = (group.len() > 1).then(|| self.stored(&group));
            group
                .into_iter()
                .map(move |(topic, partitions)| match &together {
                    Some(Ok(stored)) if !partitions.is_empty() => {
                        Ok(stored.sample(topic, partitions, limit))
                    }
                    // Alone, the topic at fault is named and the others still get their answers.
                    _ => self.choose(topic, partitions, limit),
                })
        })
    }

    fn stored(&self, topics: &[(&str, &[i32])]) -> KafkaResult<Stored> {
        let partitions: Vec<Partition> = (topics.iter())
            .flat_map(|&(topic, ids)| ids.iter().map(move |&id| (topic.into(), id)))
            .collect();
        Ok(Stored {
            starts: self.boundary(&partitions, Offset::Beginning)?,
            ends: self.boundary(&partitions, Offset::End)?,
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
}

/// Where some partitions start and end.
struct Stored {
    starts: Offsets,
    ends: Offsets,
}

impl Stored {
    fn sample(&self, topic: &str, partitions: &[i32], limit: u64) -> Sample {
        let ranges = partitions.iter().filter_map(|&id| {
            let partition = (topic.into(), id);
            let end = *self.ends.get(&partition)?;
            let start = self.starts.get(&partition).map_or(0, |&it| it.min(end));
            Some((id, start..end))
        });
        Sample {
            topic: topic.into(),
            ranges: newest(ranges.collect(), limit),
        }
    }
}

/// A broker's death shows as any of many errors, so those that will not pass are listed.
fn may_pass(error: &KafkaError) -> bool {
    use RDKafkaErrorCode as Code;
    !matches!(
        error.rdkafka_error_code(),
        Some(
            Code::Authentication
                | Code::TopicAuthorizationFailed
                | Code::UnknownTopicOrPartition
                | Code::InvalidArgument
        )
    )
}

/// Cuts topics into groups, in order. A topic is never split.
pub(super) fn groups<T>(
    topics: impl IntoIterator<Item = T>,
    partitions: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Vec<T>> {
    let mut topics = topics.into_iter();
    std::iter::from_fn(move || {
        let (mut group, mut size) = (Vec::new(), 0);
        while size < GROUP_PARTITIONS
            && let Some(topic) = topics.next()
        {
            size += partitions(&topic).max(1);
            group.push(topic);
        }
        (!group.is_empty()).then_some(group)
    })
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

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::DefaultProducerContext;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    use tokio::runtime::Builder;

    use super::*;

    fn one_topic() -> (MockCluster<'static, DefaultProducerContext>, Connection) {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("orders", 1, 1).unwrap();
        let connection = Connection {
            bootstrap: vec![cluster.bootstrap_servers()],
            ..Connection::default()
        };
        (cluster, connection)
    }

    fn sampler(connection: &Connection) -> Sampler {
        let runtime = Builder::new_current_thread().build().unwrap();
        Sampler::connect(
            connection,
            &Credentials::default(),
            runtime.handle().clone(),
        )
        .unwrap()
    }

    #[test]
    fn metadata_is_asked_for_again_after_a_question_goes_unanswered() {
        let (cluster, connection) = one_topic();
        cluster.broker_down(1).unwrap();
        let (patient, hasty) = (sampler(&connection), sampler(&connection).without_retries());
        std::thread::scope(|scope| {
            let topics = scope.spawn(|| patient.topics());
            assert!(matches!(
                hasty.topics(),
                Err(SampleError::Unreachable { .. })
            ));
            std::thread::sleep(Duration::from_secs(1));
            cluster.broker_up(1).unwrap();
            assert_eq!(topics.join().unwrap().unwrap()["orders"], [0]);
        });
    }

    #[test]
    fn offsets_are_asked_for_again_after_a_change_of_leader_and_not_after_a_refusal() {
        let (cluster, connection) = one_topic();
        let sampler = sampler(&connection);
        let choose_after = |error| {
            cluster.request_errors(RDKafkaApiKey::ListOffsets, &[error]);
            sampler.choose("orders", &[0], 1)
        };
        assert!(choose_after(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION).is_ok());
        assert!(choose_after(RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT).is_ok());
        assert!(
            choose_after(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).is_err()
        );
    }
}
