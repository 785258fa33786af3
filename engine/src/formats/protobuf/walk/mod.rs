//! Steps through a Protobuf message. A field that is sent twice is visited twice.

mod any;
mod repeated;

use super::scalar::Scalar;
use super::schema::{Field, FieldType, Message, Shape, Types};
use super::wire::{Tag, WRONG_WIRE, Wire};
use crate::framing::Frame;
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::cursor::{Cursor, push_varint};
use crate::walk::{Edits, Nesting, Place, Step, Target, Tracker, Visitor, WalkResult, check_depth};

const UNKNOWN_FIELD: UnreadCause =
    UnreadReason::UnknownField.because("it has a field that its schema does not describe");
/// The number of `null_value` in a `Value`.
const NULL: u64 = 1;

pub(crate) fn walk<V: Visitor>(
    visitor: &mut V,
    types: &Types,
    frame: &Frame,
    root: &Place<V::State>,
    bytes: &[u8],
    edits: &mut Edits,
) -> WalkResult {
    let mut cursor = Cursor {
        bytes,
        at: frame.body,
    };
    // A wrong guess opens nothing that was written under another name.
    let message = types.choose(frame.message, &mut cursor, V::OPENS_ENVELOPES)?;
    visitor.scratch().counts.clear();
    Walker {
        visitor,
        types,
        cursor,
        edits,
        is_spelled_out: false,
    }
    .message(message, root, None)
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    types: &'a Types,
    /// Its bytes end where the innermost message does.
    cursor: Cursor<'a>,
    edits: &'a mut Edits,
    /// A condition names the fields of this transparent message or one around it, and so sees them.
    is_spelled_out: bool,
}

impl<V: Visitor> Walker<'_, V> {
    /// Reads to the end of the bytes or, for a group, to the end tag with that number.
    fn message(
        &mut self,
        message: &Message,
        place: &Place<V::State>,
        group: Option<u64>,
    ) -> WalkResult {
        check_depth(place.depth)?;
        let state = self.visitor.tracker().marked(place.state, &message.marks)?;
        let place = &place.child(Step::Record(&message.name), state);
        if message.shape == Shape::Any {
            return self.any(message, place, group);
        }
        let was_spelled_out = self.is_spelled_out;
        if V::COLLECTS && message.shape.is_transparent() {
            let spells =
                |field: &Field| self.visitor.tracker().spells(state, field.name.as_bytes());
            self.is_spelled_out = was_spelled_out || message.fields.iter().any(spells);
        }
        match message.shape {
            Shape::Wrapper | Shape::Value | Shape::ListValue if self.is_spelled_out => {
                self.visitor.begin(place, Nesting::Named, true);
            }
            Shape::Value if self.cursor.is_done() => self.visitor.null(place),
            Shape::Wrapper | Shape::Value => {}
            Shape::ListValue => self.visitor.begin(place, Nesting::Indexed, true),
            _ => self.visitor.begin(place, Nesting::Named, true),
        }
        self.fields(message, place, group)?;
        self.is_spelled_out = was_spelled_out;
        Ok(())
    }

    fn fields(
        &mut self,
        message: &Message,
        place: &Place<V::State>,
        group: Option<u64>,
    ) -> WalkResult {
        // A wrapper is there to say that its zero is meant.
        let fills = self.visitor.restores() || (V::COLLECTS && message.shape == Shape::Wrapper);
        // The elements so far of each repeated field; then, if it matters, which fields were sent.
        let counts = self.visitor.scratch().counts.len();
        let sent = counts + message.repeated_fields;
        let length = sent + if fills { message.fields.len() } else { 0 };
        self.visitor.scratch().counts.resize(length, 0);
        let mut has_unknown = false;
        let end = loop {
            let start = self.cursor.at;
            let Some(tag) = self.cursor.next_tag(group)? else {
                break start;
            };
            let Some(position) = message.position(tag.number) else {
                has_unknown = true;
                self.cursor.skip_field(tag, place.depth + 1)?;
                continue;
            };
            if fills {
                self.visitor.scratch().counts[sent + position] = 1;
            }
            let field = &message.fields[position];
            let state = self.field_state(message, field, place.state)?;
            if !self.wants(field, state) {
                self.cursor.skip_field(tag, place.depth + 1)?;
                continue;
            }
            let place = &place.child(self.field_step(message, field), state);
            let is_null = message.shape == Shape::Value && field.number == NULL;
            match field.repeated {
                Some(slot) => self.occurrence(message, field, tag, place, start, counts + slot)?,
                None if is_null && !(fills && V::OPENS_ENVELOPES) && !self.is_spelled_out => {
                    self.visitor.null(place);
                    self.cursor.skip_field(tag, place.depth)?;
                }
                None => self.value(&field.holds, tag, place)?,
            }
        };
        for (position, field) in message.fields.iter().enumerate().take_while(|_| fills) {
            if self.visitor.scratch().counts[sent + position] == 0 {
                let state = self.field_state(message, field, place.state)?;
                self.omitted(
                    field,
                    &place.child(self.field_step(message, field), state),
                    end,
                )?;
            }
        }
        self.visitor.scratch().counts.truncate(counts);
        if has_unknown {
            self.unknown_field(message, place)?;
        }
        Ok(())
    }

    #[inline]
    fn field_state(
        &self,
        message: &Message,
        field: &Field,
        from: V::State,
    ) -> WalkResult<V::State> {
        let tracker = self.visitor.tracker();
        let mut state = tracker.field(from, field.label, field.name.as_bytes())?;
        if message.shape.is_transparent() {
            state = tracker.either(from, state)?;
        }
        tracker.marked(state, &field.tags)
    }

    #[inline]
    fn field_step<'f>(&self, message: &Message, field: &'f Field) -> Step<'f> {
        match message.shape.is_transparent() && !self.is_spelled_out {
            true => Step::Implied(field.name.as_bytes()),
            false => Step::Field(field.name.as_bytes()),
        }
    }

    #[cold]
    fn unknown_field(&mut self, message: &Message, place: &Place<V::State>) -> WalkResult {
        let state = self
            .visitor
            .tracker()
            .undeclared(place.state, &message.labels)?;
        // A condition sees what a consumer of this schema sees.
        if !V::COLLECTS {
            self.visitor
                .unread(&Place { state, ..*place }, UNKNOWN_FIELD);
        }
        Ok(())
    }

    #[inline]
    fn wants(&self, field: &Field, state: V::State) -> bool {
        match &field.holds {
            FieldType::Scalar(scalar) if field.repeated.is_none() => {
                self.wants_scalar(scalar, state)
            }
            _ => self.visitor.enters(state),
        }
    }

    #[inline]
    fn wants_scalar(&self, scalar: &Scalar, state: V::State) -> bool {
        if scalar.is_text() {
            self.visitor.wants_text(state)
        } else {
            self.visitor.wants_scalar(state)
        }
    }

    fn value(&mut self, holds: &FieldType, tag: Tag, place: &Place<V::State>) -> WalkResult {
        let messages = &self.types.messages;
        match *holds {
            FieldType::Scalar(ref scalar) if scalar.wire() == tag.wire => {
                self.scalar(scalar, tag, place)
            }
            FieldType::Message(index) if tag.wire == Wire::StartGroup => {
                self.message(&messages[index], place, Some(tag.number))
            }
            FieldType::Message(index) => {
                self.delimited(tag, |walker| walker.message(&messages[index], place, None))
            }
            FieldType::Scalar(_) => Err(WRONG_WIRE),
        }
    }

    fn scalar(&mut self, scalar: &Scalar, tag: Tag, place: &Place<V::State>) -> WalkResult {
        if !self.wants_scalar(scalar, place.state) {
            return self.cursor.skip_field(tag, place.depth);
        }
        let (mut cursor, mut text) = (self.cursor, self.visitor.scratch().take_buffer());
        let value = scalar.read(&mut cursor, &mut text)?;
        let target = Target {
            edits: self.edits,
            span: std::mem::replace(&mut self.cursor.at, cursor.at)..cursor.at,
            encode: &|stored, _, out| scalar.write(stored, out),
        };
        self.visitor.leaf(place, &value, target)?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    /// An app that parses and writes a record again drops the zero that stands for a header's value.
    fn omitted(&mut self, field: &Field, place: &Place<V::State>, end: usize) -> WalkResult {
        let (FieldType::Scalar(scalar), true) = (&field.holds, field.omits_zero) else {
            return Ok(());
        };
        if !self.visitor.wants_omitted(place) {
            return Ok(());
        }
        let mut text = self.visitor.scratch().take_buffer();
        let value = scalar.read(&mut zero(), &mut text)?;
        let target = Target {
            edits: self.edits,
            span: end..end,
            encode: &|stored, _, out| {
                push_varint(field.number << 3 | scalar.wire() as u64, out);
                scalar.write(stored, out)
            },
        };
        self.visitor.leaf(place, &value, target)?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    /// Walks an empty message that was left out, and adds its field at `end` if it gains anything.
    fn omitted_message(
        &mut self,
        number: u64,
        message: &Message,
        place: &Place<V::State>,
        end: usize,
    ) -> WalkResult {
        let (after, opened) = (self.cursor, self.edits.open_length());
        self.cursor = Cursor {
            bytes: &after.bytes[..end],
            at: end,
        };
        self.message(message, place, None)?;
        self.cursor = after;
        self.edits.close_length(opened, end..end, 0, |length, out| {
            push_varint(number << 3 | Wire::Delimited as u64, out);
            push_varint(length as u64, out);
        });
        Ok(())
    }

    /// Walks the contents of a length-delimited field, and corrects its length if they change.
    fn delimited(
        &mut self,
        tag: Tag,
        contents: impl FnOnce(&mut Self) -> WalkResult,
    ) -> WalkResult {
        if tag.wire != Wire::Delimited {
            return Err(WRONG_WIRE);
        }
        let length_at = self.cursor.at;
        let span = self.cursor.delimited_span()?;
        let (after, opened) = (self.cursor, self.edits.open_length());
        self.cursor = Cursor {
            bytes: &after.bytes[..span.end],
            at: span.start,
        };
        contents(self)?;
        self.cursor = after;
        let write = |length, out: &mut Vec<u8>| push_varint(length as u64, out);
        self.edits
            .close_length(opened, length_at..span.start, span.len(), write);
        Ok(())
    }
}

/// Reads as the zero value of any scalar type.
fn zero() -> Cursor<'static> {
    Cursor {
        bytes: &[0; 8],
        at: 0,
    }
}
