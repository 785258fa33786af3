//! Passes over values that no rule needs, checking them as it goes.

use super::scalar::{Scalar, sized};
use super::schema::{Field, Record, Type, Types};
use crate::walk::cursor::Cursor;
use crate::walk::{WalkError, WalkResult, check_depth};

pub(super) const WRONG_SIZE: WalkError =
    WalkError::Malformed("a block in it is not of the size it declares");

impl Types {
    /// Call it once every type is as it will stay.
    pub(super) fn with_strides(mut self) -> Self {
        let strides: Vec<_> = (0..self.all.len())
            .map(|index| Stride::of(&self.all, index))
            .collect();
        for kind in &mut self.all {
            if let Type::Record(record) = kind {
                for field in &mut record.fields {
                    field.stride = strides[field.type_index];
                }
            }
        }
        self
    }

    /// The length of the datum that `bytes` starts with.
    pub fn measure(&self, bytes: &[u8]) -> WalkResult<usize> {
        let mut cursor = Cursor { bytes, at: 0 };
        skip(&self.all, self.root, &mut cursor, 0).map(|()| cursor.at)
    }
}

/// How to pass over a field by its first byte. It is arithmetic and not a `match`, since the jumps for
/// each field would cost several times as much.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    /// For a union of null and one other type: the encoded index of that other.
    present: Option<u8>,
    /// If one of these bits is set, it takes a closer look.
    unusual_bits: u16,
    /// These hold twice the length of what follows.
    length_bits: u8,
    least_size: u8,
}

/// A bit that every first byte is given.
const ANY_BYTE: u16 = 0x100;

impl Stride {
    pub const UNKNOWN: Self = Self {
        present: None,
        unusual_bits: ANY_BYTE,
        length_bits: 0,
        least_size: 0,
    };

    fn of(types: &[Type], index: usize) -> Self {
        let is_null = |index: usize| matches!(types[index], Type::Null);
        let (present, index) = match &types[index] {
            Type::Union(branches) => match branches[..] {
                [null, other] if is_null(null) => (Some(2), other),
                [other, null] if is_null(null) => (Some(0), other),
                _ => return Self::UNKNOWN,
            },
            _ => (None, index),
        };
        let (unusual_bits, length_bits, least_size) = match types[index] {
            Type::Scalar(
                Scalar::String | Scalar::Cell(_) | Scalar::Bytes | Scalar::Logical(..),
            ) => (0x81, 0x7e, 1),
            Type::Scalar(Scalar::Int | Scalar::Long | Scalar::Date(..)) => (0x80, 0, 1),
            Type::Scalar(Scalar::Boolean) => (0xfe, 0, 1),
            Type::Scalar(Scalar::Float) => (0, 0, 4),
            Type::Scalar(Scalar::Double) => (0, 0, 8),
            _ => (ANY_BYTE, 0, 0),
        };
        Self {
            present,
            unusual_bits,
            length_bits,
            least_size,
        }
    }
}

impl Field {
    #[inline(always)]
    pub fn skip(&self, types: &[Type], cursor: &mut Cursor, depth: usize) -> WalkResult {
        let end = self.end(types, cursor.bytes, cursor.at, depth)?;
        cursor.take(end - cursor.at).map(drop)
    }

    /// That may be past the end of `bytes`.
    #[inline(always)]
    fn end(&self, types: &[Type], bytes: &[u8], start: usize, depth: usize) -> WalkResult<usize> {
        let (stride, mut at) = (&self.stride, start);
        if let Some(present) = stride.present {
            match bytes.get(at) {
                Some(&branch) if branch == present => at += 1,
                Some(&branch) if branch == present ^ 2 => return Ok(at + 1),
                _ => return self.end_by_type(types, bytes, start, depth),
            }
        }
        match bytes.get(at) {
            Some(&first) if (u16::from(first) | ANY_BYTE) & stride.unusual_bits == 0 => Ok(at
                + usize::from(stride.least_size)
                + usize::from((first & stride.length_bits) >> 1)),
            _ => self.end_by_type(types, bytes, start, depth),
        }
    }

    #[cold]
    #[inline(never)]
    fn end_by_type(
        &self,
        types: &[Type],
        bytes: &[u8],
        at: usize,
        depth: usize,
    ) -> WalkResult<usize> {
        let mut cursor = Cursor { bytes, at };
        skip(types, self.type_index, &mut cursor, depth).map(|()| cursor.at)
    }
}

/// The type of the next value, past any union's index. fastavro writes unions in unions.
#[inline(always)]
pub(super) fn resolve<'t>(
    types: &'t [Type],
    index: usize,
    cursor: &mut Cursor,
) -> WalkResult<&'t Type> {
    let mut found = &types[index];
    while let Type::Union(variants) = found {
        match variants.get(cursor.zigzag_size()?) {
            Some(&variant) => found = &types[variant],
            None => return Err(WalkError::Malformed("a union in it has no such branch")),
        }
    }
    Ok(found)
}

#[inline(always)]
pub(super) fn skip(types: &[Type], index: usize, cursor: &mut Cursor, depth: usize) -> WalkResult {
    match resolve(types, index, cursor)? {
        Type::Scalar(scalar) => scalar.skip(cursor),
        Type::Null | Type::Union(_) => Ok(()),
        container => {
            cursor.at = skip_container(types, container, *cursor, depth)?;
            Ok(())
        }
    }
}

/// Returns where it ends. With a cursor of its own, the loop stays in registers.
fn skip_container(
    types: &[Type],
    container: &Type,
    mut cursor: Cursor,
    depth: usize,
) -> WalkResult<usize> {
    let cursor = &mut cursor;
    check_depth(depth)?;
    let (items, has_keys) = match container {
        Type::Record(record) => {
            return end_of_records(types, record, *cursor, 1, depth);
        }
        Type::Array(items) => (*items, false),
        Type::Map(values) => (*values, true),
        _ => return Ok(cursor.at),
    };
    loop {
        let count = cursor.zigzag()?;
        let size = match count {
            0 => return Ok(cursor.at),
            ..0 => Some(cursor.zigzag_size()?),
            _ => None,
        };
        let start = cursor.at;
        match &types[items] {
            Type::Record(record) if !has_keys => {
                cursor.at =
                    end_of_records(types, record, *cursor, count.unsigned_abs(), depth + 1)?;
            }
            _ => {
                for _ in 0..count.unsigned_abs() {
                    if has_keys {
                        sized(cursor)?;
                    }
                    skip(types, items, cursor, depth + 1)?;
                    if cursor.at == start {
                        // Items that take no bytes are all alike, however many are claimed.
                        break;
                    }
                }
            }
        }
        if size.is_some_and(|size| size != cursor.at - start) {
            return Err(WRONG_SIZE);
        }
    }
}

/// Most bytes of most datums are in arrays of records, so this loop has the registers to itself.
#[inline(never)]
fn end_of_records(
    types: &[Type],
    record: &Record,
    mut cursor: Cursor,
    count: u64,
    depth: usize,
) -> WalkResult<usize> {
    check_depth(depth)?;
    let (Cursor { bytes, at: start }, mut at) = (cursor, cursor.at);
    for _ in 0..count {
        for field in &record.fields {
            at = field.end(types, bytes, at, depth + 1)?;
        }
        if at == start {
            break;
        }
    }
    cursor.take(at - start).map(|_| at)
}
