//! The machine-readable zone of a passport or an identity card, as ICAO 9303 has it.

use std::ops::Range;

use super::government_id::{rank, weighted};
use super::word::{Word, short_run_end};
use crate::text::{byte, byte_before};

/// One line, or all of them with nothing between.
pub fn at(word: &Word) -> Option<Range<usize>> {
    let (text, start) = (word.text, word.start);
    if byte_before(text, start, 1) == b'<' {
        return None;
    }
    let belongs = |&b: &u8| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'<';
    let end = short_run_end(text, start, 91, belongs);
    let line = &text[start..end];
    let fits = match line.len() {
        36 | 44 => is_passport_data(line) || is_name(line),
        88 => is_passport_data(&line[44..]),
        30 | 90 => line.contains(&b'<') && (is_card_data(line) || is_name(line)),
        _ => false,
    };
    (fits && !byte(text, end).is_ascii_lowercase()).then_some(start..end)
}

/// Whether the digit after `field` checks it.
fn is_checked(line: &[u8], field: Range<usize>) -> bool {
    let check = line[field.end];
    let sum = weighted(&line[field], [7, 3, 1].into_iter().cycle());
    check.is_ascii_digit() && sum % 10 == rank(check)
}

/// The number, the birth date, the sex and the expiry.
fn is_passport_data(line: &[u8]) -> bool {
    line[10].is_ascii_uppercase()
        && b"MFX<".contains(&line[20])
        && [0..9, 13..19, 21..27]
            .into_iter()
            .all(|field| is_checked(line, field))
}

/// A card has its number on the first line and its dates on the second.
fn is_card_data(line: &[u8]) -> bool {
    (b"IAC".contains(&line[0]) && is_checked(line, 5..14))
        || (b"MFX<".contains(&line[7]) && is_checked(line, 0..6) && is_checked(line, 8..14))
}

/// `ERIKSSON<<ANNA<<<`.
fn is_name(line: &[u8]) -> bool {
    let has_given_name = line
        .windows(3)
        .any(|three| three.starts_with(b"<<") && three[2] != b'<');
    has_given_name && line.ends_with(b"<") && !line.iter().any(u8::is_ascii_digit)
}
