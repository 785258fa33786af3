//! Spanish DNI numbers, and foreigners' NIE: eight places and a modulus 23 check letter.

use super::evidence::{Evidence, Value};
use super::text::{byte, byte_before, ends_cleanly, read_code, starts_cleanly};
use super::{Detector, Found};

const CHECK_LETTERS: &[u8; 23] = b"TRWAGMYFPDXBNJZSQVHLCKE";

pub fn find(value: &Value, found: Found) {
    let text = value.text;
    for digits in value.digit_runs(7) {
        let gap = usize::from(matches!(byte_before(text, digits, 1), b' ' | b'-'));
        let nie = digits
            .checked_sub(1 + gap)
            .filter(|&at| b"XYZxyz".contains(&text[at]));
        for start in nie.into_iter().chain([digits]) {
            let mut code = [0; 9];
            if starts_cleanly(text, start)
                && let Some(end) = read_code(text, start, &mut code)
                && ends_cleanly(text, end)
                && checks(&code)
                && is_meant(value, start, end)
            {
                found(start, end);
            }
        }
    }
}

fn checks(code: &[u8; 9]) -> bool {
    let number = code[..8]
        .iter()
        .enumerate()
        .try_fold(0, |number, (place, &b)| match b {
            b'0'..=b'9' => Some(number * 10 + usize::from(b - b'0')),
            b'X'..=b'Z' if place == 0 => Some(usize::from(b - b'X')),
            _ => None,
        });
    number.is_some_and(|number| CHECK_LETTERS[number % 23] == code[8])
}

/// One number in 23 passes the check, so without a label it must also be typed the usual way.
fn is_meant(value: &Value, start: usize, end: usize) -> bool {
    let text = value.text;
    match value.evidence_at(start) {
        Evidence::Names(Detector::EsDni) | Evidence::NationalId => true,
        Evidence::Serial | Evidence::Version => false,
        _ => {
            let digits = text[start..end].split(|b| !b.is_ascii_digit());
            let lengths = || digits.clone().map(<[u8]>::len).filter(|&len| len > 0);
            let usual = lengths().count() == 1
                || (lengths().skip(1).eq([3, 3]) && !text[start..end - 2].contains(&b' '));
            let in_longer_code = matches!(byte_before(text, start, 1), b'.' | b'-' | b':')
                && byte_before(text, start, 2).is_ascii_digit();
            // "12345678 B" is a size, "12345678s" a duration and "12345678a" a hash.
            let letter = byte(text, end - 1);
            let like_a_unit =
                byte(text, end - 2) == b' ' || matches!(letter, b'a'..=b'f' | b's' | b'm');
            usual
                && !in_longer_code
                && (!like_a_unit || (letter.is_ascii_uppercase() && value.is_only(start, end)))
        }
    }
}
