//! Reading, appending to and cutting a partition's log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest,
};
use topicveil_sidecar::client::batches;

use super::{Client, TIMEOUT_MS, Topic, check, check_with, failure, only, text};
use crate::migrate::Result;

/// A larger batch still arrives.
const FETCH_SIZE: i32 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Start,
    /// Where the first open transaction begins, or else the end.
    Stable,
    End,
    /// The first record from this time on, in milliseconds.
    Time(i64),
}

#[derive(Default)]
pub struct Fetched {
    pub batches: Bytes,
    /// The first offset and the producer of each aborted transaction among them, last first.
    pub aborted: Vec<(i64, i64)>,
    /// Later than the offset asked for, if the log no longer begins that early.
    pub offset: i64,
}

impl Client {
    /// Of each partition.
    pub fn offsets(&self, topic: &Topic, edge: Edge) -> Result<Vec<i64>> {
        let partitions: Vec<_> = (0..topic.partitions.len() as i32).collect();
        self.retry(|| self.list_offsets(&topic.name, &partitions, edge))
    }

    pub fn offset(&self, topic: &str, partition: i32, edge: Edge) -> Result<i64> {
        self.retry(|| {
            only(
                self.list_offsets(topic, &[partition], edge)?,
                "list offsets",
            )
        })
    }

    fn list_offsets(&self, topic: &str, partitions: &[i32], edge: Edge) -> Result<Vec<i64>> {
        let doing = format!("list the offsets of {topic}");
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for &partition in partitions {
            let asked = ListOffsetsPartition::default()
                .with_partition_index(partition)
                .with_timestamp(match edge {
                    Edge::Start => -2,
                    Edge::Stable | Edge::End => -1,
                    Edge::Time(time) => time,
                });
            by_leader
                .entry(self.leader(topic, partition)?)
                .or_default()
                .push(asked);
        }
        let mut offsets = BTreeMap::new();
        for (leader, asked) in by_leader {
            let asked = ListOffsetsTopic::default()
                .with_name(text(topic))
                .with_partitions(asked);
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level((edge == Edge::Stable).into())
                .with_topics(vec![asked]);
            for listed in only(self.ask(leader, 7, &request)?.topics, &doing)?.partitions {
                check(listed.error_code, &doing)?;
                offsets.insert(listed.partition_index, listed.offset);
            }
        }
        partitions
            .iter()
            .map(|it| only(offsets.get(it).copied(), &doing))
            .collect()
    }

    /// At least one batch, unless the log now begins past these offsets. An empty answer is never taken
    /// for the end, as a broker also gives one when it throttles or waits for tiered storage.
    pub fn fetch(
        &self,
        topic: &str,
        partition: i32,
        offsets: Range<i64>,
        up_to: Edge,
    ) -> Result<Fetched> {
        let mut offset = offsets.start;
        self.retry(|| {
            while offset < offsets.end {
                match self.fetch_at(topic, partition, offset, up_to) {
                    Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                        match self.offset(topic, partition, Edge::Start)? {
                            start if start > offset => offset = start,
                            _ => return Err(error),
                        }
                    }
                    fetched => return fetched,
                }
            }
            Ok(Fetched {
                offset,
                ..Fetched::default()
            })
        })
    }

    fn fetch_at(&self, topic: &str, partition: i32, offset: i64, up_to: Edge) -> Result<Fetched> {
        let doing = format!("read {topic}, partition {partition}, at offset {offset}");
        let asked = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_SIZE);
        let asked = FetchTopic::default()
            .with_topic(text(topic))
            .with_partitions(vec![asked]);
        let request = FetchRequest::default()
            .with_max_wait_ms(5000)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_SIZE)
            .with_isolation_level((up_to == Edge::Stable).into())
            .with_topics(vec![asked]);
        let response = self.ask(self.leader(topic, partition)?, 12, &request)?;
        std::thread::sleep(Duration::from_millis(
            response.throttle_time_ms.clamp(0, TIMEOUT_MS) as u64,
        ));
        check(response.error_code, &doing)?;
        let data = only(only(response.responses, &doing)?.partitions, &doing)?;
        check(data.error_code, &doing)?;
        let fetched = data.records.unwrap_or_default();
        let is_new = batches(&fetched).any(|it| it.map_or(true, |it| it.offsets().end > offset));
        if !is_new {
            return Err(failure(doing, ResponseError::RequestTimedOut));
        }
        let aborted = data.aborted_transactions.iter().flatten();
        let mut aborted: Vec<_> = aborted
            .map(|it| (it.first_offset, it.producer_id.0))
            .collect();
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Fetched {
            batches: fetched,
            aborted,
            offset,
        })
    }

    pub fn new_producer(&self) -> Result<i64> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.retry(|| {
            let response = self.ask_any(4, &request)?;
            check(response.error_code, "get a producer's ID")?;
            Ok(response.producer_id.0)
        })
    }

    /// Returns the batch's offset once all replicas in sync have it. After an error that leaves this in
    /// doubt, the batch is sent again unless `find` knows where it is.
    pub fn append(
        &self,
        topic: &str,
        partition: i32,
        batch: Vec<u8>,
        find: impl Fn() -> Result<Option<i64>>,
    ) -> Result<i64> {
        let doing = format!("write to {topic}, partition {partition}");
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch.into()));
        let data = TopicProduceData::default()
            .with_name(text(topic))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![data]);
        let mut was_sent = false;
        self.retry(|| {
            if std::mem::replace(&mut was_sent, true)
                && let Some(offset) = find()?
            {
                return Ok(offset);
            }
            let response = self.ask(self.leader(topic, partition)?, 9, &request)?;
            let result = only(
                only(response.responses, &doing)?.partition_responses,
                &doing,
            )?;
            check_with(result.error_code, &result.error_message, &doing)?;
            Ok(result.base_offset)
        })
    }

    /// Returns once every live replica's log begins there.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let doing = format!("delete records of {topic}, partition {partition}");
        let asked = DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(offset);
        let asked = DeleteRecordsTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![asked]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![asked])
            .with_timeout_ms(TIMEOUT_MS);
        self.retry(|| {
            let response = self.ask(self.leader(topic, partition)?, 2, &request)?;
            check(
                only(only(response.topics, &doing)?.partitions, &doing)?.error_code,
                &doing,
            )
        })
    }
}
