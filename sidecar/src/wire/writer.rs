use integer_encoding::VarInt;

use super::{MAX_VARINT_SIZE, TopicRef};

/// Builds a message, or the replacement for a part of one.
pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

/// Zigzag if `value` is signed.
#[inline]
pub(super) fn put_varint(out: &mut Vec<u8>, value: impl VarInt) {
    let start = out.len();
    out.extend_from_slice(&[0; MAX_VARINT_SIZE]);
    let size = value.encode_var(&mut out[start..]);
    out.truncate(start + size);
}

impl Writer {
    pub fn new(flexible: bool) -> Self {
        Self {
            bytes: Vec::new(),
            flexible,
        }
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[value.into()])
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn varint(&mut self, value: usize) -> &mut Self {
        put_varint(&mut self.bytes, value as u32);
        self
    }

    /// The length of an array or of bytes.
    pub fn count(&mut self, count: usize) -> &mut Self {
        if self.flexible {
            self.varint(count + 1)
        } else {
            self.i32(count as i32)
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).raw(bytes)
    }

    /// Cuts off text that is longer than the protocol allows.
    pub fn string(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        if self.flexible {
            self.varint(text.len() + 1)
        } else {
            self.i16(text.len() as i16)
        }
        .raw(text.as_bytes())
    }

    pub fn null_string(&mut self) -> &mut Self {
        if self.flexible {
            self.varint(0)
        } else {
            self.i16(-1)
        }
    }

    pub fn topic(&mut self, topic: TopicRef) -> &mut Self {
        match topic {
            TopicRef::Name(name) => self.string(name),
            TopicRef::Id(id) => self.raw(id),
        }
    }

    pub fn no_tags(&mut self) -> &mut Self {
        if self.flexible { self.varint(0) } else { self }
    }
}
