//! Phone numbers. With no checksum, a number counts when it is written as only phone numbers are,
//! or when its label or field says that it is one.

use super::Detector;
use super::evidence::Evidence;
use super::number::{Number, decimal, is_one_repeated_digit};
use super::text::{byte, byte_before, run_end, run_start};

pub fn end(number: &Number) -> Option<usize> {
    let text = number.value.text;
    let in_a_time = |colon: u8, digit: u8| colon == b':' && digit.is_ascii_digit();
    if in_a_time(
        byte_before(text, number.start, 1),
        byte_before(text, number.start, 2),
    ) {
        return None;
    }
    let end_of = |groups: usize| {
        let last = number.groups()[groups - 1];
        let end = extension_end(text, last.end).or_else(|| number.end(groups))?;
        let whole = last.separator != b'(' && !in_a_time(byte(text, end), byte(text, end + 1));
        (whole && !is_one_repeated_digit(number.digits(groups))).then_some(end)
    };
    let longest = |fits: fn(&Number, usize) -> bool| {
        (1..=number.groups().len())
            .rev()
            .filter(|&groups| fits(number, groups))
            .find_map(end_of)
    };
    if text[number.start..].iter().take(2).any(|&b| b == b'+') {
        return longest(is_international);
    }
    if matches!(
        number.evidence,
        Evidence::Serial | Evidence::Identifier | Evidence::Version
    ) || is_a_date(number)
    {
        return None;
    }
    longest(is_north_american).or_else(|| longest(is_national))
}

fn is_international(number: &Number, groups: usize) -> bool {
    let digits = number.digits(groups);
    let labelled = number.is_labelled(Detector::Phone);
    let decimal_point = groups == 2 && number.groups()[1].separator == b'.';
    // Signed amounts and coordinates are short, and have one group or two.
    let shortest = match groups {
        _ if labelled => 8,
        1 | 2 => 10,
        _ => 9,
    };
    match digits {
        // Domain registries write `+1.4155550132`.
        _ if decimal_point && !labelled && !(digits[0] == 1 && number.groups()[0].len == 1) => {
            false
        }
        [1 | 7, ..] => digits.len() == 11,
        _ => (shortest..=15).contains(&digits.len()) && has_country_code(digits),
    }
}

/// The calling codes that the ITU has assigned, other than 1 and 7.
fn has_country_code(digits: &[u8]) -> bool {
    matches!(
        decimal(&digits[..2]),
        20 | 27 | 30..=34 | 36 | 39..=41 | 43..=49 | 51..=58 | 60..=66 | 81 | 82 | 84 | 86 | 90..=95 | 98
    ) || matches!(
        decimal(&digits[..3]),
        211..=213 | 216 | 218 | 220..=258 | 260..=269 | 290 | 291 | 297..=299 | 350..=359 | 370..=378
            | 380..=383 | 385..=387 | 389 | 420 | 421 | 423 | 500..=509 | 590..=599 | 670 | 672..=683
            | 685..=692 | 800 | 850 | 852 | 853 | 855 | 856 | 870 | 880..=883 | 886 | 960..=968
            | 970..=977 | 992..=996 | 998
    )
}

/// `415-555-0132`, perhaps after `1` or `001`.
fn is_north_american(number: &Number, count: usize) -> bool {
    let [prefix @ .., area, exchange, line] = &number.groups()[..count] else {
        return false;
    };
    let digits = number.digits(count);
    if [area.len, exchange.len, line.len] != [3, 3, 4]
        || !matches!(digits[..digits.len() - 10], [] | [1] | [0, 0, 1])
    {
        return false;
    }
    let real_area = digits[digits.len() - 10] >= 2;
    match (exchange.separator, line.separator) {
        (b')', b' ' | b'-' | b'.') => !number.is_plain() || area.separator == b'(',
        (b'-' | b' ' | b'/', b'-') | (b'.', b'.') => real_area,
        // An access log ends the same way: status, size, time.
        (b' ', b' ') => {
            real_area
                && !number.is_in_a_row(count)
                && (!prefix.is_empty() || is_alone_or_in_prose(number))
        }
        _ => false,
    }
}

fn is_national(number: &Number, count: usize) -> bool {
    let (groups, digits) = (&number.groups()[..count], number.digits(count));
    let decimal_point = count == 2 && groups[1].separator == b'.';
    if number.is_labelled(Detector::Phone) {
        let epoch_time = count == 1 && digits.len() == 13 && digits[0] == 1;
        return (7..=15).contains(&digits.len())
            && !epoch_time
            && !(decimal_point && groups[1].len < 4);
    }
    let in_file_name = groups.iter().any(|group| group.separator == b'_');
    if count == 1 || decimal_point || in_file_name || groups[1..].iter().any(|group| group.len < 2)
    {
        return false;
    }
    if !number.is_plain() {
        // An area code in brackets, unlike a year or an item's number.
        let area = matches!(groups[0].len, 2 | 3) || (digits[0] == 0 && groups[0].len > 1);
        return area && (8..=12).contains(&digits.len()) && (count > 2 || digits[0] == 0);
    }
    if number.group_before > 0 || (count < number.groups().len() && number.is_in_a_row(count)) {
        return false;
    }
    let dashes = groups
        .iter()
        .filter(|group| group.separator == b'-')
        .count();
    match digits {
        // Most countries dial 0 before an area code, and 00 before a country's.
        [0, 0, rest @ ..] => {
            (10..=13).contains(&rest.len())
                && groups[0].len <= 5
                && dashes == 0
                && has_country_code(rest)
        }
        // Unlike an ISBN, and unlike an order number in two parts.
        [0, ..] => {
            matches!(digits.len(), 10 | 11)
                && (2..=5).contains(&groups[0].len)
                && (count > 2 || dashes == 0)
        }
        _ => false,
    }
}

fn is_alone_or_in_prose(number: &Number) -> bool {
    let text = number.value.text;
    let gap = run_start(text, number.start, |b| b" \n:,(\"'=".contains(b));
    let word = run_start(text, gap, u8::is_ascii_alphabetic);
    gap == 0 || (word < gap && matches!(byte_before(text, word, 1), 0 | b' ' | b'\n' | b'"'))
}

fn is_a_date(number: &Number) -> bool {
    let is_year = |at: usize| matches!(decimal(&number.digits(3)[at..at + 4]), 1900..=2099);
    match number.groups() {
        [a, b, c, ..] if b.separator == c.separator && b.separator != b' ' && b.len <= 2 => {
            (a.len == 4 && c.len <= 2 && is_year(0))
                || (a.len <= 2 && c.len == 4 && is_year(a.len + b.len))
        }
        _ => false,
    }
}

/// The end of `x123` or ` ext. 123`.
fn extension_end(text: &[u8], at: usize) -> Option<usize> {
    let word = at + usize::from(byte(text, at) == b' ');
    let mut digits = run_end(text, word, u8::is_ascii_alphabetic);
    if !["x", "ext", "extension"]
        .iter()
        .any(|mark| text[word..digits].eq_ignore_ascii_case(mark.as_bytes()))
    {
        return None;
    }
    digits += usize::from(byte(text, digits) == b'.');
    digits += usize::from(byte(text, digits) == b' ');
    let end = run_end(text, digits, u8::is_ascii_digit);
    ((1..=6).contains(&(end - digits)) && !byte(text, end).is_ascii_alphabetic()).then_some(end)
}
