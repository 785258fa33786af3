//! Which columns and row groups of a Parquet file need not be read.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use serde_json::Value;
use topicveil_engine::{Bound, Filter, TopicRules};

/// What a reader has asked for. The default is everything.
#[derive(Default)]
pub(crate) struct Pushdown<'a> {
    pub columns: &'a [String],
    pub filter: Option<&'a Filter>,
    pub rules: Option<&'a TopicRules>,
    /// None in a survey.
    pub task: Option<&'a crate::Task>,
}

impl Pushdown<'_> {
    fn rules_read(&self, column: &str) -> bool {
        self.rules.is_some_and(|rules| rules.fetch_reads(column))
    }

    pub(super) fn needs_column(&self, column: &str) -> bool {
        let mut filtered = self.filter.iter().flat_map(|filter| filter.paths());
        self.columns.is_empty()
            || self.columns.iter().any(|it| it == column)
            || self.rules_read(column)
            || filtered.any(|path| path.first().is_none_or(|first| first == column))
    }

    pub(super) fn row_groups(&self, file: &ArrowReaderMetadata) -> Vec<usize> {
        let mut groups: Vec<usize> = (0..file.metadata().num_row_groups()).collect();
        // Statistics describe what is stored, which for a masked column is not what the filter sees.
        for bound in self
            .filter
            .iter()
            .flat_map(|it| it.bounds())
            .filter(|it| !self.rules_read(&it.field))
        {
            if let Some((least, most)) = extremes(file, &bound) {
                groups.retain(|&group| may_hold(&bound, &least, &most, group).unwrap_or(true));
            }
        }
        groups
    }
}

fn extremes(file: &ArrowReaderMetadata, bound: &Bound) -> Option<(ArrayRef, ArrayRef)> {
    let common = match file
        .schema()
        .field_with_name(&bound.field)
        .ok()?
        .data_type()
    {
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
    if compare(least, &"tv3".into()) == Some(Ordering::Less)
        && compare(most, &"tv1".into()) != Some(Ordering::Less)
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
