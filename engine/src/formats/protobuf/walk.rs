//! Steps through a Protobuf message. A field that is sent twice is visited twice.

use super::scalar::Scalar;
use super::schema::{Field, Holds, Message, Types};
use super::wire::{BAD_GROUP, Tag, Wire};
use crate::framing::Frame;
use crate::walk::cursor::{Cursor, push_varint};
use crate::walk::{
    Container, Edits, Nesting, Place, Step, Stop, Target, Tracker, Visitor, Walked, Whole,
    check_depth,
};

const WRONG_WIRE: Stop = Stop::Malformed("a field in it is not of the type that its schema gives");

pub(crate) fn walk<V: Visitor>(
    visitor: &mut V,
    types: &Types,
    frame: &Frame,
    root: &Place<V::State>,
    bytes: &[u8],
    edits: &mut Edits,
) -> Walked {
    let mut cursor = Cursor {
        bytes,
        at: frame.body,
    };
    let message = types.choose(frame.message, &mut cursor)?;
    visitor.scratch().counts.clear();
    Walker {
        visitor,
        messages: &types.messages,
        cursor,
        edits,
    }
    .message(message, root, None)
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    messages: &'a [Message],
    /// Its bytes end where the innermost message does.
    cursor: Cursor<'a>,
    edits: &'a mut Edits,
}

impl<'a, V: Visitor> Walker<'a, V> {
    /// Reads to the end of the bytes or, for a group, to the end tag with that number.
    fn message(
        &mut self,
        message: &Message,
        place: &Place<V::State>,
        group: Option<u64>,
    ) -> Walked {
        check_depth(place.depth)?;
        let state = self.visitor.tracker().marked(place.state, &message.marks)?;
        let place = place.child(Step::Record(&message.name), state);
        self.visitor.begin(&place, Nesting::Named, true);
        // The elements so far of each repeated field; then, if it matters, which fields were sent.
        let counts = self.visitor.scratch().counts.len();
        let sent = counts + message.repeated_fields;
        let restores = self.visitor.restores();
        self.visitor
            .scratch()
            .counts
            .resize(sent + if restores { message.fields.len() } else { 0 }, 0);
        let end = loop {
            let start = self.cursor.at;
            if self.cursor.is_done() {
                break group.map_or(Ok(start), |_| Err(BAD_GROUP))?;
            }
            let tag = self.cursor.tag()?;
            if tag.wire == Wire::EndGroup && group == Some(tag.number) {
                break start;
            }
            let Some(position) = message.position(tag.number) else {
                self.cursor.skip_field(tag, place.depth + 1)?;
                continue;
            };
            if restores {
                self.visitor.scratch().counts[sent + position] = 1;
            }
            let field = &message.fields[position];
            let state = self.field_state(place.state, field)?;
            if !self.wants(field, state) {
                self.cursor.skip_field(tag, place.depth + 1)?;
                continue;
            }
            let place = field_place(message, field, &place, state);
            match field.repeated {
                Some(slot) => self.occurrence(field, tag, &place, start, counts + slot)?,
                None => self.value(&field.holds, tag, &place)?,
            }
        };
        for (position, field) in message.fields.iter().enumerate().take_while(|_| restores) {
            if self.visitor.scratch().counts[sent + position] == 0 {
                let state = self.field_state(place.state, field)?;
                self.omitted(field, &field_place(message, field, &place, state), end)?;
            }
        }
        self.visitor.scratch().counts.truncate(counts);
        Ok(())
    }

    #[inline]
    fn field_state(&self, of_message: V::State, field: &Field) -> Walked<V::State> {
        let state = self
            .visitor
            .tracker()
            .field(of_message, field.label, field.name.as_bytes())?;
        self.visitor.tracker().marked(state, &field.tags)
    }

    #[inline]
    fn wants(&self, field: &Field, state: V::State) -> bool {
        match &field.holds {
            Holds::Scalar(scalar) if field.repeated.is_none() => self.wants_scalar(scalar, state),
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

    /// One element, packed run or map entry, whose tag began at `start`.
    fn occurrence(
        &mut self,
        field: &Field,
        tag: Tag,
        place: &Place<V::State>,
        start: usize,
        count: usize,
    ) -> Walked {
        let entry = match field.holds {
            Holds::Message(index) => Some(&self.messages[index]).filter(|entry| entry.is_map_entry),
            _ => None,
        };
        let container = if entry.is_some() {
            Container::Map
        } else {
            Container::Array
        };
        let inside = self.visitor.inside(place.state, container)?;
        let before = self.edits.mark();
        let element = |walker: &mut Self, tag| {
            let index = walker.visitor.scratch().counts[count];
            walker.visitor.scratch().counts[count] += 1;
            let state = walker.visitor.tracker().element(inside.state, index)?;
            walker.value(&field.holds, tag, &place.child(Step::Index(index), state))
        };
        match (&field.holds, entry) {
            (_, Some(entry)) => {
                self.delimited(tag, |walker| walker.entry(entry, place, inside.state))?
            }
            (Holds::Scalar(scalar), _) if scalar.wire() != tag.wire => {
                self.delimited(tag, |walker| {
                    while !walker.cursor.is_done() {
                        element(
                            walker,
                            Tag {
                                wire: scalar.wire(),
                                ..tag
                            },
                        )?;
                    }
                    Ok(())
                })?
            }
            _ => element(self, tag)?,
        }
        let Some(taken) = inside.taken else {
            return Ok(());
        };
        let (input, span) = (self.cursor.bytes, start..self.cursor.at);
        let whole = Whole {
            container,
            input,
            span,
            empty: b"",
            is_empty: false,
            before,
            taken,
        };
        self.visitor.whole(place, whole, self.edits)
    }

    /// The key may come after the value, or twice, so it is found first.
    fn entry(&mut self, entry: &Message, map: &Place<V::State>, inside: V::State) -> Walked {
        let [
            Field {
                holds: Holds::Scalar(key_type),
                ..
            },
            value,
        ] = entry.fields.as_slice()
        else {
            return Err(WRONG_WIRE);
        };
        let (mut scan, mut key) = (self.cursor, zero());
        while !scan.is_done() {
            let tag = scan.tag()?;
            if tag.number == 1 && tag.wire == key_type.wire() {
                key = scan;
            }
            scan.skip_field(tag, map.depth + 1)?;
        }
        let mut buffer = self.visitor.scratch().take_buffer();
        let key = key_type.read(&mut key, &mut buffer)?.text;
        let place = map.child(Step::MapKey(key), self.visitor.tracker().name(inside, key)?);
        let mut has_value = false;
        while !self.cursor.is_done() {
            let tag = self.cursor.tag()?;
            has_value |= tag.number == 2;
            if tag.number == 2 && self.wants(value, place.state) {
                self.value(&value.holds, tag, &place)?;
            } else {
                self.cursor.skip_field(tag, place.depth)?;
            }
        }
        if !has_value && self.visitor.restores() {
            self.omitted(value, &place, self.cursor.at)?;
        }
        self.visitor.scratch().keep_buffer(buffer);
        Ok(())
    }

    fn value(&mut self, holds: &Holds, tag: Tag, place: &Place<V::State>) -> Walked {
        let messages = self.messages;
        match *holds {
            Holds::Scalar(ref scalar) if scalar.wire() == tag.wire => {
                self.scalar(scalar, tag, place)
            }
            Holds::Message(index) => {
                self.delimited(tag, |walker| walker.message(&messages[index], place, None))
            }
            Holds::Group(index) if tag.wire == Wire::StartGroup => {
                self.message(&messages[index], place, Some(tag.number))
            }
            _ => Err(WRONG_WIRE),
        }
    }

    fn scalar(&mut self, scalar: &Scalar, tag: Tag, place: &Place<V::State>) -> Walked {
        if !self.wants_scalar(scalar, place.state) {
            return self.cursor.skip_field(tag, place.depth);
        }
        let (mut cursor, mut text) = (self.cursor, self.visitor.scratch().take_buffer());
        let value = scalar.read(&mut cursor, &mut text)?;
        let span = std::mem::replace(&mut self.cursor.at, cursor.at)..cursor.at;
        let encode = &|stored: &[u8], _, out: &mut Vec<u8>| scalar.write(stored, out);
        self.visitor.leaf(
            place,
            &value,
            Target {
                edits: self.edits,
                span,
                encode,
            },
        )?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    /// An app that parses and writes a record again drops the zero that stands for a header's value.
    fn omitted(&mut self, field: &Field, place: &Place<V::State>, end: usize) -> Walked {
        let (Holds::Scalar(scalar), true) = (&field.holds, field.omits_zero) else {
            return Ok(());
        };
        let mut text = self.visitor.scratch().take_buffer();
        let value = scalar.read(&mut zero(), &mut text)?;
        let encode = &|stored: &[u8], _, out: &mut Vec<u8>| {
            push_varint(field.number << 3 | scalar.wire() as u64, out);
            scalar.write(stored, out)
        };
        self.visitor.leaf(
            place,
            &value,
            Target {
                edits: self.edits,
                span: end..end,
                encode,
            },
        )?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    /// Walks the contents of a length-delimited field, and corrects its length if they change.
    fn delimited(&mut self, tag: Tag, contents: impl FnOnce(&mut Self) -> Walked) -> Walked {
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

fn field_place<'p, S: Copy>(
    message: &Message,
    field: &'p Field,
    of_message: &'p Place<'p, S>,
    state: S,
) -> Place<'p, S> {
    let mut place = of_message.child(Step::Field(field.name.as_bytes()), state);
    if message.is_wrapper {
        (place.name, place.new_name) = (of_message.name, of_message.new_name);
    }
    place
}

/// Reads as the zero value of any scalar type.
fn zero() -> Cursor<'static> {
    Cursor {
        bytes: &[0; 8],
        at: 0,
    }
}
