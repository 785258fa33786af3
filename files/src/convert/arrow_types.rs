//! One schema for batches whose columns differ.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, StructArray, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, Fields};

/// The columns of both, in order, with types that hold the values of both. All are nullable.
pub(super) fn union(one: &Fields, other: &Fields) -> Fields {
    let nullable = |it: &Field| it.clone().with_nullable(true);
    let mut all: Vec<Field> = one.iter().map(|it| nullable(it)).collect();
    let places: HashMap<_, _> = one.iter().map(|it| it.name()).zip(0..).collect();
    for field in other {
        let Some(&place) = places.get(field.name()) else {
            all.push(nullable(field));
            continue;
        };
        let known: &mut Field = &mut all[place];
        let wider = widen(known.data_type(), field.data_type());
        if wider != *known.data_type() {
            // Its metadata may name an extension of the old type.
            *known = Field::new(field.name(), wider, true);
        }
    }
    all.into()
}

fn widen(one: &DataType, other: &DataType) -> DataType {
    use DataType::{Dictionary, Float64, Int64, LargeList, List, Null, Struct, Timestamp, UInt64};
    let is_whole = |it: &DataType| it.is_integer() && *it != UInt64;
    let is_number = |it: &DataType| it.is_integer() || it.is_floating();
    match (one, other) {
        _ if one == other => one.clone(),
        (Null, known) | (known, Null) => known.clone(),
        (Dictionary(_, values), plain) | (plain, Dictionary(_, values)) => widen(values, plain),
        (Struct(one), Struct(other)) => Struct(union(one, other)),
        (List(one) | LargeList(one), List(other) | LargeList(other)) => {
            DataType::new_list(widen(one.data_type(), other.data_type()), true)
        }
        (Timestamp(one, zone), Timestamp(other, same)) if zone == same => {
            Timestamp(*one.max(other), zone.clone())
        }
        _ if is_whole(one) && is_whole(other) => Int64,
        _ if is_number(one) && is_number(other) && (one.is_floating() || other.is_floating()) => {
            Float64
        }
        _ => DataType::Utf8,
    }
}

/// What had no value among the samples becomes text, which holds whatever comes later.
pub(super) fn settle(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Null => DataType::Utf8,
        DataType::Struct(fields) if fields.is_empty() => DataType::Utf8,
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|it| settle(it)).collect()),
        DataType::List(item) => DataType::List(settle(item).into()),
        other => other.clone(),
    })
}

/// With null for each column that is absent. None if a column or some part of a value would be lost.
pub(super) fn conform(rows: &StructArray, wanted: &Fields) -> Option<StructArray> {
    let mut found = 0;
    let column = |field: &Arc<Field>| match rows.column_by_name(field.name()) {
        Some(column) => {
            found += 1;
            convert(column, field.data_type())
        }
        None => Some(new_null_array(field.data_type(), rows.len())),
    };
    let columns = wanted.iter().map(column).collect::<Option<_>>()?;
    let nulls = rows.nulls().cloned();
    let conformed = StructArray::try_new_with_length(wanted.clone(), columns, nulls, rows.len());
    conformed.ok().filter(|_| found == rows.num_columns())
}

fn convert(column: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    let own = column.data_type();
    if own == wanted {
        return Some(column.clone());
    }
    if let (Some(rows), DataType::Struct(fields)) = (column.as_struct_opt(), wanted) {
        return Some(Arc::new(conform(rows, fields)?));
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let cast = |column: &ArrayRef, to| cast_with_options(column, to, &options).ok();
    // Arrow's own cast would match the fields of the items by position.
    if let (DataType::List(item) | DataType::LargeList(item), DataType::List(field)) = (own, wanted)
    {
        let plain = cast_with_options(column, &DataType::List(item.clone()), &options).ok()?;
        let (_, offsets, items, nulls) = plain.as_list_opt::<i32>()?.clone().into_parts();
        let items = convert(&items, field.data_type())?;
        return Some(Arc::new(
            ListArray::try_new(field.clone(), offsets, items, nulls).ok()?,
        ));
    }
    if own.is_nested() && wanted.is_nested() {
        return None;
    }
    let converted = cast(column, wanted)?;
    // A double does not hold every integer.
    let may_round = wanted.is_floating() && !own.is_floating() && !own.is_null();
    let is_whole = (widen(wanted, own) == *wanted && !may_round)
        || cast(&converted, own)?.as_ref() == column.as_ref();
    is_whole.then_some(converted)
}
