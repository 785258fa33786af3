//! Finds the two members of the wrapper, and walks the payload.

use std::ops::Range;

use super::Types;
use crate::crypto::mentions_envelope;
use crate::formats::json::{self, Scanner};
use crate::walk::{Edits, Namesake, Place, Step, Tracker, Visitor, WalkResult};

pub(crate) const SCHEMA: &str = "schema";
pub(crate) const PAYLOAD: &str = "payload";
/// The converter writes `bytes` in base64. These are the start of an envelope that is the whole
/// field, and of one in JSON that the field holds, at each of the three offsets, in each version.
const ENCODED_ENVELOPES: [&[u8]; 8] = [
    b"\"dHYxA", b"dHYxO", b"R2MT", b"djE6", b"\"dHYyA", b"dHYyO", b"R2Mj", b"djI6",
];

/// Where the members' values are.
pub(crate) struct Wrapper {
    pub schema: Range<usize>,
    pub payload: Range<usize>,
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

/// Reads one value, whose depth [`Wrapper::find`] has checked.
fn namesake_in(scanner: &mut Scanner, buffer: &mut Vec<u8>) -> WalkResult<Namesake> {
    let closer = match scanner.peek() {
        Some(b'{') => b'}',
        Some(b'[') => b']',
        _ => return scanner.skip(0).map(|()| Namesake::Absent),
    };
    scanner.at += 1;
    let (mut found, mut has_more) = (Namesake::Absent, !scanner.eat(closer));
    while has_more {
        found = found.max(if closer == b'}' {
            let is_so_named = scanner.name()?.text(buffer) == PAYLOAD.as_bytes();
            scanner.skip(0)?;
            if is_so_named {
                Namesake::Present
            } else {
                Namesake::Absent
            }
        } else {
            namesake_in(scanner, buffer)?
        });
        has_more = scanner.has_more(closer)?;
    }
    Ok(found)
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

    /// Whether the payload has a field that is named `payload` too. With no schema, the data tells.
    pub fn namesake(&self, types: &Types, bytes: &[u8]) -> Namesake {
        let mut scanner = Scanner::new(bytes, self.payload.start);
        match scanner.peek() {
            Some(b'{' | b'[') if !types.is_empty() => types.namesake,
            Some(b'{' | b'[') => namesake_in(&mut scanner, &mut Vec::new()).unwrap_or_default(),
            _ => Namesake::NoFields,
        }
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
        let state = tracker.unwrapped(root.state, name, || self.namesake(types, bytes))?;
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

    /// For one that a string or a header holds. Its schema is part of that text, so rules see it too.
    pub fn walk_embedded<V: Visitor>(
        &self,
        visitor: &mut V,
        types: &Types,
        root: &Place<V::State>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        let mut members = [(SCHEMA, &self.schema), (PAYLOAD, &self.payload)];
        members.sort_by_key(|(_, span)| span.start);
        for (name, span) in members {
            let tracker = visitor.tracker();
            let (state, shapes) = if name == PAYLOAD {
                let namesake = || self.namesake(types, bytes);
                (
                    tracker.unwrapped(root.state, name.as_bytes(), namesake)?,
                    types.embedded_shapes(),
                )
            } else {
                (tracker.name(root.state, name.as_bytes())?, &[][..])
            };
            let place = root.child(Step::FreeKey(name.as_bytes()), state);
            json::walk(
                visitor,
                shapes,
                &place,
                &bytes[..span.end],
                span.start,
                edits,
            )?;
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
