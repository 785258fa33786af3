//! A producer and a consumer, on librdkafka.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::orders::{Codecs, Format, with_id};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
struct Job {
    bootstrap: String,
    topic: String,
    count: usize,
    #[arg(long, default_value_t = 1)]
    partitions: usize,
}

#[derive(clap::Args)]
pub struct Produce {
    #[command(flatten)]
    job: Job,
    #[arg(long, default_value = "avro")]
    format: Format,
    #[arg(long, default_value_t = 1000)]
    size: usize,
    #[arg(long, default_value = "none")]
    codec: String,
    #[arg(long, default_value_t = 1)]
    connections: usize,
    /// librdkafka's own default. When idempotent, it spins while it waits for an answer
    #[arg(long)]
    no_idempotence: bool,
    /// Records a second [default: flat out]
    #[arg(long)]
    rate: Option<u32>,
    /// Give Avro orders this many different IDs, each once in a scattered order, and then again
    #[arg(long)]
    people: Option<usize>,
    /// The lowest of those IDs
    #[arg(long, default_value_t = 0)]
    first_person: usize,
}

/// A prime, so that its multiples reach every remainder.
const SCATTER: usize = 1_000_003;

/// How long each record waited for its answer. `None` if it was refused.
#[derive(Default)]
struct Waits(Mutex<Vec<Option<Duration>>>);

impl ClientContext for Waits {}

impl ProducerContext for Waits {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, result: &DeliveryResult, sent: Box<Instant>) {
        if let Ok(mut waits) = self.0.lock() {
            waits.push(result.is_ok().then(|| sent.elapsed()));
        }
    }
}

impl Produce {
    pub fn run(self) -> Result<Value> {
        let Job {
            bootstrap,
            topic,
            count,
            partitions,
        } = &self.job;
        let records = Codecs::new()?.orders(self.format, self.size)?;
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", bootstrap)
            .set("compression.type", &self.codec)
            .set("enable.idempotence", (!self.no_idempotence).to_string())
            .set("batch.size", "262144")
            .set("queue.buffering.max.kbytes", "32768")
            .set("linger.ms", if self.rate.is_some() { "1" } else { "20" });
        let mut producers: Vec<ThreadedProducer<Waits>> = Vec::new();
        for _ in 0..self.connections {
            producers.push(config.create_with_context(Waits::default())?);
        }
        // Connecting and getting a producer ID are not timed.
        let send = |n: usize| {
            let record = BaseRecord::<(), _, _>::with_opaque_to(topic, Box::new(Instant::now()));
            let order = &records[n % records.len()];
            let person = self.people.map(|it| self.first_person + n * SCATTER % it);
            let personal = person.map(|id| with_id(order, id));
            let mut record = record
                .payload(personal.as_ref().unwrap_or(order))
                .partition((n % partitions) as i32);
            while let Err((_, unsent)) = producers[n % producers.len()].send(record) {
                record = unsent;
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        let finish = || -> Result<Vec<Duration>> {
            let mut waits = Vec::new();
            for producer in &producers {
                let deadline = Instant::now() + PATIENCE;
                while producer.in_flight_count() > 0 {
                    ensure!(Instant::now() < deadline, "records got no answer");
                    std::thread::sleep(Duration::from_millis(1));
                }
                waits.append(
                    &mut *producer
                        .context()
                        .0
                        .lock()
                        .map_err(|_| anyhow!("poisoned"))?,
                );
            }
            waits
                .into_iter()
                .collect::<Option<_>>()
                .context("a record was refused")
        };
        (0..producers.len()).for_each(send);
        finish()?;

        let started = Instant::now();
        for n in producers.len()..*count {
            if let Some(rate) = self.rate.filter(|_| n % 10 == 0) {
                std::thread::sleep(
                    (Duration::from_secs(n as u64) / rate).saturating_sub(started.elapsed()),
                );
            }
            send(n);
        }
        let mut waits = finish()?;
        let seconds = started.elapsed().as_secs_f64();
        waits.sort_unstable();
        let [p50, p99] = [50, 99].map(|it| waits[waits.len() * it / 100].as_secs_f64());
        Ok(json!({"seconds": seconds, "p50": p50, "p99": p99}))
    }
}

#[derive(clap::Args)]
pub struct Consume {
    #[command(flatten)]
    job: Job,
}

impl Consume {
    pub fn run(self) -> Result<Value> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.job.bootstrap)
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            // By default a full queue stops fetching for a second, which would be all that is measured.
            .set("fetch.queue.backoff.ms", "5")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for partition in 0..self.job.partitions as i32 {
            partitions.add_partition_offset(&self.job.topic, partition, Offset::Offset(0))?;
        }
        consumer.assign(&partitions)?;
        let (mut started, mut bytes) = (None, 0);
        for _ in 0..self.job.count {
            let record = consumer.poll(PATIENCE).context("no record came")??;
            bytes += record.payload().map_or(0, <[u8]>::len);
            started.get_or_insert_with(Instant::now);
        }
        Ok(json!({"seconds": started.map(|it| it.elapsed().as_secs_f64()), "bytes": bytes}))
    }
}
