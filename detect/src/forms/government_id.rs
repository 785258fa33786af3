//! National numbers whose form and check digits prove them.

use std::ops::Range;

use super::word::{Word, shape_end, value_of};
use crate::evidence::{Evidence, Value};
use crate::number::passes_luhn;
use crate::text::{byte_before, ends_cleanly};

/// Is given the letters, in upper case, and the digits.
type Check = fn(&[u8]) -> bool;

/// The length of the first word, the shape and the check. Bare digits prove too little, unless
/// they hold a whole date.
const FORMS: &[(usize, &str, Check)] = &[
    (16, "aaaaaaxxaxxaxxxa", is_codice_fiscale),
    (1, "9 99 99 9x 999 999 99", is_french_nir),
    (13, "999999x999999 99", is_french_nir),
    (6, "999999-9999", is_swedish),
    (8, "99999999-9999", is_swedish),
    (6, "999999-999x", is_finnish),
    (11, "999999A999x", |id| {
        b"ABCDEFUVWXY".contains(&id[6]) && is_finnish(&[&id[..6], &id[7..]].concat())
    }),
    (2, "99.99.99-999.99", is_belgian),
    (3, "756.9999.9999.99", is_swiss_ahv),
    (18, "99999999999999999x", is_chinese),
    (6, "999999-9999999", is_korean),
    (18, "AAAA999999AAAAAAx9", is_curp),
    // India's PAN, where P marks a person's.
    (10, "AAAPA9999A", |id| &id[5..9] != b"0000"),
    // The ITIN of the US.
    (3, "999-99-9999", |id| {
        id[0] == b'9' && matches!(value_of(&id[3..5]), 50..=65 | 70..=88 | 90..=92 | 94..=99)
    }),
];

pub fn by_form(value: &Value, word: &Word) -> Option<Range<usize>> {
    let (text, start) = (word.text, word.start);
    let mut forms = FORMS.iter().filter(|(first, ..)| *first == word.len());
    let end = forms.find_map(|(_, shape, check)| {
        let end = shape_end(text, start, shape)?;
        let id = text[start..end]
            .iter()
            .filter(|b| b.is_ascii_alphanumeric());
        check(&id.map(u8::to_ascii_uppercase).collect::<Vec<_>>()).then_some(end)
    })?;
    let is_a_tail = matches!(byte_before(text, start, 1), b'-' | b'.' | b'_')
        && byte_before(text, start, 2).is_ascii_alphanumeric();
    let is_serial = matches!(
        value.evidence_at(start),
        Evidence::Serial | Evidence::Version
    );
    (ends_cleanly(text, end) && !is_a_tail && !is_serial).then_some(start..end)
}

/// 0 to 9 for digits, 10 to 35 for capitals.
pub fn rank(b: u8) -> u32 {
    char::from(b).to_digit(36).unwrap_or(0)
}

pub fn weighted(id: &[u8], weights: impl IntoIterator<Item = u32>) -> u32 {
    id.iter()
        .zip(weights)
        .map(|(&b, weight)| rank(b) * weight)
        .sum()
}

fn remainder<'a>(digits: impl IntoIterator<Item = &'a u8>, modulus: u32) -> u32 {
    digits
        .into_iter()
        .fold(0, |rest, &b| (rest * 10 + rank(b)) % modulus)
}

fn is_date(month: &[u8], day: &[u8]) -> bool {
    (1..=12).contains(&value_of(month)) && (1..=31).contains(&value_of(day))
}

fn is_codice_fiscale(id: &[u8]) -> bool {
    const ODD: [u32; 26] = [
        1, 0, 5, 7, 9, 13, 15, 17, 19, 21, 2, 4, 18, 20, 11, 3, 6, 8, 12, 14, 16, 10, 22, 25, 24,
        23,
    ];
    let sum: u32 = (id[..15].iter().enumerate())
        .map(|(place, &b)| {
            let index = if b.is_ascii_digit() {
                rank(b)
            } else {
                rank(b) - 10
            };
            if place % 2 == 0 {
                ODD[index as usize]
            } else {
                index
            }
        })
        .sum();
    // Letters stand for digits where two people would share a code.
    let is_digit = |&place: &usize| b"0123456789LMNPQRSTUV".contains(&id[place]);
    [6, 7, 9, 10, 12, 13, 14].iter().all(is_digit)
        && b"ABCDEHLMPRST".contains(&id[8])
        && sum % 26 + 10 == rank(id[15])
}

fn is_french_nir(id: &[u8]) -> bool {
    let department: &[u8] = match &id[5..7] {
        b"2A" => b"19",
        b"2B" => b"18",
        digits => digits,
    };
    let digits = id[..5].iter().chain(department).chain(&id[7..13]);
    matches!(id[0], b'1' | b'2') && 97 - remainder(digits, 97) == value_of(&id[13..])
}

/// A recent date and a counter is more often an order's number, so recent years are left out.
fn is_swedish(id: &[u8]) -> bool {
    let (century, id) = id.split_at(id.len() - 10);
    let is_past = match (century, value_of(&id[..2])) {
        (b"19", _) => true,
        (b"20", year) => year < 12,
        (b"", year) => !(12..35).contains(&year),
        _ => false,
    };
    let digits: Vec<u8> = id.iter().map(|b| b & 0xF).collect();
    is_past && is_date(&id[2..4], &id[4..6]) && passes_luhn(&digits)
}

fn is_finnish(id: &[u8]) -> bool {
    const CHECKS: &[u8; 31] = b"0123456789ABCDEFHJKLMNPRSTUVWXY";
    is_date(&id[2..4], &id[..2]) && CHECKS[remainder(&id[..9], 31) as usize] == id[9]
}

/// From the year 2000, the check counts a 2 before the number.
fn is_belgian(id: &[u8]) -> bool {
    let passes =
        |century: &[u8]| 97 - remainder(century.iter().chain(&id[..9]), 97) == value_of(&id[9..]);
    passes(b"") || passes(b"2")
}

fn is_swiss_ahv(id: &[u8]) -> bool {
    weighted(id, [1, 3].into_iter().cycle()).is_multiple_of(10)
}

fn is_chinese(id: &[u8]) -> bool {
    let sum = id[..17].iter().fold(0, |sum, &b| (sum + rank(b)) * 2 % 11);
    matches!(value_of(&id[..2]), 11..=15 | 21..=23 | 31..=37 | 41..=46 | 50..=54 | 61..=65 | 81..=83)
        && (1900..2040).contains(&value_of(&id[6..10]))
        && is_date(&id[10..12], &id[12..14])
        && b"10X98765432"[sum as usize] == id[17]
}

fn is_korean(id: &[u8]) -> bool {
    let sum = weighted(&id[..12], (2..=9).cycle());
    is_date(&id[2..4], &id[4..6])
        && matches!(id[6], b'1'..=b'8')
        && (11 - sum % 11) % 10 == rank(id[12])
}

fn is_curp(id: &[u8]) -> bool {
    // Its alphabet has Ñ after N.
    let values = id.iter().map(|&b| rank(b) + u32::from(b > b'N'));
    let sum: u32 = values
        .zip((1..=18).rev())
        .map(|(value, weight)| value * weight)
        .sum();
    is_date(&id[6..8], &id[8..10]) && b"HMX".contains(&id[10]) && sum.is_multiple_of(10)
}
