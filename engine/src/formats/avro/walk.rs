//! Steps through an Avro datum, skipping what no rule needs.

use std::ops::Range;

use super::scalar::{Scalar, sized};
use super::schema::{Record, Type, Types};
use super::skip::{WRONG_SIZE, resolve, skip};
use crate::crypto::{Envelope, mentions_envelope};
use crate::framing::Frame;
use crate::walk::cursor::{Cursor, push_zigzag};
use crate::walk::typed::visit_text;
use crate::walk::{
    Container, Edits, Kind, Nesting, Place, Step, Target, Tracker, Value, Visitor, WalkError,
    WalkResult, Whole, check_depth,
};

/// Skipping is far quicker than walking, but looking ahead at every depth would be quadratic.
const LOOK_AHEAD_DEPTH: usize = 3;

pub(crate) fn walk<V: Visitor>(
    visitor: &mut V,
    types: &Types,
    frame: &Frame,
    root: &Place<V::State>,
    bytes: &[u8],
    edits: &mut Edits,
) -> WalkResult {
    // Stored records may have an envelope in the place of both the length and the bytes.
    if matches!(types.all[types.root], Type::Scalar(Scalar::Bytes))
        && (!frame.bytes_have_length || Envelope::parse(&bytes[frame.body..]).is_some())
    {
        let value = Value::text(Kind::Bytes, &bytes[frame.body..]);
        return visitor.leaf(
            root,
            &value,
            Target::verbatim(edits, frame.body..bytes.len()),
        );
    }
    let cursor = Cursor {
        bytes,
        at: frame.body,
    };
    walk_datum(visitor, types, root, cursor, edits)
}

/// Walks a datum as Avro's specification has it, from the cursor to the end.
pub(crate) fn walk_datum<V: Visitor>(
    visitor: &mut V,
    types: &Types,
    root: &Place<V::State>,
    cursor: Cursor,
    edits: &mut Edits,
) -> WalkResult {
    let mut walker = Walker {
        visitor,
        types: &types.all,
        cursor,
        edits,
    };
    walker.value(types.root, root)?;
    if walker.cursor.is_done() {
        Ok(())
    } else {
        Err(WalkError::TrailingBytes)
    }
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    types: &'a [Type],
    cursor: Cursor<'a>,
    edits: &'a mut Edits,
}

impl<'a, V: Visitor> Walker<'a, V> {
    fn value(&mut self, type_index: usize, place: &Place<V::State>) -> WalkResult {
        if self.visitor.seeks_only_envelopes()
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
            Type::Null | Type::Union(_) => {
                self.visitor.null(place);
                Ok(())
            }
        }
    }

    fn scalar(&mut self, scalar: &Scalar, place: &Place<V::State>) -> WalkResult {
        let is_wanted = match scalar.is_text() {
            true => self.visitor.wants_text(place.state),
            false => self.visitor.wants_scalar(place.state),
        };
        if !is_wanted {
            return scalar.skip(&mut self.cursor);
        }
        let (start, mut cursor) = (self.cursor.at, self.cursor);
        // Most values that rules see are strings, which need no buffer.
        if let Scalar::String = scalar {
            let value = Value::text(Kind::String, sized(&mut cursor)?);
            return self.leaf(scalar, place, &value, start..cursor.at);
        }
        if let &Scalar::Cell(holder) = scalar {
            let text = sized(&mut self.cursor)?;
            let target = Target {
                edits: self.edits,
                span: start..self.cursor.at,
                encode: &|stored, _, out| Scalar::String.write(stored, out),
            };
            return visit_text(self.visitor, place, (text, holder), target);
        }
        let mut text = self.visitor.scratch().take_buffer();
        let value = scalar.read(&mut cursor, &mut text)?;
        self.leaf(scalar, place, &value, start..cursor.at)?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    #[inline(always)]
    fn leaf(
        &mut self,
        scalar: &Scalar,
        place: &Place<V::State>,
        value: &Value,
        span: Range<usize>,
    ) -> WalkResult {
        self.cursor.at = span.end;
        let target = Target {
            edits: self.edits,
            span,
            encode: &|stored, _, out| scalar.write(stored, out),
        };
        self.visitor.leaf(place, value, target)
    }

    fn record(&mut self, record: &Record, place: &Place<V::State>) -> WalkResult {
        check_depth(place.depth)?;
        let place = place.child(
            Step::Record(&record.name),
            self.visitor.tracker().marked(place.state, &record.marks)?,
        );
        self.visitor.begin(&place, Nesting::Named, false);
        for field in &record.fields {
            let state =
                self.visitor
                    .tracker()
                    .field(place.state, field.label, field.name.as_bytes())?;
            let state = self.visitor.tracker().marked(state, &field.tags)?;
            if self.visitor.enters(state) {
                self.value(
                    field.type_index,
                    &place.child(Step::Field(field.name.as_bytes()), state),
                )?;
            } else {
                field.skip(self.types, &mut self.cursor, place.depth + 1)?;
            }
        }
        Ok(())
    }

    fn collection(&mut self, of: Container, items: usize, place: &Place<V::State>) -> WalkResult {
        check_depth(place.depth)?;
        let is_map = of == Container::Map;
        let nesting = if is_map {
            Nesting::Named
        } else {
            Nesting::Indexed
        };
        self.visitor.begin(place, nesting, false);
        let (start, before) = (self.cursor.at, self.edits.mark());
        let inside = self.visitor.inside(place.state, of)?;
        let mut index = 0;
        self.blocks(|walker| {
            index += 1;
            if is_map {
                return walker.entry(items, place, inside.state);
            }
            let state = walker.visitor.tracker().element(inside.state, index - 1)?;
            walker.value(items, &place.child(Step::Index(index - 1), state))
        })?;
        let Some(taken) = inside.taken else {
            return Ok(());
        };
        let whole = Whole {
            container: of,
            input: self.cursor.bytes,
            span: start..self.cursor.at,
            empty: &[0],
            is_empty: index == 0,
            before,
            taken,
        };
        self.visitor.whole(place, whole, self.edits)
    }

    fn entry(&mut self, values: usize, map: &Place<V::State>, inside: V::State) -> WalkResult {
        let start = self.cursor.at;
        let key = sized(&mut self.cursor)?;
        let place = map.child(Step::MapKey(key), self.visitor.tracker().name(inside, key)?);
        if !self.visitor.wants_key(place.state, key) {
            return self.value(values, &place);
        }
        let target = Target {
            edits: self.edits,
            span: start..self.cursor.at,
            encode: &|stored, _, out| Scalar::String.write(stored, out),
        };
        let mut new_name = self.visitor.scratch().take_buffer();
        self.visitor.key(
            &place,
            &Value::text(Kind::String, key),
            target,
            &mut new_name,
        )?;
        self.value(values, &place.renamed(&new_name))?;
        self.visitor.scratch().keep_buffer(new_name);
        Ok(())
    }

    /// Calls `item` for each item of an array or map.
    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> WalkResult) -> WalkResult {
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
