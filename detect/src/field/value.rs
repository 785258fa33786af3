//! One value of a field, and what can be said of it with no name to go by.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::vocabulary::listed;
use super::words::Words;
use crate::forms::is_placeholder;
use crate::text::class_changes;

/// What a schema, or JSON's syntax, says that a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Text,
    Bytes,
    Integer,
    Float,
    Boolean,
    /// A date or a timestamp, however it is stored.
    Date,
    /// Enums, UUIDs, decimals and the like.
    Other,
}

/// Whether a word stands under a heading of `values.txt`.
pub(super) fn is_listed(heading: &str, word: &[u8]) -> bool {
    static WORDS: LazyLock<HashSet<(&str, &[u8])>> = LazyLock::new(|| {
        let words = listed(include_str!("values.txt"));
        words.map(|(list, word)| (list, word.as_bytes())).collect()
    });
    WORDS.contains(&(heading, word))
}

pub(super) struct Cell<'a> {
    /// Trimmed. Empty if the value is not UTF-8.
    pub text: &'a str,
    pub value_type: ValueType,
    pub words: Words,
    pub digits: usize,
    pub letters: usize,
    pub spaces: usize,
}

impl<'a> Cell<'a> {
    pub fn new(value: &'a [u8], value_type: ValueType) -> Self {
        let text = str::from_utf8(value).unwrap_or_default().trim();
        let (mut digits, mut letters, mut spaces) = (0, 0, 0);
        for c in text.chars() {
            digits += usize::from(c.is_numeric());
            letters += usize::from(c.is_alphabetic());
            spaces += usize::from(c.is_whitespace());
        }
        Self {
            text,
            value_type: match text.is_empty() && !value.trim_ascii().is_empty() {
                true => ValueType::Bytes,
                false => value_type,
            },
            words: Words::of(text),
            digits,
            letters,
            spaces,
        }
    }

    pub fn is(&self, heading: &str) -> bool {
        self.digits == 0 && is_listed(heading, self.words.letters())
    }

    pub fn has_word(&self, heading: &str) -> bool {
        self.words.iter().any(|word| is_listed(heading, word))
    }

    pub fn is_binary(&self) -> bool {
        self.text.is_empty() && self.value_type == ValueType::Bytes
    }

    /// It stands where a value would: `N/A`, a zero, a mask, a template's variable, an envelope.
    pub fn is_placeholder(&self) -> bool {
        let text = self.text;
        let is_blank = |c: char| !c.is_alphanumeric() || matches!(c, '0' | 'x' | 'X');
        !self.is_binary()
            && (text.chars().all(is_blank)
                || text == "\\N"
                || self.is("placeholder")
                // A list, an object or a mailbox in brackets is a value.
                || is_placeholder(text.as_bytes()) && !text.contains(['"', '@', ',']))
    }

    pub fn is_partly_masked(&self) -> bool {
        ["**", "••", "XXXX", "xxxx"]
            .iter()
            .any(|it| self.text.contains(it))
    }

    pub fn is_boolean(&self) -> bool {
        self.value_type == ValueType::Boolean || self.is("boolean")
    }

    pub fn is_url(&self) -> bool {
        self.text.contains("://")
            || self.text.starts_with('/') && !self.is_date()
            || self.text.starts_with("arn:")
    }

    pub fn is_a_hash(&self) -> bool {
        let is_hex = || self.text.bytes().all(|it| it.is_ascii_hexdigit());
        self.spaces == 0 && (self.text.len() >= 24 || self.text.len() >= 16 && is_hex())
    }

    pub fn is_uuid(&self) -> bool {
        self.text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
    }

    pub fn number(&self) -> Option<f64> {
        let is_short = self.letters <= 1 && self.text.len() < 40;
        is_short.then(|| self.text.replace(',', ".").parse().ok())?
    }

    /// A day in any order of its parts, perhaps with a time.
    pub fn is_date(&self) -> bool {
        let mut runs = (self.text.split(|c: char| !c.is_ascii_digit())).filter(|it| !it.is_empty());
        let is_year = |run: &str| matches!(run.parse(), Ok(1800..=2100)) && run.len() == 4;
        let is_small = |run: &str| run.len() <= 2;
        self.value_type == ValueType::Date
            // .NET's JSON
            || self.text.starts_with("/Date(")
            || self.text.len() <= 64
                && match (runs.next(), runs.next(), runs.next()) {
                    (Some(a), Some(b), Some(c)) if is_small(b) => {
                        is_small(a) && (is_small(c) || is_year(c)) || is_year(a) && is_small(c)
                    }
                    // `3 May 1980`, `03-MAY-80`
                    (Some(a), Some(b), _) => {
                        let has_month = (3..=16).contains(&self.letters);
                        has_month && (is_small(a) && (is_year(b) || b.len() == 2) || is_year(a))
                    }
                    _ => false,
                }
    }

    /// Letters and digits as a generator strings them together.
    pub fn is_random(&self) -> bool {
        self.spaces == 0 && class_changes(self.text.as_bytes()) >= 4
    }
}
