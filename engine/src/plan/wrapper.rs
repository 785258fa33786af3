//! The automaton's move into the member of a wrapper, such as Connect's `payload`.

use super::alphabet::{OTHER, Symbol};
use super::automaton::{Automaton, Position, State, TooComplex, Wait};
use crate::walk::Namesake;

impl Automaton {
    /// Paths go on both as if the member were not there, and past its name.
    pub(super) fn unwrapped<'a>(
        &'a self,
        from: &'a State,
        name: &[u8],
        namesake: impl FnOnce() -> Namesake,
    ) -> Result<&'a State, TooComplex> {
        let symbol = self.alphabet.name(name);
        let meant = |position: Position| self.meant_namesake(position as usize, symbol);
        if symbol == OTHER || from.positions.iter().all(|&it| meant(it).is_none()) {
            return self.either(from, self.step(from, symbol)?);
        }
        let (namesake, mut positions) = (namesake(), from.positions.to_vec());
        for &position in &from.positions {
            let (_, advances) = self.follow(from, position, symbol);
            if advances && meant(position).is_none_or(|least| namesake < least) {
                positions.push(position + 1);
            }
        }
        self.state(self.intern(positions)?)
    }

    /// If a path ends with this name, the least that keeps it from meaning the member. `**` is
    /// for rules over many tables, and must not take the rows of those that lack the column.
    fn meant_namesake(&self, position: usize, name: Symbol) -> Option<Namesake> {
        let (rule, wait) = self.waits[position];
        let ends = wait.is_for(name)
            && matches!(self.waits[position + 1].1, Wait::Done | Wait::FieldJson)
            && self.rules[rule].path.names_one_value;
        ends.then(|| match self.waits[..position].last() {
            Some((_, Wait::AnyDepth)) => Namesake::Absent,
            _ => Namesake::Present,
        })
    }
}
