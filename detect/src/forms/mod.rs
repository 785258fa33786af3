//! Addresses, secrets and the other kinds that a value's form, or the words before it, can show.

use super::evidence::Value;
use super::{Detectors, Span};

/// Adds to `spans`, in any order.
pub fn find(_wanted: Detectors, _value: &Value, _spans: &mut [Span]) {}
