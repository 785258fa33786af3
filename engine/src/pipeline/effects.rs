//! What rules may do to the places of a schema, whatever its records hold.

use std::collections::{BTreeMap, BTreeSet};

use topicveil_rules::{Action, Direction};

use super::TopicRules;
use crate::formats::avro::AvroField;
use crate::formats::outline::{Node, NodeId};
use crate::formats::{Schema, Types};
use crate::need::Need;
use crate::plan::{Selector, State};
use crate::resources::Resources;
use crate::rules::{CompiledRule, Segment};
use crate::visitors::decrypt;
use crate::walk::{Tracker, WalkResult};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    /// The value may be encrypted, so its place must be able to hold an envelope.
    pub encrypts: bool,
    /// It may be replaced in some way.
    pub replaces: bool,
    /// It is always masked.
    pub masks: bool,
}

impl Effect {
    fn add(&mut self, other: Self) {
        self.encrypts |= other.encrypts;
        self.replaces |= other.replaces;
        self.masks |= other.masks;
    }
}

/// A leaf, with the record and the position of the last field on the way to it.
type Site = (NodeId, Option<(NodeId, usize)>);

impl TopicRules {
    /// For each array of an Arrow schema that holds no others, depth first.
    #[cfg(feature = "arrow")]
    pub fn effects_on_columns(&self, direction: Direction, schema: &Schema) -> Vec<Effect> {
        let Types::Arrow(types) = &schema.types else {
            return Vec::new();
        };
        let mut by_column = BTreeMap::<_, Effect>::new();
        for ((column, _), effect) in self.effects(direction, schema) {
            by_column.entry(column).or_default().add(effect);
        }
        let leaves = types.leaves().map(|(column, is_key)| {
            let effect = by_column.get(&column).copied().unwrap_or_default();
            // An envelope as a key would be a name, which only a deterministic key can make.
            let encrypts = effect.encrypts && !is_key;
            Effect { encrypts, ..effect }
        });
        leaves.collect()
    }

    /// For the fields of an Avro schema that rules reach.
    pub fn effects_on_fields(
        &self,
        direction: Direction,
        schema: &Schema,
    ) -> BTreeMap<AvroField, Effect> {
        let mut by_field = BTreeMap::<_, Effect>::new();
        if let Types::Avro(types) = &schema.types {
            for ((_, field), effect) in self.effects(direction, schema) {
                by_field
                    .entry(types.field_at(field))
                    .or_default()
                    .add(effect);
            }
        }
        by_field
    }

    fn effects(&self, direction: Direction, schema: &Schema) -> Vec<(Site, Effect)> {
        let mut explorer = Explorer {
            schema,
            selector: Selector::new(&self.conditional(direction).all.value),
            names: self.names(),
            found: Vec::new(),
        };
        // Rules that are too complex to follow here refuse each record that takes them as far.
        let _ = explorer.explore();
        explorer.found
    }

    /// Whether rules or processors could read a top-level field, or decide anything by it.
    pub fn reads(&self, direction: Direction, field: &str) -> bool {
        let is_first = |name: &str| name == field || field.split('.').next() == Some(name);
        let names_it = |path: &Vec<String>| path.first().is_none_or(|first| is_first(first));
        let reads = |rule: &CompiledRule| {
            let subject = rule.subject.as_ref().and_then(|it| it.split('.').next());
            rule.path.may_start_with(field)
                || subject.is_some_and(is_first)
                || (rule.when.as_ref()).is_some_and(|it| it.paths.iter().any(names_it))
        };
        self.has_processors() || self.conditional(direction).rules().any(|it| reads(it))
    }

    /// Whether they could change something in it.
    pub fn changes(&self, direction: Direction, field: &str) -> bool {
        let mut rules = self.conditional(direction).rules();
        self.has_processors()
            || rules.any(|it| it.enforces() && it.replaces() && it.path.may_start_with(field))
    }

    /// Whether a rule or a processor is there to keep some records back.
    pub fn withholds(&self, direction: Direction) -> bool {
        let mut rules = self.conditional(direction).rules();
        self.has_processors() || rules.any(|it| it.enforces() && !it.replaces())
    }

    /// Whether a reader would get something else in the place of this envelope, in a field of that
    /// name if one is given. With `has_secret`, it is taken to have the person's secret.
    pub fn would_replace(
        &self,
        (envelope, field): (&[u8], Option<&str>),
        has_secret: bool,
        resources: &dyn Resources,
    ) -> Result<bool, Need> {
        decrypt::would_replace(envelope, field, has_secret, resources)
    }
}

struct Explorer<'a> {
    schema: &'a Schema,
    selector: Selector<'a>,
    /// Those that rules spell, any of which could be a map's key or an index.
    names: BTreeSet<&'a str>,
    found: Vec<(Site, Effect)>,
}

impl<'a> Explorer<'a> {
    fn explore(&mut self) -> WalkResult {
        let binding = self.selector.bind(self.schema);
        let start = self.selector.start(&binding)?;
        let (mut waiting, mut met) = (
            vec![((self.schema.root_node(), None), start)],
            BTreeSet::new(),
        );
        while let Some((site, state)) = waiting.pop() {
            if !state.is_dead() && met.insert((site, std::ptr::from_ref(state))) {
                self.step(site, state, &mut waiting)?;
            }
        }
        Ok(())
    }

    fn step(
        &mut self,
        site @ (id, field): Site,
        state: &'a State,
        next: &mut Vec<(Site, &'a State)>,
    ) -> WalkResult {
        let selector = &self.selector;
        match self.schema.node(id) {
            Node::Unknown => {}
            Node::Leaf { .. } => {
                let rules = selector.selected(state).filter(|it| it.enforces());
                let effects = rules.map(|it| (site, effect_of(it, field.is_none())));
                self.found.extend(effects);
            }
            Node::Union(branches) => next.extend(branches.iter().map(|&it| ((it, field), state))),
            Node::Record { marks, members } => {
                let state = selector.marked(state, marks)?;
                for (position, member) in members.iter().enumerate() {
                    let inner = selector.field(state, member.label, member.name.as_bytes())?;
                    let site = (member.node, Some((id, position)));
                    next.push((site, selector.marked(inner, member.tags)?));
                }
            }
            Node::List(items) => {
                let indexes = self.names.iter().filter_map(|it| it.parse().ok());
                for index in indexes.chain([usize::MAX]) {
                    next.push(((items, field), selector.element(state, index)?));
                }
            }
            Node::Map(values) => {
                // To try a name counts its rule as met, so that is done only where it could matter.
                let is_text = matches!(self.schema.node(values), Node::Leaf { is_text: true });
                for name in self.names.iter().filter(|_| !is_text).chain([&"\0"]) {
                    next.push(((values, field), selector.name(state, name.as_bytes())?));
                }
            }
        }
        Ok(())
    }
}

fn effect_of(rule: &CompiledRule, is_whole_record: bool) -> Effect {
    // A rule that tests every value of every record would otherwise leave no column its type.
    let names_place = |it: &Segment| !matches!(it, Segment::AnyDepth | Segment::Marked(_));
    let is_aimed = rule.is_always()
        || is_whole_record
        || rule.path.has_tag()
        || rule.path.segments.iter().any(names_place);
    Effect {
        encrypts: rule.action == Action::Encrypt && rule.pseudonym.is_none() && is_aimed,
        replaces: rule.replaces(),
        masks: rule.action == Action::Mask && rule.is_always() && rule.when.is_none(),
    }
}
