//! Apicurio's framing: a global or content ID, in a header or a prefix.

use topicveil_rules::{Framing, Part};

use super::{BAD_HEADER, Frame, MessageChoice};
use crate::record::Headers;
use crate::schema::SchemaId;

/// The one Java class that says nothing of its message.
const DYNAMIC_MESSAGE: &[u8] = b"com.google.protobuf.DynamicMessage";

struct Names {
    global_id: &'static str,
    content_id: &'static str,
    artifact_id: &'static str,
    content_hash: &'static str,
    class: &'static str,
    message: &'static str,
    encoding: &'static str,
}

macro_rules! names {
    ($part:literal, $message:literal) => {
        Names {
            global_id: concat!("apicurio.", $part, ".globalId"),
            content_id: concat!("apicurio.", $part, ".contentId"),
            artifact_id: concat!("apicurio.", $part, ".artifactId"),
            content_hash: concat!("apicurio.", $part, ".contentHash"),
            class: concat!("apicurio.", $part, ".msgType"),
            message: $message,
            encoding: concat!("apicurio.", $part, ".encoding"),
        }
    };
}
const KEY: Names = names!("key", "apicurio.protobuf.type.key");
const VALUE: Names = names!("value", "apicurio.protobuf.type");

pub(super) fn owns(name: &[u8]) -> bool {
    let all = |n: Names| [n.global_id, n.content_id, n.class, n.message, n.encoding];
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
    let has = |name| headers.last(name).is_some();
    let found = match content.or(global) {
        Some(id) => Some((id, 0)),
        // Such a body has no prefix, whatever it starts like.
        None if has(names.artifact_id) || has(names.content_hash) => {
            return Err("its headers name an artifact but no ID: write a globalId or contentId");
        }
        None => prefix(framing, bytes),
    };
    let class = headers.last(names.class);
    let name = class.filter(|&it| it != DYNAMIC_MESSAGE);
    let message = MessageChoice::Name(name.or(headers.last(names.message)).or(class));
    Ok(found.map(|(id, body)| Frame {
        bytes_have_length: true,
        ..Frame::new(id, body, message)
    }))
}

/// The ID and where the body starts. No ID is 0, so four zeros are the first half of a long one.
fn prefix(framing: Framing, bytes: &[u8]) -> Option<(SchemaId, usize)> {
    let rest = bytes.strip_prefix(&[0])?;
    let short = u32::from_be_bytes(*rest.first_chunk()?);
    let (number, body) = if short == 0 || framing == Framing::Apicurio2 {
        (u64::from_be_bytes(*rest.first_chunk()?), 9)
    } else {
        (short.into(), 5)
    };
    let id = match framing {
        Framing::Apicurio2 | Framing::ApicurioGlobalId => SchemaId::ApicurioGlobal(number),
        _ => SchemaId::ApicurioContent(number),
    };
    (number != 0).then_some((id, body))
}
