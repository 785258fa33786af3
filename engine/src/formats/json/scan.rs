//! JSON's grammar over bytes. Strings may hold any byte, since lenient consumers accept that.

use crate::walk::BYTE_ORDER_MARK;
use crate::walk::{WalkError, WalkResult, check_depth};

pub(crate) const NOT_JSON: WalkError = WalkError::Malformed("it is not valid JSON");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    /// An object or a list of objects. Whatever follows, the writer meant JSON.
    Object,
    /// JSON, or text such as `[INFO] started`.
    Array,
    String,
    Other,
}

pub(crate) fn opening(bytes: &[u8]) -> Opening {
    // Jackson reads UTF-16 and UTF-32 too. We do not, so they must count as broken JSON.
    let is_padding = |byte: &&u8| matches!(byte, 0 | 0xfe | 0xff) || byte.is_ascii_whitespace();
    let is_wide = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    if is_wide
        && matches!(
            bytes.iter().find(|byte| !is_padding(byte)),
            Some(b'{' | b'[')
        )
    {
        return Opening::Object;
    }
    let mut scanner = Scanner::new(bytes, 0);
    match scanner.peek() {
        Some(b'{') => Opening::Object,
        Some(b'"') => Opening::String,
        Some(b'[') => {
            scanner.at += 1;
            if scanner.peek() == Some(b'{') {
                Opening::Object
            } else {
                Opening::Array
            }
        }
        _ => Opening::Other,
    }
}

/// Text that nests too deep counts as JSON, so that it is refused rather than passed as plain text.
pub(crate) fn is_valid(bytes: &[u8]) -> bool {
    let mut scanner = Scanner::new(bytes, 0);
    match scanner.skip(0).and_then(|()| scanner.end()) {
        Ok(()) => true,
        Err(stop) => matches!(stop, WalkError::TooDeep),
    }
}

/// What is between a string's quotes.
pub(in crate::formats) struct Quoted<'a> {
    pub raw: &'a [u8],
    pub has_escapes: bool,
}

pub(in crate::formats) struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], start: usize) -> Self {
        let mark = if bytes[start..].starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK.len()
        } else {
            0
        };
        Self {
            bytes,
            at: start + mark,
        }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while let Some(&byte) = self.bytes.get(self.at) {
            if !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                return Some(byte);
            }
            self.at += 1;
        }
        None
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    pub fn end(&mut self) -> WalkResult {
        if self.peek().is_none() {
            Ok(())
        } else {
            Err(NOT_JSON)
        }
    }

    /// After an item: whether another follows.
    #[inline]
    pub fn has_more(&mut self, closer: u8) -> WalkResult<bool> {
        if self.eat(b',') {
            Ok(true)
        } else if self.eat(closer) {
            Ok(false)
        } else {
            Err(NOT_JSON)
        }
    }

    /// A member's name and its colon.
    #[inline]
    pub fn name(&mut self) -> WalkResult<Quoted<'a>> {
        let name = self.string()?;
        if self.eat(b':') {
            Ok(name)
        } else {
            Err(NOT_JSON)
        }
    }

    #[inline(always)]
    pub fn string(&mut self) -> WalkResult<Quoted<'a>> {
        if !self.eat(b'"') {
            return Err(NOT_JSON);
        }
        let start = self.at;
        self.at += quote_or_backslash(&self.bytes[start..]).ok_or(NOT_JSON)?;
        let has_escapes = self.bytes[self.at] != b'"';
        if has_escapes {
            self.escapes()?;
        }
        self.at += 1;
        Ok(Quoted {
            raw: &self.bytes[start..self.at - 1],
            has_escapes,
        })
    }

    /// From a string's first backslash to its closing quote. Out of line, as few strings have one.
    #[inline(never)]
    fn escapes(&mut self) -> WalkResult {
        loop {
            self.at += match &self.bytes[self.at..] {
                [b'"', ..] => return Ok(()),
                [
                    _,
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    ..,
                ] => 2,
                [_, b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|x| x.is_ascii_hexdigit()) => {
                    6
                }
                _ => return Err(NOT_JSON),
            };
            self.at += quote_or_backslash(&self.bytes[self.at..]).ok_or(NOT_JSON)?;
        }
    }

    /// A number, `true`, `false` or `null`. Python writes `NaN` and `Infinity` as numbers.
    pub fn literal(&mut self) -> WalkResult<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        let length = match rest {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => number_length(rest)
                .or_else(|| non_finite_length(rest))
                .ok_or(NOT_JSON)?,
        };
        self.at += length;
        Ok(&rest[..length])
    }

    pub fn skip(&mut self, depth: usize) -> WalkResult {
        let closer = match self.peek() {
            Some(b'"') => return self.string().map(drop),
            Some(b'{') => b'}',
            Some(b'[') => b']',
            _ => return self.literal().map(drop),
        };
        check_depth(depth)?;
        self.at += 1;
        let mut has_more = !self.eat(closer);
        while has_more {
            if closer == b'}' {
                self.name()?;
            }
            self.skip(depth + 1)?;
            has_more = self.has_more(closer)?;
        }
        Ok(())
    }
}

/// Most strings end within a few bytes, sooner than a vector search gets going.
#[inline(always)]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let mut at = 0;
    while let Some(&word) = bytes[at..].first_chunk().filter(|_| at < 24) {
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        let word = u64::from_le_bytes(word);
        let found =
            zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + memchr::memchr2(b'"', b'\\', &bytes[at..])?)
}

#[cold]
fn non_finite_length(bytes: &[u8]) -> Option<usize> {
    let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
    words
        .find(|word| bytes.starts_with(word.as_bytes()))
        .map(str::len)
}

fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes[from..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        (count > 0).then_some(from + count)
    };
    let start = usize::from(bytes.first() == Some(&b'-'));
    let mut end = if bytes.get(start) == Some(&b'0') {
        start + 1
    } else {
        digits(start)?
    };
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}
