//! Splits text into words, each with its letter case, the punctuation before it and its lexicon entry.

use super::lexicon::{Column, Entry, Key};
use super::scripts::is_caseless;
use crate::text::{byte, byte_before, char_at};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Shape {
    /// Stands before the first word and after the last.
    #[default]
    Edge,
    Lower,
    Title,
    Upper,
    Initial,
    /// `CacheManager`, `iPhone`.
    Mixed,
    Number,
    /// Part of a URL, path, handle, file name or identifier.
    Code,
}

/// What stands between two words.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Gap {
    /// The first and last marks other than spaces, or 0.
    pub first: u8,
    pub last: u8,
    pub spaced: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Word {
    pub start: usize,
    pub end: usize,
    pub shape: Shape,
    pub gap: Gap,
    pub key: Key,
    pub entry: Entry,
}

impl Word {
    pub fn is_capitalised(&self) -> bool {
        matches!(
            self.shape,
            Shape::Title | Shape::Upper | Shape::Initial | Shape::Mixed
        )
    }

    /// Spares the model most of a sentence.
    pub fn could_be_a_name(&self) -> bool {
        let get = |column| self.entry.get(column);
        if get(Column::CommonWord) >= 4
            && get(Column::FirstName) + get(Column::Surname) == 0
            && self.end - self.start > 1
        {
            return false;
        }
        self.is_capitalised()
            || (self.shape == Shape::Lower
                && (get(Column::Personhood) >= 6
                    || get(Column::CommonWord) == 0 && get(Column::Frequency) < 4
                    || get(Column::FirstName) >= 6 && get(Column::Frequency) < 7
                    || self.end - self.start == 1 && get(Column::Frequency) < 7))
    }

    /// Whether only a space, a hyphen or an initial's dot parts this word from `previous`.
    pub fn continues(&self, previous: &Self) -> bool {
        let Gap {
            first,
            last,
            spaced,
        } = self.gap;
        let is_word = |word: &Self| !matches!(word.shape, Shape::Edge | Shape::Code);
        is_word(self)
            && is_word(previous)
            && first == last
            && match first {
                0 => true,
                b'-' => !spaced,
                b'.' => previous.end - previous.start == 1,
                _ => false,
            }
    }
}

/// How letters of the scripts that have no capitals are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caseless {
    /// As filler between words, so that a Latin name in a Chinese clause stands alone.
    Skipped,
    /// As any other letters.
    Read,
}

pub struct Words<'a> {
    text: &'a [u8],
    caseless: Caseless,
    at: usize,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a [u8], caseless: Caseless) -> Self {
        Self {
            text,
            caseless,
            at: 0,
        }
    }

    /// The next words; at the end of the text, edges.
    pub fn fill(&mut self, words: &mut [Word]) {
        words.fill(Word::default());
        let mut count = 0;
        for word in words.iter_mut() {
            word.gap = self.read_gap();
            word.start = self.at;
            match self.text.get(self.at) {
                Some(0x80..) if self.skip_caseless() => word.shape = Shape::Lower,
                Some(_) => self.read_word(word),
                None => {}
            }
            word.end = self.at;
            if word.shape == Shape::Edge {
                break;
            }
            count += 1;
        }
        // In a loop of their own, so that the waits for memory overlap.
        words[..count].iter().for_each(|word| word.key.prefetch());
        for word in words[..count].iter_mut().filter(|it| !it.key.is_empty()) {
            word.entry = word.key.look_up();
        }
    }

    fn read_gap(&mut self) -> Gap {
        let mut gap = Gap::default();
        if let [b' ', b'a'..=b'z' | b'A'..=b'Z', ..] = self.text[self.at..] {
            self.at += 1;
            gap.spaced = true;
            return gap;
        }
        while self.at < self.text.len() {
            let (c, mut width) = char_at(self.text, self.at);
            let mark = match c {
                ' ' | '\u{A0}' | '\u{FEFF}' => 0,
                _ if c.is_alphanumeric() || c == '_' => break,
                '\r' | '\t' => b'\n',
                '\\' if matches!(byte(self.text, self.at + 1), b'n' | b'r' | b't') => {
                    width = 2;
                    b'\n'
                }
                '’' | '‘' => b'\'',
                '“' | '”' => b'"',
                _ if c.is_ascii() => c as u8,
                _ => b'*',
            };
            if mark == 0 {
                gap.spaced = true;
            } else {
                gap.first = if gap.first == 0 { mark } else { gap.first };
                gap.last = mark;
            }
            self.at += width;
        }
        gap
    }

    /// Chinese and the like put no space before a Latin name, which is a word of its own.
    #[cold]
    fn skip_caseless(&mut self) -> bool {
        let start = self.at;
        while let (c, width) = char_at(self.text, self.at)
            && self.skips(c)
        {
            self.at += width;
        }
        self.at > start
    }

    fn skips(&self, letter: char) -> bool {
        self.caseless == Caseless::Skipped && is_caseless(letter)
    }

    fn read_word(&mut self, word: &mut Word) {
        let (mut letters, mut capitals, mut others) = (0, 0, 0);
        loop {
            // A copy stays in registers.
            let (mut key, mut count) = (word.key, 0);
            for &letter in self.text[self.at..]
                .iter()
                .take_while(|it| it.is_ascii_lowercase())
            {
                key.push(char::from(letter));
                count += 1;
            }
            (word.key, letters, self.at) = (key, letters + count, self.at + count);
            if matches!(byte(self.text, self.at), b' ' | b',' | b'.') {
                break;
            }
            let (c, width) = char_at(self.text, self.at);
            if !c.is_ascii() && self.skips(c) {
                break;
            } else if c.is_alphabetic() {
                word.key.push(c);
                letters += 1;
                capitals += usize::from(c.is_uppercase());
            } else if c.is_numeric() || c == '_' {
                others += 1;
            } else if !is_accent(c) && !self.is_apostrophe_in_a_name(c, width, word.start) {
                break;
            }
            self.at += width;
        }
        word.end = self.at;
        let opens_with_capital = capitals > 0 && char_at(self.text, word.start).0.is_uppercase();
        word.shape = match (letters, capitals) {
            (0, _) => Shape::Number,
            _ if others > 0 || self.is_in_code(word, opens_with_capital) => Shape::Code,
            (_, 0) => Shape::Lower,
            (1, _) => Shape::Initial,
            _ if letters == capitals => Shape::Upper,
            (_, 1) if opens_with_capital => Shape::Title,
            (_, 2) if super::proper_name::prefix_len(&self.text[word.start..word.end]) > 0 => {
                Shape::Title
            }
            _ => Shape::Mixed,
        };
        if matches!(word.shape, Shape::Number | Shape::Code) {
            word.key = Key::default();
        }
    }

    /// `O'Brien` and `d'Angelo`, but not `I'm` or `Ann's`.
    fn is_apostrophe_in_a_name(&self, c: char, width: usize, start: usize) -> bool {
        matches!(c, '\'' | '’')
            && self.at == start + 1
            && b"OoDd".contains(&self.text[start])
            && byte(self.text, self.at + width).is_ascii_alphabetic()
    }

    fn is_in_code(&self, word: &Word, capitalised: bool) -> bool {
        let (before, two_before) = (
            byte_before(self.text, word.start, 1),
            byte_before(self.text, word.start, 2),
        );
        let (after, two_after) = (byte(self.text, word.end), byte(self.text, word.end + 1));
        let opened = match before {
            b'@' | b'#' | b'\\' | b'$' => true,
            b'/' => !capitalised || !two_before.is_ascii_lowercase(),
            b'.' => !capitalised && two_before.is_ascii_alphanumeric(),
            b':' => two_before == b':',
            b'-' => two_before.is_ascii_digit(),
            _ => false,
        };
        let closed = match after {
            b'@' => true,
            b'.' | b'/' => two_after.is_ascii_lowercase() || two_after.is_ascii_digit(),
            b':' => matches!(two_after, b':' | b'/'),
            b'-' => two_after.is_ascii_digit(),
            b'(' => two_after == b')',
            _ => false,
        };
        opened || closed
    }
}

/// A combining mark, as macOS writes accents.
pub fn is_accent(c: char) -> bool {
    ('\u{300}'..='\u{36F}').contains(&c)
}
