//! The schema and settings of a rewritten file. Each is the old one's, wherever that still holds.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{
    ConvertedType, EdgeInterpolationAlgorithm, Encoding, LogicalType, PageType, Type as Physical,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};
use serde_json::json;

use super::reader::ParquetFile;
use super::types::has_months;
use crate::batches::leaves;
use crate::batches::metadata::Fate;
use crate::batches::plan::Plan;

/// In the metadata of a field of envelopes: the reference system, and any edges, of its geometries.
pub(super) const GEOMETRY_KEY: &str = "topicveil.geometry";
const EDGES: [EdgeInterpolationAlgorithm; 5] = {
    use EdgeInterpolationAlgorithm::*;
    [SPHERICAL, VINCENTY, THOMAS, ANDOYER, KARNEY]
};

/// Where a leaf's values can come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The old file, or Arrow once a rule has changed it.
    Either,
    /// Its type is one that Arrow does not write.
    OldFile,
    /// It has another type than it had.
    Arrow,
}

pub(super) struct Layout {
    pub schema: TypePtr,
    pub origins: Vec<Origin>,
}

impl Layout {
    /// `plan` has all of the file's columns first.
    pub fn new(file: &ParquetFile, plan: &Plan) -> Result<Self> {
        let old = file.footer.file_metadata().schema_descr();
        let (all, mut origins) = (leaves::of(plan.rendered.fields()), Vec::new());
        let mut roots = old.root_schema().get_fields().to_vec();
        for (index, field) in plan
            .rendered
            .fields()
            .iter()
            .enumerate()
            .take(file.usual.fields().len())
        {
            let first = origins.len();
            let own = first
                ..first
                    + all[first..]
                        .iter()
                        .take_while(|it| it.root == index)
                        .count();
            let root = &mut roots[old.get_column_root_idx(first)];
            let needs_arrow = own.clone().any(|leaf| plan.fates[leaf] >= Fate::Changed);
            let by_arrow =
                match ArrowSchemaConverter::new().convert(&Schema::new(vec![field.clone()])) {
                    Err(error) if needs_arrow => return Err(error),
                    converted => converted.ok(),
                };
            let levels = |it: &ColumnDescPtr| (it.max_def_level(), it.max_rep_level());
            let nests_alike = |new: &SchemaDescriptor| {
                new.columns()
                    .iter()
                    .map(levels)
                    .eq(old.columns()[own.clone()].iter().map(levels))
            };
            if let Some(new) = by_arrow
                .as_ref()
                .filter(|it| needs_arrow && !nests_alike(it))
            {
                *root = new.get_column_root_ptr(0);
                origins.resize(own.end, Origin::Arrow);
                continue;
            }
            let by_arrow = by_arrow.filter(nests_alike);
            *root = with_leaves(root, &mut |stored| {
                let leaf = origins.len();
                let new = by_arrow.as_ref().map(|it| it.column(leaf - first));
                let (origin, kind) =
                    choose(stored, new.as_deref(), (plan.fates[leaf], &all[leaf].field))?;
                origins.push(origin);
                Ok(kind)
            })?;
        }
        for (leaf, column) in old.columns().iter().enumerate() {
            if column.converted_type() == ConvertedType::INTERVAL && has_months(file, leaf)? {
                if origins[leaf] == Origin::Arrow || plan.fates[leaf] >= Fate::Changed {
                    return Err(ParquetError::General(format!(
                        "a rule changes the INTERVAL column {}, whose months would be lost: store it as text or as numbers",
                        column.path()
                    )));
                }
                origins[leaf] = Origin::OldFile;
            }
        }
        let schema = with_fields(old.root_schema(), roots);
        Ok(Self { schema, origins })
    }

    pub fn properties(&self, file: &ParquetFile) -> WriterProperties {
        let groups = file.footer.row_groups();
        let rows = groups
            .iter()
            .map(|it| it.num_rows().unsigned_abs())
            .max()
            .unwrap_or(0);
        let (new, mut builder) = (
            SchemaDescriptor::new(self.schema.clone()),
            WriterProperties::builder(),
        );
        let models = groups
            .iter()
            .find(|it| it.num_rows() > 0)
            .into_iter()
            .flat_map(|it| it.columns());
        for ((old, new), &origin) in models.zip(new.columns()).zip(&self.origins) {
            let path = || new.path().clone();
            builder = builder
                .set_column_compression(path(), old.compression())
                .set_column_dictionary_enabled(path(), suits_dictionary(old));
            let is_chosen = |it: &Encoding| {
                use Encoding::*;
                matches!(
                    it,
                    DELTA_BINARY_PACKED
                        | DELTA_BYTE_ARRAY
                        | DELTA_LENGTH_BYTE_ARRAY
                        | BYTE_STREAM_SPLIT
                )
            };
            if let Some(encoding) = old
                .encodings()
                .find(is_chosen)
                .filter(|_| origin != Origin::Arrow)
            {
                builder = builder.set_column_encoding(path(), encoding);
            }
            if old.bloom_filter_offset().is_some() {
                builder = builder.set_column_bloom_filter_max_ndv(path(), rows.clamp(1, 1 << 24));
            }
            if old.statistics().is_none() && origin != Origin::Arrow {
                builder = builder.set_column_statistics_enabled(path(), EnabledStatistics::None);
            }
        }
        builder
            .set_bloom_filter_for_dictionary_encoded_chunks(true)
            .build()
    }
}

/// A leaf's type in the new file, given the one that Arrow would give it.
fn choose(
    stored: &TypePtr,
    by_arrow: Option<&ColumnDescriptor>,
    (fate, field): (Fate, &Field),
) -> Result<(Origin, TypePtr)> {
    let is_writable = by_arrow.is_some_and(|new| is_written_alike(stored, new));
    let own = stored.get_basic_info().logical_type_ref();
    Ok(match (by_arrow, fate) {
        (Some(new), _) if fate > Fate::Changed || (fate == Fate::Changed && !is_writable) => {
            let logical = geometry_of(field).or_else(|| new.logical_type_ref().cloned());
            (Origin::Arrow, placed(new.self_type(), logical, stored)?)
        }
        _ => {
            let origin = if is_writable {
                Origin::Either
            } else {
                Origin::OldFile
            };
            (
                origin,
                if is_unknown(own) {
                    placed(stored, None, stored)?
                } else {
                    stored.clone()
                },
            )
        }
    })
}

pub(super) fn is_unknown(logical: Option<&LogicalType>) -> bool {
    matches!(logical, Some(LogicalType::_Unknown { .. }))
}

fn is_written_alike(stored: &Type, by_arrow: &ColumnDescriptor) -> bool {
    let &Type::PrimitiveType {
        physical_type,
        type_length,
        precision,
        ..
    } = stored
    else {
        return false;
    };
    let is_decimal = matches!(by_arrow.logical_type_ref(), Some(LogicalType::Decimal(_)));
    match physical_type {
        // Neither a mask nor an envelope is BSON.
        _ if stored.get_basic_info().converted_type() == ConvertedType::BSON => false,
        Physical::INT32 | Physical::INT64 if is_decimal => true,
        // Arrow writes the fewest bytes that hold so many digits and a sign.
        Physical::FIXED_LEN_BYTE_ARRAY if is_decimal => {
            f64::from(type_length) == ((f64::from(precision) * 10_f64.log2() + 1.0) / 8.0).ceil()
        }
        Physical::FIXED_LEN_BYTE_ARRAY => type_length == by_arrow.type_length(),
        _ => physical_type == by_arrow.physical_type(),
    }
}

/// A primitive like `model`, with the name, repetition and ID of `place`.
fn placed(model: &Type, logical: Option<LogicalType>, place: &Type) -> Result<TypePtr> {
    let &Type::PrimitiveType {
        physical_type,
        type_length,
        precision,
        scale,
        ..
    } = model
    else {
        return Err(ParquetError::General("a leaf is a group".into()));
    };
    let info = place.get_basic_info();
    let builder = Type::primitive_type_builder(info.name(), physical_type)
        .with_repetition(info.repetition())
        .with_id(info.has_id().then(|| info.id()))
        .with_converted_type(model.get_basic_info().converted_type())
        .with_logical_type(logical)
        .with_length(type_length)
        .with_precision(precision)
        .with_scale(scale);
    builder.build().map(Arc::new)
}

fn with_fields(group: &Type, fields: Vec<TypePtr>) -> TypePtr {
    let basic_info = group.get_basic_info().clone();
    Arc::new(Type::GroupType { basic_info, fields })
}

fn with_leaves(
    kind: &TypePtr,
    replace: &mut dyn FnMut(&TypePtr) -> Result<TypePtr>,
) -> Result<TypePtr> {
    if kind.is_primitive() {
        return replace(kind);
    }
    let fields = kind.get_fields().iter().map(|it| with_leaves(it, replace));
    Ok(with_fields(kind, fields.collect::<Result<_>>()?))
}

pub(super) fn geometry_note(column: &ColumnDescriptor) -> Option<String> {
    let note = match column.logical_type_ref()? {
        LogicalType::Geometry(it) => json!({"crs": it.crs}),
        LogicalType::Geography(it) => {
            json!({"crs": it.crs, "edges": it.algorithm.unwrap_or_default().to_string()})
        }
        _ => return None,
    };
    Some(note.to_string())
}

fn geometry_of(field: &Field) -> Option<LogicalType> {
    let note = field
        .metadata()
        .get(GEOMETRY_KEY)
        .filter(|_| *field.data_type() == DataType::Binary)?;
    let note: serde_json::Value = serde_json::from_str(note).ok()?;
    let crs = note["crs"].as_str().map(String::from);
    Some(match note["edges"].as_str() {
        Some(edges) => {
            LogicalType::geography(crs, EDGES.into_iter().find(|it| it.to_string() == edges))
        }
        None => LogicalType::geometry(crs),
    })
}

/// Not if it had none, or its values have proved too varied for one. To try again in each row group would
/// cost most of the time that writing it takes.
pub(super) fn suits_dictionary(column: &ColumnChunkMetaData) -> bool {
    let is_indexed =
        |it: Encoding| matches!(it, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
    let mut pages = column.page_encoding_stats().into_iter().flatten();
    column.encodings().any(is_indexed)
        && pages.all(|it| it.page_type == PageType::DICTIONARY_PAGE || is_indexed(it.encoding))
}
