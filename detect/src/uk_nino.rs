//! UK National Insurance numbers: an allocated pair of letters, six digits and a letter from A to D.

use super::evidence::{Evidence, Value};
use super::text::{byte_before, ends_cleanly, read_code, starts_cleanly};
use super::{Detector, Found};

const UNALLOCATED: [&[u8]; 7] = [b"BG", b"GB", b"KN", b"NK", b"NT", b"TN", b"ZZ"];

pub fn find(value: &Value, found: Found) {
    let text = value.text;
    for digits in value.digit_runs(6) {
        let gap = usize::from(matches!(byte_before(text, digits, 1), b' ' | b'-'));
        let mut code = [0; 9];
        if let Some(start) = digits.checked_sub(2 + gap)
            && starts_cleanly(text, start)
            && let Some(end) = read_code(text, start, &mut code)
            && ends_cleanly(text, end)
            && is_allocated(&code)
            && is_meant(value, start, end)
        {
            found(start, end);
        }
    }
}

fn is_allocated(code: &[u8; 9]) -> bool {
    let prefix = &code[..2];
    prefix
        .iter()
        .all(|b| b.is_ascii_uppercase() && !b"DFIQUV".contains(b))
        && code[1] != b'O'
        && !UNALLOCATED.contains(&prefix)
        && code[2..8].iter().all(u8::is_ascii_digit)
        && matches!(code[8], b'A'..=b'D')
}

/// With no checksum to go by, lower case is taken for prose ("at 123456 a day") or a short hash.
fn is_meant(value: &Value, start: usize, end: usize) -> bool {
    let typed = &value.text[start..end];
    match value.evidence_at(start) {
        Evidence::Names(Detector::UkNino) | Evidence::NationalId => true,
        Evidence::Serial | Evidence::Version => false,
        _ if !typed.iter().any(u8::is_ascii_lowercase) => true,
        _ => {
            !typed.iter().all(u8::is_ascii_hexdigit)
                && (typed.len() == 9 || value.is_only(start, end))
        }
    }
}
