//! Tags and wire types, which need no schema.

use std::ops::Range;

use crate::walk::cursor::Cursor;
use crate::walk::{WalkError, WalkResult, check_depth};

pub(super) const WRONG_WIRE: WalkError =
    WalkError::Malformed("a field in it is not of the type that its schema gives");
const BAD_GROUP: WalkError = WalkError::Malformed("a group in it is not closed properly");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    StartGroup = 3,
    EndGroup = 4,
    Fixed32 = 5,
}

#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub number: u64,
    pub wire: Wire,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn tag(&mut self) -> WalkResult<Tag> {
        const BAD_TAG: WalkError = WalkError::Malformed("a field in it has an invalid tag");
        let tag = self.varint()?;
        let wire = match tag & 7 {
            0 => Wire::Varint,
            1 => Wire::Fixed64,
            2 => Wire::Delimited,
            3 => Wire::StartGroup,
            4 => Wire::EndGroup,
            5 => Wire::Fixed32,
            _ => return Err(BAD_TAG),
        };
        // Java drops a tag's high bits, so it would read a field where we saw an unknown one.
        if tag < 8 || tag > u32::MAX.into() {
            Err(BAD_TAG)
        } else {
            Ok(Tag {
                number: tag >> 3,
                wire,
            })
        }
    }

    /// None at the end of the bytes or, for a group, past the end tag with that number.
    #[inline]
    pub(super) fn next_tag(&mut self, group: Option<u64>) -> WalkResult<Option<Tag>> {
        if self.is_done() {
            return group.map_or(Ok(None), |_| Err(BAD_GROUP));
        }
        let tag = self.tag()?;
        Ok(Some(tag).filter(|_| tag.wire != Wire::EndGroup || group != Some(tag.number)))
    }

    #[inline]
    pub(super) fn delimited(&mut self) -> WalkResult<&'a [u8]> {
        let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
        self.take(length)
    }

    /// Where the contents of a length-delimited field are.
    pub(super) fn delimited_span(&mut self) -> WalkResult<Range<usize>> {
        let length = self.delimited()?.len();
        Ok(self.at - length..self.at)
    }

    #[inline]
    pub(super) fn skip_field(&mut self, tag: Tag, depth: usize) -> WalkResult {
        match tag.wire {
            Wire::Varint => self.varint().map(drop),
            Wire::Fixed64 => self.take(8).map(drop),
            Wire::Fixed32 => self.take(4).map(drop),
            Wire::Delimited => self.delimited().map(drop),
            Wire::StartGroup => self.skip_group(tag.number, depth),
            Wire::EndGroup => Err(BAD_GROUP),
        }
    }

    fn skip_group(&mut self, number: u64, depth: usize) -> WalkResult {
        check_depth(depth)?;
        loop {
            let tag = self.tag()?;
            if tag.wire == Wire::EndGroup && tag.number == number {
                return Ok(());
            }
            self.skip_field(tag, depth + 1)?;
        }
    }
}
