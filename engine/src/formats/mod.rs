//! Walkers that step through encoded bytes, and the edits that they leave behind.

pub(crate) mod avro;
mod cursor;
mod edits;
pub(crate) mod framing;
pub(crate) mod json;
mod path_tags;
pub(crate) mod protobuf;

use std::fmt::Display;
use std::io::Write;

pub(crate) use edits::{EditMark, Edits};

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(crate) fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Numbers reach rules as decimal text.
pub(crate) fn print(value: impl Display, buffer: &mut Vec<u8>) -> &[u8] {
    // Writing to a Vec cannot fail.
    let _ = write!(buffer, "{value}");
    buffer
}
