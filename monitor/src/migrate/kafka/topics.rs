//! Topics and their settings.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DescribeConfigsRequest, DescribeLogDirsRequest,
    IncrementalAlterConfigsRequest, MetadataRequest, MetadataResponse,
};

use super::{Client, TIMEOUT_MS, check, check_with, failure, only, text};
use crate::migrate::settings::{Setting, Settings};
use crate::migrate::{MigrateError, Result};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;

pub struct Topic {
    pub name: String,
    /// Tells it from an earlier topic of the same name.
    pub id: String,
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub is_in_sync: bool,
}

impl Topic {
    pub fn replication_factor(&self) -> i16 {
        let counts = self.partitions.iter().map(|it| it.replicas.len());
        counts.min().and_then(|it| it.try_into().ok()).unwrap_or(1)
    }
}

impl Client {
    fn metadata(&self, topic: Option<&str>) -> Result<MetadataResponse> {
        let topics = topic.map(|it| MetadataRequestTopic::default().with_name(Some(text(it))));
        let request = MetadataRequest::default()
            .with_topics(Some(Vec::from_iter(topics)))
            .with_allow_auto_topic_creation(false);
        let response = self.ask_any(12, &request)?;
        let brokers = response.brokers.iter();
        let brokers = brokers.map(|it| (it.node_id.0, (it.host.to_string(), it.port as u16)));
        self.brokers.replace(brokers.collect());
        Ok(response)
    }

    /// Of those that are up.
    pub(super) fn broker_ids(&self) -> Result<Vec<i32>> {
        let brokers = self.metadata(None)?.brokers;
        Ok(brokers.iter().map(|it| it.node_id.0).collect())
    }

    /// Waits until each of its partitions has a leader.
    pub fn topic(&self, name: &str) -> Result<Option<Topic>> {
        self.retry(|| match self.describe(name) {
            Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => Ok(None),
            described => described.map(Some),
        })
    }

    pub fn existing_topic(&self, name: &str) -> Result<Topic> {
        self.topic(name)?
            .ok_or_else(|| MigrateError::NoTopic(name.into()))
    }

    fn describe(&self, name: &str) -> Result<Topic> {
        let doing = format!("describe the topic {name}");
        let mut topic = only(self.metadata(Some(name))?.topics, &doing)?;
        check(topic.error_code, &doing)?;
        topic.partitions.sort_by_key(|it| it.partition_index);
        let leaders: Vec<_> = topic.partitions.iter().map(|it| it.leader_id.0).collect();
        if leaders.iter().min().is_none_or(|&it| it < 0) {
            return Err(failure(doing, ResponseError::LeaderNotAvailable));
        }
        self.leaders.borrow_mut().insert(name.into(), leaders);
        let partitions = topic.partitions.iter().map(|it| Partition {
            leader: it.leader_id.0,
            replicas: it.replica_nodes.iter().map(|it| it.0).collect(),
            is_in_sync: it.isr_nodes.len() >= it.replica_nodes.len(),
        });
        Ok(Topic {
            name: name.into(),
            id: topic.topic_id.to_string(),
            partitions: partitions.collect(),
        })
    }

    pub(super) fn leader(&self, topic: &str, partition: i32) -> Result<i32> {
        let known = || {
            self.leaders
                .borrow()
                .get(topic)?
                .get(partition as usize)
                .copied()
        };
        if known().is_none() {
            self.describe(topic)?;
        }
        let doing = || format!("find partition {partition} of {topic}");
        known().ok_or_else(|| failure(doing(), ResponseError::UnknownTopicOrPartition))
    }

    /// One that exists already is left as it is.
    pub fn create_topic(
        &self,
        name: &str,
        partitions: usize,
        replicas: i16,
        settings: &[(&str, &str)],
    ) -> Result<Topic> {
        let doing = format!("create the topic {name}");
        let configs = settings.iter().map(|(name, value)| {
            let config = CreatableTopicConfig::default().with_name(text(name));
            config.with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions as i32)
            .with_replication_factor(replicas)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let request = request.with_timeout_ms(TIMEOUT_MS);
        self.retry(|| {
            // Under KRaft any broker is named, and passes the request on.
            let controller = self.metadata(None)?.controller_id.0;
            let result = only(self.ask(controller, 7, &request)?.topics, &doing)?;
            match result.error_code == ResponseError::TopicAlreadyExists.code() {
                true => Ok(()),
                false => check_with(result.error_code, &result.error_message, &doing),
            }
        })?;
        self.retry(|| self.describe(name))
    }

    pub fn settings(&self, topic: &str) -> Result<Settings> {
        self.retry(|| self.configs(self.leader(topic, 0)?, TOPIC_RESOURCE, topic))
    }

    pub fn broker_settings(&self, broker: i32) -> Result<Settings> {
        self.configs(broker, BROKER_RESOURCE, &broker.to_string())
    }

    fn configs(&self, broker: i32, kind: i8, name: &str) -> Result<Settings> {
        let doing = format!("read the settings of {name}");
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.ask(broker, 4, &request)?.results, &doing)?;
        check_with(result.error_code, &result.error_message, &doing)?;
        let settings = result.configs.iter().filter_map(|it| {
            let setting = Setting {
                value: it.value.as_deref()?.into(),
                is_own: it.config_source == SET_ON_TOPIC,
            };
            Some((it.name.to_string(), setting))
        });
        Ok(Settings(settings.collect()))
    }

    /// Changes these settings together and no others, and waits until every broker has them. `None` is
    /// the brokers' default.
    pub fn set(&self, topic: &str, values: &BTreeMap<&str, Option<&str>>) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        self.alter(topic, values, false)?;
        self.retry(|| {
            for broker in self.broker_ids()? {
                let settings = self.configs(broker, TOPIC_RESOURCE, topic)?;
                if values
                    .iter()
                    .any(|(name, value)| settings.own(name) != *value)
                {
                    let doing = format!("see the new settings of {topic} on broker {broker}");
                    return Err(failure(doing, ResponseError::RequestTimedOut));
                }
            }
            Ok(())
        })
    }

    /// Fails as [`Self::set`] would, and changes nothing.
    pub fn validate(&self, topic: &str, values: &BTreeMap<&str, Option<&str>>) -> Result<()> {
        self.alter(topic, values, true)
    }

    fn alter(
        &self,
        topic: &str,
        values: &BTreeMap<&str, Option<&str>>,
        only_validates: bool,
    ) -> Result<()> {
        let names = Vec::from_iter(values.keys().copied()).join(", ");
        let doing = format!("change {names} of {topic}");
        let configs = values.iter().map(|(name, value)| {
            AlterableConfig::default()
                .with_name(text(name))
                // 0 sets, and 1 deletes.
                .with_config_operation(value.is_none().into())
                .with_value(value.map(text))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(only_validates);
        self.retry(|| {
            let result = only(self.ask_any(1, &request)?.responses, &doing)?;
            check_with(result.error_code, &result.error_message, &doing)
        })
    }

    /// The bytes in the live segments of each partition, by broker. `None` if the brokers will not say.
    pub fn sizes(&self, topic: &Topic) -> Result<Option<Vec<BTreeMap<i32, u64>>>> {
        let doing = format!("read the size of {}", topic.name);
        let asked = DescribableLogDirTopic::default()
            .with_topic(text(&topic.name))
            .with_partitions((0..topic.partitions.len() as i32).collect());
        let request = DescribeLogDirsRequest::default().with_topics(Some(vec![asked]));
        let sizes = self.retry(|| {
            let mut sizes = vec![BTreeMap::new(); topic.partitions.len()];
            for broker in self.broker_ids()? {
                let response = self.ask(broker, 4, &request)?;
                check(response.error_code, &doing)?;
                let topics = response.results.iter().flat_map(|it| &it.topics);
                for replica in topics.flat_map(|it| &it.partitions) {
                    if let Some(sizes) = sizes.get_mut(replica.partition_index as usize) {
                        let size: &mut u64 = sizes.entry(broker).or_default();
                        *size = (*size).max(replica.partition_size.max(0) as u64);
                    }
                }
            }
            Ok(sizes)
        });
        match sizes {
            Ok(sizes) => Ok(sizes.iter().any(|it| !it.is_empty()).then_some(sizes)),
            Err(MigrateError::Unsupported(_)) => Ok(None),
            Err(error) if error.code() == Some(ResponseError::ClusterAuthorizationFailed) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
