//! One deterministic automaton for the paths of all rules.
//!
//! A state is the set of positions that the rules' paths have reached. States are built when a
//! record first reaches them; after that a step is one table lookup, however many rules there are.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;

use super::alphabet::{Alphabet, EMBEDDED, FIRST_CONTAINER, Move, OTHER, OTHER_INDEX, Symbol};
use crate::rules::{CompiledRule, Segment};
use crate::walk::{Container, WalkError};

const CHUNK: usize = 64;
const MAX_STATES: usize = 256 * CHUNK;
const MAX_TABLE_BYTES: usize = 16 << 20;
const NOT_BUILT: StateId = StateId::MAX;

pub(crate) type StateId = u32;
pub(super) type Position = u32;
type Chunk = Box<[OnceLock<State>]>;

/// The rules' wildcards combine into more states than are allowed.
#[derive(Clone, Copy)]
pub(crate) struct TooComplex;

impl From<TooComplex> for WalkError {
    fn from(_: TooComplex) -> Self {
        Self::TooComplex
    }
}

/// What a path waits for at one position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Name(Symbol),
    AnyName,
    AnyDepth,
    Mark(Symbol),
    FieldJson,
    RootJson,
    Token {
        name: Symbol,
        index: Option<Symbol>,
    },
    /// The path is complete. It stays so for everything inside the value.
    Done,
}

impl Wait {
    pub fn is_for(self, symbol: Symbol) -> bool {
        matches!(self, Self::Name(name) | Self::Token { name, .. } if name == symbol)
    }
}

pub(crate) struct State {
    /// The rules that select this value, in order of precedence.
    pub selected: Box<[usize]>,
    /// The rules whose pointer goes into this value's text.
    pub pointing: Box<[usize]>,
    /// The rules that need JSON in this value's text to be read: their path goes on with a name, or
    /// they test each value in it.
    pub naming: Box<[usize]>,
    /// Whether a `detect` rule is among those that select it.
    pub detects: bool,
    /// Whether one of those examines the key that it is under, or might be taken to hide it.
    pub concerns_key: bool,
    /// Set if the only rule with a say about this value is one that always encrypts it in place.
    pub sole_encryption: Option<Arc<CompiledRule>>,
    pub(super) positions: Box<[Position]>,
    awaits_index: bool,
    next: Box<[AtomicU32]>,
}

impl State {
    /// No rule can match here or below.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.positions.is_empty()
    }
}

pub(crate) struct Automaton {
    pub(super) rules: Vec<Arc<CompiledRule>>,
    pub(super) alphabet: Alphabet,
    /// Each position's rule, and what it waits for.
    pub(super) waits: Vec<(usize, Wait)>,
    first_positions: Vec<Position>,
    /// Append-only, so that threads read states without a lock. Most plans need only the first chunk.
    first_states: OnceLock<Chunk>,
    later_states: OnceLock<Box<[OnceLock<Chunk>]>>,
    built: Mutex<Built>,
}

#[derive(Default)]
struct Built {
    ids: HashMap<Vec<Position>, StateId>,
    bytes: usize,
}

impl Automaton {
    pub fn new(rules: Vec<Arc<CompiledRule>>) -> Self {
        let (mut alphabet, mut waits, mut first_positions) = (Alphabet::new(), vec![], vec![]);
        for (index, rule) in rules.iter().enumerate() {
            first_positions.push(waits.len() as Position);
            let steps = rule
                .path
                .segments
                .iter()
                .map(|segment| wait(segment, &mut alphabet));
            waits.extend(steps.chain([Wait::Done]).map(|wait| (index, wait)));
        }
        let (first_states, later_states, built) = Default::default();
        Self {
            rules,
            alphabet,
            waits,
            first_positions,
            first_states,
            later_states,
            built,
        }
    }

    pub fn start(&self, rules: &[usize]) -> Result<StateId, TooComplex> {
        self.intern(
            rules
                .iter()
                .map(|&rule| self.first_positions[rule])
                .collect(),
        )
    }

    #[inline(always)]
    pub fn state(&self, id: StateId) -> Result<&State, TooComplex> {
        let id = id as usize;
        let find = || match id {
            ..CHUNK => self.first_states.get()?.get(id)?.get(),
            _ => self.later_states.get()?[id / CHUNK].get()?[id % CHUNK].get(),
        };
        find().ok_or(TooComplex)
    }

    #[inline(always)]
    pub fn step<'a>(&'a self, from: &'a State, symbol: Symbol) -> Result<&'a State, TooComplex> {
        match from.next[symbol].load(Ordering::Acquire) {
            NOT_BUILT => self.build_step(from, symbol),
            id => self.state(id),
        }
    }

    pub fn name<'a>(&'a self, from: &'a State, name: &[u8]) -> Result<&'a State, TooComplex> {
        if from.is_dead() {
            Ok(from)
        } else {
            self.step(from, self.alphabet.name(name))
        }
    }

    pub fn element<'a>(&'a self, from: &'a State, index: usize) -> Result<&'a State, TooComplex> {
        self.step(
            from,
            if from.awaits_index {
                self.alphabet.index(index)
            } else {
                OTHER_INDEX
            },
        )
    }

    /// Notes a record name or a tag.
    #[inline]
    pub fn mark<'a>(&'a self, from: &'a State, symbol: Symbol) -> Result<&'a State, TooComplex> {
        if symbol == OTHER {
            Ok(from)
        } else {
            self.step(from, symbol)
        }
    }

    pub fn embedded<'a>(&'a self, from: &'a State) -> Result<&'a State, TooComplex> {
        self.step(from, EMBEDDED)
    }

    pub fn inside<'a>(&'a self, from: &'a State, of: Container) -> Result<&'a State, TooComplex> {
        self.step(from, FIRST_CONTAINER + of as Symbol)
    }

    /// The state of a place that has two paths.
    pub fn either<'a>(&'a self, one: &'a State, other: &'a State) -> Result<&'a State, TooComplex> {
        let includes = |large: &State, small: &State| {
            let mut positions = small.positions.iter();
            std::ptr::eq(large, small)
                || positions.all(|it| large.positions.binary_search(it).is_ok())
        };
        if includes(one, other) {
            Ok(one)
        } else if includes(other, one) {
            Ok(other)
        } else {
            self.state(self.intern([&*one.positions, &*other.positions].concat())?)
        }
    }

    /// The rules that could match at or below a state. One may come more than once.
    pub fn live_rules<'a>(&'a self, state: &'a State) -> impl Iterator<Item = usize> + 'a {
        state.positions.iter().map(|&it| self.waits[it as usize].0)
    }

    #[cold]
    fn build_step(&self, from: &State, symbol: Symbol) -> Result<&State, TooComplex> {
        let mut reached = Vec::new();
        for &position in &from.positions {
            let (stays, advances) = self.follow(from, position, symbol);
            reached.extend(stays.then_some(position));
            reached.extend(advances.then_some(position + 1));
        }
        let id = self.intern(reached)?;
        from.next[symbol].store(id, Ordering::Release);
        self.state(id)
    }

    /// Whether a position survives a move, and whether the move satisfies it.
    pub(super) fn follow(&self, from: &State, position: Position, symbol: Symbol) -> (bool, bool) {
        let (rule, wait) = self.waits[position as usize];
        match (self.alphabet.moves[symbol], wait) {
            (Move::Name, Wait::Name(name) | Wait::Token { name, .. }) => (false, name == symbol),
            (Move::Name, _) => (
                matches!(wait, Wait::AnyDepth | Wait::Done),
                wait == Wait::AnyName,
            ),
            (Move::Index, Wait::Token { index, .. }) => (false, index == Some(symbol)),
            (Move::Index, _) => (wait != Wait::RootJson, false),
            (Move::InAny(part), _) => self.follow_into_any(position, part),
            (Move::Mark, _) => (true, wait == Wait::Mark(symbol)),
            // Masks come before encryption, so spans are masked inside before a pointer encrypts.
            (Move::Embedded, Wait::Done) => {
                let rule = &self.rules[rule];
                (rule.masks_spans() || rule.tests_whole_values(), false)
            }
            (Move::Embedded, Wait::FieldJson | Wait::RootJson) => (false, true),
            (Move::Embedded, Wait::Mark(_)) => (false, false),
            (Move::Embedded, _) => (true, false),
            (Move::Inside(container), _) => {
                let is_selected = from.selected.binary_search(&rule).is_ok();
                (
                    !(is_selected && self.rules[rule].takes_whole(container)),
                    false,
                )
            }
        }
    }

    pub(super) fn intern(&self, mut positions: Vec<Position>) -> Result<StateId, TooComplex> {
        let mut at = 0;
        while let Some(&position) = positions.get(at) {
            let (_, wait) = self.waits[position as usize];
            if matches!(wait, Wait::AnyDepth | Wait::FieldJson | Wait::RootJson) {
                positions.push(position + 1);
            }
            at += 1;
        }
        positions.sort_unstable();
        positions.dedup();

        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&id) = built.ids.get(&positions) {
            return Ok(id);
        }
        let id = built.ids.len();
        if id >= MAX_STATES || built.bytes > MAX_TABLE_BYTES {
            return Err(TooComplex);
        }
        built.bytes += 4 * self.alphabet.moves.len() + 8 * positions.len();
        let chunk = match id {
            ..CHUNK => &self.first_states,
            _ => &self
                .later_states
                .get_or_init(|| empty_cells(MAX_STATES / CHUNK))[id / CHUNK],
        };
        let chunk = chunk.get_or_init(|| empty_cells(CHUNK));
        chunk[id % CHUNK].get_or_init(|| self.build_state(&positions));
        built.ids.insert(positions, id as StateId);
        Ok(id as StateId)
    }

    fn build_state(&self, positions: &[Position]) -> State {
        let rules_at = |wanted: fn(Wait) -> bool| -> Box<[usize]> {
            let waits = positions
                .iter()
                .map(|&position| self.waits[position as usize]);
            waits
                .filter(|&(_, wait)| wanted(wait))
                .map(|(rule, _)| rule)
                .collect()
        };
        let selected = rules_at(|wait| wait == Wait::Done);
        selected
            .iter()
            .for_each(|&rule| self.rules[rule].mark_seen());
        let indexing = rules_at(|wait| matches!(wait, Wait::Token { index: Some(_), .. }));
        let pointing = rules_at(|wait| matches!(wait, Wait::FieldJson | Wait::RootJson));
        let named = rules_at(|wait| matches!(wait, Wait::Name(_) | Wait::AnyName));
        let midway = rules_at(|wait| matches!(wait, Wait::Token { .. }));
        let midway = (midway.iter()).filter(|rule| pointing.binary_search(rule).is_err());
        let testing = (selected.iter()).filter(|&&rule| self.rules[rule].tests_whole_values());
        let naming: Box<[usize]> = named.iter().chain(midway).chain(testing).copied().collect();
        let selecting = || selected.iter().map(|&rule| &self.rules[rule]);
        let is_alone = selected.len() == 1 && pointing.is_empty() && naming.is_empty();
        State {
            sole_encryption: selecting()
                .find(|rule| is_alone && rule.always_encrypts_in_place())
                .cloned(),
            detects: selecting().any(|rule| rule.detects()),
            concerns_key: selecting().any(|rule| rule.detects() || rule.hides_one_value()),
            selected,
            pointing,
            naming,
            positions: positions.into(),
            awaits_index: !indexing.is_empty(),
            next: self
                .alphabet
                .moves
                .iter()
                .map(|_| AtomicU32::new(NOT_BUILT))
                .collect(),
        }
    }
}

fn wait(segment: &Segment, alphabet: &mut Alphabet) -> Wait {
    match segment {
        Segment::Name(name) => Wait::Name(alphabet.add_name(name)),
        Segment::AnyName => Wait::AnyName,
        Segment::AnyDepth => Wait::AnyDepth,
        Segment::Marked(label) => Wait::Mark(alphabet.add_mark(label)),
        Segment::FieldJson => Wait::FieldJson,
        Segment::RootJson => Wait::RootJson,
        Segment::Token(token) => {
            let index = token
                .parse::<usize>()
                .ok()
                .filter(|index| index.to_string() == *token);
            let index = index.map(|index| alphabet.add_index(index));
            Wait::Token {
                name: alphabet.add_name(token),
                index,
            }
        }
    }
}

fn empty_cells<T>(count: usize) -> Box<[OnceLock<T>]> {
    (0..count).map(|_| OnceLock::new()).collect()
}
