//! Topics as a source. A split is a range of one partition's offsets.

use std::io::Write;
use std::ops::Range;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use serde::{Deserialize, Serialize};
use topicveil_engine::Filter;
use topicveil_files::{Converter, SchemaSampler};
use topicveil_monitor::topic_rows::{COLUMNS, TopicRows};
use topicveil_runtime::TopicPolicy;

use crate::access::Access;
use crate::folder::spread;
use crate::reads::{MAX_SPLITS, Plan, Split};
use crate::service::Service;
use crate::{Code, Failure, ReadRequest, Summary};

const SAMPLED_PARTITIONS: usize = 16;
/// At each end of a partition, since schemas evolve.
const SAMPLED_OFFSETS: i64 = 500;

pub struct Topics {
    /// None for the policy's first.
    pub connection: Option<String>,
    pub split_records: u32,
}

#[derive(Serialize, Deserialize)]
pub struct TopicSplit {
    topic_id: String,
    partition: i32,
    offsets: Range<i64>,
}

impl Service {
    pub fn connect(&self, access: &Access) -> Result<TopicRows, Failure> {
        let connection = access.connection.as_ref();
        let connection = connection.filter(|it| !it.bootstrap.is_empty()).ok_or_else(|| {
            Code::Internal.because("the service knows no brokers for this source: give it a KafkaConnection or --bootstrap, and check the source's `connection`")
        })?;
        let credentials = self.options.kafka_credentials.as_deref();
        Ok(TopicRows::connect(
            connection,
            credentials,
            &access.target.name,
        )?)
    }
}

/// The columns that every row has, with the same types whatever was sampled, and then the value's.
pub fn with_own_columns(sampled: &Schema) -> Schema {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let header = DataType::Struct(vec![text("name"), text("value")].into());
    let types = [
        DataType::Int32,
        DataType::Int64,
        DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
        DataType::Utf8,
        DataType::new_list(header, true),
        DataType::Utf8,
    ];
    let own = COLUMNS.into_iter().zip(types);
    let own = own.map(|(name, kind)| Field::new(name, kind, true).into());
    let others = sampled.fields().iter();
    let others = others.filter(|it| !COLUMNS.contains(&it.name().as_str()));
    Schema::new(Vec::from_iter(own.chain(others.cloned())))
}

impl Topics {
    pub fn plan(
        &self,
        topic: &TopicRows,
        access: &Access,
        request: &ReadRequest,
        sampler: Option<&mut SchemaSampler>,
    ) -> Result<Plan, Failure> {
        let extent = topic.extent(request.since)?;
        let mut partitions: Vec<_> = (0..).zip(extent.partitions).collect();
        partitions.retain(|it| !it.1.is_empty());
        if let Some(sampler) = sampler {
            let policy = access.policy.clone().unaudited();
            for &(partition, Range { start, end }) in spread(&partitions, SAMPLED_PARTITIONS) {
                let first = start..end.min(start + SAMPLED_OFFSETS);
                let last = first.end.max(end - SAMPLED_OFFSETS)..end;
                for offsets in [first, last] {
                    if let Some(rows) = topic.read(partition, offsets, policy.clone(), None).next()
                    {
                        sampler.add_lines(rows?.lines)?;
                    }
                }
            }
        }
        let mut plan = Plan {
            is_empty: partitions.is_empty(),
            ..Plan::default()
        };
        let total: i64 = partitions.iter().map(|it| it.1.end - it.1.start).sum();
        let step = i64::from(self.split_records).max(total / (MAX_SPLITS as i64 / 2));
        for (partition, offsets) in partitions.into_iter().filter(|_| !request.schema_only) {
            let split = |start: i64| {
                Split::Topic(TopicSplit {
                    topic_id: extent.id.clone(),
                    partition,
                    offsets: start..offsets.end.min(start + step),
                })
            };
            plan.splits
                .extend(offsets.clone().step_by(step as usize).map(split));
        }
        Ok(plan)
    }
}

impl TopicSplit {
    pub fn read(
        &self,
        topic: &TopicRows,
        policy: TopicPolicy,
        filter: Option<&Filter>,
        converter: &mut Converter,
        out: &mut dyn Write,
    ) -> Result<Summary, Failure> {
        if topic.id()? != self.topic_id {
            let cure = "the topic has been made anew since the read was opened: open it again";
            return Err(Code::Changed.because(cure));
        }
        let mut summary = Summary::default();
        for rows in topic.read(self.partition, self.offsets.clone(), policy, filter) {
            let rows = rows?;
            summary += Summary {
                rows: 0,
                withheld: rows.counts.withheld - rows.unreadable,
                unreadable: rows.unreadable,
                undecided: rows.undecided,
                deleted: rows.deleted,
                unread: rows.unread.total() + rows.undecoded,
                closed: rows.closed,
            };
            converter.write_lines(rows.lines, out)?;
        }
        Ok(summary)
    }
}
