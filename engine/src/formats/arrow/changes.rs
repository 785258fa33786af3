//! The changes to one row, in the order in which a walk meets their places.
//!
//! Each is a column, an index into its array, a length and that many bytes. For a scalar those are
//! its new value. For a list or a map there are none, and it has been emptied.

use super::schema::ColumnId;
use crate::walk::cursor::{Cursor, push_varint};
use crate::walk::{WalkError, WalkResult};

pub(super) const FOREIGN: WalkError = WalkError::Malformed("its changes were not made to this row");

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub column: ColumnId,
    pub index: usize,
    pub raw: &'a [u8],
}

impl<'a> Change<'a> {
    /// None after the last.
    #[inline]
    pub fn read(cursor: &mut Cursor<'a>) -> WalkResult<Option<Self>> {
        if cursor.is_done() {
            return Ok(None);
        }
        let mut number = || usize::try_from(cursor.varint()?).or(Err(FOREIGN));
        let (column, index, length) = (number()?, number()?, number()?);
        let raw = cursor.take(length)?;
        Ok(Some(Self { column, index, raw }))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        push_varint(self.column as u64, out);
        push_varint(self.index as u64, out);
        push_varint(self.raw.len() as u64, out);
        out.extend_from_slice(self.raw);
    }
}
