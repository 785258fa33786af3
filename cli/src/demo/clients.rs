//! Plain Kafka clients. Each knows a bootstrap address and nothing of Topicveil.

use std::time::Duration;

use anyhow::Context;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::future_producer::Delivery;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use topicveil_api::Violation;

use super::customer::Customer;

pub const PARTITIONS: i32 = 3;
/// Only a step that has failed takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

fn config(name: &str, bootstrap: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", bootstrap)
        .set("client.id", name);
    config
}

pub struct Writer(FutureProducer);

impl Writer {
    pub fn new(name: &str, bootstrap: &str) -> anyhow::Result<Self> {
        let timeout = PATIENCE.as_millis().to_string();
        Ok(Self(
            config(name, bootstrap)
                .set("message.timeout.ms", timeout)
                .create()?,
        ))
    }

    pub async fn send(&self, topic: &str, customer: &Customer) -> anyhow::Result<Delivery> {
        self.send_bytes(topic, &customer.id.to_be_bytes(), &customer.encode()?)
            .await
    }

    pub async fn send_bytes(
        &self,
        topic: &str,
        key: &[u8],
        value: &[u8],
    ) -> anyhow::Result<Delivery> {
        let record = FutureRecord::to(topic).key(key).payload(value);
        Ok(self
            .0
            .send(record, PATIENCE)
            .await
            .map_err(|(error, _)| error)?)
    }
}

/// Reads one topic from its beginning.
pub struct Reader {
    consumer: StreamConsumer,
    topic: String,
}

impl Reader {
    pub fn new(name: &str, bootstrap: &str, topic: &str) -> anyhow::Result<Self> {
        let consumer: StreamConsumer = config(name, bootstrap)
            .set("group.id", name)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "20")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(topic, 0, PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Offset(0))?;
        consumer.assign(&partitions)?;
        Ok(Self {
            consumer,
            topic: topic.into(),
        })
    }

    pub async fn next_customer(&self) -> anyhow::Result<Customer> {
        Customer::decode(&self.next().await?)
    }

    async fn next(&self) -> anyhow::Result<Vec<u8>> {
        let received = tokio::time::timeout(PATIENCE, self.consumer.recv()).await;
        let message =
            received.with_context(|| format!("nothing more came to {}", self.topic))??;
        Ok(message.payload().unwrap_or_default().to_vec())
    }
}

/// A topic of violations, with those read so far.
pub struct Events {
    reader: Reader,
    seen: Vec<Violation>,
}

impl Events {
    pub fn new(bootstrap: &str, topic: &str) -> anyhow::Result<Self> {
        Ok(Self {
            reader: Reader::new("auditor", bootstrap, topic)?,
            seen: Vec::new(),
        })
    }

    /// The first event that is `wanted`, waiting for it if need be.
    pub async fn find(&mut self, wanted: impl Fn(&Violation) -> bool) -> anyhow::Result<Violation> {
        loop {
            if let Some(event) = self.seen.iter().find(|event| wanted(event)) {
                return Ok(event.clone());
            }
            self.seen
                .push(serde_json::from_slice(&self.reader.next().await?)?);
        }
    }
}
