//! Requests that the proxy itself sends to a broker.

use super::api::Head;
use super::{Reader, TopicId, WireError, code};

const TOPIC_RESOURCE: u8 = 2;
const SIZE_LIMIT: &str = "max.message.bytes";
const CLEANUP_POLICY: &str = "cleanup.policy";
const COMPRESSION: &str = "compression.type";
/// The values of [`COMPRESSION`] that name a codec, in the order of the codecs' numbers.
const CODECS: [&str; 5] = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];

/// Each is `None` if the broker does not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Configs {
    pub max_message_bytes: Option<usize>,
    pub is_compacted: Option<bool>,
    /// The number of the codec in which every batch is stored, whatever its producer chose.
    pub stored_codec: Option<u8>,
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
pub fn configs_request(head: Head, topics: &[String]) -> Vec<u8> {
    let (mut writer, names) = (
        head.begin_request(),
        [SIZE_LIMIT, CLEANUP_POLICY, COMPRESSION],
    );
    writer.count(topics.len());
    for topic in topics {
        writer.raw(&[TOPIC_RESOURCE]).string(topic);
        writer.count(names.len());
        for name in names {
            writer.string(name);
        }
        writer.no_tags();
    }
    let (synonyms, documentation) = (false, false);
    writer.bool(synonyms);
    if head.version >= 3 {
        writer.bool(documentation);
    }
    writer.no_tags().finish()
}

/// Tells `found` of each topic, whether or not the broker would describe it.
pub fn configs(
    head: Head,
    response: &[u8],
    mut found: impl FnMut(&str, Configs),
) -> Result<(), WireError> {
    let mut reader = head.open_response(response)?;
    let _throttle = reader.i32()?;
    for _ in 0..reader.count()? {
        let (error, _message, _kind) = (reader.i16()?, reader.raw_string()?, reader.take(1)?);
        let (topic, configs) = (reader.string()?, topic_configs(head, &mut reader)?);
        reader.skip_tags()?;
        let given = (error == code::NONE).then_some(configs);
        found(topic, given.unwrap_or_default());
    }
    Ok(())
}

fn topic_configs(head: Head, reader: &mut Reader) -> Result<Configs, WireError> {
    let mut configs = Configs::default();
    for _ in 0..reader.count()? {
        let (name, value) = (reader.string()?, reader.raw_string()?);
        let value = str::from_utf8(value).ok().filter(|it| !it.is_empty());
        match name {
            SIZE_LIMIT => configs.max_message_bytes = value.and_then(|it| it.parse().ok()),
            CLEANUP_POLICY => configs.is_compacted = value.map(|it| it.contains("compact")),
            COMPRESSION => {
                let codec = CODECS.iter().position(|it| Some(*it) == value);
                configs.stored_codec = codec.map(|it| it as u8);
            }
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
