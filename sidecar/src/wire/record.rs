//! The records inside a batch, once decompressed.

use integer_encoding::VarInt;

use super::writer::put_varint;
use super::{MAX_ENTRIES, Reader, WireError};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The whole record as it arrived, with its length.
    pub encoded: &'a [u8],
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As they are encoded, count included.
    pub headers: &'a [u8],
    /// The attributes and the timestamp.
    prelude: &'a [u8],
    /// Those, the offset and the key.
    before_value: &'a [u8],
}

#[inline(always)]
fn nullable<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, WireError> {
    let length = reader.zigzag()?;
    match reader.check_length(length.into())? {
        Some(length) => Ok(Some(reader.take(length)?)),
        None => Ok(None),
    }
}

fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| {
        (bytes.len() as i32).required_space() + bytes.len()
    })
}

#[inline(always)]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i32));
    out.extend_from_slice(bytes.unwrap_or_default());
}

impl<'a> Record<'a> {
    /// Reads the first record and moves `records` past it.
    #[inline]
    pub fn next(records: &mut &'a [u8]) -> Result<Self, WireError> {
        let mut outer = Reader::new(records, false);
        let body = nullable(&mut outer)?.ok_or(WireError::Length)?;
        let encoded = &records[..outer.position()];
        *records = outer.rest();

        let mut reader = Reader::new(body, false);
        let (_attributes, _timestamp_delta) = (reader.take(1)?, reader.varlong()?);
        Ok(Self {
            encoded,
            prelude: &body[..reader.position()],
            offset_delta: reader.zigzag()?,
            key: nullable(&mut reader)?,
            before_value: &body[..reader.position()],
            value: nullable(&mut reader)?,
            headers: reader.rest(),
        })
    }

    /// Visits the headers in order, and checks that the record ends with them.
    pub fn each_header(
        &self,
        mut visit: impl FnMut(&'a [u8], Option<&'a [u8]>),
    ) -> Result<(), WireError> {
        if self.headers == [0] {
            return Ok(());
        }
        let mut reader = Reader::new(self.headers, false);
        let count = reader.zigzag()?;
        let count = reader
            .check_length(count.into())?
            .ok_or(WireError::Length)?;
        if count > MAX_ENTRIES {
            return Err(WireError::TooMany);
        }
        for _ in 0..count {
            let name = nullable(&mut reader)?.ok_or(WireError::Length)?;
            visit(name, nullable(&mut reader)?);
        }
        reader.finish()
    }

    /// [`Self::write`] for a record that is as it arrived, but for this value in the place of its own.
    #[inline]
    pub fn write_with_value(&self, value: &[u8], out: &mut Vec<u8>) {
        let value = Some(value);
        let size = self.before_value.len() + nullable_size(value) + self.headers.len();
        put_varint(out, size as i32);
        out.extend_from_slice(self.before_value);
        put_nullable(out, value);
        out.extend_from_slice(self.headers);
    }

    /// Encodes the fields as they now are.
    pub fn write(&self, out: &mut Vec<u8>) {
        let size = self.prelude.len()
            + self.offset_delta.required_space()
            + nullable_size(self.key)
            + nullable_size(self.value)
            + self.headers.len();
        put_varint(out, size as i32);
        out.extend_from_slice(self.prelude);
        put_varint(out, self.offset_delta);
        put_nullable(out, self.key);
        put_nullable(out, self.value);
        out.extend_from_slice(self.headers);
    }
}

/// Fills `out` with a value for [`Record::headers`].
pub fn encode_headers<'a>(
    headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    out: &mut Vec<u8>,
) {
    out.clear();
    put_varint(out, headers.len() as i32);
    for (name, value) in headers {
        put_nullable(out, Some(name));
        put_nullable(out, value);
    }
}
