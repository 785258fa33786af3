//! MAC addresses, IMEIs and wallets.

use std::ops::Range;

use super::prose::Statement;
use super::word::{Word, shape_end, value_of};
use crate::number::{is_one_repeated_digit, passes_luhn};
use crate::text::{byte, byte_before, ends_cleanly};

const GROUPED_IMEIS: [&str; 4] = [
    "99-999999-999999-9",
    "99 999999 999999 9",
    "999999-99-999999-9",
    "999999 99 999999 9",
];

/// `00:1a:2b:3c:4d:5e`, `00-1A-2B-3C-4D-5E` or `001a.2b3c.4d5e`.
pub fn mac_address(word: &Word) -> Option<Range<usize>> {
    let (text, start, separator) = (word.text, word.start, word.byte_after());
    let end = match (word.len(), separator) {
        (1 | 2, b':') => six_groups_end(text, start)?,
        (2, b'-') => shape_end(text, start, "xx-xx-xx-xx-xx-xx")?,
        (4, b'.') => shape_end(text, start, "xxxx.xxxx.xxxx")?,
        _ => return None,
    };
    let mac = &text[start..end];
    let digits = || mac.iter().filter(|&&b| b != separator);
    let is_a_group = |word: Word| word.len() <= 4 && word.bytes().iter().all(u8::is_ascii_hexdigit);
    let is_part_of_a_run = (byte_before(text, start, 1) == separator
        && word.previous().is_some_and(is_a_group))
        || (byte(text, end) == separator
            && Word::after(text, end)
                .is_some_and(|next| next.start == end + 1 && is_a_group(next)));
    let is_nobodys = digits().all(|&b| b == b'0') || digits().all(|b| b | 0x20 == b'f');
    // Digits alone may be a date and time, or a serial number.
    let is_decimal = digits().all(u8::is_ascii_digit)
        && (separator != b':'
            || mac.len() < 17
            || (mac[0] != b'0' && (1..=12).contains(&value_of(&mac[3..5]))));
    (digits().all(u8::is_ascii_hexdigit) && !is_part_of_a_run && !is_nobodys && !is_decimal)
        .then_some(start..end)
}

/// BSD's tools leave out a group's leading zero.
fn six_groups_end(text: &[u8], start: usize) -> Option<usize> {
    let group_end =
        |at, shapes: [&str; 2]| shapes.iter().find_map(|shape| shape_end(text, at, shape));
    let first = group_end(start, ["xx", "x"])?;
    let end = (1..6).try_fold(first, |at, _| group_end(at, [":xx", ":x"]))?;
    (end - start >= 14).then_some(end)
}

pub fn by_form(word: &Word) -> Option<Range<usize>> {
    match word.len() {
        2 | 6 if byte_before(word.text, word.start, 1) != b'-' => {
            imei(word.text, word.start, &GROUPED_IMEIS)
        }
        33 | 34 | 42 | 62 => is_wallet(word).then_some(word.start..word.end),
        _ => None,
    }
}

pub fn stated_imei(statement: &Statement) -> Option<Range<usize>> {
    imei(
        statement.text,
        statement.start,
        &["999999999999999", "99999999-999999-9"],
    )
}

fn imei(text: &[u8], start: usize, shapes: &[&str]) -> Option<Range<usize>> {
    let end = shapes
        .iter()
        .find_map(|shape| shape_end(text, start, shape))?;
    let digits = text[start..end].iter().filter(|b| b.is_ascii_digit());
    let digits: Vec<u8> = digits.map(|b| b - b'0').collect();
    (passes_luhn(&digits) && !is_one_repeated_digit(&digits) && ends_cleanly(text, end))
        .then_some(start..end)
}

fn is_wallet(word: &Word) -> bool {
    let has = |class: fn(&u8) -> bool| word.bytes().iter().filter(|b| class(b)).count() >= 4;
    match word.bytes() {
        // Ethereum. Many zeros make it a padded number.
        [b'0', b'x', hex @ ..] => {
            hex.len() == 40
                && hex.iter().all(u8::is_ascii_hexdigit)
                && !hex.starts_with(b"00000000")
        }
        // Bitcoin, in Bech32.
        [b'b', b'c', b'1', b'q' | b'p', data @ ..] => {
            word.len() >= 42
                && data
                    .iter()
                    .all(|b| b"023456789acdefghjklmnpqrstuvwxyz".contains(b))
        }
        // Bitcoin, in Base58, unless it is a piece of some base64.
        [b'1' | b'3', second, rest @ ..] if word.len() <= 34 => {
            let is_base58 = |b: &u8| b.is_ascii_alphanumeric() && !b"0OIl".contains(b);
            (word.len() == 33 || *second <= b'R')
                && is_base58(second)
                && rest.iter().all(is_base58)
                && has(u8::is_ascii_uppercase)
                && has(u8::is_ascii_lowercase)
                && !b"+/-_".contains(&byte_before(word.text, word.start, 1))
                && !b"+/-_=".contains(&word.byte_after())
        }
        _ => false,
    }
}
