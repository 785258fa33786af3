//! Judges a field by its name, its neighbours and all its values.

use super::{Detectors, Span};

pub(crate) fn claim_whole_value(_: Detectors, _: &[u8], _: &str, _: &mut [Span]) {}

pub(crate) fn find_pairs(_: Detectors, _: &[u8], _: &mut [Span]) {}
