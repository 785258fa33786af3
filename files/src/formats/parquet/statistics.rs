//! What a footer's statistics tell without a row being read.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ColumnChunkMetaData;
use serde_json::Value;
use topicveil_engine::Bound;
use topicveil_rules::Direction;

use crate::formats::Pushdown;

pub(super) fn is_all_null(column: &ColumnChunkMetaData) -> bool {
    let nulls = column.statistics().and_then(|it| it.null_count_opt());
    nulls.unwrap_or(0) == column.num_values().unsigned_abs()
}

/// Whether it is sure to have a string that names no type.
pub(super) fn has_plain_text(column: &ColumnChunkMetaData) -> bool {
    let least = column.statistics().and_then(|it| it.min_bytes_opt());
    // Statistics may be cut short.
    let may_start =
        |least: &[u8], start: &[u8]| least.starts_with(start) || start.starts_with(least);
    least.is_some_and(|it| !may_start(it, b"tv0:") && !may_start(it, b"tv3:"))
}

/// Drops the row groups in which no row can pass the filter.
pub(super) fn keep_possible(
    groups: &mut Vec<usize>,
    file: &ArrowReaderMetadata,
    pushdown: &Pushdown,
) {
    // The count of withheld rows would tell a reader what those hold.
    if pushdown
        .rules
        .is_some_and(|it| it.withholds(Direction::Fetch))
    {
        return;
    }
    // Statistics describe what is stored, which for a masked column is not what the filter sees.
    let bounds = pushdown.filter.iter().flat_map(|it| it.bounds());
    for bound in bounds.filter(|it| !pushdown.rules_read(&it.field)) {
        if let Some((least, most)) = extremes(file, &bound) {
            groups.retain(|&group| may_hold(&bound, &least, &most, group).unwrap_or(true));
        }
    }
}

fn extremes(file: &ArrowReaderMetadata, bound: &Bound) -> Option<(ArrayRef, ArrayRef)> {
    let field = file.schema().field_with_name(&bound.field).ok();
    // Rules see a JSON column's strings without the quotes that its statistics have.
    let field = field.filter(|it| it.extension_type_name().is_none())?;
    let common = match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        kind if kind.is_signed_integer()
            || matches!(kind, DataType::Date32 | DataType::Timestamp(..)) =>
        {
            DataType::Int64
        }
        _ => return None,
    };
    let (converter, groups) = (
        StatisticsConverter::try_new(&bound.field, file.schema(), file.parquet_schema()).ok()?,
        file.metadata().row_groups(),
    );
    let converter = converter.with_column_orders(
        file.metadata()
            .file_metadata()
            .column_orders()
            .map(Vec::as_slice),
    );
    let as_common =
        |found: parquet::errors::Result<ArrayRef>| arrow_cast::cast(&found.ok()?, &common).ok();
    as_common(converter.row_group_mins(groups)).zip(as_common(converter.row_group_maxes(groups)))
}

fn may_hold(bound: &Bound, least: &ArrayRef, most: &ArrayRef, group: usize) -> Option<bool> {
    let compare = |extreme: &ArrayRef, constant: &Value| match constant {
        _ if extreme.is_null(group) => None,
        Value::String(text) => Some(extreme.as_string_opt::<i32>()?.value(group).cmp(text)),
        number => Some(
            extreme
                .as_primitive_opt::<Int64Type>()?
                .value(group)
                .cmp(&number.as_i64()?),
        ),
    };
    // An envelope may decrypt to anything.
    if compare(least, &"tv4".into()) == Some(Ordering::Less)
        && compare(most, &"tv0".into()) != Some(Ordering::Less)
    {
        return None;
    }
    let possible = compare(least, &bound.constant)?..=compare(most, &bound.constant)?;
    Some(
        bound
            .orderings
            .iter()
            .any(|ordering| possible.contains(ordering)),
    )
}
