//! US Social Security numbers. They have no checksum, only ranges that are never issued.

use super::Detector;
use super::number::{Number, decimal};

pub fn end(number: &Number) -> Option<usize> {
    let (digits, end) = number.national_id(Detector::UsSsn, &[3, 2, 4], b"- .")?;
    let (area, group, serial) = (
        decimal(&digits[..3]),
        decimal(&digits[3..5]),
        decimal(&digits[5..]),
    );
    (!matches!(area, 0 | 666 | 900..) && group != 0 && serial != 0).then_some(end)
}
