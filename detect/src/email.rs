//! Email addresses, in any alphabet, plain or percent-encoded.

use super::evidence::Value;
use super::text::{char_at, char_before, follows_escaped_space};
use super::{Found, login};

/// Endings that make `logo@2x.png` or `getty@tty1.service` a file's name. None is a top-level domain.
const FILE_ENDINGS: [&str; 16] = [
    "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "html", "txt", "pdf", "tgz",
    "service", "socket", "slice",
];
const LONGEST_DOMAIN: usize = 255;

pub fn find(value: &Value, found: Found) {
    let text = value.text;
    let mut floor = 0;
    for at in memchr::memchr2_iter(b'@', b'%', text) {
        let width = match text[at..] {
            [b'@', ..] => 1,
            [b'%', b'4', b'0', ..] => 3,
            _ => continue,
        };
        let start = local_start(&text[floor..at]) + floor;
        floor = at + width;
        if start < at
            && let Some(end) = domain_end(text, at + width)
            && !is_odata_annotation(&text[at + width..end])
            && !login::is_part_of_one(text, start..end, at)
        {
            found(start, end);
        }
    }
}

/// Microsoft's APIs have keys such as `members@odata.bind`. None of these endings is a top-level domain.
fn is_odata_annotation(domain: &[u8]) -> bool {
    domain.strip_prefix(b"odata.").is_some_and(|term| {
        matches!(term, b"bind" | b"context" | b"count" | b"type") || term.ends_with(b"Link")
    })
}

/// Scripts written without spaces are left out, or the sentence would become part of the address.
fn is_letter_or_digit(c: char) -> bool {
    c < '\u{E00}' && c.is_alphanumeric() || ('\u{1E00}'..='\u{1EFF}').contains(&c)
}

fn local_start(before: &[u8]) -> usize {
    let (mut at, mut start) = (before.len(), before.len());
    while at > 0 && !follows_escaped_space(before, at) && !before[..at].ends_with(b"..") {
        let (c, width) = char_before(before, at);
        if !is_letter_or_digit(c) && !"._%+-'".contains(c) {
            break;
        }
        at -= width;
        if is_letter_or_digit(c) || c == '_' || c == '+' {
            start = at;
        }
    }
    start
}

/// The end of the last label that could be a top-level domain.
fn domain_end(text: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut label, mut found) = (start, start, None);
    while at - start <= LONGEST_DOMAIN {
        let (c, width) = char_at(text, at);
        if is_letter_or_digit(c) {
            at += width;
            continue;
        }
        let word = &text[label..at];
        let alphabetic = word.len() >= 2 && !word.iter().any(|b| b.is_ascii_digit() || *b == b'-');
        if label > start && (alphabetic || word.starts_with(b"xn--")) {
            found = Some((word, at));
        }
        match c {
            '.' if !word.is_empty() => label = at + 1,
            '-' if !word.is_empty() => {}
            _ => break,
        }
        at += 1;
    }
    let is_file = |ending: &[u8]| {
        FILE_ENDINGS
            .iter()
            .any(|e| ending.eq_ignore_ascii_case(e.as_bytes()))
    };
    found
        .filter(|(ending, _)| !is_file(ending))
        .map(|(_, end)| end)
}
