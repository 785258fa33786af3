use std::collections::HashMap;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tokio::task::JoinHandle;

use crate::client::{Partition, REQUEST_TIMEOUT, list_of};
use crate::context::GroupConsumer;
use crate::metrics::METRICS;

/// Partitions that are paused at a record which cannot be dealt with yet. The others go on, and so
/// does polling, which keeps the monitor in its group however long an outage lasts.
#[derive(Default)]
pub(crate) struct Holds(HashMap<Partition, Hold>);

struct Hold {
    offset: i64,
    until: Until,
}

pub(crate) enum Until {
    /// A task that ends when what was missing has arrived, or the policy has changed.
    LookedUp(Task),
    /// Earlier events have been acknowledged.
    Published,
}

/// A task that ends with its owner.
pub(crate) struct Task(pub JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Holds {
    /// Pauses a partition so that the record at `offset` is the next to be read from it.
    pub fn hold(
        &mut self,
        consumer: &GroupConsumer,
        partition: Partition,
        offset: i64,
        until: Until,
    ) -> KafkaResult<()> {
        // Recorded first: even if the rest fails, nothing past `offset` may be committed.
        self.0.insert(partition.clone(), Hold { offset, until });
        METRICS.waiting_partitions.set(self.0.len() as i64);
        consumer.pause(&list_of([(&partition, Offset::Invalid)])?)?;
        consumer.seek(
            &partition.0,
            partition.1,
            Offset::Offset(offset),
            REQUEST_TIMEOUT,
        )
    }

    /// Resumes the partitions whose wait is over.
    pub fn release(&mut self, consumer: &GroupConsumer, is_published: bool) -> KafkaResult<()> {
        self.resume(consumer, |_, until| match until {
            Until::LookedUp(task) => task.0.is_finished(),
            Until::Published => is_published,
        })
    }

    /// librdkafka keeps a pause through a rebalance, so each must be undone before one.
    pub fn release_all(&mut self, consumer: &GroupConsumer) -> KafkaResult<()> {
        self.resume(consumer, |_, _| true)
    }

    pub fn release_partitions(
        &mut self,
        consumer: &GroupConsumer,
        which: impl Fn(&Partition) -> bool,
    ) -> KafkaResult<()> {
        self.resume(consumer, |partition, _| which(partition))
    }

    fn resume(
        &mut self,
        consumer: &GroupConsumer,
        is_over: impl Fn(&Partition, &Until) -> bool,
    ) -> KafkaResult<()> {
        let over: Vec<_> = self
            .0
            .extract_if(|at, hold| is_over(at, &hold.until))
            .collect();
        METRICS.waiting_partitions.set(self.0.len() as i64);
        if over.is_empty() {
            return Ok(());
        }
        consumer.resume(&list_of(
            over.iter()
                .map(|(partition, _)| (partition, Offset::Invalid)),
        )?)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first record of each held partition that has not been inspected.
    pub fn offsets(&self) -> impl Iterator<Item = (Partition, i64)> {
        self.0
            .iter()
            .map(|(partition, hold)| (partition.clone(), hold.offset))
    }
}
