//! Steps through an Avro datum, skipping what no rule needs.

use super::scalar::{Scalar, sized};
use super::schema::{Record, Type, Types};
use super::skip::{WRONG_SIZE, resolve, skip};
use crate::crypto::mentions_envelope;
use crate::formats::Edits;
use crate::formats::cursor::{Cursor, push_zigzag};
use crate::formats::framing::Frame;
use crate::pass::{Kind, Pass, Place, Step, Stop, Target, Value, Walked, Whole};
use crate::plan::Symbol;
use crate::rules::Container;

/// Skipping is far quicker than walking, but looking ahead at every depth would be quadratic.
const LOOK_AHEAD_DEPTH: usize = 3;

pub(crate) fn walk<'plan>(
    pass: &mut Pass<'plan>,
    types: &Types,
    symbols: &[Symbol],
    frame: &Frame,
    root: &Place<'_, 'plan>,
    bytes: &[u8],
    edits: &mut Edits,
) -> Walked {
    if let Type::Scalar(Scalar::Bytes) = types.all[types.root] {
        // Serializers write top-level bytes with no length.
        let value = Value::text(Kind::Bytes, &bytes[frame.body..]);
        return pass.leaf(
            root,
            &value,
            Target::verbatim(edits, frame.body..bytes.len()),
        );
    }
    let cursor = Cursor {
        bytes,
        at: frame.body,
    };
    let mut walker = Walker {
        pass,
        types: &types.all,
        symbols,
        cursor,
        edits,
    };
    walker.value(types.root, root)?;
    if walker.cursor.is_done() {
        Ok(())
    } else {
        Err(Stop::Malformed(
            "it goes on after its schema says it should end",
        ))
    }
}

struct Walker<'a, 'plan> {
    pass: &'a mut Pass<'plan>,
    types: &'a [Type],
    symbols: &'a [Symbol],
    cursor: Cursor<'a>,
    edits: &'a mut Edits,
}

impl<'a, 'plan> Walker<'a, 'plan> {
    fn value(&mut self, type_index: usize, place: &Place<'_, 'plan>) -> Walked {
        if self.pass.seeks_only_envelopes()
            && (1..=LOOK_AHEAD_DEPTH).contains(&place.depth)
            && matches!(
                self.types[type_index],
                Type::Array(_) | Type::Map(_) | Type::Record(_)
            )
        {
            let mut after = self.cursor;
            skip(self.types, type_index, &mut after, place.depth)?;
            if !mentions_envelope(&after.bytes[self.cursor.at..after.at]) {
                self.cursor = after;
                return Ok(());
            }
        }
        match resolve(self.types, type_index, &mut self.cursor)? {
            Type::Scalar(scalar) => self.scalar(scalar, place),
            Type::Record(record) => self.record(record, place),
            Type::Array(items) => self.collection(Container::Array, *items, place),
            Type::Map(values) => self.collection(Container::Map, *values, place),
            Type::Null | Type::Union(_) => Ok(()),
        }
    }

    fn scalar(&mut self, scalar: &Scalar, place: &Place<'_, 'plan>) -> Walked {
        let is_wanted = match scalar.is_text() {
            true => self.pass.wants_text(place.state),
            false => self.pass.wants_scalar(place.state),
        };
        if !is_wanted {
            return scalar.skip(&mut self.cursor);
        }
        let (mut cursor, mut text) = (self.cursor, self.pass.work.take_buffer());
        let value = scalar.read(&mut cursor, &mut text)?;
        let span = std::mem::replace(&mut self.cursor.at, cursor.at)..cursor.at;
        let encode = &|stored: &[u8], _, out: &mut Vec<u8>| scalar.write(stored, out);
        self.pass.leaf(
            place,
            &value,
            Target {
                edits: self.edits,
                span,
                encode,
            },
        )?;
        self.pass.work.keep_buffer(text);
        Ok(())
    }

    fn record(&mut self, record: &Record, place: &Place<'_, 'plan>) -> Walked {
        Place::check_depth(place.depth)?;
        let place = place.child(
            Step::Record(&record.name),
            self.pass.marked(place.state, &record.marks, self.symbols)?,
        );
        for field in &record.fields {
            let state = self
                .pass
                .plan
                .automaton
                .step(place.state, self.symbols[field.label])?;
            let state = self.pass.marked(state, &field.tags, self.symbols)?;
            if self.pass.enters(state) {
                self.value(
                    field.type_index,
                    &place.child(Step::Field(field.name.as_bytes()), state),
                )?;
            } else {
                field
                    .stride
                    .skip(self.types, &mut self.cursor, place.depth + 1)?;
            }
        }
        Ok(())
    }

    fn collection(&mut self, of: Container, items: usize, place: &Place<'_, 'plan>) -> Walked {
        Place::check_depth(place.depth)?;
        let (start, before) = (self.cursor.at, (self.edits.mark(), self.pass.checkpoint()));
        let (automaton, inside) = (
            &self.pass.plan.automaton,
            self.pass.inside(place.state, of)?,
        );
        let mut index = 0;
        self.blocks(|walker| {
            let (step, state) = if of == Container::Map {
                let key = sized(&mut walker.cursor)?;
                (Step::MapKey(key), automaton.name(inside, key)?)
            } else {
                (Step::Index(index), automaton.element(inside, index)?)
            };
            index += 1;
            walker.value(items, &place.child(step, state))
        })?;
        if std::ptr::eq(inside, place.state) {
            return Ok(());
        }
        let (input, span, is_empty) = (self.cursor.bytes, start..self.cursor.at, index == 0);
        let whole = Whole {
            container: of,
            input,
            span,
            empty: &[0],
            is_empty,
            before,
        };
        self.pass.whole(place, whole, self.edits)
    }

    /// Calls `item` for each item of an array or map.
    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Walked) -> Walked {
        loop {
            let count = self.cursor.zigzag()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size in bytes.
            let size_at = self.cursor.at;
            let size = if count < 0 {
                Some(self.cursor.zigzag_size()?)
            } else {
                None
            };
            let (start, opened) = (self.cursor.at, size.map(|_| self.edits.open_length()));
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                if self.cursor.at == start {
                    // Items that take no bytes are all alike, however many are claimed.
                    break;
                }
            }
            if let Some((size, opened)) = size.zip(opened) {
                if size != self.cursor.at - start {
                    return Err(WRONG_SIZE);
                }
                let write = |size, out: &mut Vec<u8>| push_zigzag(size as i64, out);
                self.edits.close_length(opened, size_at..start, size, write);
            }
        }
    }
}
