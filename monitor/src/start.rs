use std::sync::OnceLock;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use topicveil_rules::StartFrom;

use crate::client::{
    Offsets, Partition, REQUEST_TIMEOUT, list_of_offsets, offsets_in, partitions_in,
};
use crate::context::GroupConsumer;
use crate::lag::boundary;

/// Where to begin in a partition that has no committed offset.
///
/// Kafka's own `latest` means "whenever the partition is next assigned", which would miss the first
/// records of a new topic, and all that reach an idle partition during a rebalance or a restart.
/// So `latest` here is the end as it was when the process started, committed at the first chance.
pub(crate) struct Start {
    from: StartFrom,
    ends: OnceLock<Offsets>,
}

impl Start {
    pub fn new(from: StartFrom) -> Self {
        Self {
            from,
            ends: OnceLock::new(),
        }
    }

    /// Notes the ends of the partitions that exist, the first time that it is called.
    pub fn note_ends(&self, consumer: &GroupConsumer, existing: &[Partition]) -> KafkaResult<()> {
        if self.from == StartFrom::Latest && self.ends.get().is_none() {
            let _ = self.ends.set(boundary(consumer, existing, Offset::End)?);
        }
        Ok(())
    }

    /// Commits a starting point for each partition about to be assigned that has none.
    pub fn pin(&self, consumer: &GroupConsumer, assigned: &TopicPartitionList) {
        let Some(ends) = self.ends.get().filter(|_| assigned.count() > 0) else {
            return;
        };
        if let Err(error) = pin_at(consumer, assigned, ends) {
            tracing::warn!(%error, "cannot start from the latest records; starting from the earliest");
        }
    }
}

fn pin_at(
    consumer: &GroupConsumer,
    assigned: &TopicPartitionList,
    ends: &Offsets,
) -> KafkaResult<()> {
    let committed = consumer.committed_offsets(assigned.clone(), REQUEST_TIMEOUT)?;
    // A partition whose offset could not be read must not be taken for one that has none.
    committed
        .elements()
        .iter()
        .try_for_each(|entry| entry.error())?;
    let committed = offsets_in(&committed);
    let mut starts = Offsets::new();
    for partition in partitions_in(assigned) {
        if !committed.contains_key(&partition) {
            let start = ends.get(&partition).copied().unwrap_or(0);
            starts.insert(partition, start);
        }
    }
    if starts.is_empty() {
        return Ok(());
    }
    consumer.commit(&list_of_offsets(&starts)?, CommitMode::Sync)
}
