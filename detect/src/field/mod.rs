//! Judges a field by its name, its neighbours and all its values.

use super::{Detectors, Span};

pub(crate) fn claim_whole_value(_: Detectors, _: &[u8], _: &str, _: &mut [Span]) {}

pub(crate) fn find_pairs(_: Detectors, _: &[u8], _: &mut [Span]) {}

/// What a schema, or JSON's syntax, says that a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Text,
    Bytes,
    Integer,
    Float,
    Boolean,
    /// A date or a timestamp, however it is stored.
    Date,
    /// Enums, UUIDs, decimals and the like.
    Other,
}
