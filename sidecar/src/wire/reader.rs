use std::ops::Range;

use integer_encoding::VarInt;

use super::{MAX_VARINT_SIZE, TopicId, TopicRef, WireError};

/// A value, and where in its message it lies.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub range: Range<usize>,
}

/// A cursor over one message. A flexible message has compact lengths and tagged fields.
#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    length: usize,
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self {
            rest: bytes,
            length: bytes.len(),
            flexible,
        }
    }

    pub fn position(&self) -> usize {
        self.length - self.rest.len()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn finish(&self) -> Result<(), WireError> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(WireError::Trailing)
        }
    }

    pub fn locate<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, WireError>,
    ) -> Result<Located<T>, WireError> {
        let start = self.position();
        let value = read(self)?;
        Ok(Located {
            value,
            range: start..self.position(),
        })
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], WireError> {
        let (taken, rest) = self
            .rest
            .split_at_checked(length)
            .ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    /// Skips a field of fixed size, if this version has it.
    pub fn skip_if(&mut self, present: bool, length: usize) -> Result<(), WireError> {
        self.take(if present { length } else { 0 }).map(drop)
    }

    fn fixed<const N: usize>(&mut self) -> Result<&'a [u8; N], WireError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    pub fn i16(&mut self) -> Result<i16, WireError> {
        Ok(i16::from_be_bytes(*self.fixed()?))
    }

    pub fn i32(&mut self) -> Result<i32, WireError> {
        Ok(i32::from_be_bytes(*self.fixed()?))
    }

    pub fn i64(&mut self) -> Result<i64, WireError> {
        Ok(i64::from_be_bytes(*self.fixed()?))
    }

    pub fn uuid(&mut self) -> Result<&'a TopicId, WireError> {
        self.fixed()
    }

    pub fn topic(&mut self, by_id: bool) -> Result<TopicRef<'a>, WireError> {
        Ok(if by_id {
            TopicRef::Id(self.uuid()?)
        } else {
            TopicRef::Name(self.string()?)
        })
    }

    /// Zigzag if `T` is signed. A number that does not fit in `T` is an error.
    #[inline(always)]
    fn variable<T: VarInt>(&mut self) -> Result<T, WireError> {
        let Some((value, size)) = T::decode_var(self.rest) else {
            let is_cut =
                self.rest.len() < MAX_VARINT_SIZE && self.rest.iter().all(|it| *it >= 0x80);
            return Err(if is_cut {
                WireError::Truncated
            } else {
                WireError::Length
            });
        };
        self.take(size)?;
        Ok(value)
    }

    #[inline(always)]
    pub fn varlong(&mut self) -> Result<u64, WireError> {
        self.variable()
    }

    pub fn varint(&mut self) -> Result<u32, WireError> {
        self.variable()
    }

    #[inline(always)]
    pub fn zigzag(&mut self) -> Result<i32, WireError> {
        self.variable()
    }

    /// A length of -1 is null. Every element takes a byte, so none can pass what is left.
    #[inline(always)]
    pub fn check_length(&self, length: i64) -> Result<Option<usize>, WireError> {
        match length {
            -1 => Ok(None),
            0.. if length <= self.rest.len() as i64 => Ok(Some(length as usize)),
            _ => Err(WireError::Length),
        }
    }

    fn raw_length(&mut self, short: bool) -> Result<i64, WireError> {
        Ok(match (self.flexible, short) {
            (true, _) => i64::from(self.varint()?) - 1,
            (false, true) => self.i16()?.into(),
            (false, false) => self.i32()?.into(),
        })
    }

    fn length(&mut self, short: bool) -> Result<Option<usize>, WireError> {
        let length = self.raw_length(short)?;
        self.check_length(length)
    }

    /// [`Self::count`] in a message of which only the start is at hand.
    pub fn declared_count(&mut self) -> Result<usize, WireError> {
        match self.raw_length(false)? {
            -1 => Ok(0),
            length => length.try_into().map_err(|_| WireError::Length),
        }
    }

    /// The length of an array or of bytes; null counts as empty.
    pub fn count(&mut self) -> Result<usize, WireError> {
        Ok(self.length(false)?.unwrap_or(0))
    }

    /// Skips an array of elements of fixed size.
    pub fn skip_array(&mut self, element_size: usize) -> Result<(), WireError> {
        let count = self.count()?;
        self.take(count.saturating_mul(element_size)).map(drop)
    }

    /// Skips an array of structures whose fields have a fixed size.
    pub fn skip_structs(&mut self, fields_size: usize) -> Result<(), WireError> {
        for _ in 0..self.count()? {
            self.take(fields_size)?;
            self.skip_tags()?;
        }
        Ok(())
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], WireError> {
        let length = self.count()?;
        self.take(length)
    }

    /// A string that need not be UTF-8. Null counts as empty.
    pub fn raw_string(&mut self) -> Result<&'a [u8], WireError> {
        let length = self.length(true)?.unwrap_or(0);
        if length > i16::MAX as usize {
            return Err(WireError::Length);
        }
        self.take(length)
    }

    pub fn string(&mut self) -> Result<&'a str, WireError> {
        str::from_utf8(self.raw_string()?).map_err(|_| WireError::Text)
    }

    pub fn skip_tags(&mut self) -> Result<(), WireError> {
        self.first_tag().map(drop)
    }

    /// Skips tagged fields, and returns a reader that stands before the size of tag 0.
    pub fn first_tag(&mut self) -> Result<Option<Self>, WireError> {
        let mut found = None;
        if self.flexible {
            for _ in 0..self.varint()? {
                if self.varint()? == 0 {
                    found = Some(self.clone());
                }
                let size = self.varint()?;
                self.take(size as usize)?;
            }
        }
        Ok(found)
    }
}
