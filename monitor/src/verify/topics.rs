//! Reads topics from their first offset to the one that was last at the start. One thread fetches,
//! and others judge runs of one partition's records.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tokio::runtime::Handle;
use topicveil_api::{Connection, Credentials};
use topicveil_rules::Detector;
use topicveil_runtime::{BatchOptions, Inspector, PlaintextCounts, PlaintextFinder, TopicPolicy};

use super::retention::Retention;
use super::{Partition, Removal, Source};
use crate::client::{Fetched, with_record_and_gaps};
use crate::discovery::{Sample, SampleError, Sampler};
use crate::migrate::Client;

const MAX_WORKERS: usize = 4;
const RUN_RECORDS: usize = 1024;
const RUN_BYTES: usize = 1 << 20;

pub struct TopicVerifier<'a> {
    pub inspector: &'a Arc<Inspector>,
    pub connection: &'a Connection,
    pub credentials: &'a Credentials,
    /// Where those were read.
    pub credentials_folder: Option<&'a Path>,
    pub detectors: &'a [Detector],
}

/// Consecutive records of one partition, each with the latest time of any record up to it.
#[derive(Default)]
struct Run<'a> {
    /// The sample's position, and the partition.
    place: (usize, i32),
    messages: Vec<(BorrowedMessage<'a>, Option<i64>)>,
    bytes: usize,
}

#[derive(Default)]
struct TopicTally {
    partitions: Mutex<BTreeMap<i32, PartitionTally>>,
    error: OnceLock<SampleError>,
}

#[derive(Default)]
struct PartitionTally {
    counts: PlaintextCounts,
    /// The latest time of any record up to the last in clear.
    newest: Option<i64>,
}

impl TopicVerifier<'_> {
    /// Blocks. `progress` is told how many offsets are done, and of how many. A topic that cannot be
    /// read is among the results, with its error.
    pub fn verify(
        &self,
        globs: &[String],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Source>, SampleError> {
        let sampler = Sampler::connect(self.connection, self.credentials, Handle::current())?;
        let topics = sampler.topics_named(globs)?;
        let (mut samples, mut sources) = (Vec::new(), Vec::new());
        for (topic, chosen) in topics.keys().zip(sampler.choose_all(&topics, u64::MAX)) {
            match chosen {
                Ok(sample) if sample.ranges.len() == topics[topic].len().max(1) => {
                    samples.push(sample)
                }
                Ok(_) => sources.push(Source::failed(
                    topic,
                    "some partition gave no offsets: check that it has a leader",
                )),
                Err(error) => sources.push(Source::failed(topic, error)),
            }
        }
        let tallies = self.read(&sampler, &samples, progress);
        let read = samples.iter().zip(tallies).collect::<Vec<_>>();
        let in_clear = read.iter().filter(|(_, tally)| tally.has_plaintext());
        let in_clear: Vec<_> = in_clear.map(|(sample, _)| sample.topic.as_str()).collect();
        // librdkafka's admin client renews no OAuth token.
        let folder = self.credentials_folder.map(Into::into);
        let client = (!in_clear.is_empty())
            .then(|| Client::connect(self.connection, folder, Handle::current()).ok());
        let retentions = client
            .flatten()
            .map(|it| Retention::of_topics(&it, &in_clear));
        let retentions = retentions.unwrap_or_default();
        sources.extend(
            (read.into_iter()).map(|(sample, it)| it.source(sample, retentions.get(&sample.topic))),
        );
        sources.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(sources)
    }

    fn read(
        &self,
        sampler: &Sampler,
        samples: &[Sample],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Vec<TopicTally> {
        let tallies: Vec<_> = samples.iter().map(|_| TopicTally::default()).collect();
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let workers = (cores - 1).clamp(1, MAX_WORKERS);
        let (sender, runs) = sync_channel(2 * workers);
        // The last worker to end drops it, so one that panics cannot leave the reader waiting.
        let runs = Arc::new(Mutex::new(runs));
        std::thread::scope(|scope| {
            for runs in vec![runs; workers] {
                let (tallies, runtime) = (&tallies, &sampler.runtime);
                scope.spawn(move || self.judge(&runs, samples, tallies, runtime));
            }
            let total = samples.iter().map(Sample::offsets).sum();
            let (mut run, mut done) = (Run::default(), 0);
            let (mut newest, mut newest_elsewhere) = (None, HashMap::new());
            progress(done, total);
            sampler.each_record(samples, |fetched| match fetched {
                Fetched::Record(index, message) => {
                    let place = (index, message.partition());
                    if place != run.place || run.is_full() {
                        newest_elsewhere.insert(run.place, newest);
                        newest = newest_elsewhere.remove(&place).flatten();
                        let next = Run {
                            place,
                            ..Run::default()
                        };
                        let _ = sender.send(std::mem::replace(&mut run, next));
                        progress(done, total);
                    }
                    newest = newest.max(message.timestamp().to_millis());
                    run.bytes += message.key_len() + message.payload_len();
                    run.messages.push((message, newest));
                }
                Fetched::Offsets(offsets) => done += offsets,
                Fetched::Failure(index, error) => drop(tallies[index].error.set(error)),
            });
            let _ = sender.send(run);
            drop(sender);
        });
        tallies
    }

    fn judge(
        &self,
        runs: &Mutex<Receiver<Run>>,
        samples: &[Sample],
        tallies: &[TopicTally],
        runtime: &Handle,
    ) {
        let mut finder = PlaintextFinder::new(self.detectors);
        // The offsets were chosen before now, so what the registry does not know holds for all.
        let options = BatchOptions::without_deadline();
        let mut latest: Option<(usize, TopicPolicy)> = None;
        let next = || runs.lock().ok()?.recv().ok();
        for mut run in std::iter::from_fn(next).filter(|it| !it.messages.is_empty()) {
            let (index, partition) = run.place;
            let (topic, tally) = (&samples[index].topic, &tallies[index]);
            if matches!(tally.error.get(), Some(SampleError::Schema { .. })) {
                continue;
            }
            latest.take_if(|(earlier, _)| *earlier != index);
            let (_, rules) = latest
                .get_or_insert_with(|| (index, self.inspector.topic(&self.connection.name, topic)));
            let mut found = PartitionTally::default();
            let driven = rules.drive_blocking(runtime, options, |rules, needs| {
                run.messages.retain(|(message, newest)| {
                    let (offset, before) =
                        (message.offset().unsigned_abs(), found.counts.plaintext);
                    let counted = with_record_and_gaps(message, |record, lacks_a_header| {
                        finder.count(rules, (offset, record, !lacks_a_header), &mut found.counts)
                    });
                    if found.counts.plaintext > before {
                        found.newest = found.newest.max(*newest);
                    }
                    needs.check(counted).is_none()
                });
            });
            tally.add(partition, &found);
            if let Err(lack) = driven {
                let (topic, cause) = (topic.clone(), lack.cause);
                let _ = tally.error.set(SampleError::Schema { topic, cause });
            }
        }
    }
}

impl Run<'_> {
    fn is_full(&self) -> bool {
        self.messages.len() >= RUN_RECORDS || self.bytes >= RUN_BYTES
    }
}

impl TopicTally {
    fn partitions(&self) -> std::sync::MutexGuard<'_, BTreeMap<i32, PartitionTally>> {
        self.partitions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, partition: i32, found: &PartitionTally) {
        let mut partitions = self.partitions();
        let tally = partitions.entry(partition).or_default();
        tally.counts += &found.counts;
        tally.newest = tally.newest.max(found.newest);
    }

    fn has_plaintext(&self) -> bool {
        self.partitions().values().any(|it| it.counts.plaintext > 0)
    }

    fn source(self, sample: &Sample, retention: Option<&Retention>) -> Source {
        let mut total = PlaintextCounts::default();
        let partitions = sample.ranges.iter().map(|(&partition, range)| {
            let PartitionTally { counts, newest } =
                self.partitions().remove(&partition).unwrap_or_default();
            total += &counts;
            let removal = retention.map_or(Removal::Unknown, |it| it.removal(newest));
            Partition {
                partition,
                start_offset: range.start,
                end_offset: range.end,
                counts: (&counts).into(),
                last_plaintext_offset: counts.last_plaintext,
                removal: counts.last_plaintext.map(|_| removal),
            }
        });
        Source {
            partitions: partitions.collect(),
            error: self.error.get().map(ToString::to_string),
            ..Source::new(&sample.topic, &total)
        }
    }
}
