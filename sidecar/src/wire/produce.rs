//! Produce requests and responses.

use std::collections::HashMap;
use std::ops::Range;

use super::addresses::Addresses;
use super::api::Head;
use super::{Located, MAX_ENTRIES, Patch, Reader, TopicRef, WireError, code, push_bounded};

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// One topic of a request or response.
pub struct Topic<'a, P> {
    pub topic: TopicRef<'a>,
    pub partitions: Vec<P>,
    count: Range<usize>,
    range: Range<usize>,
}

fn topics<'a, P>(
    head: Head,
    reader: &mut Reader<'a>,
    mut partition: impl FnMut(&mut Reader<'a>) -> Result<P, WireError>,
) -> Result<(Range<usize>, Vec<Topic<'a, P>>), WireError> {
    let topic_count = reader.locate(Reader::count)?;
    let (mut topics, mut total) = (Vec::new(), 0);
    for _ in 0..topic_count.value {
        let start = reader.position();
        let topic = topic(head, reader)?;
        let count = reader.locate(Reader::count)?;
        total += count.value;
        if total > MAX_ENTRIES {
            return Err(WireError::TooMany);
        }
        let partitions = (0..count.value)
            .map(|_| partition(reader))
            .collect::<Result<_, _>>()?;
        reader.skip_tags()?;
        let range = start..reader.position();
        push_bounded(
            &mut topics,
            Topic {
                topic,
                partitions,
                count: count.range,
                range,
            },
        )?;
    }
    Ok((topic_count.range, topics))
}

pub struct Partition<'a> {
    pub index: i32,
    pub records: Located<&'a [u8]>,
    range: Range<usize>,
}

pub struct Request<'a> {
    pub client_id: &'a [u8],
    pub acks: i16,
    pub topics: Vec<Topic<'a, Partition<'a>>>,
    head: Head,
    count: Range<usize>,
}

/// The client's ID, its `acks`, and a reader that stands before the topics.
pub fn open(head: Head, request: &[u8]) -> Result<(&[u8], i16, Reader<'_>), WireError> {
    let (client_id, mut reader) = head.open_request(request)?;
    if head.version >= 3 {
        let _transactional_id = reader.raw_string()?;
    }
    let (acks, _timeout) = (reader.i16()?, reader.i32()?);
    Ok((client_id, acks, reader))
}

pub fn topic<'a>(head: Head, reader: &mut Reader<'a>) -> Result<TopicRef<'a>, WireError> {
    reader.topic(head.version >= FIRST_WITH_TOPIC_IDS)
}

/// What goes before and after `size` bytes of records, where the topics of a request belong, to make
/// a request for one partition.
pub fn around_records(head: Head, topic: TopicRef, partition: i32, size: usize) -> [Vec<u8>; 2] {
    let mut writer = head.writer();
    writer.count(1).topic(topic).count(1).i32(partition);
    [
        writer.count(size).finish(),
        writer.no_tags().no_tags().no_tags().finish(),
    ]
}

/// What becomes of one partition of a request.
pub enum Edit {
    Keep,
    Replace(Vec<u8>),
    Remove,
}

impl<'a> Request<'a> {
    pub fn parse(head: Head, request: &'a [u8]) -> Result<Self, WireError> {
        let (client_id, acks, mut reader) = open(head, request)?;
        let (count, topics) = topics(head, &mut reader, |reader| {
            let start = reader.position();
            let (index, records) = (reader.i32()?, reader.locate(Reader::bytes)?);
            reader.skip_tags()?;
            Ok(Partition {
                index,
                records,
                range: start..reader.position(),
            })
        })?;
        reader.skip_tags()?;
        reader.finish()?;
        Ok(Self {
            client_id,
            acks,
            topics,
            head,
            count,
        })
    }

    /// Takes one edit for each partition, in order. `None` if they leave nothing to send.
    pub fn edit(&self, edits: impl IntoIterator<Item = Edit>) -> Option<Patch> {
        let mut edits = edits.into_iter();
        let mut patch = Patch::default();
        let count = |count| self.head.writer().count(count).finish();
        let mut topics_left = 0;
        for topic in &self.topics {
            let edits: Vec<Edit> = edits.by_ref().take(topic.partitions.len()).collect();
            let left = edits
                .iter()
                .filter(|edit| !matches!(edit, Edit::Remove))
                .count();
            if left == 0 && !edits.is_empty() {
                patch.remove(topic.range.clone());
                continue;
            }
            topics_left += 1;
            if left < topic.partitions.len() {
                patch.replace(topic.count.clone(), count(left));
            }
            for (partition, edit) in topic.partitions.iter().zip(edits) {
                match edit {
                    Edit::Keep => {}
                    Edit::Remove => patch.remove(partition.range.clone()),
                    Edit::Replace(records) => {
                        patch.replace(partition.records.range.clone(), count(records.len()));
                        patch.insert(partition.records.range.end, records);
                    }
                }
            }
        }
        if topics_left < self.topics.len() {
            if topics_left == 0 {
                return None;
            }
            patch.replace(self.count.clone(), count(topics_left));
        }
        Some(patch)
    }

    /// Where the topics begin.
    pub fn preamble_size(&self) -> usize {
        self.count.start
    }
}

pub struct PartitionResponse {
    pub index: i32,
    pub error: Located<i16>,
    pub base_offset: Located<i64>,
    pub range: Range<usize>,
}

impl PartitionResponse {
    /// A copy of its entry in `response`, with another outcome.
    pub fn with_outcome(&self, response: &[u8], error: i16, base_offset: i64) -> Vec<u8> {
        let (before, after) = (self.error.range.start, self.base_offset.range.end);
        [
            &response[self.range.start..before],
            &error.to_be_bytes(),
            &base_offset.to_be_bytes(),
            &response[after..self.range.end],
        ]
        .concat()
    }
}

pub struct Response<'a> {
    pub topics: Vec<Topic<'a, PartitionResponse>>,
    pub addresses: Addresses<'a>,
    head: Head,
    count: Range<usize>,
}

impl<'a> Response<'a> {
    pub fn parse(head: Head, response: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = head.open_response(response)?;
        let (count, topics) = topics(head, &mut reader, |reader| {
            let start = reader.position();
            let (index, error) = (reader.i32()?, reader.locate(Reader::i16)?);
            let base_offset = reader.locate(Reader::i64)?;
            reader.skip_if(head.version >= 2, 8)?;
            reader.skip_if(head.version >= 5, 8)?;
            if head.version >= 8 {
                for _ in 0..reader.count()? {
                    let (_record, _message) = (reader.i32()?, reader.raw_string()?);
                    reader.skip_tags()?;
                }
                let _message = reader.raw_string()?;
            }
            reader.skip_tags()?;
            Ok(PartitionResponse {
                index,
                error,
                base_offset,
                range: start..reader.position(),
            })
        })?;
        reader.skip_if(head.version >= 1, 4)?;
        let addresses = Addresses::from_tags(&mut reader)?;
        Ok(Self {
            topics,
            addresses,
            head,
            count,
        })
    }

    /// A response that lists nothing, to which entries can be added.
    pub fn empty(head: Head) -> Vec<u8> {
        let mut writer = head.writer();
        writer.i32(head.correlation).no_tags().count(0);
        if head.version >= 1 {
            writer.i32(0);
        }
        writer.no_tags().finish()
    }

    /// Adds partitions' entries, grouped by the bytes of their topic's name or ID.
    pub fn add(&self, mut entries: HashMap<Vec<u8>, Vec<Vec<u8>>>, patch: &mut Patch) {
        let mut writer = self.head.writer();
        for topic in &self.topics {
            if let Some(added) = entries.remove(topic.topic.as_bytes()) {
                let count = writer.count(topic.partitions.len() + added.len()).finish();
                patch.replace(topic.count.clone(), count);
                added
                    .into_iter()
                    .for_each(|entry| patch.insert(topic.count.end, entry));
            }
        }
        if entries.is_empty() {
            return;
        }
        patch.replace(
            self.count.clone(),
            writer.count(self.topics.len() + entries.len()).finish(),
        );
        for (topic, added) in entries {
            if self.head.version >= FIRST_WITH_TOPIC_IDS {
                writer.raw(&topic);
            } else {
                writer.string(&String::from_utf8_lossy(&topic));
            }
            patch.insert(self.count.end, writer.count(added.len()).finish());
            added
                .into_iter()
                .for_each(|entry| patch.insert(self.count.end, entry));
            patch.insert(self.count.end, writer.no_tags().finish());
        }
    }
}

/// A response's entry for a partition that failed. `records` is sorted by index in the batch.
pub fn refusal<'a>(
    head: Head,
    partition: i32,
    error: i16,
    message: &str,
    records: impl ExactSizeIterator<Item = (i32, &'a str)>,
) -> Vec<u8> {
    let mut writer = head.writer();
    writer.i32(partition).i16(error);
    for first_version in [0, 2, 5] {
        if head.version >= first_version {
            writer.i64(-1);
        }
    }
    if head.version >= 8 {
        writer.count(records.len());
        for (index, reason) in records {
            writer.i32(index).string(reason).no_tags();
        }
        writer.string(message);
    }
    writer.no_tags().finish()
}

/// The ID and epoch that a response to InitProducerId gives.
pub fn new_producer(head: Head, response: &[u8]) -> Option<(i64, i16)> {
    let mut reader = head.open_response(response).ok()?;
    let (_throttle, error) = (reader.i32().ok()?, reader.i16().ok()?);
    (error == code::NONE).then_some((reader.i64().ok()?, reader.i16().ok()?))
}
