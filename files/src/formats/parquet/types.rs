//! Where Arrow's usual reading of a Parquet file would change values, or lose what they are.

use std::sync::Arc;

use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::data_type::{FixedLenByteArrayType, Int96Type};
use parquet::errors::Result;
use parquet::schema::types::{ColumnDescriptor, Type};
use serde_json::Value;
use topicveil_engine::columns::{
    GEOMETRY_EXTENSION, JSON_EXTENSION, VARIANT_EXTENSION, inner_fields, with_inner_fields,
};

use super::copy::column_reader;
use super::ranges::Ranges;
use super::reader::ParquetFile;
use super::unreadable;
use crate::batches::leaves::{self, with_wide_keys};
use crate::batches::metadata::GEO;
use crate::error::Problem;

/// The file's whole schema, as we read it. Only the leaves that are `needed` are looked into.
///
/// Spark's INT96 is an instant, which Arrow does not say. One that `may_be_retyped` gets a zone, or Spark
/// would read the new type as a local time.
pub(super) fn schema_to_read(
    file: &ParquetFile,
    needed: &[usize],
    may_be_retyped: bool,
) -> Result<SchemaRef, Problem> {
    let (stored, geo) = (
        file.footer.file_metadata().schema_descr(),
        json_metadata(file, GEO),
    );
    let utc = (may_be_retyped && is_sparks(file)).then(|| "UTC".into());
    let mut units = vec![TimeUnit::Microsecond; stored.num_columns()];
    for &leaf in needed
        .iter()
        .filter(|&&it| stored.column(it).physical_type() == Physical::INT96)
    {
        units[leaf] = int96_unit(file, leaf)?;
    }
    let fields = leaves::replaced(file.usual.fields(), |leaf, field| {
        let column = stored.column(leaf);
        let as_type = |kind| Some(field.clone().with_data_type(kind));
        match (field.data_type(), column.physical_type()) {
            (DataType::Timestamp(_, zone), Physical::INT96) => as_type(DataType::Timestamp(
                units[leaf],
                zone.clone().or(utc.clone()),
            )),
            (DataType::Binary, _) if column.converted_type() == ConvertedType::ENUM => {
                as_type(DataType::Utf8)
            }
            (DataType::Date64, Physical::INT32) => as_type(DataType::Date32),
            _ => {
                let field = with_wide_keys(field).unwrap_or_else(|| field.clone());
                Some(with_extension(field, extension_of(&column, &geo)))
            }
        }
    });
    let mut is_variant = Vec::new();
    find_variants(stored.root_schema(), &mut is_variant);
    let mut next_leaf = 0;
    let fields = fields
        .iter()
        .map(|it| with_variants(it, &is_variant, &mut next_leaf));
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

pub(super) fn json_metadata(file: &ParquetFile, key: &str) -> Value {
    let text = file.usual.metadata().get(key);
    text.and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_default()
}

fn extension_of(column: &ColumnDescriptor, geo: &Value) -> Option<&'static str> {
    match (column.logical_type_ref(), column.path().parts()) {
        (Some(LogicalType::Geometry(_) | LogicalType::Geography(_)), _) => Some(GEOMETRY_EXTENSION),
        (Some(LogicalType::Json), _) => Some(JSON_EXTENSION),
        (_, [name]) if geo["columns"][name]["encoding"] == "WKB" => Some(GEOMETRY_EXTENSION),
        _ => None,
    }
}

fn with_extension(mut field: Field, name: Option<&str>) -> Field {
    if let Some(name) = name.filter(|_| field.extension_type_name().is_none()) {
        field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
    }
    field
}

/// Says for each leaf whether it is a VARIANT's own.
fn find_variants(group: &Type, found: &mut Vec<bool>) {
    let is_variant = matches!(
        group.get_basic_info().logical_type_ref(),
        Some(LogicalType::Variant(_))
    );
    for inner in group.get_fields() {
        match inner.is_group() {
            true => find_variants(inner, found),
            false => found.push(is_variant && inner.name() == "metadata"),
        }
    }
}

fn with_variants(field: &FieldRef, is_variant: &[bool], next_leaf: &mut usize) -> FieldRef {
    let (kind, mut extension) = (field.data_type(), None);
    if inner_fields(kind).is_empty() {
        *next_leaf += 1;
        return field.clone();
    }
    let inner = inner_fields(kind).iter().map(|inner| {
        if inner_fields(inner.data_type()).is_empty() && is_variant.get(*next_leaf) == Some(&true) {
            extension = Some(VARIANT_EXTENSION);
        }
        with_variants(inner, is_variant, next_leaf)
    });
    let kind = with_inner_fields(kind, inner.collect());
    Arc::new(with_extension(
        Field::clone(field).with_data_type(kind),
        extension,
    ))
}

fn is_sparks(file: &ParquetFile) -> bool {
    let mut keys = file.usual.metadata().keys();
    keys.any(|it| it.starts_with("org.apache.spark."))
}

/// Microseconds, as Spark has them, unless some value is finer. Nanoseconds end in the year 2262.
fn int96_unit(file: &ParquetFile, leaf: usize) -> Result<TimeUnit, Problem> {
    if is_sparks(file) {
        return Ok(TimeUnit::Microsecond);
    }
    let groups: Vec<_> = (0..file.footer.num_row_groups()).collect();
    let ranges = file.ranges(&groups, &[leaf]);
    match int96_extent(file, &ranges, leaf).map_err(|it| ranges.explain(it))? {
        (false, _) => Ok(TimeUnit::Microsecond),
        (true, false) => Ok(TimeUnit::Nanosecond),
        (true, true) => Err(unreadable(
            "an INT96 column has nanoseconds and years outside 1678 to 2261, which no other type holds: write it as TIMESTAMP_MICROS",
        )),
    }
}

/// Whether some value is finer than a microsecond, and whether some is too far off for nanoseconds.
fn int96_extent(file: &ParquetFile, ranges: &Ranges, leaf: usize) -> Result<(bool, bool)> {
    let (mut is_fine, mut is_far) = (false, false);
    any_value::<Int96Type>(file, ranges, leaf, |value| {
        let of_day = u64::from(value.data()[1]) << 32 | u64::from(value.data()[0]);
        is_fine |= of_day.cast_signed() % 1000 != 0;
        is_far |= value.to_micros().checked_mul(1000).is_none();
        false
    })?;
    Ok((is_fine, is_far))
}

/// Arrow reads only the days and milliseconds of an INTERVAL.
pub(super) fn has_months(file: &ParquetFile, leaf: usize) -> Result<bool> {
    let groups: Vec<_> = (0..file.footer.num_row_groups()).collect();
    let ranges = file.ranges(&groups, &[leaf]);
    any_value::<FixedLenByteArrayType>(file, &ranges, leaf, |it| !it.data().starts_with(&[0; 4]))
}

/// Reads a leaf's values as they are stored, until one passes `test`.
fn any_value<T: parquet::data_type::DataType>(
    file: &ParquetFile,
    ranges: &Ranges,
    leaf: usize,
    mut test: impl FnMut(&T::T) -> bool,
) -> Result<bool> {
    let groups = file.footer.row_groups().iter();
    for group in groups.filter(|it| it.num_rows() > 0) {
        ranges.release_before(group.column(leaf).byte_range().0);
        let Some(mut pages) = T::get_column_reader(column_reader(ranges, group, leaf)?) else {
            continue;
        };
        loop {
            let (mut levels, mut repeats, mut values) = Default::default();
            let (.., count) =
                pages.read_records(4096, Some(&mut levels), Some(&mut repeats), &mut values)?;
            if count == 0 {
                break;
            }
            if values.iter().any(&mut test) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
