//! A JSON Schema of any draft as a flat table of subschemas that refer to each other by index.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use foldhash::HashSet;
use serde_json::{Number, Value as Json};

use crate::formats::pattern::Pattern;
use crate::formats::string_format::StringFormat;

pub(super) const MAX_REFERENCE_CHAIN: usize = 64;

pub(super) type Id = usize;

/// The first is the root.
pub(super) struct Subschemas(pub Vec<Subschema>);

pub(super) struct Subschema {
    pub title: Option<String>,
    pub tags: Option<Json>,
    pub keywords: Vec<Keyword>,
    pub is_boolean: bool,
    /// The types that may be valid under it.
    pub types: TypeSet,
}

pub(super) enum Keyword {
    Types {
        allowed: TypeSet,
        is_integer: bool,
    },
    Values {
        values: Vec<Json>,
        is_const: bool,
    },
    Minimum(Bound),
    Maximum(Bound),
    MultipleOf(Number),
    /// Of a string, an array or an object.
    Size(JsonType, RangeInclusive<usize>),
    Pattern(Pattern),
    Format(&'static StringFormat),
    Items {
        first: Vec<Id>,
        rest: Option<Id>,
    },
    UniqueItems,
    Contains(Id, RangeInclusive<usize>),
    Members(Members),
    /// These names, always or beside another.
    Required(Vec<String>, Option<String>),
    Names(Id),
    /// Of an array or an object.
    Unevaluated(JsonType, Id),
    /// `allOf`, or a reference.
    All(Vec<Id>),
    Any(Vec<Id>),
    One(Vec<Id>),
    Not(Id),
    If(Id, [Option<Id>; 2]),
    Dependent(String, Id),
    /// May apply, and is not validated: the other targets of a dynamic reference.
    Dynamic(Vec<Id>),
    /// A reference that leads nowhere.
    Broken(String),
}

pub(super) struct Bound {
    pub limit: Number,
    pub is_exclusive: bool,
}

pub(super) struct Members {
    pub declared: BTreeMap<String, Id>,
    pub patterned: Vec<(Pattern, Id)>,
    pub others: Option<Id>,
}

impl Members {
    /// The subschemas of the member with this name.
    pub fn of(&self, name: &str) -> Vec<Id> {
        let mut ids: Vec<Id> = self.claiming(name).collect();
        ids.extend(self.others.filter(|_| ids.is_empty()));
        ids
    }

    /// A pattern that cannot be read is taken to match, which errs towards protecting.
    pub fn claiming(&self, name: &str) -> impl Iterator<Item = Id> {
        let patterned = self.patterned.iter();
        let matching = patterned.filter(move |(pattern, _)| pattern.matches(name) != Some(false));
        (self.declared.get(name).copied().into_iter()).chain(matching.map(|&(_, id)| id))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JsonType {
    String,
    Number,
    Boolean,
    Object,
    Array,
    Null,
}

impl JsonType {
    pub const ALL: [Self; 6] = [
        Self::String,
        Self::Number,
        Self::Boolean,
        Self::Object,
        Self::Array,
        Self::Null,
    ];

    pub fn of(json: &Json) -> Self {
        match json {
            Json::String(_) => Self::String,
            Json::Number(_) => Self::Number,
            Json::Bool(_) => Self::Boolean,
            Json::Object(_) => Self::Object,
            Json::Array(_) => Self::Array,
            Json::Null => Self::Null,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct TypeSet(u8);

impl TypeSet {
    pub const ALL: Self = Self(u8::MAX);

    pub fn has(self, one: JsonType) -> bool {
        self.0 & (1 << one as u8) != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<JsonType> for TypeSet {
    fn from_iter<T: IntoIterator<Item = JsonType>>(types: T) -> Self {
        Self(types.into_iter().fold(0, |set, one| set | (1 << one as u8)))
    }
}

/// A subschema that describes some place.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Applied {
    pub id: Id,
    /// It holds only for some records, as one branch of a `oneOf` does.
    pub is_conditional: bool,
}

impl Applied {
    pub fn always(id: Id) -> Self {
        Self {
            id,
            is_conditional: false,
        }
    }
}

impl Subschemas {
    pub fn keywords(&self, id: Id) -> &[Keyword] {
        &self.0[id].keywords
    }

    pub fn allows(&self, id: Id, json_type: JsonType) -> bool {
        self.0[id].types.has(json_type)
    }

    /// Whether more than one of these alternatives could describe a value of this type.
    pub fn is_choice(&self, options: &[Id], json_type: JsonType) -> bool {
        options
            .iter()
            .filter(|&&id| self.allows(id, json_type))
            .count()
            > 1
    }

    /// These subschemas, and all that they refer to or combine for the same place, nearest first.
    pub fn expand(&self, place: &[Applied], json_type: JsonType) -> Vec<Applied> {
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut pending: VecDeque<Applied> = place.iter().copied().collect();
        while let Some(applied) = pending.pop_front() {
            if !seen.insert(applied) {
                continue;
            }
            found.push(applied);
            let mut add = |id, is_conditional: bool| {
                let is_conditional = is_conditional || applied.is_conditional;
                pending.push_back(Applied { id, is_conditional });
            };
            for keyword in self.keywords(applied.id) {
                match keyword {
                    Keyword::All(parts) => parts.iter().for_each(|&id| add(id, false)),
                    Keyword::Any(options) | Keyword::One(options) => {
                        let is_choice = self.is_choice(options, json_type);
                        for &id in options {
                            add(id, is_choice || !self.allows(id, json_type));
                        }
                    }
                    Keyword::If(_, branches) => {
                        branches.iter().flatten().for_each(|&id| add(id, true))
                    }
                    Keyword::Dependent(_, id) => add(*id, true),
                    Keyword::Dynamic(targets) => targets.iter().for_each(|&id| add(id, true)),
                    _ => {}
                }
            }
        }
        found
    }

    /// Fills in each subschema's `types`.
    pub fn infer_types(&mut self) {
        let mut known = vec![None; self.0.len()];
        for id in 0..self.0.len() {
            self.0[id].types = self.types(id, 0, &mut known);
        }
    }

    fn types(&self, id: Id, depth: usize, known: &mut [Option<TypeSet>]) -> TypeSet {
        if known[id].is_some() || depth > MAX_REFERENCE_CHAIN {
            return known[id].unwrap_or(TypeSet::ALL);
        }
        known[id] = Some(TypeSet::ALL);
        let mut types = TypeSet::ALL;
        for keyword in self.keywords(id) {
            let inner = |&id: &Id| self.types(id, depth + 1, known);
            types = types.and(match keyword {
                Keyword::Types { allowed, .. } => *allowed,
                Keyword::Values { values, .. } => values.iter().map(JsonType::of).collect(),
                Keyword::All(parts) => parts.iter().map(inner).fold(TypeSet::ALL, TypeSet::and),
                Keyword::Any(options) | Keyword::One(options) => options
                    .iter()
                    .map(inner)
                    .fold(TypeSet::default(), TypeSet::or),
                _ => TypeSet::ALL,
            });
        }
        known[id] = Some(types);
        types
    }
}
