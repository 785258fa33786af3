//! UK NHS numbers: ten digits, the last a modulus 11 check.

use super::Detector;
use super::number::{Number, is_one_repeated_digit, weighted_mod_11};

pub fn end(number: &Number) -> Option<usize> {
    let (digits, end) = number.national_id(Detector::UkNhs, &[3, 3, 4], b" -")?;
    let check = (11 - weighted_mod_11(&digits[..9])) % 11;
    (check == u32::from(digits[9]) && !is_one_repeated_digit(digits)).then_some(end)
}
