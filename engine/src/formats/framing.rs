//! How a record names its schema. The order is the consumers' own: a header wins over a prefix.

use topicveil_crds::{Framing, Part};

use crate::SchemaId;
use crate::record::Headers;

const BAD_HEADER: &str = "its schema ID header is malformed";

pub(crate) struct Frame<'a> {
    pub id: SchemaId,
    /// Where the bytes after the ID start.
    pub body: usize,
    pub message: MessageChoice<'a>,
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
}

struct Names {
    confluent: &'static str,
    global_id: &'static str,
    content_id: &'static str,
    message_type: &'static str,
    encoding: &'static str,
}

macro_rules! names {
    ($part:literal) => {
        Names {
            confluent: concat!("__", $part, "_schema_id"),
            global_id: concat!("apicurio.", $part, ".globalId"),
            content_id: concat!("apicurio.", $part, ".contentId"),
            message_type: concat!("apicurio.", $part, ".msgType"),
            encoding: concat!("apicurio.", $part, ".encoding"),
        }
    };
}
const KEY: Names = names!("key");
const VALUE: Names = names!("value");

/// Whether a header is part of some framing.
pub(crate) fn owns(name: &[u8]) -> bool {
    let all = |n: Names| {
        [
            n.confluent,
            n.global_id,
            n.content_id,
            n.message_type,
            n.encoding,
        ]
    };
    [KEY, VALUE]
        .into_iter()
        .flat_map(all)
        .any(|own| own.as_bytes() == name)
}

pub(crate) fn read<'a>(
    framing: Framing,
    part: Part,
    bytes: &[u8],
    headers: Headers<'a>,
) -> Result<Option<Frame<'a>>, &'static str> {
    let names = if part == Part::Key { &KEY } else { &VALUE };
    if framing != Framing::Confluent {
        return apicurio(framing, names, bytes, headers);
    }
    if let Some(header) = headers.last(names.confluent) {
        let (id, indexes) = confluent_id(header).ok_or(BAD_HEADER)?;
        return Ok(Some(Frame {
            id,
            body: 0,
            message: MessageChoice::Indexes(indexes),
        }));
    }
    Ok(confluent_id(bytes).map(|(id, rest)| Frame {
        id,
        body: bytes.len() - rest.len(),
        message: MessageChoice::IndexesInBody,
    }))
}

/// No registry gives out ID 0, and a small number from a LongSerializer starts that way.
fn confluent_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => {
            let (&id, rest) = rest.split_first_chunk()?;
            (id != [0; 4]).then_some((SchemaId::Id(u32::from_be_bytes(id)), rest))
        }
        (1, rest) => rest
            .split_first_chunk()
            .map(|(&guid, rest)| (SchemaId::Guid(guid), rest)),
        _ => None,
    }
}

fn apicurio<'a>(
    framing: Framing,
    names: &Names,
    bytes: &[u8],
    headers: Headers<'a>,
) -> Result<Option<Frame<'a>>, &'static str> {
    if headers
        .last(names.encoding)
        .is_some_and(|name| name.eq_ignore_ascii_case(b"json"))
    {
        return Err("it is in Avro's JSON encoding, which is not supported: use the binary one");
    }
    let number = |name| {
        let bytes = headers
            .last(name)
            .map(|bytes| bytes.try_into().map_err(|_| BAD_HEADER));
        bytes.transpose().map(|bytes| bytes.map(u64::from_be_bytes))
    };
    let content = number(names.content_id)?.map(SchemaId::ApicurioContent);
    let global = number(names.global_id)?.map(SchemaId::ApicurioGlobal);
    let prefix = || {
        let rest = bytes.strip_prefix(&[0])?;
        if framing == Framing::Apicurio2 {
            let id = u64::from_be_bytes(*rest.first_chunk()?);
            (id != 0).then_some((SchemaId::ApicurioGlobal(id), 9))
        } else {
            let id = u32::from_be_bytes(*rest.first_chunk()?);
            (id != 0).then_some((SchemaId::ApicurioContent(id.into()), 5))
        }
    };
    let message = MessageChoice::Name(headers.last(names.message_type));
    let found = content.or(global).map(|id| (id, 0)).or_else(prefix);
    Ok(found.map(|(id, body)| Frame { id, body, message }))
}
