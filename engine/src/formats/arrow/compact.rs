//! Dictionaries and views keep values that no row has any more, and Arrow's streams carry those along.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType};
use arrow_select::dictionary::garbage_collect_any_dictionary;

use super::arrays::{children, with_children};

/// The same rows, with nothing in their dictionaries and views that they do not use.
pub fn compact(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = rows.columns().iter().map(compact_array);
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(rows.schema(), columns.collect::<Result<_, _>>()?, &options)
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
