//! JSON that a string holds.

use super::payload::Payload;
use crate::formats::{Types, json};
use crate::walk::{Place, Step, Visitor, WalkError, WalkResult};

/// JSON in a string in JSON in a string...
const MAX_EMBEDDINGS: usize = 4;

/// Walks the JSON that a string holds. If that changes it, writes the new text to `out`.
pub(super) fn walk<V: Visitor>(
    visitor: &mut V,
    holder: &Place<V::State>,
    state: V::State,
    text: &[u8],
    out: &mut Vec<u8>,
) -> WalkResult<bool> {
    if holder.embeddings() >= MAX_EMBEDDINGS {
        return Err(match json::is_valid(text) {
            true => WalkError::TooManyEmbeddings,
            false => json::NOT_JSON,
        });
    }
    let mut edits = visitor.scratch().take_edits();
    let root = &holder.child(Step::Embedded, state);
    let walked = if let Some(Payload::Connect(schema, wrapper)) = Payload::connect(text)
        && let Types::Connect(types) = &schema.types
    {
        wrapper.walk_embedded(visitor, types, root, text, &mut edits)
    } else {
        json::walk_untyped(visitor, root, text, 0, &mut edits)
    };
    let is_changed = walked.is_ok() && !edits.is_empty();
    if is_changed {
        edits.render(text, out);
    }
    visitor.scratch().keep_edits(edits);
    walked.map(|()| is_changed)
}
