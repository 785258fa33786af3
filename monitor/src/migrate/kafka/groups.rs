//! Groups of every kind, and their offsets.

use std::collections::BTreeMap;

use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, ConsumerGroupDescribeRequest, ConsumerProtocolSubscription,
    DescribeGroupsRequest, DescribeShareGroupOffsetsRequest, FindCoordinatorRequest,
    ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest, ShareGroupDescribeRequest,
};
use kafka_protocol::protocol::{Decodable, Request};

use super::{Client, Topic, check, check_with, only, text};
use crate::migrate::Result;

pub struct Group {
    pub name: String,
    kind: Kind,
    /// Brokers before Kafka 2.6 do not say, and their groups all count as running.
    pub is_running: bool,
}

impl Group {
    pub fn is_share_group(&self) -> bool {
        self.kind == Kind::Share
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Classic,
    Consumer,
    Share,
    /// Its offsets are kept like a consumer's, and its members cannot be asked for.
    Other,
}

#[derive(Clone)]
pub struct Position {
    pub offset: i64,
    /// The application's own, such as the stream time of Kafka Streams.
    pub metadata: Option<String>,
}

impl Client {
    /// All that this login may describe.
    pub fn groups(&self) -> Result<Vec<Group>> {
        // No broker lists the groups of a partition that has no leader, so this waits for them all.
        match self.topic("__consumer_offsets") {
            Err(error) if error.code() != Some(ResponseError::TopicAuthorizationFailed) => {
                return Err(error);
            }
            _ => {}
        }
        self.retry(|| {
            let mut groups = BTreeMap::new();
            for broker in self.broker_ids()? {
                let response = self.ask(broker, 5, &ListGroupsRequest::default())?;
                check(response.error_code, "list the groups")?;
                for listed in response.groups {
                    let kind = match (&*listed.group_type.to_lowercase(), &*listed.protocol_type) {
                        ("" | "classic", "consumer") => Kind::Classic,
                        ("consumer", _) => Kind::Consumer,
                        ("share", _) => Kind::Share,
                        _ => Kind::Other,
                    };
                    let group = Group {
                        name: listed.group_id.to_string(),
                        kind,
                        is_running: !matches!(&*listed.group_state, "Empty" | "Dead"),
                    };
                    groups.insert(group.name.clone(), group);
                }
            }
            Ok(groups.into_values().collect())
        })
    }

    fn ask_coordinator<R: Request>(
        &self,
        group: &Group,
        newest: i16,
        request: &R,
    ) -> Result<R::Response> {
        let found = self.ask_any(
            3,
            &FindCoordinatorRequest::default().with_key(text(&group.name)),
        )?;
        let doing = format!("find the coordinator of the group {:?}", group.name);
        check(found.error_code, &doing)?;
        self.ask_at(
            &(found.host.to_string(), found.port as u16),
            newest,
            request,
        )
    }

    /// Whether a member reads the topic, though it may have committed nothing yet.
    pub fn subscribes(&self, group: &Group, topic: &str) -> Result<bool> {
        let doing = format!("describe the group {:?}", group.name);
        let ids = || vec![text(&group.name)];
        let subscribes = self.retry(|| match group.kind {
            Kind::Classic => {
                let request = DescribeGroupsRequest::default().with_groups(ids());
                let described = only(self.ask_coordinator(group, 5, &request)?.groups, &doing)?;
                check(described.error_code, &doing)?;
                Ok(described.members.into_iter().any(|member| {
                    // After the version, every version begins as the first does.
                    let mut metadata = member.member_metadata;
                    metadata.try_get_i16().is_ok()
                        && ConsumerProtocolSubscription::decode(&mut metadata, 0)
                            .is_ok_and(|it| it.topics.iter().any(|it| it == topic))
                }))
            }
            Kind::Consumer => {
                let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids());
                let described = only(self.ask_coordinator(group, 1, &request)?.groups, &doing)?;
                check(described.error_code, &doing)?;
                Ok(described.members.iter().any(|member| {
                    let assigned = member.target_assignment.topic_partitions.iter();
                    let mut topics = assigned
                        .map(|it| &it.topic_name)
                        .chain(&member.subscribed_topic_names);
                    topics.any(|it| it.as_str() == topic)
                }))
            }
            Kind::Share => {
                let request = ShareGroupDescribeRequest::default().with_group_ids(ids());
                let described = only(self.ask_coordinator(group, 1, &request)?.groups, &doing)?;
                check(described.error_code, &doing)?;
                let mut topics = described
                    .members
                    .iter()
                    .flat_map(|it| &it.subscribed_topic_names);
                Ok(topics.any(|it| it.as_str() == topic))
            }
            Kind::Other => Ok(false),
        });
        unless_gone(subscribes)
    }

    /// By partition. It waits for offsets that are part of an open transaction.
    pub fn positions(&self, group: &Group, topic: &Topic) -> Result<BTreeMap<i32, Position>> {
        let doing = format!("read the offsets of the group {:?}", group.name);
        let positions = self.retry(|| match group.kind {
            Kind::Share => self.share_positions(group, topic, &doing),
            _ => self.committed_positions(group, topic, &doing),
        });
        let mut positions = unless_gone(positions)?;
        positions.retain(|_, it| it.offset >= 0);
        Ok(positions)
    }

    fn committed_positions(
        &self,
        group: &Group,
        topic: &Topic,
        doing: &str,
    ) -> Result<BTreeMap<i32, Position>> {
        let asked = OffsetFetchRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partition_indexes((0..topic.partitions.len() as i32).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(text(&group.name))
            .with_topics(Some(vec![asked]))
            .with_require_stable(true);
        let response = self.ask_coordinator(group, 7, &request)?;
        check(response.error_code, doing)?;
        let partitions = response.topics.iter().flat_map(|it| &it.partitions);
        let positions = partitions.map(|it| {
            check(it.error_code, doing)?;
            let (offset, metadata) = (it.committed_offset, it.metadata.as_deref().map(Into::into));
            Ok((it.partition_index, Position { offset, metadata }))
        });
        positions.collect()
    }

    fn share_positions(
        &self,
        group: &Group,
        topic: &Topic,
        doing: &str,
    ) -> Result<BTreeMap<i32, Position>> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(text(&group.name))
            .with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
        let described = only(self.ask_coordinator(group, 0, &request)?.groups, doing)?;
        check_with(described.error_code, &described.error_message, doing)?;
        let topics = described
            .topics
            .iter()
            .filter(|it| it.topic_name.as_str() == topic.name);
        let positions = topics.flat_map(|it| &it.partitions).map(|it| {
            check_with(it.error_code, &it.error_message, doing)?;
            let (offset, metadata) = (it.start_offset, None);
            Ok((it.partition_index, Position { offset, metadata }))
        });
        positions.collect()
    }

    /// The coordinator refuses if the group has members.
    pub fn set_positions(
        &self,
        group: &Group,
        topic: &str,
        positions: &BTreeMap<i32, Position>,
    ) -> Result<()> {
        let doing = format!("move the group {:?}", group.name);
        self.retry(|| match group.kind {
            Kind::Share => self.set_share_positions(group, topic, positions, &doing),
            _ => self.commit_positions(group, topic, positions, &doing),
        })
    }

    fn commit_positions(
        &self,
        group: &Group,
        topic: &str,
        positions: &BTreeMap<i32, Position>,
        doing: &str,
    ) -> Result<()> {
        let partitions = positions.iter().map(|(&partition, position)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(position.offset)
                .with_committed_metadata(position.metadata.as_deref().map(text))
        });
        let asked = OffsetCommitRequestTopic::default()
            .with_name(text(topic))
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&group.name))
            .with_topics(vec![asked]);
        let result = only(self.ask_coordinator(group, 8, &request)?.topics, doing)?;
        result
            .partitions
            .iter()
            .try_for_each(|it| check(it.error_code, doing))
    }

    fn set_share_positions(
        &self,
        group: &Group,
        topic: &str,
        positions: &BTreeMap<i32, Position>,
        doing: &str,
    ) -> Result<()> {
        let partitions = positions.iter().map(|(&partition, position)| {
            AlterShareGroupOffsetsRequestPartition::default()
                .with_partition_index(partition)
                .with_start_offset(position.offset)
        });
        let asked = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(text(topic))
            .with_partitions(partitions.collect());
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(text(&group.name))
            .with_topics(vec![asked]);
        let response = self.ask_coordinator(group, 0, &request)?;
        check_with(response.error_code, &response.error_message, doing)?;
        let results = only(response.responses, doing)?.partitions;
        results
            .iter()
            .try_for_each(|it| check_with(it.error_code, &it.error_message, doing))
    }
}

/// A group may be deleted after it was listed.
fn unless_gone<T: Default>(outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.code() == Some(ResponseError::GroupIdNotFound) => Ok(T::default()),
        outcome => outcome,
    }
}
