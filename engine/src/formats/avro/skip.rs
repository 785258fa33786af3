//! Passes over values that no rule needs, checking them as it goes.

use super::scalar::sized;
use super::schema::{Type, Types};
use crate::formats::cursor::Cursor;
use crate::pass::{Place, Stop, Walked};

pub(super) const WRONG_SIZE: Stop = Stop::Malformed("a block in it is not of the size it declares");

impl Types {
    /// The length of the datum that `bytes` starts with.
    pub fn measure(&self, bytes: &[u8]) -> Walked<usize> {
        let mut cursor = Cursor { bytes, at: 0 };
        skip(&self.all, self.root, &mut cursor, 0).map(|()| cursor.at)
    }
}

/// The type of the next value, past any union's index. Avro has no unions of unions.
#[inline]
pub(super) fn resolve<'t>(
    types: &'t [Type],
    index: usize,
    cursor: &mut Cursor,
) -> Walked<&'t Type> {
    let Type::Union(variants) = &types[index] else {
        return Ok(&types[index]);
    };
    match variants.get(cursor.zigzag_size()?) {
        Some(&variant) => Ok(&types[variant]),
        None => Err(Stop::Malformed("a union in it has no such branch")),
    }
}

#[inline(always)]
pub(super) fn skip(types: &[Type], index: usize, cursor: &mut Cursor, depth: usize) -> Walked {
    match resolve(types, index, cursor)? {
        Type::Scalar(scalar) => scalar.skip(cursor),
        Type::Null | Type::Union(_) => Ok(()),
        container => skip_container(types, container, cursor, depth),
    }
}

fn skip_container(types: &[Type], container: &Type, cursor: &mut Cursor, depth: usize) -> Walked {
    Place::check_depth(depth)?;
    let (items, has_keys) = match container {
        Type::Record(record) => {
            return record
                .fields
                .iter()
                .try_for_each(|field| skip(types, field.type_index, cursor, depth + 1));
        }
        Type::Array(items) => (*items, false),
        Type::Map(values) => (*values, true),
        _ => return Ok(()),
    };
    loop {
        let count = cursor.zigzag()?;
        let size = match count {
            0 => return Ok(()),
            ..0 => Some(cursor.zigzag_size()?),
            _ => None,
        };
        let start = cursor.at;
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
        if size.is_some_and(|size| size != cursor.at - start) {
            return Err(WRONG_SIZE);
        }
    }
}
