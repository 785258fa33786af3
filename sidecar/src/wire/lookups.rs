//! Questions that the proxy itself asks of a broker.

use super::api::Head;
use super::{TopicId, WireError, code};

const TOPIC_RESOURCE: u8 = 2;
const SIZE_LIMIT: &str = "max.message.bytes";

/// Metadata of version 12 or later, which can name topics by ID, or of version 1 for no topic.
pub fn metadata_request(head: Head, ids: &[&TopicId]) -> Vec<u8> {
    let mut writer = head.begin_request();
    writer.count(ids.len());
    for id in ids {
        writer.raw(*id).null_string().no_tags();
    }
    if head.version >= 12 {
        let (create_topics, list_operations) = (false, false);
        writer.bool(create_topics).bool(list_operations);
    }
    writer.no_tags().finish()
}

/// DescribeConfigs of version 1 to 4.
pub fn size_limit_request(head: Head, topic: &str) -> Vec<u8> {
    let mut writer = head.begin_request();
    writer
        .count(1)
        .raw(&[TOPIC_RESOURCE])
        .string(topic)
        .count(1)
        .string(SIZE_LIMIT)
        .no_tags();
    let (synonyms, documentation) = (false, false);
    writer.bool(synonyms);
    if head.version >= 3 {
        writer.bool(documentation);
    }
    writer.no_tags().finish()
}

/// `None` if the broker will not say, or says more than it was asked.
pub fn size_limit(head: Head, response: &[u8]) -> Result<Option<usize>, WireError> {
    let mut reader = head.open_response(response)?;
    let _throttle = reader.i32()?;
    if reader.count()? == 0 || reader.i16()? != code::NONE {
        return Ok(None);
    }
    let (_message, _kind, _name) = (reader.raw_string()?, reader.take(1)?, reader.raw_string()?);
    if reader.count()? == 0 || reader.string()? != SIZE_LIMIT {
        return Ok(None);
    }
    Ok(reader.string()?.parse().ok())
}
