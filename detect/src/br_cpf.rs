//! Brazilian CPF numbers: nine digits and two modulus 11 checks.

use super::Detector;
use super::evidence::Evidence;
use super::number::{Number, is_one_repeated_digit, weighted_mod_11};

pub fn end(number: &Number) -> Option<usize> {
    let (digits, end) = number
        .national_id(Detector::BrCpf, &[3, 3, 3, 2], b". -")
        .filter(|_| !is_an_amount(number))
        .or_else(|| with_dots_and_a_dash(number))
        .or_else(|| with_only_the_checks_set_apart(number))?;
    let checks =
        |at: usize| (11 - weighted_mod_11(&digits[..at])) % 11 % 10 == u32::from(digits[at]);
    (checks(9) && checks(10) && !is_one_repeated_digit(digits)).then_some(end)
}

/// Nothing else is written `529.982.247-25`, so digits beside it change nothing.
fn with_dots_and_a_dash<'a>(number: &'a Number) -> Option<(&'a [u8], usize)> {
    let separators = number.groups().iter().skip(1).map(|group| group.separator);
    let written_so = number.starts_with_groups(&[3, 3, 3, 2]) && separators.take(3).eq(*b"..-");
    let machine_made = matches!(number.evidence, Evidence::Serial | Evidence::Version);
    if !written_so || !number.is_plain() || machine_made {
        return None;
    }
    Some((number.digits(4), number.end_beside_digits(4)?))
}

fn with_only_the_checks_set_apart<'a>(number: &'a Number) -> Option<(&'a [u8], usize)> {
    let written_so = number.starts_with_groups(&[9, 2]) && number.groups()[1].separator == b'-';
    if !written_so || !number.is_plain() || number.evidence == Evidence::Serial {
        return None;
    }
    Some((number.digits(2), number.end(2)?))
}

/// Such as `529 982 247.25`.
fn is_an_amount(number: &Number) -> bool {
    matches!(number.groups(), [_, thousands, _, cents, ..] if cents.separator == b'.' && thousands.separator != b'.')
        && !number.is_labelled(Detector::BrCpf)
}
