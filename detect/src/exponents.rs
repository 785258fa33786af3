//! Finds card numbers that went through a double, which Java and pandas write as `4.012888888881881E15`.

use std::ops::Range;

/// With fewer it is a round quantity, such as `4.2E15`.
const MIN_DECIMALS: usize = 9;

/// Shows the place and the digits of each whole number of 13 to 19 digits that is written so.
pub(super) fn each_number(text: &[u8], mut show: impl FnMut(Range<usize>, &[u8])) {
    for dot in memchr::memchr_iter(b'.', text) {
        if let Some((place, digits)) = read(text, dot) {
            show(place, &digits);
        }
    }
}

fn read(text: &[u8], dot: usize) -> Option<(Range<usize>, Vec<u8>)> {
    let (start, after) = (dot.checked_sub(1)?, &text[dot + 1..]);
    let length = after.iter().take_while(|it| it.is_ascii_digit()).count();
    let (fraction, [b'e' | b'E', exponent @ ..]) = after.split_at(length) else {
        return None;
    };
    let &[b'1', last @ b'2'..=b'8', ref rest @ ..] =
        exponent.strip_prefix(b"+").unwrap_or(exponent)
    else {
        return None;
    };
    let count = 11 + usize::from(last - b'0');
    let neighbours = [text[..start].last(), rest.first()];
    let runs_on = neighbours
        .into_iter()
        .flatten()
        .any(u8::is_ascii_alphanumeric);
    if runs_on || !text[start].is_ascii_digit() || !(MIN_DECIMALS..count).contains(&length) {
        return None;
    }
    let written = text[start..dot].iter().chain(fraction);
    let mut digits: Vec<u8> = written.map(|digit| digit - b'0').collect();
    digits.resize(count, 0);
    Some((start..text.len() - rest.len(), digits))
}
