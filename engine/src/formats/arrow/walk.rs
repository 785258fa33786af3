//! Steps through one row, reading only the columns that a visitor wants.

mod shredded;

use std::ops::Range;

use super::Table;
use super::arrays::{Offsets, Reader, Values};
use super::changes::{Change, FOREIGN};
use super::schema::{Column, ColumnId, Field, ROOT, Shape};
use super::variant;
use crate::walk::cursor::Cursor;
use crate::walk::typed::{MAX_DIGIT_BYTES, Scalar};
use crate::walk::{
    Container, Edits, Inside, Kind, Nesting, Place, Step, Target, Tracker, Value, Visitor,
    WalkResult, Whole, check_depth,
};

/// The visitor sees the row with `changes` made, and its own become `edits` to those.
pub(crate) fn walk<V: Visitor>(
    visitor: &mut V,
    table: &Table,
    row: usize,
    root: &Place<V::State>,
    changes: &[u8],
    edits: &mut Edits,
) -> WalkResult {
    if row >= table.len() {
        return Err(FOREIGN);
    }
    let mut walker = Walker {
        visitor,
        table,
        columns: table.columns(),
        readers: &table.readers,
        next: None,
        at: 0,
        rest: Cursor {
            bytes: changes,
            at: 0,
        },
        edits,
    };
    walker.advance()?;
    walker.value(ROOT, row, root)?;
    walker.next.map_or(Ok(()), |_| Err(FOREIGN))
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    table: &'a Table,
    columns: &'a [Column],
    readers: &'a [Reader],
    /// The first change whose place has not been reached, where it starts, and what follows it.
    next: Option<Change<'a>>,
    at: usize,
    rest: Cursor<'a>,
    edits: &'a mut Edits,
}

/// One value of one array.
#[derive(Clone, Copy)]
struct Cell {
    column: ColumnId,
    index: usize,
}

impl<'a, V: Visitor> Walker<'a, V> {
    fn advance(&mut self) -> WalkResult {
        self.at = self.rest.at;
        self.next = Change::read(&mut self.rest)?;
        Ok(())
    }

    /// What an earlier stage has put here, and the span that a new change would take.
    #[inline]
    fn take_change(&mut self, cell: Cell) -> WalkResult<(Option<&'a [u8]>, Range<usize>)> {
        let is_here = |it: &Change| (it.column, it.index) == (cell.column, cell.index);
        let (start, change) = (self.at, self.next.filter(is_here));
        if change.is_some() {
            self.advance()?;
        }
        Ok((change.map(|it| it.raw), start..self.at))
    }

    /// A column with the next change in it is walked even if the visitor has no use for it.
    #[inline]
    fn must_walk(&self, column: ColumnId, state: V::State) -> bool {
        let is_inside = |it: Change| (column..self.columns[column].end).contains(&it.column);
        self.next.is_some_and(is_inside)
            || (self.visitor.enters(state)
                && (!self.visitor.seeks_only_envelopes() || self.table.mentions_envelope(column)))
    }

    fn value(&mut self, column: ColumnId, index: usize, place: &Place<V::State>) -> WalkResult {
        let cell = Cell { column, index };
        match &self.columns[column].shape {
            _ if self.readers[column].is_null(index) => self.visitor.null(place),
            Shape::Null => self.visitor.null(place),
            Shape::Scalar(scalar) => self.scalar(scalar, cell, place)?,
            Shape::Struct(fields) => self.record(fields, index, place)?,
            Shape::Variant {
                fields,
                is_declared,
            } => {
                let metadata = fields.iter().find(|it| it.name == "metadata");
                let metadata = metadata.map(|it| &self.readers[it.column]);
                let metadata = metadata.filter(|it| !it.is_null(index));
                let metadata = metadata.map_or(&[][..], |it| it.bytes(index));
                match *is_declared || variant::is_metadata(metadata) {
                    true => self.variant(fields, (metadata, index), place)?,
                    false => self.record(fields, index, place)?,
                }
            }
            &Shape::List { items } => {
                self.collection(Container::Array, cell, place, |walker, state, at, index| {
                    let state = walker.visitor.tracker().element(state, at)?;
                    walker.value(items, index, &place.child(Step::Index(at), state))
                })?;
            }
            &Shape::Map { keys, values } => {
                self.collection(Container::Map, cell, place, |walker, state, _, index| {
                    walker.entry([keys, values], index, place, state)
                })?;
            }
        }
        Ok(())
    }

    fn scalar(&mut self, scalar: &Scalar, cell: Cell, place: &Place<V::State>) -> WalkResult {
        let (changed, span) = self.take_change(cell)?;
        let is_wanted = match scalar.is_text() {
            true => self.visitor.wants_text(place.state),
            false => self.visitor.wants_scalar(place.state),
        };
        if !is_wanted {
            return Ok(());
        }
        let raw = changed.unwrap_or_else(|| self.readers[cell.column].bytes(cell.index));
        if let Some(text) = self.columns[cell.column].text {
            return self.offer(scalar, cell, raw, span, |visitor, target| {
                text.visit(visitor, place, raw, target)
            });
        }
        let (mut text, mut digits) = (self.visitor.scratch().take_buffer(), [0; MAX_DIGIT_BYTES]);
        let value = scalar.read(raw, &mut text, &mut digits).ok_or(FOREIGN)?;
        let is_map_key = self.columns[cell.column].is_key;
        let value = Value {
            is_map_key,
            ..value
        };
        self.offer(scalar, cell, raw, span, |visitor, target| {
            visitor.leaf(place, &value, target)
        })?;
        self.visitor.scratch().keep_buffer(text);
        Ok(())
    }

    /// Lets `visit` replace `raw`. It edits the value itself, so it can tell how much that grows.
    fn offer(
        &mut self,
        scalar: &Scalar,
        Cell { column, index }: Cell,
        raw: &[u8],
        span: Range<usize>,
        visit: impl FnOnce(&mut V, Target) -> WalkResult,
    ) -> WalkResult {
        let mut edits = self.visitor.scratch().take_edits();
        let target = Target {
            edits: &mut edits,
            span: 0..raw.len(),
            encode: &|stored, _, out| scalar.write(stored, out),
        };
        visit(self.visitor, target)?;
        if !edits.is_empty() {
            let mut new = self.visitor.scratch().take_buffer();
            edits.render(raw, &mut new);
            if !scalar.is_same(&new, raw) {
                self.edits.replace(span, |out| {
                    let raw = &new;
                    Change { column, index, raw }.write(out);
                    Some(())
                });
            }
            self.visitor.scratch().keep_buffer(new);
        }
        self.visitor.scratch().keep_edits(edits);
        Ok(())
    }

    fn record(&mut self, fields: &[Field], index: usize, place: &Place<V::State>) -> WalkResult {
        check_depth(place.depth)?;
        self.visitor.begin(place, Nesting::Named, false);
        for field in fields {
            let (name, tracker) = (field.name.as_bytes(), self.visitor.tracker());
            let state = tracker.field(place.state, field.label, name)?;
            if self.must_walk(field.column, state) {
                self.value(field.column, index, &place.child(Step::Field(name), state))?;
            }
        }
        Ok(())
    }

    /// `item` gets the state of the contents, an item's position among them, and its index.
    fn collection(
        &mut self,
        container: Container,
        cell @ Cell { column, index }: Cell,
        place: &Place<V::State>,
        item: impl Fn(&mut Self, V::State, usize, usize) -> WalkResult,
    ) -> WalkResult {
        check_depth(place.depth)?;
        let nesting = match container {
            Container::Map => Nesting::Named,
            _ => Nesting::Indexed,
        };
        self.visitor.begin(place, nesting, false);
        let (start, before) = (self.at, self.edits.mark());
        let inside = match self.readers[column].values {
            // A list of a fixed size cannot be emptied, so a mask acts on each of its items.
            Values::Items(Offsets::Every(_)) => Inside {
                state: place.state,
                taken: None,
            },
            _ => self.visitor.inside(place.state, container)?,
        };
        let items = match self.take_change(cell)? {
            (Some(_), _) => 0..0,
            (None, _) => self.readers[column].items(index),
        };
        for (position, index) in items.clone().enumerate() {
            item(self, inside.state, position, index)?;
        }
        let Some(taken) = inside.taken else {
            return Ok(());
        };
        let (mut empty, raw) = (self.visitor.scratch().take_buffer(), &[]);
        Change { column, index, raw }.write(&mut empty);
        let whole = Whole {
            container,
            input: self.rest.bytes,
            span: start..self.at,
            empty: &empty,
            is_empty: items.is_empty(),
            before,
            taken,
        };
        self.visitor.whole(place, whole, self.edits)?;
        self.visitor.scratch().keep_buffer(empty);
        Ok(())
    }

    fn entry(
        &mut self,
        [column, values]: [ColumnId; 2],
        index: usize,
        map: &Place<V::State>,
        inside: V::State,
    ) -> WalkResult {
        let (cell, keys) = (Cell { column, index }, &self.readers[column]);
        let (changed, span) = self.take_change(cell)?;
        let key = match changed {
            Some(key) => key,
            None if keys.is_null(index) => b"",
            None => keys.bytes(index),
        };
        let place = map.child(Step::MapKey(key), self.visitor.tracker().name(inside, key)?);
        if !self.visitor.wants_key(place.state, key) {
            return self.value(values, index, &place);
        }
        let mut new_name = self.visitor.scratch().take_buffer();
        let scalar = Scalar::Text(Kind::String);
        self.offer(&scalar, cell, key, span, |visitor, target| {
            let key = Value::text(Kind::String, key);
            visitor.key(&place, &key, target, &mut new_name)
        })?;
        self.value(values, index, &place.renamed(&new_name))?;
        self.visitor.scratch().keep_buffer(new_name);
        Ok(())
    }
}
