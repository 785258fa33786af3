//! Confluent's framing: an ID or a GUID, in a header or a prefix.

use topicveil_rules::Part;

use super::{BAD_HEADER, Frame, MessageChoice};
use crate::record::Headers;
use crate::schema::SchemaId;

const KEY_HEADER: &str = "__key_schema_id";
const VALUE_HEADER: &str = "__value_schema_id";

pub(super) fn owns(name: &[u8]) -> bool {
    name == KEY_HEADER.as_bytes() || name == VALUE_HEADER.as_bytes()
}

pub(super) fn read<'a>(
    part: Part,
    bytes: &[u8],
    headers: Headers<'a>,
) -> Result<Option<Frame<'a>>, &'static str> {
    let name = if part == Part::Key {
        KEY_HEADER
    } else {
        VALUE_HEADER
    };
    if let Some(header) = headers.last(name) {
        let (id, indexes) = schema_id(header).ok_or(BAD_HEADER)?;
        return Ok(Some(Frame::new(id, 0, MessageChoice::Indexes(indexes))));
    }
    Ok(schema_id(bytes)
        .map(|(id, rest)| Frame::new(id, bytes.len() - rest.len(), MessageChoice::IndexesInBody)))
}

/// No registry gives out ID 0, and a small number from a LongSerializer starts that way.
fn schema_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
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
