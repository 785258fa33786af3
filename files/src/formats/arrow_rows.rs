//! Arrow columns to rows that the engine can read, and back again, bit for bit.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, LargeBinaryArray, LargeListArray, MapArray, NullArray,
    StructArray, make_array,
};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType};
use topicveil_engine::Layout;

use super::datum::{push_bytes, push_long, read_bytes, read_long};

/// The layout of a value that may be null, as every value is taken to.
pub(super) fn layout(kind: &DataType) -> Result<Layout, String> {
    Ok(Layout::Optional(Box::new(layout_of_present(kind)?)))
}

fn layout_of_present(kind: &DataType) -> Result<Layout, String> {
    use DataType::*;
    Ok(match (kind, kind.primitive_width()) {
        (Null, _) => Layout::Null,
        (Boolean, _) => Layout::Boolean,
        (Utf8 | LargeUtf8 | Utf8View, _) => Layout::String,
        (Binary | LargeBinary | BinaryView, _) => Layout::Bytes,
        (Float32, _) => Layout::Float,
        (Float64, _) => Layout::Double,
        (FixedSizeBinary(size), _) => Layout::Fixed(*size as usize),
        (
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale),
            Some(size),
        ) => Layout::Decimal {
            size,
            scale: (*scale).max(0) as usize,
        },
        (Float16 | Interval(_), Some(size)) => Layout::Fixed(size),
        (UInt64, _) => Layout::Decimal { size: 9, scale: 0 },
        (UInt32, _) | (_, Some(8)) => Layout::Long,
        (_, Some(..=4)) => Layout::Int,
        (Dictionary(_, values), _) => layout_of_present(values)?,
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) => {
            Layout::Array(Box::new(layout(item.data_type())?))
        }
        (Struct(fields), _) => Layout::Record(
            fields
                .iter()
                .map(|it| Ok((it.name().clone(), layout(it.data_type())?)))
                .collect::<Result<_, String>>()?,
        ),
        (Map(entries, _), _) => match layout_of_present(entries.data_type())? {
            Layout::Record(pair) => match &pair[..] {
                [(_, Layout::Optional(key)), (_, value)] if **key == Layout::String => {
                    Layout::Map(Box::new(value.clone()))
                }
                _ => Layout::Array(Box::new(Layout::Record(pair))),
            },
            _ => return Err("a map has no entries".into()),
        },
        _ => return Err(format!("columns of the type {kind} are not supported")),
    })
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
}

/// One array that is read from, and the one that is being built in its image.
pub(super) struct Column {
    kind: DataType,
    /// In the one form that this code knows for its sort of type.
    source: ArrayRef,
    shape: Shape,
    /// Map entries and their text keys have no union around them.
    is_optional: bool,
    built: Built,
}

enum Shape {
    Null,
    Boolean,
    Bytes,
    /// The values, and how wide each is.
    Flat(Buffer, usize, Flat),
    List(Vec<usize>, Box<Column>),
    Struct(Vec<Column>),
}

#[derive(Clone, Copy, PartialEq)]
enum Flat {
    Signed,
    Unsigned,
    Raw,
    BigEndian,
    /// Big-endian after a zero byte, so that the top bit is no sign.
    Padded,
}

#[derive(Default)]
struct Built {
    validity: Vec<bool>,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl Column {
    pub fn new(array: &ArrayRef, is_optional: bool) -> Result<Self, ArrowError> {
        let kind = array.data_type().clone();
        let mut source = match &kind {
            DataType::Dictionary(_, values) => cast(array, values)?,
            DataType::List(item) | DataType::FixedSizeList(item, _) => {
                cast(array, &DataType::LargeList(item.clone()))?
            }
            _ => array.clone(),
        };
        let present = layout_of_present(&kind).map_err(ArrowError::NotYetImplemented)?;
        let flat = |width: usize, how| {
            let data = source.to_data();
            Shape::Flat(data.buffers()[0].slice(data.offset() * width), width, how)
        };
        let width = source.data_type().primitive_width().unwrap_or(0);
        let shape = match (&present, source.as_map_opt()) {
            (_, Some(map)) => {
                let mut entries = Self::new(&(Arc::new(map.entries().clone()) as _), false)?;
                if let (Layout::Map(_), Shape::Struct(pair)) = (&present, &mut entries.shape) {
                    pair[0].is_optional = false;
                }
                Shape::List(
                    map.offsets().iter().map(|&it| it as usize).collect(),
                    Box::new(entries),
                )
            }
            (Layout::Null, _) => Shape::Null,
            (Layout::Boolean, _) => Shape::Boolean,
            (Layout::String | Layout::Bytes, _) => Shape::Bytes,
            (Layout::Fixed(size), _) => flat(*size, Flat::Raw),
            (Layout::Float | Layout::Double, _) => flat(width, Flat::Raw),
            (Layout::Decimal { size, .. }, _) if *size > width => flat(width, Flat::Padded),
            (Layout::Decimal { .. }, _) => flat(width, Flat::BigEndian),
            (Layout::Array(_), _) => {
                let list = source.as_list::<i64>();
                Shape::List(
                    list.offsets().iter().map(|&it| it as usize).collect(),
                    Box::new(Self::new(list.values(), true)?),
                )
            }
            (Layout::Record(_), _) => Shape::Struct(
                source
                    .as_struct()
                    .columns()
                    .iter()
                    .map(|it| Self::new(it, true))
                    .collect::<Result<_, _>>()?,
            ),
            _ if source.data_type().is_unsigned_integer() && width < 8 => {
                flat(width, Flat::Unsigned)
            }
            _ => flat(width, Flat::Signed),
        };
        if let Shape::Bytes = shape {
            source = cast(&source, &DataType::LargeBinary)?;
        }
        Ok(Self {
            kind,
            source,
            shape,
            is_optional,
            built: Built::default(),
        })
    }

    pub fn encode(&self, row: usize, out: &mut Vec<u8>) {
        let is_present = self.source.is_valid(row) && !matches!(self.shape, Shape::Null);
        if self.is_optional {
            push_long(is_present.into(), out);
        }
        match &self.shape {
            _ if !is_present => {}
            Shape::Null => {}
            Shape::Boolean => out.push(self.source.as_boolean().value(row).into()),
            Shape::Bytes => push_bytes(self.source.as_binary::<i64>().value(row), out),
            Shape::Flat(values, width, how) => match (&values[row * width..][..*width], how) {
                (bytes, Flat::Raw) => out.extend_from_slice(bytes),
                (bytes, Flat::BigEndian) => out.extend(bytes.iter().rev()),
                (bytes, Flat::Padded) => out.extend([0].iter().chain(bytes.iter().rev())),
                (bytes, _) => push_long(widen(bytes, *how), out),
            },
            Shape::List(offsets, items) => {
                let rows = offsets[row]..offsets[row + 1];
                if !rows.is_empty() {
                    push_long(rows.len() as i64, out);
                }
                rows.for_each(|item| items.encode(item, out));
                out.push(0);
            }
            Shape::Struct(fields) => fields.iter().for_each(|field| field.encode(row, out)),
        }
    }

    /// Adds a row to what is being built. None if the type cannot hold it.
    pub fn decode(&mut self, datum: &mut &[u8]) -> Option<()> {
        if self.is_optional && read_long(datum)? == 0 {
            self.push_null();
            return Some(());
        }
        let Built {
            validity,
            bytes,
            lengths,
        } = &mut self.built;
        validity.push(true);
        match &mut self.shape {
            Shape::Null => {}
            Shape::Boolean => bytes.push(*datum.split_off_first()?),
            Shape::Bytes => {
                let value = read_bytes(datum)?;
                lengths.push(value.len());
                bytes.extend_from_slice(value);
            }
            Shape::Flat(_, width, Flat::Raw) => bytes.extend_from_slice(datum.split_off(..*width)?),
            Shape::Flat(_, width, Flat::BigEndian) => {
                bytes.extend(datum.split_off(..*width)?.iter().rev())
            }
            Shape::Flat(_, width, Flat::Padded) => {
                bytes.extend(datum.split_off(..=*width)?.strip_prefix(&[0])?.iter().rev())
            }
            Shape::Flat(_, width, how) => {
                let value = read_long(datum)?;
                let narrow = &value.to_le_bytes()[..*width];
                (widen(narrow, *how) == value).then(|| bytes.extend_from_slice(narrow))?;
            }
            Shape::List(_, items) => {
                let count = usize::try_from(read_long(datum)?).ok()?;
                lengths.push(count);
                (0..count).try_for_each(|_| items.decode(datum))?;
                (count == 0 || read_long(datum)? == 0).then_some(())?;
            }
            Shape::Struct(fields) => fields
                .iter_mut()
                .try_for_each(|field| field.decode(datum))?,
        }
        Some(())
    }

    fn push_null(&mut self) {
        let Built {
            validity,
            bytes,
            lengths,
        } = &mut self.built;
        validity.push(false);
        match &mut self.shape {
            Shape::Boolean => bytes.push(0),
            Shape::Flat(_, width, _) => bytes.resize(bytes.len() + *width, 0),
            Shape::Struct(fields) => fields.iter_mut().for_each(Self::push_null),
            _ => lengths.push(0),
        }
    }

    pub fn finish(self) -> Result<ArrayRef, ArrowError> {
        let Built {
            validity,
            bytes,
            lengths,
        } = self.built;
        let rows = validity.len();
        let nulls = Some(NullBuffer::from(validity)).filter(|it| it.null_count() > 0);
        let built: ArrayRef = match (self.shape, self.source.data_type()) {
            (Shape::Boolean, _) => Arc::new(BooleanArray::new(
                bytes.iter().map(|&it| it != 0).collect(),
                nulls,
            )),
            (Shape::Bytes, _) => Arc::new(LargeBinaryArray::try_new(
                OffsetBuffer::from_lengths(lengths),
                bytes.into(),
                nulls,
            )?),
            (Shape::Flat(..), _) => {
                let mut aligned = MutableBuffer::new(bytes.len());
                aligned.extend_from_slice(&bytes);
                let builder = self.source.to_data().into_builder().offset(0).len(rows);
                make_array(builder.nulls(nulls).buffers(vec![aligned.into()]).build()?)
            }
            (Shape::List(_, entries), DataType::Map(field, is_sorted)) => {
                Arc::new(MapArray::try_new(
                    field.clone(),
                    OffsetBuffer::from_lengths(lengths),
                    entries.finish()?.as_struct().clone(),
                    nulls,
                    *is_sorted,
                )?)
            }
            (Shape::List(_, items), DataType::LargeList(field)) => {
                Arc::new(LargeListArray::try_new(
                    field.clone(),
                    OffsetBuffer::from_lengths(lengths),
                    items.finish()?,
                    nulls,
                )?)
            }
            (Shape::Struct(columns), DataType::Struct(fields)) => {
                let columns = columns
                    .into_iter()
                    .map(Self::finish)
                    .collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns,
                    nulls,
                    rows,
                )?)
            }
            _ => Arc::new(NullArray::new(rows)),
        };
        match &self.kind {
            DataType::Dictionary(_, values) => cast(&cast(&built, values)?, &self.kind),
            kind => cast(&built, kind),
        }
    }
}

/// From little-endian bytes.
fn widen(bytes: &[u8], how: Flat) -> i64 {
    let is_negative = how == Flat::Signed && bytes.last().is_some_and(|&it| it >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 8];
    wide[..bytes.len()].copy_from_slice(bytes);
    i64::from_le_bytes(wide)
}
