//! Bounds-checked reading of the varints and byte runs that Avro and Protobuf are made of.

use super::{WalkError, WalkResult};

const TRUNCATED: WalkError = WalkError::Malformed("it ends before its schema says it should");

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.at >= self.bytes.len()
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> WalkResult<&'a [u8]> {
        let Some(taken) = self
            .bytes
            .get(self.at..)
            .and_then(|rest| rest.get(..length))
        else {
            return Err(TRUNCATED);
        };
        self.at += length;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> WalkResult<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| TRUNCATED)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> WalkResult<u64> {
        if let Some(&byte @ ..0x80) = self.bytes.get(self.at) {
            self.at += 1;
            return Ok(byte.into());
        }
        let value;
        (value, self.at) = self.long_varint()?;
        Ok(value)
    }

    /// Takes a copy, so that the caller's cursor can stay in registers.
    fn long_varint(mut self) -> WalkResult<(u64, usize)> {
        let (mut value, mut shift) = (0, 0);
        while shift < 64 {
            let Some(&byte) = self.bytes.get(self.at) else {
                return Err(TRUNCATED);
            };
            self.at += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value, self.at));
            }
            shift += 7;
        }
        Err(WalkError::Malformed(
            "a number in it is over ten bytes long",
        ))
    }

    #[inline(always)]
    pub fn zigzag(&mut self) -> WalkResult<i64> {
        self.varint().map(unzigzag)
    }

    /// A zigzag number that counts or indexes something.
    #[inline(always)]
    pub fn zigzag_size(&mut self) -> WalkResult<usize> {
        if let Some(&byte) = self.bytes.get(self.at).filter(|&byte| byte & 0x81 == 0) {
            self.at += 1;
            return Ok(usize::from(byte >> 1));
        }
        usize::try_from(self.zigzag()?)
            .map_err(|_| WalkError::Malformed("a length in it is negative"))
    }
}

#[inline]
pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

pub(crate) fn push_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn push_zigzag(value: i64, out: &mut Vec<u8>) {
    push_varint(((value << 1) ^ (value >> 63)).cast_unsigned(), out);
}
