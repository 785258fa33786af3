//! Words in alphabets that use spaces, and what stands between them.

use super::lexicon::{EMPTY, mix};
use crate::text::{byte, char_at};

const STARTS: u8 = 1;
const CONTINUES: u8 = 2;
const DIGIT: u8 = 4;
const LONGEST_GAP: usize = 12;
/// Bounds each look back, so that time stays linear.
const LONGEST_WORD_BEHIND: usize = 48;

/// The first bytes of punctuation, emoji and unspaced scripts belong to no word.
const CLASSES: [u8; 256] = {
    let (mut classes, mut b) = ([0; 256], 0);
    while b < classes.len() {
        classes[b] = match b as u8 {
            b'0'..=b'9' => STARTS | CONTINUES | DIGIT,
            b'a'..=b'z' | b'A'..=b'Z' | 0xC3..=0xDF | 0xE1 => STARTS | CONTINUES,
            0x80..=0xBF => CONTINUES,
            _ => 0,
        };
        b += 1;
    }
    classes
};

fn is(class: u8, b: u8) -> bool {
    CLASSES[usize::from(b)] & class != 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Space,
    /// Ends an abbreviation, or a sentence.
    Dot,
    /// A comma, a line's end, or a dash between spaces.
    Comma,
    /// A hyphen, slash or apostrophe alone.
    Joint,
    /// `#`, as before a number.
    Hash,
    Other,
}

impl Gap {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            b" " | b"\xC2\xA0" => Self::Space,
            b"-" | b"/" | b"'" | b"\xE2\x80\x99" => Self::Joint,
            b" - " | b" \xE2\x80\x93 " => Self::Comma,
            b"/ " => Self::Dot,
            _ if bytes.iter().filter(|&&b| b == b'\n').count() > 1 => Self::Other,
            _ => match bytes.trim_ascii() {
                b"" | b"." if bytes.contains(&b'\n') => Self::Comma,
                b"" => Self::Space,
                b"." | [0xC2, 0xAA | 0xB0 | 0xBA] | [b'.', 0xC2, 0xAA | 0xBA] => Self::Dot,
                b"," | b".," | [0xC2, 0xAA | 0xBA, b','] => Self::Comma,
                b"#" | b". #" | b", #" | b"., #" => Self::Hash,
                _ => Self::Other,
            },
        }
    }

    /// Whether the words on either side can be parts of one name.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Space | Self::Dot | Self::Joint)
    }
}

#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a [u8],
    pub start: usize,
    pub end: usize,
    /// The same in any letter case.
    pub hash: u64,
    pub has_digit: bool,
    /// Between this word and the one that it was reached from.
    pub gap: Gap,
}

impl<'a> Word<'a> {
    /// The first word that starts at or after `from`.
    #[inline]
    pub fn first(text: &'a [u8], from: usize) -> Option<Self> {
        let skipped = text.get(from..)?.iter().position(|&b| is(STARTS, b))?;
        Some(Self::at(text, from + skipped))
    }

    #[inline]
    fn at(text: &'a [u8], start: usize) -> Self {
        let (mut end, mut hash, mut classes) = (start, EMPTY, 0);
        for &b in text[start..].iter().take_while(|&&b| is(CONTINUES, b)) {
            classes |= CLASSES[usize::from(b)];
            hash = mix(hash, b);
            end += 1;
        }
        Self {
            text,
            start,
            end,
            hash,
            has_digit: classes & DIGIT != 0,
            gap: Gap::Other,
        }
    }

    /// The word that closely follows the offset `end`.
    pub fn after(text: &'a [u8], end: usize) -> Option<Self> {
        let mut near = text.get(end..)?.iter().take(LONGEST_GAP);
        let start = end + near.position(|&b| is(STARTS, b))?;
        let gap = Gap::of(&text[end..start]);
        Some(Self {
            gap,
            ..Self::at(text, start)
        })
    }

    pub fn next(&self) -> Option<Self> {
        Self::after(self.text, self.end)
    }

    pub fn previous(&self) -> Option<Self> {
        let text = self.text;
        let mut near = text[..self.start].iter().rev().take(LONGEST_GAP);
        let last = self.start - near.position(|&b| is(STARTS, b))?;
        let behind = text[..last].iter().rev().take(LONGEST_WORD_BEHIND);
        let len = behind.take_while(|&&b| is(CONTINUES, b)).count();
        let word = Self::first(text, last - len).filter(|_| len < LONGEST_WORD_BEHIND)?;
        let gap = Gap::of(text.get(word.end..self.start)?);
        Some(Self { gap, ..word })
    }

    pub fn bytes(&self) -> &'a [u8] {
        &self.text[self.start..self.end]
    }

    /// The text from this word on.
    pub fn onward(&self) -> &'a [u8] {
        &self.text[self.start..]
    }

    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn byte_after(&self) -> u8 {
        byte(self.text, self.end)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        let bytes = self.bytes();
        words
            .iter()
            .any(|word| bytes.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn leading_digits(&self) -> usize {
        let bytes = self.bytes().iter();
        bytes.take_while(|b| b.is_ascii_digit()).count()
    }

    /// Its value, if it is nine digits or fewer and nothing else.
    pub fn number(&self) -> Option<u32> {
        (self.len() <= 9 && self.leading_digits() == self.len()).then(|| value_of(self.bytes()))
    }

    pub fn is_year(&self) -> bool {
        matches!(self.number(), Some(1800..=2099))
    }

    /// `1st`, `42nd`.
    pub fn is_ordinal(&self) -> bool {
        let digits = self.leading_digits();
        let ending = &self.bytes()[digits..];
        (1..=3).contains(&digits)
            && [b"st", b"nd", b"rd", b"th"]
                .iter()
                .any(|known| ending.eq_ignore_ascii_case(*known))
    }

    pub fn is_capitalised(&self) -> bool {
        char_at(self.text, self.start).0.is_uppercase()
    }

    /// Capitalised, but not all in capitals.
    pub fn is_title(&self) -> bool {
        self.is_capitalised() && !self.bytes().iter().all(u8::is_ascii_uppercase)
    }
}

/// The number that up to nine ASCII digits spell.
pub fn value_of(digits: &[u8]) -> u32 {
    let digits = digits.iter().take(9);
    digits.fold(0, |value, digit| value * 10 + u32::from(digit & 0xF))
}

/// Where `shape` ends if `text` has it at `at`. In a shape, `9` is a digit, `A` a capital, `a` any
/// letter and `x` a letter or digit.
pub fn shape_end(text: &[u8], at: usize, shape: &str) -> Option<usize> {
    let end = at + shape.len();
    let fits = |(b, wanted): (&u8, u8)| match wanted {
        b'9' => b.is_ascii_digit(),
        b'A' => b.is_ascii_uppercase(),
        b'a' => b.is_ascii_alphabetic(),
        b'x' => b.is_ascii_alphanumeric(),
        _ => *b == wanted,
    };
    let all_fit = text.get(at..end)?.iter().zip(shape.bytes()).all(fits);
    (all_fit && !is(STARTS, byte(text, end))).then_some(end)
}

/// Where the run of at most `longest` bytes that `belongs` accepts ends.
pub fn short_run_end(
    text: &[u8],
    at: usize,
    longest: usize,
    belongs: impl Fn(&u8) -> bool,
) -> usize {
    let run = text.iter().skip(at).take(longest);
    at + run.take_while(|b| belongs(b)).count()
}
