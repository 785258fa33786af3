//! Finds the two members of the wrapper, and walks the payload.

use std::ops::Range;

use super::Types;
use crate::crypto::mentions_envelope;
use crate::formats::json::{self, Scanner};
use crate::walk::{Edits, Place, Step, Tracker, Visitor, WalkResult};

pub(crate) const SCHEMA: &str = "schema";
pub(crate) const PAYLOAD: &str = "payload";
/// The converter writes `bytes` in base64. These are the start of an envelope that is the whole
/// field, and of one in JSON that the field holds, at each of the three offsets.
const ENCODED_ENVELOPES: [&[u8]; 4] = [b"\"dHYxA", b"dHYxO", b"R2MT", b"djE6"];

/// Where the members' values are.
pub(crate) struct Wrapper {
    pub schema: Range<usize>,
    payload: Range<usize>,
}

/// Whether a record that mentions no envelope could hold one all the same.
pub(crate) fn may_hide_envelope(bytes: &[u8]) -> bool {
    let mut scanner = Scanner::new(bytes, 0);
    scanner.eat(b'{')
        && is_schema(&mut scanner).is_some()
        && ENCODED_ENVELOPES
            .iter()
            .any(|it| memchr::memmem::find(bytes, it).is_some())
}

/// Reads a member's name. None if it is neither of a wrapper's.
fn is_schema(scanner: &mut Scanner) -> Option<bool> {
    let mut buffer = Vec::new();
    let name = scanner.name().ok()?.text(&mut buffer);
    let is_schema = name == SCHEMA.as_bytes();
    (is_schema || name == PAYLOAD.as_bytes()).then_some(is_schema)
}

impl Wrapper {
    /// For an object with exactly those two members.
    pub fn find(bytes: &[u8]) -> Option<Self> {
        let mut scanner = Scanner::new(bytes, 0);
        let mut member_after = |opener| {
            let is_schema = scanner.eat(opener).then(|| is_schema(&mut scanner))??;
            scanner.peek()?;
            let start = scanner.at;
            scanner.skip(1).ok()?;
            Some((is_schema, start..scanner.at))
        };
        let (schema, payload) = match (member_after(b'{')?, member_after(b',')?) {
            ((true, schema), (false, payload)) | ((false, payload), (true, schema)) => {
                (schema, payload)
            }
            _ => return None,
        };
        (scanner.eat(b'}') && scanner.end().is_ok()).then_some(Self { schema, payload })
    }

    pub fn walk<V: Visitor>(
        &self,
        visitor: &mut V,
        types: &Types,
        root: &Place<V::State>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        let is_schema_first = self.schema.start < self.payload.start;
        if is_schema_first {
            self.open_schema(visitor, root, bytes, edits)?;
        }
        let (tracker, name) = (visitor.tracker(), PAYLOAD.as_bytes());
        let state = tracker.either(root.state, tracker.name(root.state, name)?)?;
        let (place, Range { start, end }) = (
            root.child(Step::Unwrapped(name), state),
            self.payload.clone(),
        );
        json::walk(visitor, &types.shapes, &place, &bytes[..end], start, edits)?;
        if !is_schema_first {
            self.open_schema(visitor, root, bytes, edits)?;
        }
        Ok(())
    }

    /// Walks both members as plain JSON, of which only the paths into the payload differ.
    pub fn walk_untyped<V: Visitor>(
        &self,
        visitor: &mut V,
        root: &Place<V::State>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        let mut members = [(SCHEMA, &self.schema), (PAYLOAD, &self.payload)];
        members.sort_by_key(|(_, span)| span.start);
        for (name, span) in members {
            let tracker = visitor.tracker();
            let mut state = tracker.name(root.state, name.as_bytes())?;
            if name == PAYLOAD {
                state = tracker.either(root.state, state)?;
            }
            let place = root.child(Step::FreeKey(name.as_bytes()), state);
            json::walk_untyped(visitor, &place, &bytes[..span.end], span.start, edits)?;
        }
        Ok(())
    }

    /// No rule acts on the schema, but stored records may have envelopes in it.
    fn open_schema<V: Visitor>(
        &self,
        visitor: &mut V,
        root: &Place<V::State>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        if !V::OPENS_ENVELOPES || !mentions_envelope(&bytes[self.schema.clone()]) {
            return Ok(());
        }
        let place = root.child(Step::FreeKey(SCHEMA.as_bytes()), root.state);
        json::walk_untyped(
            visitor,
            &place,
            &bytes[..self.schema.end],
            self.schema.start,
            edits,
        )
    }
}
