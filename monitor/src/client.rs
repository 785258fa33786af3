//! rdkafka's settings, offsets and messages, in the forms that the monitor uses.

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rdkafka::error::KafkaResult;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use topicveil_api::{Connection, ControlError, Credentials};
use topicveil_backends::KafkaContext;
use topicveil_engine::{Header, Need, Record};

/// For any one request to a broker.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A topic, and a partition's number.
pub(crate) type Partition = (String, i32);
pub(crate) type Offsets = BTreeMap<Partition, i64>;

/// A consumer that sees all that is on disk and commits nothing by itself. Add a `group.id`.
pub(crate) fn consumer_config(
    connection: &Connection,
    credentials: &Credentials,
) -> Result<(ClientConfig, KafkaContext), ControlError> {
    let (mut config, context) = KafkaContext::configure(connection, credentials)?;
    config
        // Aborted records are on disk too.
        .set("isolation.level", "read_uncommitted")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "earliest")
        .set("queued.max.messages.kbytes", "16384")
        .set("fetch.max.bytes", "16777216")
        // Shorter than it takes to inspect a full queue, which would otherwise run dry.
        .set("fetch.queue.backoff.ms", "2");
    Ok((config, context))
}

/// Messages that wait together for what they lack.
#[derive(Default)]
pub(crate) struct Backlog<'a> {
    pub messages: Vec<BorrowedMessage<'a>>,
    bytes: usize,
    needs: HashSet<Need>,
}

impl<'a> Backlog<'a> {
    const MAX_MESSAGES: usize = 16_384;
    const MAX_BYTES: usize = 8 << 20;
    /// A few seconds' worth of lookups.
    const MAX_NEEDS: usize = 256;

    pub fn push(&mut self, message: BorrowedMessage<'a>, need: Option<Need>) {
        self.bytes += message.key_len() + message.payload_len();
        self.messages.push(message);
        self.needs.extend(need);
    }

    pub fn is_full(&self) -> bool {
        self.messages.len() >= Self::MAX_MESSAGES
            || self.bytes >= Self::MAX_BYTES
            || self.needs.len() >= Self::MAX_NEEDS
    }
}

/// Lends a message to `use_record` in the engine's form.
pub(crate) fn with_record<T>(
    message: &BorrowedMessage,
    use_record: impl FnOnce(&Record) -> T,
) -> T {
    with_record_and_gaps(message, |record, _| use_record(record))
}

/// Also says whether a header had to be left out. librdkafka parses them anew each time that it is asked.
pub(crate) fn with_record_and_gaps<T>(
    message: &BorrowedMessage,
    use_record: impl FnOnce(&Record, bool) -> T,
) -> T {
    let stored = message.headers();
    let headers: Vec<Header> = stored
        .iter()
        .flat_map(|headers| (0..headers.count()).map(move |index| (headers, index)))
        // rdkafka panics on a name that is not UTF-8, and one such record must not stop a monitor.
        .filter_map(|(headers, index)| catch_unwind(AssertUnwindSafe(|| headers.get(index))).ok())
        .map(|header| Header {
            name: header.key.as_bytes(),
            value: header.value,
        })
        .collect();
    let record = Record {
        key: message.key(),
        value: message.payload(),
        headers: &headers,
    };
    use_record(&record, headers.len() < stored.map_or(0, Headers::count))
}

/// The entries that hold a real offset.
pub(crate) fn offsets_in(list: &TopicPartitionList) -> Offsets {
    let entries = list
        .elements()
        .into_iter()
        .filter_map(|entry| match entry.offset() {
            Offset::Offset(offset) => Some(((entry.topic().to_owned(), entry.partition()), offset)),
            _ => None,
        });
    entries.collect()
}

pub(crate) fn partitions_in(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements()
        .iter()
        .map(|entry| (entry.topic().to_owned(), entry.partition()))
        .collect()
}

pub(crate) fn list_of<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in entries {
        list.add_partition(topic, *partition).set_offset(offset)?;
    }
    Ok(list)
}

pub(crate) fn list_of_offsets(offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
    list_of(
        offsets
            .iter()
            .map(|(partition, &offset)| (partition, Offset::Offset(offset))),
    )
}
