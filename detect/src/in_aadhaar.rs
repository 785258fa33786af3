//! Indian Aadhaar numbers: twelve digits, never opening with 0 or 1, that pass Verhoeff's check.

use super::Detector;
use super::number::{Number, is_one_repeated_digit};

pub fn end(number: &Number) -> Option<usize> {
    let (digits, end) = number.national_id(Detector::InAadhaar, &[4, 4, 4], b" -")?;
    (digits[0] >= 2 && passes_verhoeff(digits) && !is_one_repeated_digit(digits)).then_some(end)
}

fn passes_verhoeff(digits: &[u8]) -> bool {
    const PERMUTATION: [u8; 10] = [1, 5, 7, 6, 2, 8, 3, 0, 9, 4];
    let permuted = digits.iter().rev().enumerate().map(|(place, &digit)| {
        (0..place % 8).fold(digit, |digit, _| PERMUTATION[usize::from(digit)])
    });
    permuted.fold(0, dihedral_product) == 0
}

/// Composes two symmetries of a pentagon: 0 to 4 are rotations, 5 to 9 reflections.
fn dihedral_product(a: u8, b: u8) -> u8 {
    let turn = if a < 5 { a + b } else { a + 10 - b } % 5;
    if (a < 5) == (b < 5) { turn } else { turn + 5 }
}
