//! Fetches the records of many samples at once.
//!
//! rdkafka does not say which topic an error or the end of a partition is about. So those are
//! ignored while topics are fetched together, and a topic left unfinished is then fetched alone.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, TopicPartitionList};

use super::sample::{POLL_TIMEOUT, STALL_TIMEOUT};
use super::spread::Stretch;
use super::{SampleError, Sampler, Spread};
use crate::client::{list_of_offsets, offsets_in};

/// After this long with no record, the topics that are left are fetched one by one.
const QUIET_TIMEOUT: Duration = Duration::from_secs(2);

/// What becomes of the records. `index` is a sample's position, and a `Break` ends all fetching.
pub(super) trait Sink<'a> {
    fn record(&mut self, index: usize, message: BorrowedMessage<'a>) -> ControlFlow<()>;
    fn progress(&mut self, offsets: u64) -> ControlFlow<()>;
    fn failure(&mut self, index: usize, error: SampleError) -> ControlFlow<()>;
    /// Such a topic's later stretches are not fetched.
    fn has_failed(&self, index: usize) -> bool;
}

/// What is left of each topic: its sample's position, and the current stretch of each partition.
struct Unread<'s>(BTreeMap<&'s str, (usize, Stretches<'s>)>);
type Stretches<'s> = BTreeMap<i32, &'s mut Stretch>;

enum Ending {
    Finished,
    Quiet,
    Stopped,
}

impl Sampler {
    /// The samples are of different topics. All partitions move on to their next stretch together.
    pub(super) fn fetch<'a>(
        &'a self,
        spreads: &mut [&mut Spread],
        sink: &mut dyn Sink<'a>,
    ) -> ControlFlow<()> {
        loop {
            let spreads_left = (spreads.iter_mut().map(|it| &mut **it).enumerate())
                .filter(|(index, it)| !it.is_finished() && !sink.has_failed(*index));
            let mut spreads_left: Vec<_> = spreads_left.collect();
            if spreads_left.is_empty() {
                return ControlFlow::Continue(());
            }
            let current = spreads_left.iter_mut().map(|it| (it.0, &mut *it.1));
            self.fetch_stretches(Unread::of(current), sink)?;
            for (index, spread) in spreads_left {
                if !sink.has_failed(index) {
                    spread.move_on();
                }
            }
        }
    }

    fn fetch_stretches<'a>(
        &'a self,
        mut unread: Unread,
        sink: &mut dyn Sink<'a>,
    ) -> ControlFlow<()> {
        if unread.0.len() > 1
            && let Ok(Ending::Stopped) = self.fetch_assigned(&mut unread, sink)
        {
            return ControlFlow::Break(());
        }
        for (topic, (index, stretches)) in unread.0 {
            let mut alone = Unread([(topic, (index, stretches))].into());
            let topic = topic.into();
            match self.fetch_assigned(&mut alone, sink) {
                Ok(Ending::Finished) => {}
                Ok(Ending::Stopped) => return ControlFlow::Break(()),
                Ok(Ending::Quiet) => sink.failure(index, SampleError::Stalled(topic))?,
                Err(cause) => sink.failure(index, SampleError::Read { topic, cause })?,
            }
        }
        ControlFlow::Continue(())
    }

    fn fetch_assigned<'a>(
        &'a self,
        unread: &mut Unread,
        sink: &mut dyn Sink<'a>,
    ) -> KafkaResult<Ending> {
        let starts = unread.0.iter().flat_map(|(&topic, (_, stretches))| {
            (stretches.iter()).map(move |(&id, it)| ((topic.into(), id), it.offsets.start))
        });
        self.consumer.assign(&list_of_offsets(&starts.collect())?)?;
        let ending = self.drain(unread, sink);
        let unassigned = self.consumer.unassign();
        match ending? {
            Ending::Stopped => Ok(Ending::Stopped),
            other => unassigned.map(|()| other),
        }
    }

    fn drain<'a>(&'a self, unread: &mut Unread, sink: &mut dyn Sink<'a>) -> KafkaResult<Ending> {
        let alone = unread.0.keys().next().filter(|_| unread.0.len() == 1);
        let alone = alone.copied();
        let timeout = alone.map_or(QUIET_TIMEOUT, |_| STALL_TIMEOUT);
        let (mut last_advance, mut last_position) = (Instant::now(), Instant::now());
        while !unread.0.is_empty() {
            let mut done = match (self.consumer.poll(POLL_TIMEOUT), alone) {
                (Some(Ok(message)), _) => {
                    let (topic, id, offset) =
                        (message.topic(), message.partition(), message.offset());
                    let index = unread.index_if_wanted(topic, id, offset);
                    let done = unread.advance(topic, id, offset + 1, index.is_some().into());
                    if index.is_none() && !unread.is_open(topic, id) {
                        self.stop_fetching(topic, id);
                    }
                    match index {
                        Some(index) if sink.record(index, message).is_break() => {
                            return Ok(Ending::Stopped);
                        }
                        _ => done,
                    }
                }
                // The last offsets may be markers of transactions, which are never delivered.
                (Some(Err(KafkaError::PartitionEOF(id))), Some(topic)) => {
                    unread.advance(topic, id, i64::MAX, 0)
                }
                (Some(Err(cause)), _) if skips_records(&cause) => return Err(cause),
                (Some(Err(cause)), Some(_)) if is_final(&cause) => return Err(cause),
                _ => 0,
            };
            // The consumer's position passes such markers too, and names the topic.
            if alone.is_none() && last_position.elapsed() > POLL_TIMEOUT {
                for ((topic, id), next) in offsets_in(&self.consumer.position()?) {
                    done += unread.advance(&topic, id, next, 0);
                }
                last_position = Instant::now();
            }
            if sink.progress(done).is_break() {
                return Ok(Ending::Stopped);
            }
            if done > 0 {
                last_advance = Instant::now();
            } else if last_advance.elapsed() > timeout {
                return Ok(Ending::Quiet);
            }
        }
        Ok(Ending::Finished)
    }

    /// Or the rest of its log would crowd out the partitions that are still wanted.
    fn stop_fetching(&self, topic: &str, partition: i32) {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        // A failure costs only time.
        let _ = self.consumer.incremental_unassign(&list);
    }
}

impl<'s> Unread<'s> {
    fn of(spreads: impl Iterator<Item = (usize, &'s mut Spread)>) -> Self {
        let topics = spreads.filter_map(|(index, Spread { topic, partitions })| {
            let stretches = partitions.iter_mut().map(|(&id, it)| (id, &mut it.left));
            let stretches: Stretches = stretches.filter(|(_, it)| it.size() > 0).collect();
            (!stretches.is_empty()).then_some((topic.as_str(), (index, stretches)))
        });
        Self(topics.collect())
    }

    fn is_open(&self, topic: &str, partition: i32) -> bool {
        (self.0.get(topic)).is_some_and(|(_, stretches)| stretches.contains_key(&partition))
    }

    fn index_if_wanted(&self, topic: &str, partition: i32, offset: i64) -> Option<usize> {
        let (index, stretches) = self.0.get(topic)?;
        let offsets = &stretches.get(&partition)?.offsets;
        offsets.contains(&offset).then_some(*index)
    }

    /// Notes that a partition is read up to `next`, which gave `records` more. Returns how much
    /// smaller that makes its stretch.
    fn advance(&mut self, topic: &str, partition: i32, next: i64, records: u64) -> u64 {
        let Some((_, stretches)) = self.0.get_mut(topic) else {
            return 0;
        };
        let Some(stretch) = stretches.get_mut(&partition) else {
            return 0;
        };
        let before = stretch.size();
        stretch.offsets.start = next.clamp(stretch.offsets.start, stretch.offsets.end);
        stretch.records -= records;
        let after = stretch.size();
        if after == 0 {
            stretches.remove(&partition);
        }
        if stretches.is_empty() {
            self.0.remove(topic);
        }
        before - after
    }
}

/// librdkafka goes on after a batch that it cannot decode.
fn skips_records(error: &KafkaError) -> bool {
    use RDKafkaErrorCode as Code;
    matches!(
        error.rdkafka_error_code(),
        Some(Code::BadCompression | Code::BadMessage | Code::NotImplemented)
    )
}

/// librdkafka retries everything else.
fn is_final(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || error.rdkafka_error_code() == Some(RDKafkaErrorCode::TopicAuthorizationFailed)
}
