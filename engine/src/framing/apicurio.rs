//! Apicurio's framing: a global or content ID, in a header or a prefix.

use topicveil_crds::{Framing, Part};

use super::{BAD_HEADER, Frame, MessageChoice};
use crate::record::Headers;
use crate::schema::SchemaId;

struct Names {
    global_id: &'static str,
    content_id: &'static str,
    message_type: &'static str,
    encoding: &'static str,
}

macro_rules! names {
    ($part:literal) => {
        Names {
            global_id: concat!("apicurio.", $part, ".globalId"),
            content_id: concat!("apicurio.", $part, ".contentId"),
            message_type: concat!("apicurio.", $part, ".msgType"),
            encoding: concat!("apicurio.", $part, ".encoding"),
        }
    };
}
const KEY: Names = names!("key");
const VALUE: Names = names!("value");

pub(super) fn owns(name: &[u8]) -> bool {
    let all = |n: Names| [n.global_id, n.content_id, n.message_type, n.encoding];
    [KEY, VALUE]
        .into_iter()
        .flat_map(all)
        .any(|own| own.as_bytes() == name)
}

pub(super) fn read<'a>(
    framing: Framing,
    part: Part,
    bytes: &[u8],
    headers: Headers<'a>,
) -> Result<Option<Frame<'a>>, &'static str> {
    let names = if part == Part::Key { &KEY } else { &VALUE };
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
    Ok(found.map(|(id, body)| Frame {
        bytes_have_length: true,
        ..Frame::new(id, body, message)
    }))
}
