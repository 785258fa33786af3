//! Numbers for the names that rules mention. All other names share one.

use foldhash::HashMap;

use crate::schema::Label;
use crate::walk::{AnyPart, Container};

pub(crate) type Symbol = usize;

/// A name, record or tag that no rule mentions.
pub(super) const OTHER: Symbol = 0;
pub(super) const OTHER_INDEX: Symbol = 1;
pub(super) const EMBEDDED: Symbol = 2;
pub(super) const FIRST_CONTAINER: Symbol = 3;
pub(super) const FIRST_OF_ANY: Symbol = 7;
/// Not a move: a field whose name has dots, and is also the path that it spells.
pub(super) const DOTTED: Symbol = Symbol::MAX;

/// What kind of move a symbol stands for.
#[derive(Clone, Copy)]
pub(super) enum Move {
    Name,
    Index,
    /// From a string into the JSON that it holds.
    Embedded,
    /// Past the rules that take this container as one value.
    Inside(Container),
    Mark,
    InAny(AnyPart),
}

pub(super) struct Alphabet {
    pub moves: Vec<Move>,
    names: HashMap<Box<[u8]>, Symbol>,
    indexes: HashMap<usize, Symbol>,
    marks: HashMap<Label, Symbol>,
}

impl Alphabet {
    pub fn new() -> Self {
        use Container::{Array, FreeArray, FreeObject, Map};
        let mut moves = vec![Move::Name, Move::Index, Move::Embedded];
        moves.extend([FreeObject, FreeArray, Array, Map].map(Move::Inside));
        moves.extend(AnyPart::ALL.map(Move::InAny));
        let (names, indexes, marks) = Default::default();
        Self {
            moves,
            names,
            indexes,
            marks,
        }
    }

    pub fn add_name(&mut self, name: &str) -> Symbol {
        let entry = self.names.entry(name.as_bytes().into());
        *entry.or_insert_with(|| add(&mut self.moves, Move::Name))
    }

    pub fn add_index(&mut self, index: usize) -> Symbol {
        *self
            .indexes
            .entry(index)
            .or_insert_with(|| add(&mut self.moves, Move::Index))
    }

    pub fn add_mark(&mut self, label: &Label) -> Symbol {
        *self
            .marks
            .entry(label.clone())
            .or_insert_with(|| add(&mut self.moves, Move::Mark))
    }

    pub fn name(&self, name: &[u8]) -> Symbol {
        self.names.get(name).copied().unwrap_or(OTHER)
    }

    pub fn index(&self, index: usize) -> Symbol {
        self.indexes.get(&index).copied().unwrap_or(OTHER_INDEX)
    }

    pub fn label(&self, label: &Label) -> Symbol {
        match label {
            Label::Field(name) if name.contains('.') => DOTTED,
            Label::Field(name) => self.name(name.as_bytes()),
            _ => self.marks.get(label).copied().unwrap_or(OTHER),
        }
    }
}

fn add(moves: &mut Vec<Move>, kind: Move) -> Symbol {
    moves.push(kind);
    moves.len() - 1
}
