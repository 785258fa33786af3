//! Dictionaries and views keep values that no row has any more, and Arrow's streams carry those along.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::dictionary::garbage_collect_any_dictionary;

use super::arrays::{Reader, children, with_children};
use super::retype::inner_fields;

/// The same rows, with nothing in their dictionaries and views that they do not use.
pub fn compact(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = rows.columns().iter().map(compact_column);
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(rows.schema(), columns.collect::<Result<_, _>>()?, &options)
}

/// [`compact`] for one column. It costs nothing unless that has a dictionary or a view.
pub fn compact_column(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match shares_values(array.data_type()) {
        true => compact_array(&trim_column(array)?),
        false => Ok(array.clone()),
    }
}

fn shares_values(kind: &DataType) -> bool {
    matches!(
        kind,
        DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..)
    ) || inner_fields(kind)
        .iter()
        .any(|it| shares_values(it.data_type()))
}

/// A slice of a list has all the items of the whole. This has only its own.
pub fn trim_column(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !has_foreign_items(array) {
        return Ok(array.clone());
    }
    let all = UInt64Array::from_iter_values(0..array.len() as u64);
    arrow_select::take::take(array, &all, None)
}

fn has_foreign_items(array: &ArrayRef) -> bool {
    let inner = children(array);
    let own = match (array.data_type(), array.len()) {
        (DataType::Struct(_), length) | (_, length @ 0) => length,
        _ if inner.is_empty() => return false,
        (_, length) => {
            let reader = Reader::new(array);
            reader.items(length - 1).end - reader.items(0).start
        }
    };
    inner
        .iter()
        .any(|it| it.len() != own || has_foreign_items(it))
}

pub(super) fn compact_array(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Utf8View => Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Dictionary(..) => {
            let used = garbage_collect_any_dictionary(array.as_any_dictionary())?;
            let used = used.as_any_dictionary();
            Ok(used.with_values(compact_array(used.values())?))
        }
        _ => {
            let old = children(array);
            let new: Vec<_> = old.iter().map(compact_array).collect::<Result<_, _>>()?;
            match old.iter().zip(&new).all(|(old, new)| Arc::ptr_eq(old, new)) {
                true => Ok(array.clone()),
                false => with_children(array, new, None),
            }
        }
    }
}
