//! Canadian Social Insurance Numbers: nine digits that pass the Luhn check.

use super::Detector;
use super::number::{Number, is_one_repeated_digit, passes_luhn};

pub fn end(number: &Number) -> Option<usize> {
    let (digits, end) = number.national_id(Detector::CaSin, &[3, 3, 3], b" -")?;
    // No province issues these to people, but tax numbers and specimens use them.
    let issued = !matches!(digits[0], 0 | 8) || number.is_labelled(Detector::CaSin);
    (issued && passes_luhn(digits) && !is_one_repeated_digit(digits)).then_some(end)
}
