//! Fetches the records of many samples at once.
//!
//! rdkafka does not say which topic an error or the end of a partition is about. So those are
//! ignored while topics are fetched together, and a topic left unfinished is then fetched alone.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;

use super::sample::{POLL_TIMEOUT, STALL_TIMEOUT};
use super::{Sample, SampleError, Sampler};
use crate::client::{list_of_offsets, offsets_in};

/// After this long with no record, the topics that are left are fetched one by one.
const QUIET_TIMEOUT: Duration = Duration::from_secs(2);

/// What becomes of the records. `index` is a sample's position, and a `Break` ends all fetching.
pub(super) trait Sink<'a> {
    fn record(&mut self, index: usize, message: BorrowedMessage<'a>) -> ControlFlow<()>;
    fn progress(&mut self, offsets: u64) -> ControlFlow<()>;
    fn failure(&mut self, index: usize, error: SampleError) -> ControlFlow<()>;
}

/// What is left of each topic: its sample's position, and the offsets in each partition.
struct Unread<'s>(BTreeMap<&'s str, (usize, BTreeMap<i32, Range<i64>>)>);

enum Ending {
    Finished,
    Quiet,
    Stopped,
}

impl Sampler {
    /// The samples are of different topics.
    pub(super) fn fetch<'a>(
        &'a self,
        samples: &[&Sample],
        sink: &mut dyn Sink<'a>,
    ) -> ControlFlow<()> {
        let mut unread = Unread::of(samples);
        if unread.0.len() > 1
            && let Ok(Ending::Stopped) = self.fetch_assigned(&mut unread, sink)
        {
            return ControlFlow::Break(());
        }
        for (topic, (index, ranges)) in unread.0 {
            let mut alone = Unread([(topic, (index, ranges))].into());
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
        let starts = unread.0.iter().flat_map(|(&topic, (_, ranges))| {
            (ranges.iter()).map(move |(&id, range)| ((topic.into(), id), range.start))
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
                    let done = unread.advance(topic, id, offset + 1);
                    match index {
                        Some(index) if sink.record(index, message).is_break() => {
                            return Ok(Ending::Stopped);
                        }
                        _ => done,
                    }
                }
                // The last offsets may be markers of transactions, which are never delivered.
                (Some(Err(KafkaError::PartitionEOF(id))), Some(topic)) => {
                    unread.advance(topic, id, i64::MAX)
                }
                (Some(Err(cause)), _) if skips_records(&cause) => return Err(cause),
                (Some(Err(cause)), Some(_)) if is_final(&cause) => return Err(cause),
                _ => 0,
            };
            // The consumer's position passes such markers too, and names the topic.
            if alone.is_none() && last_position.elapsed() > POLL_TIMEOUT {
                for ((topic, id), next) in offsets_in(&self.consumer.position()?) {
                    done += unread.advance(&topic, id, next);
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
}

impl<'s> Unread<'s> {
    fn of(samples: &[&'s Sample]) -> Self {
        let topics = samples.iter().enumerate().filter_map(|(index, sample)| {
            let mut ranges = sample.ranges.clone();
            ranges.retain(|_, range| !range.is_empty());
            (!ranges.is_empty()).then_some((sample.topic.as_str(), (index, ranges)))
        });
        Self(topics.collect())
    }

    fn index_if_wanted(&self, topic: &str, partition: i32, offset: i64) -> Option<usize> {
        let (index, ranges) = self.0.get(topic)?;
        ranges.get(&partition)?.contains(&offset).then_some(*index)
    }

    /// Notes that a partition is read up to `next`, and returns how many more offsets that is.
    fn advance(&mut self, topic: &str, partition: i32, next: i64) -> u64 {
        let Some((_, ranges)) = self.0.get_mut(topic) else {
            return 0;
        };
        let Some(range) = ranges.get_mut(&partition) else {
            return 0;
        };
        let next = next.clamp(range.start, range.end);
        let done = std::mem::replace(&mut range.start, next).abs_diff(next);
        if range.is_empty() {
            ranges.remove(&partition);
        }
        if ranges.is_empty() {
            self.0.remove(topic);
        }
        done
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
