//! The columns that a VARIANT is spread over.

use super::super::changes::Change;
use super::super::schema::{ColumnId, Field, Shape};
use super::super::variant;
use super::{Cell, Walker};
use crate::crypto::Content;
use crate::walk::{Nesting, Place, Step, Tracker, Visitor, WalkError, WalkResult, check_depth};

impl<V: Visitor> Walker<'_, V> {
    /// A VARIANT, or a part that was shredded from one: encoded in `value`, typed in `typed_value`, or both.
    pub(super) fn variant(
        &mut self,
        fields: &[Field],
        (metadata, index): (&[u8], usize),
        place: &Place<V::State>,
    ) -> WalkResult {
        let find = |name: &str| fields.iter().find(|it| it.name == name).map(|it| it.column);
        let (columns, readers) = (self.columns, self.readers);
        let present = |column: ColumnId| Some(&readers[column]).filter(|it| !it.is_null(index));
        if let Some(column) = find("value") {
            let (changed, span) = self.take_change(Cell { column, index })?;
            let (displaced, mut encoded) = (columns[column].displaces.as_ref(), Vec::new());
            let raw = changed
                .or_else(|| Some(present(column)?.bytes(index)))
                .or_else(|| {
                    let (typed, own) = displaced.filter(|_| self.visitor.enters(place.state))?;
                    let cell = own.cell(present(*typed)?.bytes(index));
                    variant::write_text(&cell, Content::Raw, &mut encoded).map(|()| &*encoded)
                });
            let new = raw.map(|raw| variant::walk(self.visitor, place, metadata, raw));
            if let Some(raw) = &new.transpose()?.flatten() {
                self.edits.replace(span, |out| {
                    Change { column, index, raw }.write(out);
                    Some(())
                });
            }
            if displaced.is_some() {
                return Ok(());
            }
        }
        let typed = find("typed_value").filter(|&it| present(it).is_some());
        typed.map_or(Ok(()), |column| {
            self.shredded(column, (metadata, index), place)
        })
    }

    fn shredded(
        &mut self,
        column: ColumnId,
        (metadata, index): (&[u8], usize),
        place: &Place<V::State>,
    ) -> WalkResult {
        check_depth(place.depth)?;
        let columns = self.columns;
        let parts = |column: ColumnId| match &columns[column].shape {
            Shape::Struct(parts) => Ok(parts),
            _ => Err(WalkError::Malformed(
                "a VARIANT in it is not shredded as Parquet says",
            )),
        };
        match &columns[column].shape {
            Shape::Struct(members) => {
                self.visitor.begin(place, Nesting::Named, true);
                for member in members {
                    let place = variant::entry(self.visitor, place, member.name.as_bytes())?;
                    self.variant(parts(member.column)?, (metadata, index), &place)?;
                }
            }
            &Shape::List { items } => {
                self.visitor.begin(place, Nesting::Indexed, true);
                for (at, index) in self.readers[column].items(index).enumerate() {
                    let state = self.visitor.tracker().element(place.state, at)?;
                    let place = place.child(Step::Index(at), state);
                    self.variant(parts(items)?, (metadata, index), &place)?;
                }
            }
            _ => self.value(column, index, place)?,
        }
        Ok(())
    }
}
