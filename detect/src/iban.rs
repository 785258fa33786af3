//! International bank account numbers: a country's own length, and the modulus 97 check.

use super::evidence::{Evidence, Value};
use super::text::{byte, byte_before, read_code, starts_cleanly};
use super::{Detector, Found};

const LONGEST: usize = 34;

pub fn find(value: &Value, found: Found) {
    let text = value.text;
    for digits in value.digit_runs(2) {
        let gap = usize::from(byte_before(text, digits, 1) == b' ');
        let start = digits.checked_sub(2 + gap);
        let Some(start) = start.filter(|&it| text[it..it + 2].iter().all(u8::is_ascii_alphabetic))
        else {
            continue;
        };
        let country = [text[start], text[start + 1]].map(|b| b.to_ascii_uppercase());
        let mut buffer = [0; LONGEST];
        if let Some((len, numeric)) = format(country)
            && (starts_cleanly(text, start)
                || value.label_before(start) == Evidence::Names(Detector::Iban))
            && let Some(end) = read_code(text, start, &mut buffer[..len])
            && !byte(text, end).is_ascii_alphanumeric()
            && buffer[2..if numeric { len } else { 4 }]
                .iter()
                .all(u8::is_ascii_digit)
            && checks(&buffer[..len])
            && !is_something_else(value, start, end)
        {
            found(start, end);
        }
    }
}

fn checks(iban: &[u8]) -> bool {
    let rearranged = iban[4..].iter().chain(&iban[..4]);
    let remainder = rearranged.fold(0, |remainder, &b| match b {
        b'0'..=b'9' => (remainder * 10 + u32::from(b - b'0')) % 97,
        _ => (remainder * 100 + u32::from(b - b'A') + 10) % 97,
    });
    remainder == 1
}

/// One string in 97 passes the check, so random tokens, object IDs and prose must be told apart.
fn is_something_else(value: &Value, start: usize, end: usize) -> bool {
    let typed = &value.text[start..end];
    let count = |is: fn(&u8) -> bool| typed.iter().filter(|b| is(b)).count();
    let lower = count(u8::is_ascii_lowercase);
    let mixed_case = lower > 0 && typed[1..].iter().any(u8::is_ascii_uppercase);
    let hash = lower > 2 && count(u8::is_ascii_hexdigit) + count(|&b| b == b'-') == typed.len();
    let wordy = count(u8::is_ascii_digit) < count(u8::is_ascii_alphabetic);
    let uuid_and_prose = lower > 2 && typed.contains(&b'-') && typed.contains(&b' ');
    (mixed_case || hash || wordy || uuid_and_prose)
        && value.evidence_at(start) != Evidence::Names(Detector::Iban)
}

/// A country's length in the IBAN registry, and whether its accounts are digits only.
#[rustfmt::skip]
fn format(country: [u8; 2]) -> Option<(usize, bool)> {
    Some(match &country {
        b"NO" => (15, true),
        b"BE" => (16, true),
        b"DK" | b"FI" | b"FO" | b"GL" | b"SD" => (18, true),
        b"SI" => (19, true),
        b"AT" | b"BA" | b"EE" | b"LT" | b"MN" | b"XK" => (20, true),
        b"HR" => (21, true),
        b"CR" | b"DE" | b"ME" | b"RS" | b"VA" => (22, true),
        b"AE" | b"IL" | b"SO" | b"TL" => (23, true),
        b"CZ" | b"ES" | b"SE" | b"SK" | b"TN" => (24, true),
        b"LY" | b"PT" | b"ST" => (25, true),
        b"IS" => (26, true),
        b"BI" | b"DJ" | b"MR" => (27, true),
        b"HU" | b"PL" => (28, true),
        b"EG" => (29, true),
        b"FK" | b"NL" => (18, false),
        b"MK" => (19, false),
        b"KZ" | b"LU" => (20, false),
        b"CH" | b"LI" | b"LV" => (21, false),
        b"BG" | b"BH" | b"GB" | b"GE" | b"IE" => (22, false),
        b"GI" | b"IQ" | b"OM" => (23, false),
        b"AD" | b"MD" | b"PK" | b"RO" | b"SA" | b"VG" => (24, false),
        b"TR" => (26, false),
        b"FR" | b"GR" | b"IT" | b"MC" | b"SM" => (27, false),
        b"AL" | b"AZ" | b"BY" | b"CY" | b"DO" | b"GT" | b"HN" | b"LB" | b"NI" | b"SV" => (28, false),
        b"BR" | b"PS" | b"QA" | b"UA" => (29, false),
        b"JO" | b"KW" | b"MU" | b"YE" => (30, false),
        b"MT" | b"SC" => (31, false),
        b"LC" => (32, false),
        b"RU" => (33, false),
        _ => return None,
    })
}
