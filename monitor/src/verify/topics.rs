//! Reads topics from their first offset to the one that was last at the start. Each of a few threads
//! fetches and judges slices of partitions, with `migrate`'s client: librdkafka takes as long to hand
//! over a record as the rules take to judge it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;
use topicveil_api::{Connection, Credentials};
use topicveil_engine::STACK_SIZE;
use topicveil_rules::Detector;
use topicveil_runtime::{BatchOptions, Inspector, PlaintextCounts, PlaintextFinder, TopicPolicy};
use topicveil_sidecar::client::StoredRecord;

use super::retention::Retention;
use super::{Partition, Removal, Source};
use crate::discovery::{Sample, SampleError, Sampler};
use crate::migrate::{Client, MigrateError, each_batch, unreadable, with_record};

const MAX_WORKERS: usize = 4;
/// A fetch runs past the end of its slice, so slices are few and long.
const MAX_SLICES: i64 = 16;
const MIN_SLICE_OFFSETS: i64 = 20_000;
const RUN_BYTES: usize = 128 << 10;
const RETRY_PERIOD: Duration = Duration::from_secs(30);

pub struct TopicVerifier<'a> {
    pub inspector: &'a Arc<Inspector>,
    pub connection: &'a Connection,
    pub credentials: &'a Credentials,
    /// Where those were read.
    pub credentials_folder: Option<&'a Path>,
    pub detectors: &'a [Detector],
}

struct Slice {
    /// The sample's position.
    index: usize,
    partition: i32,
    offsets: Range<i64>,
    tally: OnceLock<Tally>,
}

#[derive(Default)]
struct Tally {
    counts: PlaintextCounts,
    /// The latest time of any record, and of any up to the last in clear.
    newest: Option<i64>,
    newest_by_plaintext: Option<i64>,
}

/// What one thread keeps from slice to slice.
struct Worker {
    client: Result<Client, MigrateError>,
    finder: PlaintextFinder,
    runtime: Handle,
    /// Takes how many more offsets are done.
    progress: Sender<u64>,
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
        let slices = slices_of(&samples);
        let mut errors = thread::scope(|scope| {
            // librdkafka takes a while to close.
            scope.spawn(|| drop(sampler));
            self.read(&samples, &slices, progress)
        });
        let mut tallies: Vec<_> = samples.iter().map(|_| BTreeMap::new()).collect();
        for slice in slices {
            let sum: &mut Tally = tallies[slice.index].entry(slice.partition).or_default();
            match slice.tally.into_inner() {
                Some(tally) => sum.add_later(&tally),
                None => drop(errors[slice.index].set("a part of it was not read".into())),
            }
        }
        let client = OnceCell::new();
        for ((sample, tallies), error) in samples.iter().zip(tallies).zip(&mut errors) {
            let has_plaintext = tallies.values().any(|it| it.counts.plaintext > 0);
            let client =
                has_plaintext.then(|| client.get_or_init(|| self.connect(Handle::current())));
            let retention = client.and_then(|it| Retention::of(it.as_ref().ok()?, &sample.topic));
            sources.push(source(sample, tallies, retention, error.take()));
        }
        sources.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(sources)
    }

    fn connect(&self, runtime: Handle) -> Result<Client, MigrateError> {
        let folder = self.credentials_folder.map(Into::into);
        Client::connect(self.connection, folder, runtime).map(|it| it.retrying_for(RETRY_PERIOD))
    }

    /// Fills in the slices' tallies, and returns each sample's error.
    fn read(
        &self,
        samples: &[Sample],
        slices: &[Slice],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Vec<OnceLock<String>> {
        let errors: Vec<_> = samples.iter().map(|_| OnceLock::new()).collect();
        let (runtime, taken) = (Handle::current(), AtomicUsize::new(0));
        let work = |progress| {
            let mut worker = Worker {
                client: self.connect(runtime.clone()),
                finder: PlaintextFinder::new(self.detectors),
                runtime: runtime.clone(),
                progress,
            };
            while let Some(slice) = slices.get(taken.fetch_add(1, Ordering::Relaxed)) {
                let (topic, error) = (&samples[slice.index].topic, &errors[slice.index]);
                let mut tally = Tally::default();
                if error.get().is_none() {
                    let rules = self.inspector.topic(&self.connection.name, topic);
                    if let Err(cause) = worker.read(topic, slice, rules, &mut tally) {
                        let _ = error.set(cause);
                    }
                }
                let _ = slice.tally.set(tally);
            }
        };
        // One more than the cores, as each also waits for the brokers.
        let workers = thread::available_parallelism().map_or(1, NonZero::get) + 1;
        let (sender, advances) = channel();
        thread::scope(|scope| {
            for sender in vec![sender; workers.min(MAX_WORKERS).min(slices.len())] {
                // If none starts, the slices are left with no tally, which is reported.
                let builder = thread::Builder::new().stack_size(STACK_SIZE);
                let _ = builder.spawn_scoped(scope, || work(sender));
            }
            let (mut done, total) = (0, samples.iter().map(Sample::offsets).sum());
            progress(done, total);
            for offsets in advances {
                done += offsets;
                progress(done, total);
            }
        });
        errors
    }
}

fn slices_of(samples: &[Sample]) -> Vec<Slice> {
    let mut slices = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        for (&partition, range) in &sample.ranges {
            let length = ((range.end - range.start) / MAX_SLICES + 1).max(MIN_SLICE_OFFSETS);
            slices.extend(range.clone().step_by(length as usize).map(|start| Slice {
                index,
                partition,
                offsets: start..start.saturating_add(length).min(range.end),
                tally: OnceLock::new(),
            }));
        }
    }
    slices
}

impl Worker {
    /// What it has counted stays in `tally` if it fails.
    fn read(
        &mut self,
        topic: &str,
        slice: &Slice,
        mut rules: TopicPolicy,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let client = self.client.as_ref();
        let client = client.map_err(|error| format!("cannot read {topic}: {error}"))?;
        let (partition, offsets) = (slice.partition, &slice.offsets);
        let (mut run, mut bytes, mut judged_to) = (Vec::new(), 0, offsets.start);
        let mut judge = |run: &mut Vec<_>, end: i64| {
            // The offsets were chosen before now, so what the registry does not know holds for all.
            let options = BatchOptions::without_deadline();
            let mut waiting = tally.with_times(run);
            let driven = rules.drive_blocking(&self.runtime, options, |rules, needs| {
                waiting.retain(|(record, newest): &(StoredRecord, _)| {
                    let (offset, before) = (record.offset.unsigned_abs(), tally.counts.plaintext);
                    let counted = with_record(record, |record| {
                        self.finder
                            .count(rules, (offset, record), &mut tally.counts)
                    });
                    if tally.counts.plaintext > before {
                        tally.newest_by_plaintext = tally.newest_by_plaintext.max(*newest);
                    }
                    needs.check(counted).is_none()
                });
            });
            let end = end.min(offsets.end);
            let _ = self
                .progress
                .send(std::mem::replace(&mut judged_to, end).abs_diff(end));
            driven.map_err(|lack| format!("cannot inspect {topic}: {}", lack.cause))
        };
        let mut outcome = Ok(());
        let fetched = each_batch(client, topic, partition, offsets.clone(), |batch| {
            outcome = match batch.records() {
                Ok(_) if batch.is_control() => Ok(()),
                Ok(records) => {
                    bytes += records.iter().map(StoredRecord::size).sum::<usize>();
                    run.extend(
                        records
                            .into_iter()
                            .filter(|it| offsets.contains(&it.offset)),
                    );
                    match bytes >= RUN_BYTES {
                        true => {
                            bytes = 0;
                            judge(&mut run, batch.offsets().end)
                        }
                        false => Ok(()),
                    }
                }
                Err(cause) => {
                    Err(unreadable(topic, partition, batch.offsets().start, cause).to_string())
                }
            };
            match outcome {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        let rest = judge(&mut run, offsets.end);
        outcome.and(fetched.map_err(|it| it.to_string())).and(rest)
    }
}

impl Tally {
    /// Takes the records, each with the latest time of any up to it.
    fn with_times(&mut self, records: &mut Vec<StoredRecord>) -> Vec<(StoredRecord, Option<i64>)> {
        let timed = records.drain(..).map(|record| {
            self.newest = self
                .newest
                .max(Some(record.timestamp).filter(|it| *it >= 0));
            (record, self.newest)
        });
        timed.collect()
    }

    fn add_later(&mut self, later: &Self) {
        self.counts += &later.counts;
        if later.counts.plaintext > 0 {
            self.newest_by_plaintext = self.newest.max(later.newest_by_plaintext);
        }
        self.newest = self.newest.max(later.newest);
    }
}

fn source(
    sample: &Sample,
    mut tallies: BTreeMap<i32, Tally>,
    retention: Option<Retention>,
    error: Option<String>,
) -> Source {
    let mut total = PlaintextCounts::default();
    let partitions = sample.ranges.iter().map(|(&partition, range)| {
        let Tally {
            counts,
            newest_by_plaintext,
            ..
        } = tallies.remove(&partition).unwrap_or_default();
        total += &counts;
        let removal = retention.as_ref().map(|it| it.removal(newest_by_plaintext));
        Partition {
            partition,
            start_offset: range.start,
            end_offset: range.end,
            counts: (&counts).into(),
            last_plaintext_offset: counts.last_plaintext,
            removal: counts
                .last_plaintext
                .map(|_| removal.unwrap_or(Removal::Unknown)),
        }
    });
    Source {
        partitions: partitions.collect(),
        error,
        ..Source::new(&sample.topic, &total)
    }
}
