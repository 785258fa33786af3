//! Makes new arrays for the columns that have changes, and for those around them.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, LargeBinaryArray, make_array};
use arrow_buffer::{Buffer, MutableBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType};
use arrow_select::filter::filter;

use super::Table;
use super::arrays::{Offsets, Reader, Values, with_children};
use super::changes::Change;
use super::compact::compact_array;
use super::schema::{ColumnId, Shape};
use crate::walk::cursor::Cursor;

pub(super) struct Rebuilder<'t, 'a> {
    table: &'t Table,
    /// For each column, what replaces each of its values. Empty if nothing does.
    new: Vec<Vec<Option<&'a [u8]>>>,
}

impl<'t, 'a> Rebuilder<'t, 'a> {
    pub fn new(table: &'t Table) -> Self {
        let new = vec![Vec::new(); table.readers.len()];
        Self { table, new }
    }

    /// Notes the changes to one row. None if one of them does not fit its column.
    pub fn add(&mut self, changes: &'a [u8]) -> Option<()> {
        let mut cursor = Cursor {
            bytes: changes,
            at: 0,
        };
        while let Some(Change { column, index, raw }) = Change::read(&mut cursor).ok()? {
            let raw = match &self.table.columns().get(column)?.shape {
                Shape::Scalar(scalar) => scalar.narrow(raw)?,
                Shape::List { .. } | Shape::Map { .. } if raw.is_empty() => raw,
                _ => return None,
            };
            self.note(column, index, raw)?;
            if let Some((typed, _)) = &self.table.columns()[column].displaces {
                self.note(*typed, index, &[])?;
            }
        }
        Some(())
    }

    fn note(&mut self, column: ColumnId, index: usize, raw: &'a [u8]) -> Option<()> {
        let new = &mut self.new[column];
        if new.is_empty() {
            *new = vec![None; self.table.readers[column].array.len()];
        }
        *new.get_mut(index)? = Some(raw);
        Some(())
    }

    pub fn array(&self, id: ColumnId) -> Result<ArrayRef, ArrowError> {
        let (column, reader) = (&self.table.columns()[id], &self.table.readers[id]);
        if self.new[id..column.end].iter().all(Vec::is_empty) {
            return Ok(reader.array.clone());
        }
        match &column.shape {
            Shape::Null | Shape::Scalar(_) => scalars(reader, &self.new[id], column.text.is_some()),
            Shape::Struct(fields) | Shape::Variant { fields, .. } => {
                let fields = fields.iter().map(|it| self.array(it.column));
                with_children(&reader.array, fields.collect::<Result<_, _>>()?, None)
            }
            Shape::List { .. } | Shape::Map { .. } => {
                // The column of its items, or of its entries, is the next one.
                let items = self.array(id + 1)?;
                match &self.new[id][..] {
                    [] => with_children(&reader.array, vec![items], None),
                    emptied => emptying(reader, emptied, &items),
                }
            }
        }
    }
}

/// No bytes, for what is no text, are a null.
pub(super) fn scalars(
    reader: &Reader,
    new: &[Option<&[u8]>],
    is_text: bool,
) -> Result<ArrayRef, ArrowError> {
    let values = new.iter().enumerate().map(|(index, &new)| match new {
        Some([]) if !is_text => None,
        Some(_) => new,
        None => (!reader.is_null(index)).then(|| reader.bytes(index)),
    });
    let plain = match &reader.values {
        Values::Dictionary(_, values) => values,
        _ => reader,
    };
    let built: ArrayRef = match plain.values {
        Values::Bits(_) => Arc::new(BooleanArray::from_iter(values.map(|it| Some(it? != [0])))),
        Values::Bytes(Offsets::Every(width), _) => {
            let mut bytes = MutableBuffer::new(new.len() * width);
            let mut nulls = NullBufferBuilder::new(new.len());
            for value in values {
                nulls.append(value.is_some());
                match value {
                    Some(value) => bytes.extend_from_slice(value),
                    None => bytes.extend_zeros(width),
                }
            }
            let builder = plain.array.to_data().into_builder();
            let builder = builder.offset(0).len(new.len()).nulls(nulls.finish());
            make_array(builder.buffers(vec![bytes.into()]).build()?)
        }
        _ => Arc::new(LargeBinaryArray::from_iter(values)),
    };
    let built = cast(&built, plain.array.data_type())?;
    cast(&built, reader.array.data_type())
}

/// A list or a map without the items of the values that are `emptied`.
fn emptying(
    reader: &Reader,
    emptied: &[Option<&[u8]>],
    items: &ArrayRef,
) -> Result<ArrayRef, ArrowError> {
    let (mut is_kept, mut lengths) = (vec![false; items.len()], Vec::new());
    for (index, emptied) in emptied.iter().enumerate() {
        let kept = match emptied.is_some() || reader.is_null(index) {
            true => 0..0,
            false => reader.items(index),
        };
        lengths.push(kept.len());
        is_kept[kept].fill(true);
    }
    let offsets: Buffer = match reader.values {
        Values::Items(Offsets::Small(_)) => OffsetBuffer::<i32>::from_lengths(lengths)
            .into_inner()
            .into(),
        Values::Items(Offsets::Large(_)) => OffsetBuffer::<i64>::from_lengths(lengths)
            .into_inner()
            .into(),
        _ => {
            let problem = "a list of a fixed size cannot be emptied";
            return Err(ArrowError::InvalidArgumentError(problem.into()));
        }
    };
    let items = compact_array(&filter(items, &BooleanArray::from(is_kept))?)?;
    with_children(&reader.array, vec![items], Some(offsets))
}

/// Fails where the default would write a null.
pub(super) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, to, &options)
}
