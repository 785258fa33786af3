//! Payment card numbers: the Luhn check, and a range and length that some network issues.

use super::Detector;
use super::evidence::Evidence;
use super::number::{Group, Number, decimal, is_one_repeated_digit, passes_luhn};

pub fn end(number: &Number) -> Option<usize> {
    (1..=number.groups().len()).rev().find_map(|groups| {
        let digits = number.digits(groups);
        if !(12..=19).contains(&digits.len()) || !number.is_plain() {
            return None;
        }
        let end = number.end(groups)?;
        (passes_luhn(digits) && is_card(number, groups, end)).then_some(end)
    })
}

/// For digits that are a card's whatever stands around them.
pub fn is_widely_issued(digits: &[u8]) -> bool {
    passes_luhn(digits) && issued(digits) == Issued::Widely
}

fn is_card(number: &Number, groups: usize, end: usize) -> bool {
    let digits = number.digits(groups);
    let embossed = is_grouped_as_embossed(&number.groups()[..groups]);
    let issued = issued(digits);
    // Digits that run on may be an expiry date, so a label vouches for an odd number only if they don't.
    if number.is_labelled(Detector::CreditCard) {
        let complete = groups == number.groups().len();
        return !is_one_repeated_digit(digits)
            && (complete || issued == Issued::Widely || groups == 1);
    }
    let alone = number.value.is_without_context(number.start, end);
    let likely = issued == Issued::Widely
        || (issued == Issued::Rarely && (alone || (embossed && groups > 3)));
    let machine_made = matches!(number.evidence, Evidence::Serial | Evidence::Version);
    if groups == 1 {
        return likely && !machine_made && number.evidence != Evidence::Identifier;
    }
    // Parcel numbers are also set in fours, five or six of them; two cards in a row make eight.
    let fours = number
        .groups()
        .iter()
        .take_while(|group| group.len == 4)
        .count();
    let in_longer_number = number.group_before == 4 || (5..8).contains(&fours);
    let spaced = number.groups()[1].separator == b' ';
    likely && embossed && !(spaced && in_longer_number) && (spaced || !machine_made)
}

fn is_grouped_as_embossed(groups: &[Group]) -> bool {
    let separated = groups
        .iter()
        .skip(1)
        .all(|group| b" -./_".contains(&group.separator));
    separated
        && match groups {
            [a, b, c] if b.len == 6 => a.len == 4 && matches!(c.len, 4 | 5),
            [fours @ .., last] => {
                fours.len() > 1 && fours.iter().all(|g| g.len == 4) && last.len <= 5
            }
            [] => false,
        }
}

#[derive(Clone, Copy, PartialEq)]
enum Issued {
    Widely,
    /// So seldom that a barcode or a 64-bit ID is the likelier reading.
    Rarely,
    Never,
}

fn issued(digits: &[u8]) -> Issued {
    match (decimal(&digits[..4]), digits.len()) {
        // Visa, Mastercard, Mir, JCB
        (4000..=4999 | 5100..=5599 | 2221..=2720 | 2200..=2204 | 3500..=3599, 16)
        // Discover, UnionPay, RuPay, Maestro, Elo, Troy
        | (5000..=5099 | 5600..=5899 | 6000..=6099 | 6200..=6599 | 6700..=6799 | 9792, 16)
        // American Express
        | (3400..=3499 | 3700..=3799, 15)
        // Diners Club
        | (3000..=3059 | 3095 | 3600..=3699 | 3800..=3999, 14) => Issued::Widely,
        (4000..=4999, 13 | 19)
        | (1800 | 2131, 15)
        | (3528..=3589 | 6011 | 6200..=6299 | 6440..=6599, 17..=19)
        | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, _) => Issued::Rarely,
        _ => Issued::Never,
    }
}
