use std::collections::HashMap;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;

use crate::client::{Offsets, Partition, REQUEST_TIMEOUT, list_of, offsets_in, partitions_in};
use crate::context::GroupConsumer;
use crate::metrics::{METRICS, TopicLabel};

/// Where each partition begins or ends.
pub(crate) fn boundary(
    consumer: &GroupConsumer,
    partitions: &[Partition],
    which: Offset,
) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let question = list_of(partitions.iter().map(|partition| (partition, which)))?;
    Ok(offsets_in(
        &consumer.offsets_for_times(question, REQUEST_TIMEOUT)?,
    ))
}

/// Asks the brokers, because the client's own figures stand still while a partition is paused.
pub(crate) fn measure(consumer: &GroupConsumer) -> KafkaResult<()> {
    let assigned = consumer.assignment()?;
    let partitions = partitions_in(&assigned);
    let mut lags: HashMap<TopicLabel, i64> = HashMap::new();
    if !partitions.is_empty() {
        let committed = offsets_in(&consumer.committed_offsets(assigned, REQUEST_TIMEOUT)?);
        let beginnings = boundary(consumer, &partitions, Offset::Beginning)?;
        for (partition, end) in boundary(consumer, &partitions, Offset::End)? {
            let done = committed
                .get(&partition)
                .max(beginnings.get(&partition))
                .unwrap_or(&0);
            *lags.entry(TopicLabel::new(&partition.0)).or_default() += (end - done).max(0);
        }
    }
    METRICS.assigned_partitions.set(partitions.len() as i64);
    METRICS.lag.clear();
    for (topic, lag) in lags {
        METRICS.lag.get_or_create(&topic).set(lag);
    }
    Ok(())
}
