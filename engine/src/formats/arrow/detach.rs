//! An array can hold more than its rows show: values under a null, and those of other slices.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray, UInt64Array, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Field};
use arrow_select::take::take;

use super::arrays::{Reader, children, with_children};
use super::compact::compact_array;
use super::rebuild::scalars;
use super::retype::inner_fields;
use super::types::{plain, scalar};

/// A copy with nothing in its buffers but what its rows show.
pub fn detach_column(array: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    detach(array, field, None)
}

/// `hidden` has a null for each value that is under one.
fn detach(
    array: &ArrayRef,
    field: &Field,
    hidden: Option<&NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let absent =
        NullBuffer::union(array.logical_nulls().as_ref(), hidden).filter(|it| it.null_count() > 0);
    let nulls = if field.is_nullable() {
        absent.clone()
    } else {
        array.nulls().cloned()
    };
    let present = || {
        let all: Vec<u64> = (0..array.len() as u64).collect();
        take(array, &UInt64Array::new(all.into(), absent.clone()), None)
    };
    let inner = |array: &ArrayRef, hidden: Option<&NullBuffer>| -> Result<Vec<_>, _> {
        let inner = children(array)
            .into_iter()
            .zip(inner_fields(array.data_type()));
        inner
            .map(|(child, field)| detach(&child, field, hidden))
            .collect()
    };
    let with_own_nulls = |new: ArrayRef| {
        new.to_data()
            .into_builder()
            .nulls(nulls.clone())
            .build()
            .map(make_array)
    };
    match array.data_type() {
        DataType::Struct(_) => {
            let (fields, columns) = (
                array.as_struct().fields().clone(),
                inner(array, absent.as_ref())?,
            );
            Ok(Arc::new(StructArray::try_new_with_length(
                fields,
                columns,
                nulls.clone(),
                array.len(),
            )?))
        }
        DataType::FixedSizeList(_, size) => {
            let hidden = absent.as_ref().map(|it| it.expand(*size as usize));
            with_own_nulls(with_children(array, inner(array, hidden.as_ref())?, None)?)
        }
        DataType::List(_) | DataType::LargeList(_) | DataType::Map(..) => {
            let list = present()?;
            with_own_nulls(with_children(&list, inner(&list, None)?, None)?)
        }
        kind => match (scalar(plain(kind)), &absent) {
            (None, _) => Ok(array.clone()),
            (Some(_), None) => compact_array(&present()?),
            // To build it again would change the order of its categories.
            (Some(_), Some(_)) if kind != plain(kind) && field.is_nullable() => {
                compact_array(&present()?)
            }
            (Some(own), Some(absent)) => {
                let (mut reader, empty) = (Reader::new(array), vec![0; own.width().unwrap_or(0)]);
                let is_emptied =
                    |at| absent.is_null(at) && nulls.as_ref().is_none_or(|it| it.is_valid(at));
                let new: Vec<_> = (0..array.len())
                    .map(|at| is_emptied(at).then_some(&empty[..]))
                    .collect();
                reader.nulls = Some(absent.clone());
                scalars(&reader, &new, own.is_text())
            }
        },
    }
}
