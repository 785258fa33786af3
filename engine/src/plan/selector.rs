//! Steps a plan's automaton along with a walker.

use super::alphabet::{DOTTED, FIRST_OF_ANY};
use super::{Binding, BindingRef, Plan, State};
use crate::formats::Schema;
use crate::rules::CompiledRule;
use crate::schema::LabelId;
use crate::walk::{AnyPart, Container, Namesake, Tracker, WalkResult};

pub(crate) struct Selector<'plan> {
    pub plan: &'plan Plan,
    /// For the schema of what is being walked.
    binding: Option<BindingRef<'plan>>,
    splits_dotted_names: bool,
}

impl<'plan> Selector<'plan> {
    pub fn new(plan: &'plan Plan) -> Self {
        Self {
            plan,
            binding: None,
            splits_dotted_names: true,
        }
    }

    /// One for which a name is only ever itself.
    pub fn literal(plan: &'plan Plan) -> Self {
        Self {
            splits_dotted_names: false,
            ..Self::new(plan)
        }
    }

    pub fn bind(&mut self, schema: &Schema) -> BindingRef<'plan> {
        self.binding.insert(self.plan.for_schema(schema)).clone()
    }

    pub fn start(&self, binding: &Binding) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.state(binding.start?)?)
    }

    /// The rules that select a value in this state, in order of precedence.
    pub fn selected(
        &self,
        state: &'plan State,
    ) -> impl Iterator<Item = &'plan CompiledRule> + use<'plan> {
        let rules = self.plan.rules();
        state.selected.iter().map(move |&rule| rules[rule].as_ref())
    }

    pub fn live_rules(&self, state: &'plan State) -> impl Iterator<Item = usize> + use<'plan> {
        self.plan.automaton.live_rules(state)
    }

    pub fn embedded(&self, from: &'plan State) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.embedded(from)?)
    }

    pub fn inside(&self, from: &'plan State, container: Container) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.inside(from, container)?)
    }

    /// For a name in which dots mean nothing.
    pub fn exact_name(&self, from: &'plan State, name: &[u8]) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.name(from, name)?)
    }

    #[inline]
    fn symbols(&self) -> &[usize] {
        self.binding.as_ref().map_or(&[], |it| &it.symbols)
    }

    /// Out of line, so that the step for every other field is small enough to inline.
    #[cold]
    #[inline(never)]
    fn dotted_field(&self, from: &'plan State, name: &[u8]) -> WalkResult<&'plan State> {
        self.name(from, name)
    }

    /// As in MongoDB's updates, where `cards.0.number` and `cards.$[].number` go through an array.
    #[cold]
    fn spelled_path(&self, mut state: &'plan State, name: &[u8]) -> WalkResult<&'plan State> {
        for segment in name.split(|&byte| byte == b'.') {
            let named = self.exact_name(state, segment)?;
            state = match array_position(segment) {
                Some(index) => self.either(named, self.element(state, index)?)?,
                None => named,
            };
            if state.is_dead() {
                break;
            }
        }
        Ok(state)
    }
}

/// The index that a segment of a dotted name stands for. A positional operator has no fixed one.
pub(crate) fn array_position(segment: &[u8]) -> Option<usize> {
    match segment {
        [b'$'] | [b'$', b'[', .., b']'] => Some(usize::MAX),
        [b'0'..=b'9', ..] => crate::walk::parse(segment),
        _ => None,
    }
}

impl<'plan> Tracker for Selector<'plan> {
    type State = &'plan State;

    #[inline(always)]
    fn field(&self, from: &'plan State, label: LabelId, name: &[u8]) -> WalkResult<&'plan State> {
        match self.symbols()[label] {
            DOTTED => self.dotted_field(from, name),
            symbol => Ok(self.plan.automaton.step(from, symbol)?),
        }
    }

    #[inline]
    fn name(&self, from: &'plan State, name: &[u8]) -> WalkResult<&'plan State> {
        let exact = self.exact_name(from, name)?;
        if from.is_dead() || !self.splits_dotted_names || !name.contains(&b'.') {
            return Ok(exact);
        }
        self.either(exact, self.spelled_path(from, name)?)
    }

    #[inline]
    fn element(&self, from: &'plan State, index: usize) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.element(from, index)?)
    }

    #[inline(always)]
    fn marked(&self, mut state: &'plan State, marks: &[LabelId]) -> WalkResult<&'plan State> {
        for &mark in marks {
            state = self.plan.automaton.mark(state, self.symbols()[mark])?;
        }
        Ok(state)
    }

    fn either(&self, one: &'plan State, other: &'plan State) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.either(one, other)?)
    }

    fn unwrapped(
        &self,
        from: &'plan State,
        name: &[u8],
        namesake: impl FnOnce() -> Namesake,
    ) -> WalkResult<&'plan State> {
        Ok(self.plan.automaton.unwrapped(from, name, namesake)?)
    }

    fn in_any(&self, from: &'plan State, part: AnyPart) -> WalkResult<&'plan State> {
        Ok(self
            .plan
            .automaton
            .step(from, FIRST_OF_ANY + part.index())?)
    }

    fn undeclared(&self, from: &'plan State, declared: &[LabelId]) -> WalkResult<&'plan State> {
        let symbols = declared.iter().map(|&label| self.symbols()[label]);
        Ok(self.plan.automaton.undeclared(from, symbols)?)
    }

    fn selects(&self, state: &'plan State) -> bool {
        !state.selected.is_empty()
    }

    fn spells(&self, state: &'plan State, name: &[u8]) -> bool {
        self.plan.automaton.awaits(state, name)
    }
}
