//! Takes the records of samples into inventories.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use futures::future::join_all;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use tokio::runtime::Handle;
use topicveil_engine::Need;
use topicveil_runtime::{Batch, BatchOptions, Needs, TopicPolicy};

use super::fetch::Sink;
use super::sample::groups;
use super::{Inventory, Sample, SampleError, Sampler, Spread};
use crate::client::{Backlog, with_record};

type Progress<'a> = &'a mut dyn FnMut(u64) -> ControlFlow<()>;
type Failed<'a> = &'a mut dyn FnMut(&str, SampleError) -> ControlFlow<()>;

impl Sampler {
    /// Adds the sample's records to `inventory`. `progress` is told often how many more offsets are
    /// done, and may end the reading early.
    pub fn read(
        &self,
        sample: &Sample,
        rules: &mut TopicPolicy,
        inventory: &mut Inventory,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        let mut outcome = Ok(());
        let topics = vec![Topic::new(&sample.topic, rules, inventory)];
        let whole = &mut sample.spread(u64::MAX);
        let _ = self.read_group(&mut [whole], topics, progress, &mut |_, error| {
            outcome = Err(error);
            ControlFlow::Break(())
        });
        outcome
    }

    /// [`Self::read`] for many topics together, each with one sample. `rules` gives a topic's
    /// rules. `failed` is told of each topic that cannot be read, and may end the reading too.
    pub fn read_all<'a>(
        &self,
        samples: impl IntoIterator<Item = (&'a Sample, &'a mut Inventory)>,
        rules: &dyn Fn(&str) -> TopicPolicy,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
        failed: &mut dyn FnMut(&str, SampleError) -> ControlFlow<()>,
    ) {
        let whole = |(sample, inventory): (&Sample, _)| (sample.spread(u64::MAX), inventory);
        let mut spreads: Vec<_> = samples.into_iter().map(whole).collect();
        let spreads = spreads.iter_mut().map(|it| (&mut it.0, &mut *it.1));
        self.read_spreads(spreads, rules, progress, failed);
    }

    /// [`Self::read_all`] for samples in stretches. `progress` counts as [`Spread::records`] does.
    pub fn read_spreads<'a>(
        &self,
        spreads: impl IntoIterator<Item = (&'a mut Spread, &'a mut Inventory)>,
        rules: &dyn Fn(&str) -> TopicPolicy,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
        failed: &mut dyn FnMut(&str, SampleError) -> ControlFlow<()>,
    ) {
        let _ = groups(spreads, |(spread, _)| spread.partitions.len()).try_for_each(|group| {
            let (mut spreads, inventories): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let mut policies: Vec<_> = spreads.iter().map(|it| rules(&it.topic)).collect();
            let topics = (spreads.iter().zip(&mut policies).zip(inventories))
                .map(|((spread, rules), inventory)| Topic::new(&spread.topic, rules, inventory))
                .collect();
            self.read_group(&mut spreads, topics, progress, failed)
        });
    }

    fn read_group(
        &self,
        spreads: &mut [&mut Spread],
        topics: Vec<Topic>,
        progress: Progress,
        failed: Failed,
    ) -> ControlFlow<()> {
        let mut survey = Survey {
            runtime: &self.runtime,
            // The samples were chosen before now, so what the registry does not know holds for all.
            options: BatchOptions::without_deadline(),
            topics,
            backlog: Backlog::default(),
            backlog_topics: Vec::new(),
            has_given_up: false,
            progress,
            failed,
        };
        let fetched = self.fetch(spreads, &mut survey);
        if !survey.has_given_up {
            survey.clear_backlog()?;
        }
        fetched
    }

    /// Shows `take` the value of each record.
    pub fn values(
        &self,
        sample: &Sample,
        take: &mut dyn FnMut(&[u8]),
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), SampleError> {
        let mut values = Values {
            take,
            progress,
            outcome: Ok(()),
        };
        let _ = self.fetch(&mut [&mut sample.spread(u64::MAX)], &mut values);
        values.outcome
    }
}

struct Values<'a> {
    take: &'a mut dyn FnMut(&[u8]),
    progress: Progress<'a>,
    outcome: Result<(), SampleError>,
}

impl Sink<'_> for Values<'_> {
    fn record(&mut self, _: usize, message: BorrowedMessage) -> ControlFlow<()> {
        (self.take)(message.payload().unwrap_or_default());
        ControlFlow::Continue(())
    }

    fn progress(&mut self, offsets: u64) -> ControlFlow<()> {
        (self.progress)(offsets)
    }

    fn failure(&mut self, _: usize, error: SampleError) -> ControlFlow<()> {
        self.outcome = Err(error);
        ControlFlow::Break(())
    }

    fn has_failed(&self, _: usize) -> bool {
        self.outcome.is_err()
    }
}

struct Topic<'a> {
    name: String,
    rules: &'a mut TopicPolicy,
    inventory: &'a mut Inventory,
    has_failed: bool,
}

impl<'a> Topic<'a> {
    fn new(name: &str, rules: &'a mut TopicPolicy, inventory: &'a mut Inventory) -> Self {
        Self {
            name: name.into(),
            rules,
            inventory,
            has_failed: false,
        }
    }
}

struct Survey<'a, 't> {
    runtime: &'a Handle,
    options: BatchOptions,
    topics: Vec<Topic<'t>>,
    /// One for all topics, so that its limits hold however many there are.
    backlog: Backlog<'a>,
    /// The index of each of its messages' topic.
    backlog_topics: Vec<usize>,
    has_given_up: bool,
    progress: Progress<'a>,
    failed: Failed<'a>,
}

impl<'a> Sink<'a> for Survey<'a, '_> {
    fn record(&mut self, index: usize, message: BorrowedMessage<'a>) -> ControlFlow<()> {
        let topic = &mut self.topics[index];
        if !topic.has_failed
            && let Err(need) = survey(&message, topic.rules, topic.inventory)
        {
            self.backlog.push(message, Some(need));
            self.backlog_topics.push(index);
            if self.backlog.is_full() {
                self.clear_backlog()?;
            }
        }
        ControlFlow::Continue(())
    }

    fn progress(&mut self, offsets: u64) -> ControlFlow<()> {
        (self.progress)(offsets)
    }

    fn failure(&mut self, index: usize, error: SampleError) -> ControlFlow<()> {
        let topic = &mut self.topics[index];
        if std::mem::replace(&mut topic.has_failed, true) {
            return ControlFlow::Continue(());
        }
        let flow = (self.failed)(&topic.name, error);
        self.has_given_up = flow.is_break();
        flow
    }

    fn has_failed(&self, index: usize) -> bool {
        self.topics[index].has_failed
    }
}

impl Survey<'_, '_> {
    /// Looks up what the waiting records lack, and surveys them.
    fn clear_backlog(&mut self) -> ControlFlow<()> {
        let mut by_topic = BTreeMap::<usize, Vec<_>>::new();
        let messages = std::mem::take(&mut self.backlog).messages;
        for (index, message) in self.backlog_topics.drain(..).zip(messages) {
            by_topic.entry(index).or_default().push(message);
        }
        // Each topic has lookups of its own, and one may take a second.
        let options = self.options;
        let driving = (self.topics.iter_mut().enumerate()).filter_map(|(index, topic)| {
            let messages = by_topic.remove(&index)?;
            Some(async move {
                let inventory = &mut *topic.inventory;
                let waiting = &mut Waiting {
                    messages,
                    inventory,
                };
                let lack = topic.rules.drive(waiting, options).await.err()?;
                let (topic, cause) = (topic.name.clone(), lack.cause);
                Some((index, SampleError::Schema { topic, cause }))
            })
        });
        let failures = self.runtime.block_on(join_all(driving));
        (failures.into_iter().flatten()).try_for_each(|(index, error)| self.failure(index, error))
    }
}

/// The records of one topic that lacked something. Each leaves once it is surveyed.
struct Waiting<'a> {
    messages: Vec<BorrowedMessage<'a>>,
    inventory: &'a mut Inventory,
}

impl Batch for Waiting<'_> {
    type Output = ();

    fn run(&mut self, rules: &TopicPolicy, needs: &mut Needs) -> impl Future<Output = ()> + Send {
        (self.messages).retain(|it| needs.check(survey(it, rules, self.inventory)).is_none());
        std::future::ready(())
    }
}

/// Adds nothing to `inventory` if the record lacks something.
fn survey(
    message: &BorrowedMessage,
    rules: &TopicPolicy,
    inventory: &mut Inventory,
) -> Result<(), Need> {
    inventory.records += 1;
    inventory.position = Some((message.partition(), message.offset()));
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
