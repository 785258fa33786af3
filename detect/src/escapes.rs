//! Finds what JSON's escapes hide in a text, as when Gson writes `\u003d` before a card number.

use std::ops::Range;

use super::Span;

/// JSON in a string in JSON in a string...
const MAX_LAYERS: usize = 4;

/// Runs `find` on the text without its escapes, and adds what it finds by its place in `text`.
/// No span is left with half of an escape, as `u003cbob@example.com` has of `\u003c`.
pub(super) fn add_hidden(text: &[u8], find: impl Fn(&[u8], &mut Vec<Span>), spans: &mut Vec<Span>) {
    let mut layers: Vec<Shifts> = Vec::new();
    let mut plain = Vec::new();
    while layers.len() < MAX_LAYERS {
        let (unescaped, shifts) = unescape(if layers.is_empty() { text } else { &plain });
        if shifts.is_empty() {
            break;
        }
        plain = unescaped;
        layers.push(shifts);
    }
    if layers.is_empty() {
        return;
    }
    let mut found = Vec::new();
    find(&plain, &mut found);
    let in_text = |at: usize| {
        layers
            .iter()
            .rev()
            .fold(at, |at, shifts| escaped_offset(shifts, at))
    };
    for span in &mut found {
        (span.start, span.end) = (in_text(span.start), in_text(span.end));
    }
    // The bounds of the escape that an offset is inside, or else twice the offset.
    let around = |at: usize| {
        let in_plain = |round: fn(Range<usize>) -> usize| {
            let step = |at, shifts| round(plain_offsets(shifts, at));
            layers.iter().fold(at, step)
        };
        [in_plain(|it| it.start), in_plain(|it| it.end)].map(in_text)
    };
    spans.retain_mut(|span| {
        let next = found.get(found.partition_point(|it| it.end <= span.start));
        let (start, end) = (around(span.start), around(span.end));
        (span.start, span.end) = match next.is_some_and(|it| it.start < span.end) {
            true => (start[1], end[0]),
            false => (start[0], end[1]),
        };
        span.start < span.end
    });
    spans.append(&mut found);
}

/// Where an escape's character is without escapes, and where the escape is.
struct Shift {
    plain: Range<u32>,
    escaped: Range<u32>,
}

type Shifts = Vec<Shift>;

fn escaped_offset(shifts: &Shifts, at: usize) -> usize {
    let before = shifts.partition_point(|it| it.plain.end as usize <= at);
    shifts[..before].last().map_or(at, |last| {
        at - last.plain.end as usize + last.escaped.end as usize
    })
}

/// An offset without escapes. Inside an escape, it is anywhere from before its character to after.
fn plain_offsets(shifts: &Shifts, at: usize) -> Range<usize> {
    let before = shifts.partition_point(|it| (it.escaped.start as usize) < at);
    let Some(Shift { plain, escaped }) = shifts[..before].last() else {
        return at..at;
    };
    match at.checked_sub(escaped.end as usize) {
        Some(past) => plain.end as usize + past..plain.end as usize + past,
        None => plain.start as usize..plain.end as usize,
    }
}

fn unescape(text: &[u8]) -> (Vec<u8>, Shifts) {
    let (mut plain, mut shifts, mut copied) = (Vec::new(), Vec::new(), 0);
    for at in memchr::memchr_iter(b'\\', text) {
        let Some((character, length)) = escape(&text[at..]).filter(|_| at >= copied) else {
            continue;
        };
        plain.extend_from_slice(&text[copied..at]);
        let start = plain.len() as u32;
        plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        copied = at + length;
        shifts.push(Shift {
            plain: start..plain.len() as u32,
            escaped: at as u32..copied as u32,
        });
    }
    plain.extend_from_slice(&text[copied..]);
    (plain, shifts)
}

/// The character that a text starts with, and the length of its escape.
fn escape(text: &[u8]) -> Option<(char, usize)> {
    Some(match *text.get(1)? {
        b'u' => {
            let digits = text
                .get(2..6)
                .filter(|it| it.iter().all(u8::is_ascii_hexdigit))?;
            let unit = u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
            (
                char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER),
                6,
            )
        }
        b'n' | b'r' => ('\n', 2),
        b't' | b'b' | b'f' => (' ', 2),
        itself @ (b'"' | b'\\' | b'/') => (itself.into(), 2),
        _ => return None,
    })
}
