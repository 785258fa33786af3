//! Finds what JSON's escapes hide in a text, as when Gson writes `\u003d` before a card number.

use super::Span;

/// JSON in a string in JSON in a string...
const MAX_LAYERS: usize = 4;

/// Runs `find` on the text without its escapes, and adds what it finds by its place in `text`.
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
    spans.extend(found.iter().map(|span| Span {
        start: in_text(span.start),
        end: in_text(span.end),
        ..*span
    }));
}

/// For each escape, the offset after it: without escapes, and with them.
type Shifts = Vec<(u32, u32)>;

fn escaped_offset(shifts: &Shifts, at: usize) -> usize {
    let before = shifts.partition_point(|&(plain, _)| plain as usize <= at);
    let (plain, escaped) = before.checked_sub(1).map_or((0, 0), |last| shifts[last]);
    at - plain as usize + escaped as usize
}

fn unescape(text: &[u8]) -> (Vec<u8>, Shifts) {
    let (mut plain, mut shifts, mut copied) = (Vec::new(), Vec::new(), 0);
    for at in memchr::memchr_iter(b'\\', text) {
        let Some((character, length)) = escape(&text[at..]).filter(|_| at >= copied) else {
            continue;
        };
        plain.extend_from_slice(&text[copied..at]);
        plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        copied = at + length;
        shifts.push((plain.len() as u32, copied as u32));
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
