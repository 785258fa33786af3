//! Fetch and ShareFetch, the two ways to read records.

use std::ops::Range;

use super::addresses::Addresses;
use super::api::{Head, SHARE_FETCH};
use super::{Located, Patch, Reader, TopicId, TopicRef, WireError, code, push_bounded};

const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub type PartitionId = (TopicId, i32);

/// How a ShareFetch changes the partitions that the broker reads for its connection.
#[derive(Default)]
pub struct SessionChange {
    pub is_new: bool,
    pub added: Vec<PartitionId>,
    pub forgotten: Vec<PartitionId>,
}

pub struct Request<'a> {
    pub client_id: &'a [u8],
    pub share_group: Option<&'a str>,
    pub share_session: SessionChange,
    pub topic_ids: Vec<&'a TopicId>,
    /// The least `partition_max_bytes` that it gives. One in a fetch session may give none.
    pub partition_max_bytes: Option<usize>,
    /// The least and the most bytes that the client asks for.
    sizes: Vec<Located<i32>>,
    /// In ShareFetch, how many records it may acquire.
    max_records: Option<Range<usize>>,
}

impl<'a> Request<'a> {
    pub fn parse(head: Head, request: &'a [u8]) -> Result<Self, WireError> {
        let (client_id, mut reader) = head.open_request(request)?;
        let mut request = Self {
            client_id,
            share_group: None,
            share_session: SessionChange::default(),
            topic_ids: Vec::new(),
            partition_max_bytes: None,
            sizes: Vec::new(),
            max_records: None,
        };
        if head.key == SHARE_FETCH {
            request.share_fetch(head.version, &mut reader)?;
        } else {
            request.fetch(head.version, &mut reader)?;
        }
        Ok(request)
    }

    /// The most that the client asks for in all.
    pub fn max_bytes(&self) -> usize {
        self.sizes.get(1).map_or(0, |it| it.value.max(0) as usize)
    }

    /// Asks for at most `bytes`. A broker still returns the first batch whole, however large.
    pub fn limit(&self, bytes: i32, patch: &mut Patch) {
        for size in self.sizes.iter().filter(|size| size.value > bytes) {
            patch.replace(size.range.clone(), bytes.to_be_bytes().into());
        }
    }

    /// Leaves a ShareFetch with only its acknowledgements to deliver.
    pub fn acquire_nothing(&self, patch: &mut Patch) {
        if let Some(range) = self.max_records.clone() {
            patch.replace(range, 0_i32.to_be_bytes().into());
        }
    }

    fn fetch(&mut self, version: i16, reader: &mut Reader<'a>) -> Result<(), WireError> {
        reader.skip_if(version <= 14, 4)?;
        let _max_wait = reader.i32()?;
        self.sizes.push(reader.locate(Reader::i32)?);
        if version >= 3 {
            self.sizes.push(reader.locate(Reader::i32)?);
        }
        reader.skip_if(version >= 4, 1)?; // Isolation level.
        reader.skip_if(version >= 7, 8)?; // Session.
        for _ in 0..reader.count()? {
            if let TopicRef::Id(id) = reader.topic(version >= FIRST_WITH_TOPIC_IDS)? {
                push_bounded(&mut self.topic_ids, id)?;
            }
            for _ in 0..reader.count()? {
                let _index_and_offset = reader.take(12)?;
                reader.skip_if(version >= 5, 8)?; // Log start offset.
                reader.skip_if(version >= 9, 4)?; // Current leader epoch.
                reader.skip_if(version >= 12, 4)?; // Last fetched epoch.
                let limit = reader.i32()?.max(0) as usize;
                self.partition_max_bytes =
                    Some(self.partition_max_bytes.map_or(limit, |it| it.min(limit)));
                reader.skip_tags()?;
            }
            reader.skip_tags()?;
        }
        Ok(())
    }

    fn share_fetch(&mut self, version: i16, reader: &mut Reader<'a>) -> Result<(), WireError> {
        self.share_group = Some(reader.string()?);
        let (_member, epoch, _max_wait) = (reader.raw_string()?, reader.i32()?, reader.i32()?);
        let session = &mut self.share_session;
        session.is_new = epoch == 0;
        self.sizes = vec![reader.locate(Reader::i32)?, reader.locate(Reader::i32)?];
        if version >= 1 {
            self.max_records = Some(reader.locate(Reader::i32)?.range);
            let _batch_size = reader.i32()?;
        }
        reader.skip_if(version >= 2, 2)?;
        for _ in 0..reader.count()? {
            let topic = reader.uuid()?;
            push_bounded(&mut self.topic_ids, topic)?;
            for _ in 0..reader.count()? {
                push_bounded(&mut session.added, (*topic, reader.i32()?))?;
                reader.skip_if(version == 0, 4)?;
                for _acknowledgement in 0..reader.count()? {
                    let (_offsets, _types) = (reader.take(16)?, reader.bytes()?);
                    reader.skip_tags()?;
                }
                reader.skip_tags()?;
            }
            reader.skip_tags()?;
        }
        for _ in 0..reader.count()? {
            let topic = reader.uuid()?;
            for _ in 0..reader.count()? {
                push_bounded(&mut session.forgotten, (*topic, reader.i32()?))?;
            }
            reader.skip_tags()?;
        }
        Ok(())
    }
}

/// A partition of a response: any of a ShareFetch, and one with records of a Fetch.
pub struct Partition<'a> {
    pub topic: TopicRef<'a>,
    pub index: i32,
    pub records: Located<&'a [u8]>,
    error: Range<usize>,
    /// In ShareFetch, the offsets that the client now holds a lock on.
    acquired: Option<Range<usize>>,
}

impl Partition<'_> {
    /// Where in the response the first batch begins.
    pub fn start(&self) -> usize {
        self.records.range.end - self.records.value.len()
    }

    /// Whether the client would ask again for batches that are cut off. A share consumer instead
    /// acknowledges every acquired offset that has no record.
    pub fn may_be_cut(&self) -> bool {
        self.acquired.is_none()
    }

    pub fn set_length(&self, head: Head, length: usize, patch: &mut Patch) {
        patch.replace(
            self.records.range.start..self.start(),
            head.writer().count(length).finish(),
        );
    }

    /// Gives an error in place of the records. The partition stays, as a fetch session requires.
    pub fn fail(&self, head: Head, error: i16, patch: &mut Patch) {
        let is_old = head.key != SHARE_FETCH && head.version < FIRST_WITH_STORAGE_ERROR;
        let error = match error {
            code::KAFKA_STORAGE_ERROR if is_old => code::NOT_LEADER_OR_FOLLOWER,
            _ => error,
        };
        patch.replace(self.error.clone(), error.to_be_bytes().into());
        for emptied in [&self.records.range].into_iter().chain(&self.acquired) {
            patch.replace(emptied.clone(), head.writer().count(0).finish());
        }
    }
}

pub struct Response<'a> {
    pub partitions: Vec<Partition<'a>>,
    pub addresses: Addresses<'a>,
    topic_count: Located<usize>,
    topics_end: usize,
}

impl<'a> Response<'a> {
    pub fn parse(head: Head, response: &'a [u8]) -> Result<Self, WireError> {
        let (reader, is_share) = (&mut open(head, response)?, head.key == SHARE_FETCH);
        let mut partitions = Vec::new();
        let topic_count = reader.locate(Reader::count)?;
        for _ in 0..topic_count.value {
            let topic = topic(head, reader)?;
            for _ in 0..reader.count()? {
                let (index, error) = partition_state(head, reader)?;
                let records = reader.locate(Reader::bytes)?;
                let acquired = partition_end(head, reader)?;
                if is_share || !records.value.is_empty() {
                    let partition = Partition {
                        topic,
                        index,
                        records,
                        error,
                        acquired,
                    };
                    push_bounded(&mut partitions, partition)?;
                }
            }
            reader.skip_tags()?;
        }
        let topics_end = reader.position();
        let mut addresses = Addresses::default();
        if is_share {
            addresses.nodes(reader, true, false)?;
        } else {
            addresses = Addresses::from_tags(reader)?;
        }
        Ok(Self {
            partitions,
            addresses,
            topic_count,
            topics_end,
        })
    }

    /// Adds failed partitions to a ShareFetch response, each of a topic that it lacks.
    pub fn add_failures(&self, head: Head, failed: &[PartitionId], error: i16, patch: &mut Patch) {
        if failed.is_empty() {
            return;
        }
        let mut writer = head.writer();
        let count = writer.count(self.topic_count.value + failed.len()).finish();
        patch.replace(self.topic_count.range.clone(), count);
        for (topic, index) in failed {
            writer.raw(topic).count(1).i32(*index);
            writer.i16(error).null_string();
            writer.i16(code::NONE).null_string(); // Acknowledgements.
            writer.i32(-1).i32(-1).no_tags(); // Leader.
            writer.count(0).count(0).no_tags().no_tags();
        }
        patch.insert(self.topics_end, writer.finish());
    }
}

/// The partition in whose records the start of a response ends.
pub struct CutOff<'a> {
    pub topic: TopicRef<'a>,
    pub index: i32,
    /// Of its records, which follow it.
    pub length: Located<usize>,
    /// Whether a partition before it has records.
    pub follows_records: bool,
}

impl<'a> CutOff<'a> {
    /// An error if the bytes end anywhere else.
    pub fn find(head: Head, start: &'a [u8]) -> Result<Self, WireError> {
        let (reader, mut follows_records) = (&mut open(head, start)?, false);
        for _ in 0..reader.declared_count()? {
            let topic = topic(head, reader)?;
            for _ in 0..reader.declared_count()? {
                let (index, _) = partition_state(head, reader)?;
                let length = reader.locate(Reader::declared_count)?;
                if reader.take(length.value).is_err() {
                    return Ok(Self {
                        topic,
                        index,
                        length,
                        follows_records,
                    });
                }
                follows_records |= length.value > 0;
                partition_end(head, reader)?;
            }
            reader.skip_tags()?;
        }
        Err(WireError::Truncated)
    }
}

/// A reader that stands before the topics.
fn open(head: Head, response: &[u8]) -> Result<Reader<'_>, WireError> {
    let mut reader = head.open_response(response)?;
    if head.key == SHARE_FETCH {
        let (_throttle, _error, _message) = (reader.i32()?, reader.i16()?, reader.raw_string()?);
        reader.skip_if(head.version >= 1, 4)?;
    } else {
        reader.skip_if(head.version >= 1, 4)?;
        reader.skip_if(head.version >= 7, 6)?;
    }
    Ok(reader)
}

fn topic<'a>(head: Head, reader: &mut Reader<'a>) -> Result<TopicRef<'a>, WireError> {
    reader.topic(head.key == SHARE_FETCH || head.version >= FIRST_WITH_TOPIC_IDS)
}

/// Reads up to a partition's records. Returns its index, and where its error is.
fn partition_state(head: Head, reader: &mut Reader) -> Result<(i32, Range<usize>), WireError> {
    let (index, error) = (reader.i32()?, reader.locate(Reader::i16)?.range);
    if head.key == SHARE_FETCH {
        skip_share_state(reader)?;
    } else {
        skip_log_state(head.version, reader)?;
    }
    Ok((index, error))
}

/// Reads what follows a partition's records. Returns where a ShareFetch lists the acquired ones.
fn partition_end(head: Head, reader: &mut Reader) -> Result<Option<Range<usize>>, WireError> {
    let acquired = (head.key == SHARE_FETCH).then(|| reader.locate(|it| it.skip_structs(18)));
    let acquired = acquired.transpose()?.map(|acquired| acquired.range);
    reader.skip_tags()?;
    Ok(acquired)
}

fn skip_log_state(version: i16, reader: &mut Reader) -> Result<(), WireError> {
    let _high_watermark = reader.i64()?;
    if version >= 4 {
        let _last_stable_offset = reader.i64()?;
        reader.skip_if(version >= 5, 8)?;
        reader.skip_structs(16)?; // Aborted transactions.
    }
    reader.skip_if(version >= 11, 4)
}

fn skip_share_state(reader: &mut Reader) -> Result<(), WireError> {
    let _message = reader.raw_string()?;
    let (_acknowledge_error, _acknowledge_message) = (reader.i16()?, reader.raw_string()?);
    let _leader = reader.take(8)?;
    reader.skip_tags()
}
