//! The keys that lead to a place in JSON, or in a text that prints objects much as JSON does.

use super::text::{byte_before, run_start};

/// How far back the start of an object or a list is looked for.
const REACH: usize = 256;

/// The way to a value. Brackets inside strings are not told from the others.
pub struct Path<'a> {
    pub key: &'a [u8],
    /// Other items stand between the key and the value.
    pub is_in_a_list: bool,
    before_key: &'a [u8],
}

pub fn path_to(text: &[u8], at: usize) -> Option<Path<'_>> {
    let text = &text[at.saturating_sub(REACH)..at];
    let end = padding_start(text, text.len());
    let before = byte_before(text, end, 1);
    let end = match before {
        b':' | b'=' => end,
        b'[' => end - 1,
        b',' => memchr::memrchr3(b'[', b']', b':', text).filter(|&at| text[at] == b'[')?,
        _ => return None,
    };
    let (before_key, key) = split_key(&text[..end]);
    (!key.is_empty()).then_some(Path {
        key,
        is_in_a_list: before == b',',
        before_key,
    })
}

impl<'a> Path<'a> {
    /// Outwards. A position in a list is an empty name.
    pub fn parents(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut text = self.before_key;
        std::iter::from_fn(move || {
            let key;
            (text, key) = split_key(&text[..opening_bracket(text)?]);
            Some(key)
        })
    }
}

fn padding_start(text: &[u8], at: usize) -> usize {
    run_start(text, at, |b| {
        matches!(b, b'"' | b'\'' | b'\\' | b' ' | b'\n' | b'\r' | b'\t')
    })
}

/// What comes before the key at the end of a text, and that key.
fn split_key(text: &[u8]) -> (&[u8], &[u8]) {
    let mut end = padding_start(text, text.len());
    if matches!(byte_before(text, end, 1), b':' | b'=') {
        end = padding_start(text, end - 1);
    }
    let in_name = |b: &u8| {
        b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'.' | b'$' | b'#' | b'@' | 0x80..)
    };
    let start = run_start(text, end, in_name);
    text[..end].split_at(start)
}

/// The last bracket that is still open at the end.
fn opening_bracket(text: &[u8]) -> Option<usize> {
    let mut closed = 0;
    text.iter().rposition(|byte| {
        match byte {
            b'}' | b']' => closed += 1,
            b'{' | b'[' => closed -= 1,
            _ => {}
        }
        closed < 0
    })
}
