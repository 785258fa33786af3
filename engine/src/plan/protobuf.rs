//! The automaton's moves that only Protobuf needs: into an `Any`, and into an undeclared field.

use topicveil_rules::Action;

use super::alphabet::Symbol;
use super::automaton::{Automaton, Position, State, TooComplex, Wait};
use crate::walk::{AnyPart, Packed};

impl Automaton {
    /// Whether a position survives the move, and whether the move satisfies it.
    pub(super) fn follow_into_any(&self, position: Position, part: AnyPart) -> (bool, bool) {
        let (rule, wait) = self.waits[position as usize];
        let rule = &self.rules[rule];
        let is_done = wait == Wait::Done;
        let names_url = wait.is_for(self.alphabet.name(b"type_url"));
        let packed = match part {
            AnyPart::Message(_) if names_url => return (false, false),
            AnyPart::Bytes(packed) | AnyPart::Message(packed) => packed,
            // No reader could unpack the message, so only a rule that names it may change it.
            AnyPart::TypeUrl => {
                return (is_done && !rule.replaces(), names_url);
            }
        };
        let is_named = wait.is_for(self.alphabet.name(b"value"));
        let ends_at_bytes = (is_named || wait == Wait::AnyName)
            && self.waits[position as usize + 1].1 == Wait::Done;
        let needs_room = rule.action == Action::Encrypt && !rule.in_header;
        let takes_bytes = (is_done || ends_at_bytes)
            && match packed {
                // A span may run over tags and lengths.
                Packed::Unknown => !rule.masks_spans(),
                Packed::Mixed => rule.is_always() && (is_named || needs_room),
                Packed::Text => rule.is_always() && is_named,
            };
        match part {
            AnyPart::Bytes(_) => (takes_bytes && is_done, takes_bytes && !is_done),
            _ if packed == Packed::Unknown => (true, is_named || ends_at_bytes),
            _ => (!takes_bytes || is_named, is_named && !takes_bytes),
        }
    }

    /// Whether some path says this name next.
    pub(super) fn awaits(&self, state: &State, name: &[u8]) -> bool {
        let (name, mut positions) = (self.alphabet.name(name), state.positions.iter());
        positions.any(|&it| self.waits[it as usize].1.is_for(name))
    }

    /// The paths that could go on through a field with none of these names.
    pub(super) fn undeclared<'a>(
        &'a self,
        from: &'a State,
        declared: impl Iterator<Item = Symbol> + Clone,
    ) -> Result<&'a State, TooComplex> {
        let positions = from.positions.iter().copied().filter(|&position| {
            match self.waits[position as usize].1 {
                Wait::Name(name) | Wait::Token { name, .. } => {
                    !declared.clone().any(|it| it == name)
                }
                // These only lead on to the position after them.
                Wait::FieldJson | Wait::RootJson => false,
                _ => true,
            }
        });
        match positions.collect::<Vec<_>>() {
            all if all.len() == from.positions.len() => Ok(from),
            some => self.state(self.intern(some)?),
        }
    }
}
