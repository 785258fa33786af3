//! Sets of short phrases, hashed at compile time.

use super::table::Key;

pub struct Phrases {
    /// Fingerprints, probed linearly. Empty slots are zero.
    slots: &'static [u32],
    /// In characters.
    longest: usize,
}

/// A set of the phrases in a string. White space parts them, and `_` is a space within one.
macro_rules! phrases {
    ($list:expr) => {{
        use $crate::person::scripts::phrases::{Phrases, count, hash};
        const HASHED: ([u32; 2 * count($list) + 1], usize) = hash($list);
        Phrases::new(&HASHED.0, HASHED.1)
    }};
}
pub(super) use phrases;

impl Phrases {
    pub const fn new(slots: &'static [u32], longest: usize) -> Self {
        Self { slots, longest }
    }

    pub fn has(&self, phrase: &str) -> bool {
        self.has_key(Key::of(phrase))
    }

    pub fn has_key(&self, key: Key) -> bool {
        self.slots[probe(self.slots, key)] != 0
    }

    /// The length of the longest phrase that `text` starts with.
    pub fn opening(&self, text: &str) -> Option<usize> {
        let (mut key, mut found) = (Key::EMPTY, None);
        for (at, letter) in text.char_indices().take(self.longest) {
            key = key.then(letter);
            if self.has_key(key) {
                found = Some(at + letter.len_utf8());
            }
        }
        found
    }

    /// `text` without the longest phrase that it ends with.
    pub fn strip_from_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let starts = text.char_indices().rev().take(self.longest);
        let start = starts.filter(|&(at, _)| self.has(&text[at..])).last()?.0;
        Some(&text[..start])
    }

    pub fn opens(&self, text: &str) -> bool {
        self.opening(text).is_some()
    }

    pub fn closes(&self, text: &str) -> bool {
        self.strip_from_end(text).is_some()
    }
}

const fn fingerprint(key: Key) -> u32 {
    (key.0 >> 16) as u32 | 1
}

/// The slot that holds `key`, or the empty one where it would go.
const fn probe(slots: &[u32], key: Key) -> usize {
    let mut index = (((key.0 >> 48) * slots.len() as u64) >> 16) as usize;
    while slots[index] != 0 && slots[index] != fingerprint(key) {
        index = if index + 1 == slots.len() {
            0
        } else {
            index + 1
        };
    }
    index
}

pub const fn count(list: &str) -> usize {
    let (bytes, mut at, mut count) = (list.as_bytes(), 0, 1);
    while at + 1 < bytes.len() {
        count += (bytes[at] <= b' ' && bytes[at + 1] > b' ') as usize;
        at += 1;
    }
    count
}

/// The slots, and the length of the longest phrase.
pub const fn hash<const SLOTS: usize>(list: &str) -> ([u32; SLOTS], usize) {
    let (mut slots, mut longest) = ([0; SLOTS], 0);
    let (mut key, mut length, mut rest) = (Key::EMPTY, 0, list.as_bytes());
    while !rest.is_empty() {
        let letter;
        (letter, rest) = split_first_char(rest);
        if letter > ' ' {
            key = key.then(if letter == '_' { ' ' } else { letter });
            length += 1;
        }
        if length > 0 && (letter <= ' ' || rest.is_empty()) {
            slots[probe(&slots, key)] = fingerprint(key);
            longest = if length > longest { length } else { longest };
            (key, length) = (Key::EMPTY, 0);
        }
    }
    (slots, longest)
}

/// `str::chars` is not `const`.
const fn split_first_char(utf8: &[u8]) -> (char, &[u8]) {
    let ones = utf8[0].leading_ones() as usize;
    let (mut code, mut width) = (utf8[0] as u32 & 0x7F >> ones, 1);
    while width < ones {
        code = code << 6 | utf8[width] as u32 & 0x3F;
        width += 1;
    }
    match char::from_u32(code) {
        Some(letter) => (letter, utf8.split_at(width).1),
        None => (' ', &[]),
    }
}
