//! Tells a match by chance from a stray one: one serial number in ten passes a checksum.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use super::value::Cell;
use crate::{Detector, Detectors};

const LONGEST_CODE: usize = 40;
const MAX_SHAPES: usize = 64;
/// Fewer values than this prove nothing.
const MIN_ALIKE: u64 = 10;

/// A field's values that are mostly digits, by their first character and where their digits stand.
#[derive(Default)]
pub(super) struct Codes(BTreeMap<u64, Shape>);

struct Shape {
    values: u64,
    matched: Detectors,
}

impl Codes {
    /// Returns whether the value was counted.
    pub fn add(&mut self, cell: &Cell, matched: Detectors) -> bool {
        let is_code = cell.digits > cell.letters && cell.text.len() <= LONGEST_CODE;
        if !is_code || cell.spaces > 0 && cell.letters > 0 {
            return false;
        }
        let mut hasher = FixedState::default().build_hasher();
        for (at, byte) in cell.text.bytes().enumerate() {
            hasher.write_u8(match byte {
                b'0'..=b'9' if at > 0 => b'9',
                _ if byte.is_ascii_alphabetic() => b'A',
                _ => byte,
            });
        }
        let key = hasher.finish();
        if self.0.len() == MAX_SHAPES && !self.0.contains_key(&key) {
            return false;
        }
        let shape = self.0.entry(key).or_insert(Shape {
            values: 0,
            matched: Detectors::NONE,
        });
        shape.values += 1;
        matched.iter().for_each(|it| shape.matched.insert(it));
        true
    }

    /// Whether so many matches are few among the values that look just like them.
    pub fn match_by_chance(&self, detector: Detector, matches: u64) -> bool {
        let shapes = || self.0.values().filter(|it| it.matched.contains(detector));
        shapes().all(|it| it.values >= MIN_ALIKE)
            && matches * 3 < shapes().map(|it| it.values).sum()
    }
}
