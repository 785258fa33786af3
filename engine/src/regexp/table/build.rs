//! The subset construction, by characters. regex-automata's goes by bytes, so it cannot do
//! Unicode's `\b`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex_automata::nfa::thompson::{NFA, State as NfaState};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;

use super::{DEAD, State, Table};
use crate::regexp::alphabet::Alphabet;

/// 16 KiB.
const MAX_CELLS: usize = 8192;
/// A few milliseconds.
const MAX_STEPS: usize = 200_000;

/// What a state of the table stands for.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Subset {
    /// Before assertions are followed, since they depend on the next character.
    states: Vec<StateID>,
    /// Like the last character, to every assertion. Empty at the start of a text.
    before: &'static str,
}

pub(super) fn table(nfa: &NFA, alphabet: &Arc<Alphabet>) -> Option<Table> {
    let (ascii_columns, mut columns) = ascii_columns(nfa);
    let first_other_column = columns.len();
    columns.extend(&alphabet.representatives);
    let width = columns.len() + 1;

    let mut stepper = Stepper::new(nfa);
    let mut subsets = vec![Subset {
        states: vec![nfa.start_anchored()],
        before: "",
    }];
    let (mut rows, mut known) = (vec![DEAD; width], HashMap::<Subset, State>::default());
    while let Some(subset) = subsets.get(rows.len() / width - 1).cloned() {
        for &character in &columns {
            let next = stepper.step(&subset, character)?;
            rows.push(if next.states.is_empty() {
                DEAD
            } else if let Some(&state) = known.get(&next) {
                state
            } else {
                subsets.push(next.clone());
                let state = State::try_from(subsets.len() * width).ok()?;
                known.insert(next, state);
                state
            });
        }
        rows.push(stepper.may_end(&subset)?.into());
        if (subsets.len() + 1) * width > MAX_CELLS {
            return None;
        }
    }
    Some(Table {
        alphabet: alphabet.clone(),
        ascii_columns,
        first_other_column,
        start: State::try_from(width).ok()?,
        rows: rows.into(),
        end_column: columns.len(),
    })
}

/// The column of each ASCII character, and one character of each column.
fn ascii_columns(nfa: &NFA) -> ([u8; 128], Vec<char>) {
    let bits = |first: u8, last: u8| match first.is_ascii() {
        true => (u128::MAX << first) & (u128::MAX >> (127 - last.min(127))),
        false => 0,
    };
    let mut sets = HashSet::default();
    for state in nfa.states() {
        let mut by_target = HashMap::<StateID, u128>::default();
        let mut add = |first, last, next| *by_target.entry(next).or_default() |= bits(first, last);
        match state {
            NfaState::ByteRange { trans } => add(trans.start, trans.end, trans.next),
            NfaState::Sparse(sparse) => {
                (sparse.transitions.iter()).for_each(|it| add(it.start, it.end, it.next));
            }
            NfaState::Dense(dense) => {
                (0..128).for_each(|it| add(it, it, dense.transitions[usize::from(it)]));
            }
            _ => {}
        }
        sets.extend(by_target.into_values());
    }
    if has_inner_assertions(nfa) {
        let word = bits(b'0', b'9') | bits(b'A', b'Z') | bits(b'a', b'z') | 1 << b'_';
        sets.extend([word, 1 << b'\n', 1 << b'\r']);
    }

    let (mut columns, mut characters, mut unplaced) = ([0; 128], Vec::new(), u128::MAX);
    while unplaced != 0 {
        let first = unplaced.trailing_zeros() as u8;
        let side_of_first = |&set: &u128| if set >> first & 1 == 1 { set } else { !set };
        let mut alike = (sets.iter().map(side_of_first)).fold(unplaced, |all, set| all & set);
        unplaced &= !alike;
        while alike != 0 {
            columns[alike.trailing_zeros() as usize] = characters.len() as u8;
            alike &= alike - 1;
        }
        characters.push(first.into());
    }
    (columns, characters)
}

/// Whether any assertion looks at the characters beside it.
fn has_inner_assertions(nfa: &NFA) -> bool {
    let others = nfa.look_set_any().remove(Look::Start).remove(Look::End);
    !others.is_empty()
}

/// Its methods return None when the steps have run out.
struct Stepper<'a> {
    nfa: &'a NFA,
    has_inner_assertions: bool,
    steps_left: usize,
    /// For each state, what `steps_left` was at the start of the last closure that reached it.
    reached_in: Vec<usize>,
}

impl<'a> Stepper<'a> {
    fn new(nfa: &'a NFA) -> Self {
        Self {
            nfa,
            has_inner_assertions: has_inner_assertions(nfa),
            steps_left: MAX_STEPS,
            reached_in: vec![usize::MAX; nfa.states().len()],
        }
    }

    fn step(&mut self, from: &Subset, character: char) -> Option<Subset> {
        let mut text = String::from(from.before);
        text.push(character);
        let mut states = from.states.clone();
        for (at, byte) in text.bytes().enumerate().skip(from.before.len()) {
            let mut next = Vec::new();
            self.closure(states, &text, at, |state| {
                next.extend(match state {
                    NfaState::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
                    NfaState::Sparse(sparse) => sparse.matches_byte(byte),
                    NfaState::Dense(dense) => dense.matches_byte(byte),
                    _ => None,
                });
            })?;
            states = next;
        }
        states.sort_unstable();
        states.dedup();
        let before = match character {
            _ if !self.has_inner_assertions => " ",
            '\n' => "\n",
            '\r' => "\r",
            _ if !regex_syntax::is_word_character(character) => " ",
            _ if character.is_ascii() => "a",
            _ => "é",
        };
        Some(Subset { states, before })
    }

    fn may_end(&mut self, at: &Subset) -> Option<bool> {
        let mut is_match = false;
        self.closure(at.states.clone(), at.before, at.before.len(), |state| {
            is_match |= matches!(state, NfaState::Match { .. });
        })?;
        Some(is_match)
    }

    /// Visits the states that `pending` leads to at a place in a text, with no byte read.
    fn closure(
        &mut self,
        mut pending: Vec<StateID>,
        text: &str,
        at: usize,
        mut visit: impl FnMut(&NfaState),
    ) -> Option<()> {
        let this_closure = self.steps_left;
        while let Some(id) = pending.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if std::mem::replace(&mut self.reached_in[id], this_closure) == this_closure {
                continue;
            }
            match self.nfa.state(id) {
                NfaState::Look { look, next } => {
                    let holds = self.nfa.look_matcher().matches(*look, text.as_bytes(), at);
                    pending.extend(holds.then_some(next));
                }
                NfaState::Union { alternates } => pending.extend(alternates),
                NfaState::BinaryUnion { alt1, alt2 } => pending.extend([alt1, alt2]),
                NfaState::Capture { next, .. } => pending.push(*next),
                other => visit(other),
            }
        }
        Some(())
    }
}
