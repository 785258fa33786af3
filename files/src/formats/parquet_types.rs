//! Where Arrow's usual reading of a Parquet file would change or lose values.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::column::reader::ColumnReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::SchemaDescriptor;

/// Arrow cannot read back the schema that it stores for a deeper column.
const MAX_DEPTH: usize = 61;

pub(super) struct ParquetTypes {
    pub index: ArrowReaderMetadata,
    /// Some DATE column is read as milliseconds, and must be written as days again.
    pub has_wide_dates: bool,
}

impl ParquetTypes {
    pub fn of(file: &File) -> Result<Self> {
        let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
        check_depth(footer.file_metadata().schema_descr())?;
        let usual = ArrowReaderMetadata::try_new(Arc::new(footer), Default::default())?;
        let (mut leaves, mut has_wide_dates) =
            (usual.parquet_schema().columns().iter().enumerate(), false);
        let mut choose = |kind: &DataType| {
            let Some((column, leaf)) = leaves.next() else {
                return Ok(kind.clone());
            };
            has_wide_dates |= *kind == DataType::Date64 && leaf.physical_type() == Type::INT32;
            Ok(match kind {
                DataType::Timestamp(_, zone) if leaf.physical_type() == Type::INT96 => {
                    DataType::Timestamp(int96_unit(file, column)?, zone.clone())
                }
                // Every envelope is distinct, so a few categories become as many as there are rows.
                DataType::Dictionary(_, values) => {
                    DataType::Dictionary(Box::new(DataType::Int32), values.clone())
                }
                _ => kind.clone(),
            })
        };
        let fields = usual
            .schema()
            .fields()
            .iter()
            .map(|it| retype(it, &mut choose));
        let schema = Schema::new_with_metadata(
            fields.collect::<Result<Vec<_>>>()?,
            usual.schema().metadata().clone(),
        );
        let index = if schema == **usual.schema() {
            usual
        } else {
            ArrowReaderMetadata::try_new(
                usual.metadata().clone(),
                ArrowReaderOptions::new().with_schema(Arc::new(schema)),
            )?
        };
        Ok(Self {
            index,
            has_wide_dates,
        })
    }

    /// Whether pandas keeps a named index as no more than a start and a step.
    pub fn has_range_index(&self) -> bool {
        let entries = self
            .index
            .metadata()
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten();
        let texts = entries
            .filter(|it| it.key == "pandas")
            .filter_map(|it| it.value.as_deref());
        texts
            .filter_map(|text| serde_json::from_str::<serde_json::Value>(text).ok())
            .any(|it| {
                it["index_columns"][0]["kind"] == "range"
                    && it["index_columns"][0]["name"].is_string()
            })
    }
}

fn check_depth(schema: &SchemaDescriptor) -> Result<()> {
    let mut depths = schema.columns().iter().map(|it| it.path().parts().len());
    match depths.any(|depth| depth > MAX_DEPTH) {
        true => Err(ParquetError::General(format!(
            "a column nests over {MAX_DEPTH} deep: flatten it, or store it as JSON text"
        ))),
        false => Ok(()),
    }
}

/// Calls `choose` for each leaf, in the order of Parquet's columns.
fn retype(
    field: &FieldRef,
    choose: &mut dyn FnMut(&DataType) -> Result<DataType>,
) -> Result<FieldRef> {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    let kind = match field.data_type() {
        Struct(fields) => Struct(
            fields
                .iter()
                .map(|it| retype(it, choose))
                .collect::<Result<_>>()?,
        ),
        List(item) => List(retype(item, choose)?),
        LargeList(item) => LargeList(retype(item, choose)?),
        FixedSizeList(item, size) => FixedSizeList(retype(item, choose)?, *size),
        Map(entries, is_sorted) => Map(retype(entries, choose)?, *is_sorted),
        leaf => choose(leaf)?,
    };
    Ok(Arc::new(field.as_ref().clone().with_data_type(kind)))
}

/// Microseconds, as Spark has them, unless some value is finer. Nanoseconds end in the year 2262.
fn int96_unit(file: &File, column: usize) -> Result<TimeUnit> {
    let reader = SerializedFileReader::new(file.try_clone()?)?;
    let (mut is_fine, mut is_far) = (false, false);
    for group in 0..reader.num_row_groups() {
        let ColumnReader::Int96ColumnReader(mut pages) =
            reader.get_row_group(group)?.get_column_reader(column)?
        else {
            continue;
        };
        loop {
            let (mut levels, mut repeats, mut values) = Default::default();
            if pages
                .read_records(4096, Some(&mut levels), Some(&mut repeats), &mut values)?
                .2
                == 0
            {
                break;
            }
            for value in values {
                let of_day = u64::from(value.data()[1]) << 32 | u64::from(value.data()[0]);
                is_fine |= of_day % 1000 != 0;
                is_far |= value.to_micros().checked_mul(1000).is_none();
            }
        }
    }
    match (is_fine, is_far) {
        (false, _) => Ok(TimeUnit::Microsecond),
        (true, false) => Ok(TimeUnit::Nanosecond),
        (true, true) => Err(ParquetError::General(
            "an INT96 column has nanoseconds and years outside 1678 to 2261, which no other type holds: write it as TIMESTAMP_MICROS".into(),
        )),
    }
}
