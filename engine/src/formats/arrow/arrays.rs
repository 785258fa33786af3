//! One way to read arrays of every type, without copying them.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray, StructArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

use crate::crypto::mentions_envelope;

pub(super) struct Reader {
    pub array: ArrayRef,
    pub nulls: Option<NullBuffer>,
    pub values: Values,
}

pub(super) enum Values {
    /// A struct, or nulls.
    None,
    Bits(BooleanBuffer),
    Bytes(Offsets, Buffer),
    Views(BinaryViewArray),
    /// Its keys are decoded when a value is first read.
    Dictionary(Keys, Box<Reader>),
    /// A list or a map.
    Items(Offsets),
}

/// A closure, so that a program which makes no table links none of Arrow's code.
type Keys = LazyLock<Vec<usize>, Box<dyn FnOnce() -> Vec<usize> + Send>>;

pub(super) enum Offsets {
    Small(OffsetBuffer<i32>),
    Large(OffsetBuffer<i64>),
    Every(usize),
}

impl Offsets {
    #[inline]
    fn at(&self, index: usize) -> usize {
        match self {
            Self::Small(offsets) => offsets[index] as usize,
            Self::Large(offsets) => offsets[index] as usize,
            Self::Every(size) => index * size,
        }
    }
}

impl Reader {
    /// Appends one for `array` and for each array inside it, in the order of the schema's columns.
    pub fn add_all(array: &ArrayRef, readers: &mut Vec<Self>) {
        readers.push(Self::new(array));
        for child in children(array) {
            Self::add_all(&child, readers);
        }
    }

    pub fn new(array: &ArrayRef) -> Self {
        use {DataType::*, Offsets::*};
        let fixed = |width: usize| {
            let data = array.to_data();
            Values::Bytes(Every(width), data.buffers()[0].slice(data.offset() * width))
        };
        let sized = |offsets, bytes: &Buffer| Values::Bytes(offsets, bytes.clone());
        let values = match array.data_type() {
            Boolean => Values::Bits(array.as_boolean().values().clone()),
            Utf8 => {
                let array = array.as_string::<i32>();
                sized(Small(array.offsets().clone()), array.values())
            }
            LargeUtf8 => {
                let array = array.as_string::<i64>();
                sized(Large(array.offsets().clone()), array.values())
            }
            Binary => {
                let array = array.as_binary::<i32>();
                sized(Small(array.offsets().clone()), array.values())
            }
            LargeBinary => {
                let array = array.as_binary::<i64>();
                sized(Large(array.offsets().clone()), array.values())
            }
            Utf8View => Values::Views(array.as_string_view().clone().to_binary_view()),
            BinaryView => Values::Views(array.as_binary_view().clone()),
            FixedSizeBinary(size) => fixed(*size as usize),
            List(_) => Values::Items(Small(array.as_list::<i32>().offsets().clone())),
            LargeList(_) => Values::Items(Large(array.as_list::<i64>().offsets().clone())),
            FixedSizeList(_, size) => Values::Items(Every(*size as usize)),
            Map(..) => Values::Items(Small(array.as_map().offsets().clone())),
            Dictionary(..) => {
                let values = Self::new(array.as_any_dictionary().values());
                let array = array.clone();
                let keys = Keys::new(Box::new(move || {
                    array.as_any_dictionary().normalized_keys()
                }));
                Values::Dictionary(keys, Box::new(values))
            }
            kind => kind.primitive_width().map_or(Values::None, fixed),
        };
        Self {
            array: array.clone(),
            nulls: array.logical_nulls(),
            values,
        }
    }

    #[inline]
    pub fn is_null(&self, index: usize) -> bool {
        self.nulls.as_ref().is_some_and(|it| it.is_null(index))
    }

    /// A scalar that is not null.
    #[inline]
    pub fn bytes(&self, index: usize) -> &[u8] {
        match &self.values {
            Values::Bytes(offsets, bytes) => &bytes[offsets.at(index)..offsets.at(index + 1)],
            Values::Views(views) => views.value(index),
            Values::Bits(bits) if bits.value(index) => &[1],
            Values::Bits(_) => &[0],
            Values::Dictionary(keys, values) => values.bytes(keys[index]),
            Values::None | Values::Items(_) => &[],
        }
    }

    /// Where the items of a list or a map are in the array inside it.
    #[inline]
    pub fn items(&self, index: usize) -> Range<usize> {
        match &self.values {
            Values::Items(offsets) => offsets.at(index)..offsets.at(index + 1),
            _ => 0..0,
        }
    }

    /// For text. One search spares every row a look at this column.
    pub fn mentions_envelope(&self) -> bool {
        match &self.values {
            Values::Bytes(offsets, bytes) => {
                mentions_envelope(&bytes[offsets.at(0)..offsets.at(self.array.len())])
            }
            // A value that is short enough to be in its view is too short for an envelope.
            Values::Views(views) => views.data_buffers().iter().any(|it| mentions_envelope(it)),
            Values::Dictionary(_, values) => values.mentions_envelope(),
            _ => false,
        }
    }
}

pub(super) fn children(array: &ArrayRef) -> Vec<ArrayRef> {
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().to_vec(),
        DataType::List(_) => vec![array.as_list::<i32>().values().clone()],
        DataType::LargeList(_) => vec![array.as_list::<i64>().values().clone()],
        DataType::FixedSizeList(..) => vec![array.as_fixed_size_list().values().clone()],
        DataType::Map(..) => vec![Arc::new(array.as_map().entries().clone())],
        _ => Vec::new(),
    }
}

/// `array` around other children, and with other offsets if those are given.
pub(super) fn with_children(
    array: &ArrayRef,
    children: Vec<ArrayRef>,
    offsets: Option<Buffer>,
) -> Result<ArrayRef, ArrowError> {
    if let Some(old) = array.as_struct_opt() {
        let (fields, nulls) = (old.fields().clone(), old.nulls().cloned());
        let new = StructArray::try_new_with_length(fields, children, nulls, old.len());
        return Ok(Arc::new(new?));
    }
    let children = children.iter().map(|it| it.to_data()).collect();
    let mut builder = array.to_data().into_builder().child_data(children);
    if let Some(offsets) = offsets {
        builder = builder.buffers(vec![offsets]);
    }
    builder.build().map(make_array)
}
