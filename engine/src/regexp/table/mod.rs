//! A complete deterministic automaton: one lookup for each character, and no memory for a search.

mod build;

use std::sync::Arc;

use regex_automata::nfa::thompson::NFA;

use super::alphabet::Alphabet;

/// A state is the offset of its row.
type State = u16;
const DEAD: State = 0;

pub(super) struct Table {
    alphabet: Arc<Alphabet>,
    ascii_columns: [u8; 128],
    /// The alphabet's kinds have their columns from here on.
    first_other_column: usize,
    start: State,
    /// Each row has the next state for each column, and then whether a text may end there.
    rows: Box<[State]>,
    end_column: usize,
}

impl Table {
    /// None if it would be large, or slow to build. `nfa` is anchored and reduced to `alphabet`.
    pub fn new(nfa: &NFA, alphabet: &Arc<Alphabet>) -> Option<Box<Self>> {
        build::table(nfa, alphabet).map(Box::new)
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.rows)
    }

    pub fn is_match(&self, mut text: &[u8]) -> bool {
        let mut state = self.start;
        while let [byte, rest @ ..] = text {
            let column = if let Some(&column) = self.ascii_columns.get(usize::from(*byte)) {
                text = rest;
                column.into()
            } else {
                let character = take_character(&mut text);
                self.first_other_column + self.alphabet.kind(character)
            };
            state = self.rows[usize::from(state) + column];
            if state == DEAD {
                return false;
            }
        }
        self.rows[usize::from(state) + self.end_column] != 0
    }
}

/// Takes one character beyond ASCII off a text, as `String::from_utf8_lossy` reads it.
#[inline]
fn take_character(text: &mut &[u8]) -> char {
    let low = |byte: u8| u32::from(byte & 0x3f);
    let (code, length) = match **text {
        [a @ 0xc2..=0xdf, b @ 0x80..=0xbf, ..] => (u32::from(a & 0x1f) << 6 | low(b), 2),
        [a @ 0xe1..=0xec, b @ 0x80..=0xbf, c @ 0x80..=0xbf, ..] => {
            (u32::from(a & 0x0f) << 12 | low(b) << 6 | low(c), 3)
        }
        _ => {
            let chunk = text[..text.len().min(4)].utf8_chunks().next();
            let (valid, invalid) = chunk.map_or(("", *text), |it| (it.valid(), it.invalid()));
            let replaced = (char::REPLACEMENT_CHARACTER.into(), invalid.len());
            (valid.chars().next()).map_or(replaced, |it| (it.into(), it.len_utf8()))
        }
    };
    *text = &text[length..];
    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
}
