//! Requests that the proxy itself sends to a broker.

use super::api::Head;
use super::{TopicId, WireError, code};

const TOPIC_RESOURCE: u8 = 2;
const SIZE_LIMIT: &str = "max.message.bytes";
const CLEANUP_POLICY: &str = "cleanup.policy";

/// Each is `None` if the broker does not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Configs {
    pub max_message_bytes: Option<usize>,
    pub is_compacted: Option<bool>,
}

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
pub fn configs_request(head: Head, topic: &str) -> Vec<u8> {
    let mut writer = head.begin_request();
    writer
        .count(1)
        .raw(&[TOPIC_RESOURCE])
        .string(topic)
        .count(2)
        .string(SIZE_LIMIT)
        .string(CLEANUP_POLICY)
        .no_tags();
    let (synonyms, documentation) = (false, false);
    writer.bool(synonyms);
    if head.version >= 3 {
        writer.bool(documentation);
    }
    writer.no_tags().finish()
}

pub fn configs(head: Head, response: &[u8]) -> Result<Configs, WireError> {
    let mut reader = head.open_response(response)?;
    let (_throttle, mut configs) = (reader.i32()?, Configs::default());
    if reader.count()? == 0 || reader.i16()? != code::NONE {
        return Ok(configs);
    }
    let (_message, _kind, _name) = (reader.raw_string()?, reader.take(1)?, reader.raw_string()?);
    for _ in 0..reader.count()? {
        let (name, value) = (reader.string()?, reader.raw_string()?);
        let value = str::from_utf8(value).ok().filter(|it| !it.is_empty());
        match name {
            SIZE_LIMIT => configs.max_message_bytes = value.and_then(|it| it.parse().ok()),
            CLEANUP_POLICY => configs.is_compacted = value.map(|it| it.contains("compact")),
            _ => {}
        }
        let _read_only_source_and_sensitive = reader.take(3)?;
        for _synonym in 0..reader.count()? {
            let (_name, _value) = (reader.raw_string()?, reader.raw_string()?);
            let _source = reader.take(1)?;
            reader.skip_tags()?;
        }
        if head.version >= 3 {
            let (_type, _documentation) = (reader.take(1)?, reader.raw_string()?);
        }
        reader.skip_tags()?;
    }
    Ok(configs)
}
