//! JSON strings to bytes and back. A lone surrogate survives the trip as its three WTF-8 bytes.

use super::scan::{Quoted, Scanner};
use crate::crypto::Content;
use crate::walk::print;

impl<'a> Quoted<'a> {
    /// Uses `buffer` only if there is something to unescape.
    #[inline]
    pub fn text(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        if !self.has_escapes {
            return self.raw;
        }
        buffer.clear();
        unescape(self.raw, buffer);
        buffer
    }
}

fn unescape(mut rest: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let Some(unit) = code_unit(rest) else {
            out.push(match rest[1] {
                b'b' => 0x08,
                b'f' => 0x0c,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                itself => itself,
            });
            rest = &rest[2..];
            continue;
        };
        let units = [Some(unit), code_unit(&rest[6..])].into_iter().flatten();
        if let Some(Ok(character)) = char::decode_utf16(units).next() {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[6 * character.len_utf16()..];
        } else {
            out.extend([
                0xed,
                0x80 | ((unit >> 6) & 0x3f) as u8,
                0x80 | (unit & 0x3f) as u8,
            ]);
            rest = &rest[6..];
        }
    }
    out.extend_from_slice(rest);
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Appends raw bytes as a string, or JSON text as it is if it is one whole value.
pub(crate) fn encode(stored: &[u8], content: Content, out: &mut Vec<u8>) -> Option<()> {
    if content == Content::Json {
        let mut scanner = Scanner {
            bytes: stored,
            at: 0,
        };
        scanner.skip(0).and_then(|()| scanner.end()).ok()?;
        out.extend_from_slice(stored);
        return Some(());
    }
    let is_special = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\' || byte == 0xed;
    out.push(b'"');
    let mut rest = stored;
    // With no early exit this test is vectorised, and most strings pass it.
    let has_special = stored
        .iter()
        .fold(false, |found, &byte| found | is_special(byte));
    while has_special && let Some(at) = rest.iter().position(|&byte| is_special(byte)) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at + escape(&rest[at..], out)..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
    Some(())
}

/// Writes the first character of `text`, and says how many bytes that took from it.
fn escape(text: &[u8], out: &mut Vec<u8>) -> usize {
    match *text {
        [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, ..] => {
            let unit = 0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f);
            print(format_args!("\\u{unit:04x}"), out);
            return 3;
        }
        [byte @ (b'"' | b'\\'), ..] => out.extend([b'\\', byte]),
        [b'\n', ..] => out.extend(b"\\n"),
        [b'\r', ..] => out.extend(b"\\r"),
        [b'\t', ..] => out.extend(b"\\t"),
        [byte @ ..b' ', ..] => _ = print(format_args!("\\u{byte:04x}"), out),
        _ => out.push(text[0]),
    }
    1
}
