//! Repeated fields and maps, which come an element, a packed run or an entry at a time.

use super::{Walker, zero};
use crate::formats::protobuf::scalar::Scalar;
use crate::formats::protobuf::schema::{Field, FieldType, Message, Shape};
use crate::formats::protobuf::wire::{Tag, WRONG_WIRE};
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::cursor::Cursor;
use crate::walk::{Container, Place, Step, Target, Tracker, Visitor, WalkResult, Whole};

const TWO_MEANINGS: UnreadCause =
    UnreadReason::Malformed.because("`fields` could mean a Struct's own field or a key in it");

/// Where the entries of a map go.
struct Map<'a, S> {
    place: &'a Place<'a, S>,
    inside: S,
    /// Its keys are like those of JSON.
    is_struct: bool,
}

impl<V: Visitor> Walker<'_, V> {
    /// One element, packed run or map entry, whose tag began at `start`.
    pub(super) fn occurrence(
        &mut self,
        holder: &Message,
        field: &Field,
        tag: Tag,
        place: &Place<V::State>,
        start: usize,
        count: usize,
    ) -> WalkResult {
        let entry = match field.holds {
            FieldType::Message(index) => Some(&self.types.messages[index]),
            FieldType::Scalar(_) => None,
        };
        let entry = entry.filter(|it| it.shape == Shape::MapEntry);
        let container = entry.map_or(Container::Array, |_| Container::Map);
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
                let map = Map {
                    place,
                    inside: inside.state,
                    is_struct: holder.shape == Shape::Struct,
                };
                self.delimited(tag, |walker| walker.entry(entry, &map))?;
            }
            (FieldType::Scalar(scalar), _) if scalar.wire() != tag.wire => {
                let packed = Tag {
                    wire: scalar.wire(),
                    ..tag
                };
                self.delimited(tag, |walker| {
                    while !walker.cursor.is_done() {
                        element(walker, packed)?;
                    }
                    Ok(())
                })?;
            }
            _ => element(self, tag)?,
        }
        let Some(taken) = inside.taken else {
            return Ok(());
        };
        let whole = Whole {
            container,
            input: self.cursor.bytes,
            span: start..self.cursor.at,
            empty: b"",
            is_empty: false,
            before,
            taken,
        };
        self.visitor.whole(place, whole, self.edits)
    }

    /// The key may come after the value, or twice, so the one that counts is found first.
    fn entry(&mut self, entry: &Message, map: &Map<V::State>) -> WalkResult {
        let [
            Field {
                holds: FieldType::Scalar(key_type),
                ..
            },
            value,
        ] = entry.fields.as_slice()
        else {
            return Err(WRONG_WIRE);
        };
        let is_key = |tag: Tag| tag.number == 1 && tag.wire == key_type.wire();
        let (mut scan, mut last_key) = (self.cursor, None);
        while let Some(tag) = scan.next_tag(None)? {
            last_key = if is_key(tag) { Some(scan) } else { last_key };
            scan.skip_field(tag, map.place.depth + 1)?;
        }
        let mut text = self.visitor.scratch().take_buffer();
        let key = key_type
            .read(&mut last_key.unwrap_or(zero()), &mut text)?
            .text;
        let mut place = self.entry_place(map, key)?;
        let new_key = match last_key {
            Some(cursor) if self.visitor.wants_key(place.state, key) => {
                self.new_key(key_type, cursor, map)?
            }
            _ => Vec::new(),
        };
        place.state = self.visitor.tracker().marked(place.state, &value.tags)?;
        let place = &place.renamed(&new_key);
        if self.is_spelled_out && map.is_struct && key == b"fields" {
            self.visitor.unread(map.place, TWO_MEANINGS);
        }
        let (mut has_value, mut has_unknown) = (false, false);
        while let Some(tag) = self.cursor.next_tag(None)? {
            let field = self.cursor;
            has_value |= tag.number == 2;
            has_unknown |= tag.number != 2 && !is_key(tag);
            if tag.number == 2 && self.wants(value, place.state) {
                self.value(&value.holds, tag, place)?;
                continue;
            }
            self.cursor.skip_field(tag, place.depth)?;
            if last_key.is_some_and(|last| last.at == field.at) {
                self.replace_key(key_type, field.at, &new_key);
            } else if is_key(tag) {
                let overridden = self.new_key(key_type, field, map)?;
                self.replace_key(key_type, field.at, &overridden);
            }
        }
        if !has_value && (self.visitor.restores() || V::COLLECTS) {
            let (messages, end) = (&self.types.messages, self.cursor.at);
            match value.holds {
                FieldType::Message(index) => {
                    self.omitted_message(2, &messages[index], place, end)?
                }
                FieldType::Scalar(_) => self.omitted(value, place, end)?,
            }
        }
        if has_unknown {
            self.unknown_field(entry, place)?;
        }
        self.visitor.scratch().keep_buffer(text);
        self.visitor.scratch().keep_buffer(new_key);
        Ok(())
    }

    fn entry_place<'p>(
        &self,
        map: &Map<'p, V::State>,
        key: &'p [u8],
    ) -> WalkResult<Place<'p, V::State>> {
        let step = if map.is_struct {
            Step::FreeKey(key)
        } else {
            Step::MapKey(key)
        };
        Ok(map
            .place
            .child(step, self.visitor.tracker().name(map.inside, key)?))
    }

    /// What the visitor makes of a key, or nothing. Edits must come in the input's
    /// order, so the caller makes this one when it gets there.
    fn new_key(
        &mut self,
        key_type: &Scalar,
        key: Cursor,
        map: &Map<V::State>,
    ) -> WalkResult<Vec<u8>> {
        let scratch = self.visitor.scratch();
        let (mut text, mut new_key) = (scratch.take_buffer(), scratch.take_buffer());
        let (start, mut cursor) = (key.at, key);
        let key = key_type.read(&mut cursor, &mut text)?;
        let place = self.entry_place(map, key.text)?;
        if self.visitor.wants_key(place.state, key.text) {
            let before = self.edits.mark();
            let target = Target {
                edits: self.edits,
                span: start..cursor.at,
                encode: &|stored, _, out| key_type.write(stored, out),
            };
            self.visitor.key(&place, &key, target, &mut new_key)?;
            self.edits.rewind(before);
        }
        self.visitor.scratch().keep_buffer(text);
        Ok(new_key)
    }

    /// For the key that has just been passed, and began at `start`.
    fn replace_key(&mut self, key_type: &Scalar, start: usize, new_key: &[u8]) {
        if !new_key.is_empty() {
            self.edits
                .replace(start..self.cursor.at, |out| key_type.write(new_key, out));
        }
    }
}
