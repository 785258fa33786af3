//! Which requests exist, which of them the proxy reads, and their headers.

use super::{Reader, WireError, Writer};

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const METADATA: i16 = 3;
pub const FIND_COORDINATOR: i16 = 10;
pub const SASL_HANDSHAKE: i16 = 17;
pub const API_VERSIONS: i16 = 18;
pub const INIT_PRODUCER_ID: i16 = 22;
pub const DESCRIBE_CONFIGS: i16 = 32;
pub const SASL_AUTHENTICATE: i16 = 36;
pub const DESCRIBE_CLUSTER: i16 = 60;
pub const SHARE_FETCH: i16 = 78;
pub const SHARE_ACKNOWLEDGE: i16 = 79;

const OFFSET_COMMIT: i16 = 8;
const JOIN_GROUP: i16 = 11;
const HEARTBEAT: i16 = 12;
const CONSUMER_GROUP_HEARTBEAT: i16 = 68;
const STREAMS_GROUP_HEARTBEAT: i16 = 88;

/// The newest version that may pass, as of Kafka 4.4. `None` for a key that must stay hidden.
pub fn newest_version(key: i16) -> Option<i16> {
    Some(match key {
        PRODUCE | METADATA => 13,
        FETCH => 18,
        FIND_COORDINATOR => 6,
        SASL_HANDSHAKE => 1,
        API_VERSIONS => 5,
        DESCRIBE_CLUSTER | SHARE_FETCH | SHARE_ACKNOWLEDGE => 2,
        // Only brokers and controllers send these, and some wrap other requests or records.
        4..=7 | 52..=54 | 56 | 58 | 59 | 62 | 63 | 67 | 70 | 73 | 82 => return None,
        // These carry neither records nor brokers' addresses, and are relayed unread.
        0..=94 => i16::MAX,
        _ => return None,
    })
}

/// The fields that every request begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub key: i16,
    pub version: i16,
    pub correlation: i32,
}

impl Head {
    pub fn parse(request: &[u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(request, false);
        Ok(Self {
            key: reader.i16()?,
            version: reader.i16()?,
            correlation: reader.i32()?,
        })
    }

    /// For a request of the proxy's own. Responses are matched by order, so IDs need not differ.
    pub fn internal(key: i16, version: i16) -> Self {
        Self {
            key,
            version,
            correlation: i32::MIN,
        }
    }

    pub fn is_answered_by(self, response: &[u8]) -> bool {
        response.starts_with(&self.correlation.to_be_bytes())
    }

    pub fn is_supported(self) -> bool {
        newest_version(self.key).is_some_and(|newest| (0..=newest).contains(&self.version))
    }

    /// Meaningful only for the requests that the proxy reads or writes.
    pub fn is_flexible(self) -> bool {
        let first = match self.key {
            SASL_HANDSHAKE => return false,
            INIT_PRODUCER_ID | SASL_AUTHENTICATE => 2,
            FIND_COORDINATOR | API_VERSIONS => 3,
            HEARTBEAT | DESCRIBE_CONFIGS => 4,
            JOIN_GROUP => 6,
            OFFSET_COMMIT => 8,
            PRODUCE | METADATA => 9,
            FETCH => 12,
            _ => 0,
        };
        self.version >= first
    }

    /// The client's ID, and a reader at the start of the body.
    pub fn open_request(self, request: &[u8]) -> Result<(&[u8], Reader<'_>), WireError> {
        let mut reader = Reader::new(request, false);
        reader.take(8)?;
        let client_id = reader.raw_string()?;
        reader.flexible = self.is_flexible();
        reader.skip_tags()?;
        Ok((client_id, reader))
    }

    pub fn open_response(self, response: &[u8]) -> Result<Reader<'_>, WireError> {
        let mut reader = Reader::new(response, self.is_flexible());
        reader.take(4)?;
        if self.key != API_VERSIONS {
            reader.skip_tags()?;
        }
        Ok(reader)
    }

    pub fn writer(self) -> Writer {
        Writer::new(self.is_flexible())
    }

    pub fn begin_request(self) -> Writer {
        let mut header = Writer::new(false);
        header
            .i16(self.key)
            .i16(self.version)
            .i32(self.correlation)
            .string("topicveil");
        let mut writer = self.writer();
        writer.raw(&header.finish()).no_tags();
        writer
    }

    /// The client's ID and its group's, if this is a request that a group's member sends.
    pub fn membership(self, request: &[u8]) -> Option<(&[u8], &str)> {
        let (OFFSET_COMMIT
        | JOIN_GROUP
        | HEARTBEAT
        | CONSUMER_GROUP_HEARTBEAT
        | STREAMS_GROUP_HEARTBEAT) = self.key
        else {
            return None;
        };
        let (client_id, mut body) = self.open_request(request).ok()?;
        Some((client_id, body.string().ok()?))
    }
}
