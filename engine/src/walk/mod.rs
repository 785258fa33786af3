//! What walkers and visitors share: places, values, edits, and the trait between them.

mod any;
pub(crate) mod cursor;
mod edits;
mod error;
mod place;
mod scratch;
pub(crate) mod typed;
mod value;
mod visitor;

use std::fmt::Display;
use std::io::Write;

pub(crate) use any::{AnyPart, Packed};
pub(crate) use edits::{EditMark, Edits};
pub(crate) use error::{TOO_DEEP, WalkError, WalkResult};
pub use place::STACK_SIZE;
pub(crate) use place::{Place, Step, check_depth};
pub(crate) use scratch::Scratch;
pub(crate) use value::{Constraint, DECIMAL, DateUnit, Kind, Target, Value, has_control_bytes};
pub(crate) use visitor::{
    Container, Inside, Namesake, Nesting, Tracker, Untracked, Visitor, Whole,
};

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
