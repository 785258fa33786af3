//! Turns a column into one of strings, which can hold envelopes, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, BooleanBuilder};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::TableError;
use super::arrays::{Reader, children};
use super::rebuild::cast;
use super::text::{EMPTY_GEOMETRY, GEOMETRY_EXTENSION};
use super::types::{UUID_EXTENSION, data_type, plain, value_type};
use crate::crypto::{CELL_PREFIX, Envelope};
use crate::walk::typed::{Typed, ValueType};

/// In a field's metadata, for a column that has no value to tell its type.
pub const TYPE_KEY: &str = "topicveil.type";
/// Before the keys that describe an extension of that type.
const SET_ASIDE: &str = "topicveil.";
const EXTENSION_KEYS: [&str; 2] = [EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY];
/// Never stored: see [`awaiting_restoration`].
pub(super) const IS_RESTORED: &str = "topicveil.restored";

fn metadata_of(field: &Field) -> HashMap<String, String> {
    let entries = field.metadata().iter();
    entries
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// The field as one of strings. None if it can hold an envelope as it is.
pub fn widened(field: &Field) -> Option<Field> {
    let mut metadata = metadata_of(field);
    metadata.insert(TYPE_KEY.into(), value_type(field)?.name().into());
    for key in EXTENSION_KEYS {
        let value = metadata.remove(key);
        metadata.extend(value.map(|it| (format!("{SET_ASIDE}{key}"), it)));
    }
    Some(Field::new(field.name(), DataType::Utf8, field.is_nullable()).with_metadata(metadata))
}

/// The inverse of [`widened`], given the type that the column's values name.
pub fn restored(field: &Field, type_name: &str) -> Option<Field> {
    let kind = data_type(&ValueType::parse(type_name.as_bytes())?)?;
    let mut metadata = metadata_of(field);
    let is_as_noted = metadata.remove(TYPE_KEY).is_some_and(|it| it == type_name);
    for key in EXTENSION_KEYS {
        let value = metadata.remove(&format!("{SET_ASIDE}{key}"));
        metadata.extend(value.filter(|_| is_as_noted).map(|it| (key.into(), it)));
    }
    if type_name == "uuid" {
        metadata.insert(EXTENSION_TYPE_NAME_KEY.into(), UUID_EXTENSION.into());
    }
    Some(Field::new(field.name(), kind, field.is_nullable()).with_metadata(metadata))
}

/// The field for a [`Table`](super::Table), whose reader is then told of each envelope that stays closed.
pub fn awaiting_restoration(field: &Field) -> Field {
    let mut metadata = metadata_of(field);
    metadata.insert(IS_RESTORED.into(), String::new());
    field.clone().with_metadata(metadata)
}

/// The name that envelopes have for the field's type. None for text.
pub fn type_name(field: &Field) -> Option<String> {
    value_type(field).map(|it| it.name().into())
}

pub fn is_string(kind: &DataType) -> bool {
    matches!(
        plain(kind),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View
    )
}

pub fn inner_fields(kind: &DataType) -> &[FieldRef] {
    use DataType::*;
    match kind {
        Struct(fields) => fields,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            std::slice::from_ref(item)
        }
        _ => &[],
    }
}

/// The same container around as many other fields.
pub fn with_inner_fields(kind: &DataType, fields: Vec<FieldRef>) -> DataType {
    use DataType::*;
    match (kind, fields.first().cloned()) {
        (Struct(_), _) => Struct(fields.into()),
        (List(_), Some(item)) => List(item),
        (LargeList(_), Some(item)) => LargeList(item),
        (FixedSizeList(_, size), Some(item)) => FixedSizeList(item, *size),
        (Map(_, is_sorted), Some(entries)) => Map(entries, *is_sorted),
        _ => kind.clone(),
    }
}

pub fn is_leaf(kind: &DataType) -> bool {
    !matches!(kind, DataType::Struct(_)) && inner_fields(kind).is_empty()
}

/// The arrays that hold no others, depth first.
pub fn leaf_arrays(array: &ArrayRef) -> Vec<ArrayRef> {
    match is_leaf(array.data_type()) {
        true => vec![array.clone()],
        false => children(array).iter().flat_map(leaf_arrays).collect(),
    }
}

/// Shows each string of a leaf that is not null, for as long as `visit` says so.
pub fn each_string(leaf: &ArrayRef, mut visit: impl FnMut(&[u8]) -> bool) {
    let reader = Reader::new(leaf);
    let mut present = (0..leaf.len()).filter(|&index| !reader.is_null(index));
    present.all(|index| visit(reader.bytes(index)));
}

/// Whether decrypting could change anything in it.
pub fn may_hold_envelope(array: &ArrayRef) -> bool {
    use DataType::{Binary, BinaryView, LargeBinary};
    let kind = array.data_type();
    match is_string(kind) || matches!(plain(kind), Binary | LargeBinary | BinaryView) {
        true => Reader::new(array).mentions_envelope(),
        false => !is_leaf(kind) && children(array).iter().any(may_hold_envelope),
    }
}

/// The values of the column `from`, for the column `to`. An envelope that the new type cannot hold
/// becomes null, or else the type's empty value. With `spells_cells`, a cell that stays a string is
/// only its value's text.
pub fn retype(
    array: &ArrayRef,
    [from, to]: [&Field; 2],
    spells_cells: bool,
) -> Result<ArrayRef, TableError> {
    convert(array, [from, to], spells_cells).map_err(|_| TableError::MixedTypes(to.name().clone()))
}

fn convert(
    array: &ArrayRef,
    [from, to]: [&Field; 2],
    spells_cells: bool,
) -> Result<ArrayRef, ArrowError> {
    let (old, new) = (array.data_type(), to.data_type());
    if old == new && !(spells_cells && mentions_cell(array)) {
        return Ok(array.clone());
    }
    if !is_leaf(old) {
        let fields = inner_fields(from.data_type()).iter().zip(inner_fields(new));
        let inner = children(array)
            .into_iter()
            .zip(fields)
            .map(|(child, (from, to))| {
                convert(&child, [from, to], spells_cells).map(|it| it.to_data())
            });
        let builder = array.to_data().into_builder().data_type(new.clone());
        return builder
            .child_data(inner.collect::<Result<_, _>>()?)
            .build()
            .map(make_array);
    }
    // A geometry whose field has lost its extension, as it does in DuckDB or Polars, is plain bytes.
    let is_bytes_again = is_string(old) && *new == DataType::Binary;
    let bytes = || ValueType::parse(b"binary").filter(|_| is_bytes_again);
    match (value_type(from), value_type(to).or_else(bytes)) {
        (Some(own), None) => strings(array, new, |raw, out| own.write_cell(raw, out)),
        (None, Some(own)) => restore(array, to, &own),
        _ if spells_cells && is_string(old) => {
            strings(array, new, |text, out| match Typed::of_cell(text) {
                Some(Typed { value_type, raw }) => _ = value_type.spell(&raw, out),
                None => out.extend_from_slice(text),
            })
        }
        _ => cast(array, new),
    }
}

fn mentions_cell(array: &ArrayRef) -> bool {
    let mut is_found = false;
    for leaf in leaf_arrays(array)
        .iter()
        .filter(|it| is_string(it.data_type()))
    {
        each_string(leaf, |text| {
            is_found |= text.starts_with(CELL_PREFIX);
            !is_found
        });
    }
    is_found
}

fn strings(
    array: &ArrayRef,
    kind: &DataType,
    write: impl Fn(&[u8], &mut Vec<u8>),
) -> Result<ArrayRef, ArrowError> {
    let (reader, mut built, mut text) = (Reader::new(array), BinaryBuilder::new(), Vec::new());
    for index in 0..array.len() {
        text.clear();
        let present = (!reader.is_null(index)).then(|| write(reader.bytes(index), &mut text));
        built.append_option(present.map(|()| &text));
    }
    let built: ArrayRef = Arc::new(built.finish());
    cast(&cast(&built, &DataType::Utf8)?, kind)
}

fn restore(array: &ArrayRef, to: &Field, own: &ValueType) -> Result<ArrayRef, ArrowError> {
    let reader = Reader::new(array);
    let empty = match to.extension_type_name() {
        Some(GEOMETRY_EXTENSION) => EMPTY_GEOMETRY.into(),
        _ => own.empty(),
    };
    let start = [CELL_PREFIX, own.name().as_bytes(), b"="].concat();
    let values = (0..array.len()).map(|index| {
        let text = (!reader.is_null(index)).then(|| reader.bytes(index));
        let spelled = match text.map(|it| it.strip_prefix(&*start).unwrap_or(it)) {
            None => return Ok(None),
            Some(b"" | b"0x") => return Ok(Some(empty.clone())),
            Some(spelled) if Envelope::parse(spelled).is_none() => spelled,
            Some(_) => return Ok((!to.is_nullable()).then(|| empty.clone())),
        };
        let raw = own.unspell(spelled).map(Some);
        raw.ok_or_else(|| ArrowError::CastError(String::new()))
    });
    let built: ArrayRef = match (to.data_type(), own.width()) {
        (DataType::Boolean, _) => {
            let mut built = BooleanBuilder::new();
            for value in values {
                built.append_option(value?.map(|it| it != [0]));
            }
            Arc::new(built.finish())
        }
        (_, None) => {
            let mut built = BinaryBuilder::new();
            for value in values {
                built.append_option(value?);
            }
            Arc::new(built.finish())
        }
        (kind, Some(_)) => {
            let (mut bytes, mut nulls) = (Vec::new(), NullBufferBuilder::new(array.len()));
            for value in values {
                let value = value?;
                nulls.append(value.is_some());
                bytes.extend_from_slice(value.as_ref().unwrap_or(&empty));
            }
            let builder = arrow_array::new_empty_array(plain(kind))
                .to_data()
                .into_builder();
            let builder = builder.len(array.len()).nulls(nulls.finish());
            make_array(builder.buffers(vec![bytes.as_slice().into()]).build()?)
        }
    };
    cast(&built, to.data_type())
}
