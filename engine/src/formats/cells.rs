//! A row of text cells, as CSV has. Each is its length plus one and then its text; zero is null.

use std::ops::Range;

use super::{Schema, Types};
use crate::schema::{Label, LabelId};
use crate::walk::cursor::{Cursor, push_varint};
use crate::walk::{
    Edits, Kind, Nesting, Place, Step, Target, Tracker, Value, Visitor, WalkError, WalkResult,
    check_depth,
};

/// For each column, the names that lead to it.
pub(crate) struct Columns(Vec<Vec<(String, LabelId)>>);

impl Schema {
    /// For rows made with [`push_cell`]. A column has a path: `["a", "b"]` is `b` inside `a`.
    pub fn of_cells(columns: &[Vec<String>]) -> Self {
        Self::build(|labels| {
            let mut label = |name: &String| (name.clone(), labels.add(Label::Field(name.clone())));
            let paths = columns.iter().map(|it| it.iter().map(&mut label).collect());
            Ok(Types::Cells(Columns(paths.collect())))
        })
    }
}

/// Appends a cell to a row.
pub fn push_cell(text: Option<&[u8]>, row: &mut Vec<u8>) {
    push_varint(text.map_or(0, |it| it.len() as u64 + 1), row);
    row.extend_from_slice(text.unwrap_or_default());
}

/// The cells of a row, or None if the bytes are no row.
pub fn split_cells(row: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    let mut cursor = Cursor { bytes: row, at: 0 };
    std::iter::from_fn(|| (!cursor.is_done()).then(|| read_cell(&mut cursor).ok())).collect()
}

#[inline]
fn read_cell<'a>(cursor: &mut Cursor<'a>) -> WalkResult<Option<&'a [u8]>> {
    let length = cursor.varint()?.checked_sub(1);
    let length = length.map(|it| usize::try_from(it).unwrap_or(usize::MAX));
    length.map(|it| cursor.take(it)).transpose()
}

impl Columns {
    pub fn walk<V: Visitor>(
        &self,
        visitor: &mut V,
        root: &Place<V::State>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        let mut cursor = Cursor { bytes, at: 0 };
        visitor.begin(root, Nesting::Named, false);
        for path in &self.0 {
            let start = cursor.at;
            let text = read_cell(&mut cursor)?;
            visit(visitor, path, root, text, start..cursor.at, edits)?;
        }
        match cursor.is_done() {
            true => Ok(()),
            false => Err(WalkError::TrailingBytes),
        }
    }
}

/// Follows what is left of a column's path, down to its cell.
fn visit<V: Visitor>(
    visitor: &mut V,
    path: &[(String, LabelId)],
    place: &Place<V::State>,
    text: Option<&[u8]>,
    span: Range<usize>,
    edits: &mut Edits,
) -> WalkResult {
    if let [(name, label), rest @ ..] = path {
        check_depth(place.depth)?;
        let name = name.as_bytes();
        let state = visitor.tracker().field(place.state, *label, name)?;
        if !visitor.enters(state) {
            return Ok(());
        }
        let place = place.child(Step::Field(name), state);
        if !rest.is_empty() {
            visitor.begin(&place, Nesting::Named, true);
        }
        return visit(visitor, rest, &place, text, span, edits);
    }
    match text {
        None => visitor.null(place),
        Some(text) if visitor.wants_text(place.state) => {
            let encode = &|stored: &[u8], _, out: &mut Vec<u8>| {
                push_cell(Some(stored), out);
                Some(())
            };
            let target = Target {
                edits,
                span,
                encode,
            };
            visitor.leaf(place, &Value::text(Kind::String, text), target)?;
        }
        Some(_) => {}
    }
    Ok(())
}
