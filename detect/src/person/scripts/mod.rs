//! Names in scripts other than Latin, which the model knows little of. Most have no capital letters,
//! and some no spaces, so each is read by its own rules, from name lists and the words around.
//!
//! The rules lean to silence, since a false alarm destroys data under `mask`. Each looks only a few
//! words either way, which keeps the time linear.

mod cased;
mod chinese;
mod japanese;
mod korean;
mod languages;
mod passage;
mod phrases;
mod spaced;
mod table;
#[cfg(test)]
mod tests;
mod thai;

use std::ops::Range;

use crate::Found;
use crate::evidence::Value;
use crate::text::{byte, char_at};
use passage::{Expected, Passage, expected_by, is_space};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Script {
    /// Cyrillic and Greek.
    Cased,
    Hebrew,
    Arabic,
    Devanagari,
    Thai,
    Hiragana,
    Katakana,
    Han,
    Hangul,
}

impl Script {
    fn of(letter: char) -> Option<Self> {
        // The commonest case, ahead of a search of the ranges.
        if matches!(letter, '\u{3400}'..='\u{9FFF}') {
            return Some(Self::Han);
        }
        Some(match letter {
            'Ά' | 'Έ'..='ώ' | 'Ѐ'..='ӿ' => Self::Cased,
            '\u{591}'..='\u{5BD}' | '\u{5BF}'..='\u{5C7}' | 'א'..='ת' | '׳' => Self::Hebrew,
            '\u{621}'..='\u{65F}' | '\u{670}'..='\u{6D3}' => Self::Arabic,
            '\u{900}'..='\u{963}' => Self::Devanagari,
            '\u{E01}'..='\u{E3A}' | '\u{E40}'..='\u{E4E}' => Self::Thai,
            '々' | 'ヶ' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{2FFFF}' => Self::Han,
            'ぁ'..='ゞ' => Self::Hiragana,
            'ァ'..='ヺ' | 'ー' => Self::Katakana,
            '가'..='힣' => Self::Hangul,
            _ => return None,
        })
    }

    fn has(self, letter: char) -> bool {
        Self::of(letter) == Some(self)
    }
}

/// What a script's rules make of one place in the text.
enum Reading {
    Name(Range<usize>),
    /// No name starts within so many bytes.
    Skip(usize),
}

pub fn is_caseless_at(text: &[u8], at: usize) -> bool {
    !byte(text, at).is_ascii() && is_caseless(char_at(text, at).0)
}

#[cold]
pub fn is_caseless(letter: char) -> bool {
    Script::of(letter).is_some_and(|script| script != Script::Cased)
}

/// Whether `at` is among the words that a label such as `customer:` introduces, in any language.
pub fn is_labelled_a_person(value: &Value, at: usize) -> bool {
    let window = &value.text[at.saturating_sub(2 * super::LONGEST_NAME)..at];
    let text = window
        .utf8_chunks()
        .last()
        .map_or("", |chunk| chunk.valid());
    let passage = Passage {
        text,
        offset: at - text.len(),
        value,
        has_kana: false,
    };
    // The model may have passed over the first words of the name.
    let is_in_a_name =
        |c: char| c.is_alphabetic() || is_caseless(c) || is_space(c) || "-.・·".contains(c);
    let first_word = text.trim_end_matches(is_in_a_name).len();
    [text.len(), first_word].into_iter().any(|at| {
        passage.expected(at) >= Expected::Party
            || expected_by(value.label_before(passage.offset + at)) >= Expected::Party
    })
}

#[inline(never)]
pub fn find(value: &Value, found: Found) {
    let mut offset = 0;
    for chunk in value.text.utf8_chunks() {
        let text = chunk.valid();
        let has_kana = text.contains(|c| matches!(c, 'ぁ'..='ヺ'));
        find_in(
            &Passage {
                text,
                offset,
                value,
                has_kana,
            },
            found,
        );
        offset += text.len() + chunk.invalid().len();
    }
}

fn find_in(passage: &Passage, found: Found) {
    let mut at = 0;
    while let Some((skipped, letter)) =
        (passage.text[at..].char_indices()).find(|(_, letter)| !letter.is_ascii())
    {
        at += skipped;
        match Script::of(letter).map_or(Reading::Skip(0), |script| read(script, passage, at)) {
            Reading::Name(name) => {
                if passage.expected(name.start) != Expected::Thing {
                    found(passage.offset + name.start, passage.offset + name.end);
                }
                at = name.end.max(at + letter.len_utf8());
            }
            Reading::Skip(length) => at += length.max(letter.len_utf8()),
        }
    }
}

fn read(script: Script, passage: &Passage, at: usize) -> Reading {
    match script {
        Script::Cased => cased::read(passage, at),
        Script::Hebrew => spaced::read(&languages::HEBREW, passage, at),
        Script::Arabic => spaced::read(&languages::ARABIC, passage, at),
        Script::Devanagari => spaced::read(&languages::HINDI, passage, at),
        Script::Thai => thai::read(passage, at),
        Script::Hangul => korean::read(passage, at),
        Script::Han | Script::Hiragana | Script::Katakana => match japanese::read(passage, at) {
            Reading::Skip(_) if !passage.has_kana => chinese::read(passage, at),
            reading => reading,
        },
    }
}

/// Whether `value` is one name, with at most a title beside it, in Arabic, Hebrew, Devanagari,
/// Thai, Chinese, Japanese, Korean, Cyrillic or Greek letters.
pub(crate) fn is_name_in_another_script(value: &str) -> bool {
    let value = value.trim();
    let titles = [
        &languages::ARABIC.titles,
        &languages::HEBREW.titles,
        &languages::HINDI.titles,
        &thai::TITLES,
        &chinese::HONORIFICS,
        &japanese::HONORIFICS,
        &korean::HONORIFICS,
    ];
    let is_at_most_a_title = |rest: &str| {
        let rest = rest.trim();
        let is_listed = |title| titles.iter().any(|titles| titles.has(title));
        rest.is_empty() || is_listed(rest) || is_listed(rest.trim_end_matches('.'))
    };
    let mut is_a_name = false;
    if value.chars().nth(crate::person::LONGEST_NAME).is_none() {
        find(&Value::new(value.as_bytes(), None), &mut |start, end| {
            is_a_name |= is_at_most_a_title(&value[..start]) && is_at_most_a_title(&value[end..]);
        });
    }
    is_a_name
}
