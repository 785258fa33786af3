//! Passes over values that no rule needs, checking them as it goes.

use super::scalar::{Scalar, sized};
use super::schema::{Record, Type, Types};
use crate::walk::cursor::Cursor;
use crate::walk::{WalkError, WalkResult, check_depth};

pub(super) const WRONG_SIZE: WalkError =
    WalkError::Malformed("a block in it is not of the size it declares");

impl Types {
    /// The length of the datum that `bytes` starts with.
    pub fn measure(&self, bytes: &[u8]) -> WalkResult<usize> {
        let mut cursor = Cursor { bytes, at: 0 };
        skip(&self.all, self.root, &mut cursor, 0).map(|()| cursor.at)
    }
}

/// How to pass over a field. The commonest types need no look at the table.
#[derive(Clone, Copy)]
pub(super) enum SkipMethod {
    Sized,
    Varint,
    Fixed(usize),
    ByType(usize),
}

impl SkipMethod {
    pub fn of(types: &[Type], index: usize) -> Self {
        match types[index] {
            Type::Scalar(Scalar::String | Scalar::Bytes | Scalar::Logical(..)) => Self::Sized,
            Type::Scalar(Scalar::Int | Scalar::Long) => Self::Varint,
            Type::Scalar(Scalar::Float) => Self::Fixed(4),
            Type::Scalar(Scalar::Double) => Self::Fixed(8),
            _ => Self::ByType(index),
        }
    }

    #[inline(always)]
    pub fn skip(self, types: &[Type], cursor: &mut Cursor, depth: usize) -> WalkResult {
        match self {
            Self::Sized => sized(cursor).map(drop),
            Self::Varint => cursor.varint().map(drop),
            Self::Fixed(size) => cursor.take(size).map(drop),
            Self::ByType(index) => skip(types, index, cursor, depth),
        }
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

#[inline(always)]
fn skip_fields(types: &[Type], record: &Record, cursor: &mut Cursor, depth: usize) -> WalkResult {
    check_depth(depth)?;
    for field in &record.fields {
        field.stride.skip(types, cursor, depth + 1)?;
    }
    Ok(())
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
            return skip_fields(types, record, cursor, depth).map(|()| cursor.at);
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
        for _ in 0..count.unsigned_abs() {
            if has_keys {
                sized(cursor)?;
            }
            match &types[items] {
                Type::Record(record) => skip_fields(types, record, cursor, depth + 1)?,
                _ => skip(types, items, cursor, depth + 1)?,
            }
            if cursor.at == start {
                // Items that take no bytes are all alike, however many are claimed.
                break;
            }
        }
        if size.is_some_and(|size| size != cursor.at - start) {
            return Err(WRONG_SIZE);
        }
    }
}
