//! How a record names its schema. The order is the consumers' own: a header wins over a prefix.

mod apicurio;
mod confluent;
mod glue;
pub(crate) mod streams;

use topicveil_rules::{Framing, Part};

use crate::record::Headers;
use crate::schema::SchemaId;
use crate::walk::WalkResult;

const BAD_HEADER: &str = "its schema ID header is malformed";

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub id: SchemaId,
    /// Where the bytes after the ID start.
    pub body: usize,
    pub message: MessageChoice<'a>,
    /// Whether a top-level Avro `bytes` starts with its length, which some serializers leave out.
    pub bytes_have_length: bool,
    /// How the body is compressed.
    pub codec: Option<&'static Codec>,
}

/// Each function appends to its second argument.
pub(crate) struct Codec {
    pub decompress: fn(&[u8], &mut Vec<u8>) -> WalkResult,
    pub compress: fn(&[u8], &mut Vec<u8>) -> WalkResult,
}

impl<'a> Frame<'a> {
    fn new(id: SchemaId, body: usize, message: MessageChoice<'a>) -> Self {
        Self {
            id,
            body,
            message,
            bytes_have_length: false,
            codec: None,
        }
    }
}

/// Where a Protobuf record says which message of its schema it is.
#[derive(Clone, Copy)]
pub(crate) enum MessageChoice<'a> {
    /// Confluent: indexes open the body.
    IndexesInBody,
    /// Confluent: indexes follow the ID in the header.
    Indexes(&'a [u8]),
    /// Apicurio: a name in a header, or else one that opens the body.
    Name(Option<&'a [u8]>),
    /// AWS Glue: one index opens the body.
    GlueIndex,
}

/// Whether a header is part of some framing.
pub(crate) fn owns(name: &[u8]) -> bool {
    confluent::owns(name) || apicurio::owns(name)
}

pub(crate) fn read<'a>(
    framing: Framing,
    part: Part,
    bytes: &[u8],
    headers: Headers<'a>,
) -> Result<Option<Frame<'a>>, &'static str> {
    match framing {
        Framing::Confluent => confluent::read(part, bytes, headers),
        Framing::Glue => Ok(glue::read(bytes)),
        Framing::Apicurio2
        | Framing::Apicurio3
        | Framing::ApicurioContentId
        | Framing::ApicurioGlobalId => apicurio::read(framing, part, bytes, headers),
    }
}
