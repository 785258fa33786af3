//! The rules for one part of a record, compiled together and bound to schemas.

mod alphabet;
mod automaton;
mod condition;
mod conditional;
mod protobuf;
mod selector;
mod subject;
mod wrapper;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use topicveil_rules::{Direction, Part};

use alphabet::Symbol;
pub(crate) use automaton::State;
use automaton::{Automaton, StateId, TooComplex};
pub(crate) use condition::{ConditionPlan, ValuesPlan};
pub(crate) use conditional::Conditional;
pub(crate) use selector::{Selector, array_position};
pub(crate) use subject::SubjectPlan;

use crate::cache::Cache;
use crate::formats::Schema;
use crate::rules::CompiledRule;

const MAX_BOUND_SCHEMAS: usize = 1024;

/// The plans of one direction.
pub(crate) struct Plans {
    pub key: Plan,
    pub value: Plan,
    pub headers: Plan,
    pub payload: Plan,
    /// Those of `payload` that mask what they detect.
    pub payload_spans: Plan,
    pub subjects: Vec<SubjectPlan>,
    pub is_empty: bool,
    pub enforces: bool,
}

impl Plans {
    pub fn new(rules: &[Arc<CompiledRule>], direction: Direction) -> Self {
        let rules = || rules.iter().filter(|rule| rule.direction == direction);
        let plan = |part| Plan::new(rules().filter(|rule| rule.part == part).cloned().collect());
        let masking = rules().filter(|rule| rule.part == Part::Payload && rule.masks_spans());
        Self {
            key: plan(Part::Key),
            value: plan(Part::Value),
            headers: plan(Part::Headers),
            payload: plan(Part::Payload),
            payload_spans: Plan::new(masking.cloned().collect()),
            subjects: SubjectPlan::of_rules(rules()),
            is_empty: rules().next().is_none(),
            enforces: rules().any(|rule| rule.must_read()),
        }
    }
}

pub(crate) struct Plan {
    automaton: Automaton,
    /// Whether any rule could change or refuse a record.
    pub enforces: bool,
    schemaless: OnceLock<Binding>,
    fieldless: OnceLock<Binding>,
    /// Most topics have one schema, which is then found with no lock.
    first_schema: OnceLock<(u64, Binding)>,
    by_schema: Cache<u64, Arc<Binding>>,
}

/// A plan's view of one kind of payload.
pub(crate) struct Binding {
    /// The rules that can apply to it.
    pub rules: Vec<usize>,
    start: Result<StateId, TooComplex>,
    /// For each label of the schema, the automaton's symbol.
    symbols: Vec<Symbol>,
}

/// Threads would contend for the count of an `Arc` that every record takes.
#[derive(Clone)]
pub(crate) enum BindingRef<'plan> {
    Borrowed(&'plan Binding),
    Shared(Arc<Binding>),
}

impl Deref for BindingRef<'_> {
    type Target = Binding;

    #[inline]
    fn deref(&self) -> &Binding {
        match self {
            Self::Borrowed(binding) => binding,
            Self::Shared(binding) => binding,
        }
    }
}

impl Plan {
    fn new(rules: Vec<Arc<CompiledRule>>) -> Self {
        Self {
            enforces: rules.iter().any(|rule| rule.must_read()),
            automaton: Automaton::new(rules),
            schemaless: OnceLock::new(),
            fieldless: OnceLock::new(),
            first_schema: OnceLock::new(),
            by_schema: Cache::new(MAX_BOUND_SCHEMAS),
        }
    }

    /// In order of precedence.
    pub fn rules(&self) -> &[Arc<CompiledRule>] {
        &self.automaton.rules
    }

    /// For JSON with no schema, and headers.
    pub fn schemaless(&self) -> &Binding {
        self.schemaless
            .get_or_init(|| self.bind(Vec::new(), |rule| !rule.path.needs_schema()))
    }

    /// For a payload that is one value.
    pub fn fieldless(&self) -> &Binding {
        self.fieldless
            .get_or_init(|| self.bind(Vec::new(), |rule| !rule.path.needs_fields()))
    }

    pub fn for_schema(&self, schema: &Schema) -> BindingRef<'_> {
        let make = || {
            let symbols = schema
                .labels
                .iter()
                .map(|label| self.automaton.alphabet.label(label));
            let labels: foldhash::HashSet<_> = schema.labels.iter().collect();
            let applies = |rule: &CompiledRule| {
                schema.is_open || rule.path.marks().all(|mark| labels.contains(mark))
            };
            self.bind(symbols.collect(), applies)
        };
        match self.first_schema.get_or_init(|| (schema.serial, make())) {
            (serial, binding) if *serial == schema.serial => BindingRef::Borrowed(binding),
            _ => BindingRef::Shared(
                self.by_schema
                    .get_or_make(&schema.serial, || Arc::new(make())),
            ),
        }
    }

    fn bind(&self, symbols: Vec<Symbol>, applies: impl Fn(&CompiledRule) -> bool) -> Binding {
        let all = self.rules();
        let rules: Vec<usize> = (0..all.len()).filter(|&rule| applies(&all[rule])).collect();
        Binding {
            start: self.automaton.start(&rules),
            rules,
            symbols,
        }
    }
}
