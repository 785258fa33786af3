//! Splits one name into words, however it is written: `dateOfBirth`, `DATE_OF_BIRTH`, `Kundenname`.

use super::vocabulary::{Claim, Holds, Sense};
use crate::lookalikes;
use crate::person::lexicon::{Column, Key, fold};

/// Of a longer name only the start is read.
const MAX_BYTES: usize = 120;
const LONGEST_PHRASE: usize = 5;
const LONGEST_COMPOUND: usize = 40;

/// Letters in lower case and with no accents, and where their words end.
pub(super) struct Words {
    letters: [u8; MAX_BYTES + 4],
    ends: [u8; MAX_BYTES + 1],
    count: usize,
}

impl Words {
    pub fn of(text: &str) -> Self {
        let mut words = Self {
            letters: [0; _],
            ends: [0; _],
            count: 0,
        };
        let (mut len, mut previous) = (0, ' ');
        let plain = |c| {
            lookalikes::ascii(c)
                .filter(char::is_ascii_alphabetic)
                .unwrap_or(c)
        };
        let mut chars = text.chars().map(plain).peekable();
        while let Some(c) = chars.next().filter(|_| len < MAX_BYTES) {
            // A combining accent, or the apostrophe of `driver's`.
            if matches!(c, '\u{300}'..='\u{36F}' | '\'' | '’') {
                continue;
            }
            let opens_word = c.is_uppercase()
                && (previous.is_lowercase() || chars.peek().is_some_and(|it| it.is_lowercase()));
            if opens_word || !c.is_alphabetic() {
                words.end_word(len);
            }
            let room = &mut words.letters[len..];
            len += match c {
                _ if !c.is_alphabetic() => 0,
                'ß' => room.iter_mut().take(2).map(|it| *it = b's').count(),
                _ if c.is_ascii() => c.to_ascii_lowercase().encode_utf8(room).len(),
                _ => fold(c).encode_utf8(room).len(),
            };
            previous = c;
        }
        words.end_word(len);
        words
    }

    fn end_word(&mut self, len: usize) {
        if len > usize::from(self.ends[self.count]) {
            self.count += 1;
            self.ends[self.count] = len as u8;
        }
    }

    fn joined(&self, first: usize, end: usize) -> &[u8] {
        &self.letters[self.ends[first].into()..self.ends[end].into()]
    }

    /// All the words as one.
    pub fn letters(&self) -> &[u8] {
        self.joined(0, self.count)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.count).map(|index| self.joined(index, index + 1))
    }

    /// Appends the meaning of each phrase, taking the longest that is known.
    pub fn add_senses(&self, senses: &mut Vec<Sense>) {
        let mut at = 0;
        while at < self.count {
            let ends = (at + 1..=self.count.min(at + LONGEST_PHRASE)).rev();
            let mut known = ends.filter_map(|end| Some((Sense::of(self.joined(at, end))?, end)));
            match known.next() {
                Some((sense, end)) => {
                    senses.push(sense);
                    at = end;
                }
                None => {
                    add_compound(self.joined(at, at + 1), senses);
                    at += 1;
                }
            }
        }
    }
}

fn add_compound(word: &[u8], senses: &mut Vec<Sense>) {
    // The `c` of `c_name` is a table's initial.
    if word.len() == 1 {
        return senses.push(Sense::Filler);
    }
    // `trace` is no race, and `compass` no password.
    let is_english = || {
        let word = str::from_utf8(word).unwrap_or_default();
        Key::of(word).look_up().get(Column::CommonWord) > 0
    };
    if !(4..=LONGEST_COMPOUND).contains(&word.len()) || is_english() {
        return senses.push(Sense::Unknown);
    }
    if add_known_parts(word, 3, senses) {
        return;
    }
    // A table's initial again: `essn`, `cphone`.
    if let Some(sense @ Sense::Claims(Claim { is_plain: true, .. })) = Sense::of(&word[1..]) {
        return senses.push(sense);
    }
    // A long word is known by itself, whatever is joined to it.
    let telling = |part: &[u8]| {
        Sense::of(part).filter(|sense| match part.len() {
            5.. => true,
            4 => sense.holds() == Some(Holds::Name),
            _ => matches!(part, b"dob" | b"ssn"),
        })
    };
    if let Some(head) = (1..word.len() - 2).find_map(|at| telling(&word[at..])) {
        senses.extend([Sense::Unknown, head]);
    } else {
        senses.extend(
            (5..word.len() - 1)
                .rev()
                .find_map(|at| telling(&word[..at])),
        );
        senses.push(Sense::Unknown);
    }
}

/// Whether the word is made of at most so many known ones.
fn add_known_parts(word: &[u8], parts: usize, senses: &mut Vec<Sense>) -> bool {
    let before = senses.len();
    for at in (2..=word.len()).rev() {
        let (start, rest) = word.split_at(at);
        // Two letters are found in any word by chance.
        let is_telling = |sense: &Sense| at > 2 || sense.holds().is_none() || start == b"nm";
        if (parts > 1 || rest.is_empty())
            && let Some(sense) = Sense::of(start).filter(is_telling)
        {
            senses.push(sense);
            if rest.is_empty() || add_known_parts(rest, parts - 1, senses) {
                return true;
            }
            senses.truncate(before);
        }
    }
    false
}
