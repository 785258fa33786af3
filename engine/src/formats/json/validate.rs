//! Whether a value is valid under a subschema. Only what rules write is put to this test.

use std::cmp::Ordering;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Number, Value as Json};

use super::subschema::{Applied, Bound, Id, JsonType, Keyword, Subschemas};

/// Subschemas within each other, references included.
const MAX_DEPTH: usize = 256;

pub(super) struct Validator<'a> {
    all: &'a Subschemas,
    checks_formats: bool,
    /// Something could not be checked, and was let pass.
    is_unsure: bool,
    /// Without it, alternatives that share subschemas would take exponential time.
    known: HashMap<(Id, *const Json), bool>,
    depth: usize,
}

impl Subschemas {
    /// False too if there is no telling.
    pub fn accept(&self, ids: &[Id], json: &Json) -> bool {
        let mut validator = Validator::new(self, true);
        ids.iter().all(|&id| validator.passes(id, json)) && !validator.is_unsure
    }

    /// False only if it is known to be invalid. Many validators leave formats unchecked.
    pub fn tolerate(&self, ids: &[Id], json: &Json, checks_formats: bool) -> bool {
        let mut validator = Validator::new(self, checks_formats);
        ids.iter().all(|&id| validator.passes(id, json))
    }
}

impl<'a> Validator<'a> {
    fn new(all: &'a Subschemas, checks_formats: bool) -> Self {
        Self {
            all,
            checks_formats,
            is_unsure: false,
            known: HashMap::default(),
            depth: 0,
        }
    }

    fn passes(&mut self, id: Id, json: &Json) -> bool {
        if self.depth == MAX_DEPTH {
            return self.unsure();
        }
        self.depth += 1;
        let keywords = self.all.keywords(id);
        let passes = keywords.iter().all(|keyword| self.holds(id, keyword, json));
        self.depth -= 1;
        passes
    }

    /// For a subschema of the same value, which may be met again, or even within itself.
    fn passes_too(&mut self, id: Id, json: &Json) -> bool {
        let key = (id, std::ptr::from_ref(json));
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        self.known.insert(key, true);
        let passes = self.passes(id, json);
        self.known.insert(key, passes);
        passes
    }

    fn unsure(&mut self) -> bool {
        self.is_unsure = true;
        true
    }

    fn holds(&mut self, id: Id, keyword: &Keyword, json: &Json) -> bool {
        match (keyword, json) {
            (
                Keyword::Types {
                    allowed,
                    is_integer,
                },
                _,
            ) => {
                let has_fraction = json.as_f64().is_some_and(|it| it.fract() != 0.0);
                allowed.has(JsonType::of(json)) && !(*is_integer && has_fraction)
            }
            (Keyword::Values { values, .. }, Json::String(_)) => values.contains(json),
            (Keyword::Values { values, .. }, _) => {
                let json = normalized(json);
                values.iter().any(|value| normalized(value) == json)
            }
            (Keyword::All(parts), _) => parts.iter().all(|&id| self.passes_too(id, json)),
            (Keyword::Any(options), _) => options.iter().any(|&id| self.passes_too(id, json)),
            (Keyword::One(options), _) => {
                options
                    .iter()
                    .filter(|&&id| self.passes_too(id, json))
                    .count()
                    == 1
            }
            (Keyword::Not(id), _) => !self.passes_too(*id, json),
            (Keyword::If(condition, [then, otherwise]), _) => {
                let branch = if self.passes_too(*condition, json) {
                    then
                } else {
                    otherwise
                };
                branch.is_none_or(|id| self.passes_too(id, json))
            }
            (Keyword::Broken(_), _) => self.unsure(),
            (_, Json::Number(number)) => holds_for_number(keyword, number),
            (_, Json::String(text)) => self.holds_for_string(keyword, text),
            (_, Json::Array(items)) => self.holds_for_array(id, keyword, items),
            (Keyword::Dependent(name, id), Json::Object(members)) => {
                !members.contains_key(name) || self.passes_too(*id, json)
            }
            (_, Json::Object(members)) => self.holds_for_object(id, keyword, members),
            _ => true,
        }
    }

    fn holds_for_string(&mut self, keyword: &Keyword, text: &str) -> bool {
        match keyword {
            Keyword::Size(JsonType::String, range) => range.contains(&text.chars().count()),
            Keyword::Pattern(pattern) => pattern.matches(text).unwrap_or_else(|| self.unsure()),
            Keyword::Format(format) => !self.checks_formats || format.accepts(text),
            _ => true,
        }
    }

    fn holds_for_array(&mut self, id: Id, keyword: &Keyword, items: &[Json]) -> bool {
        match keyword {
            Keyword::Size(JsonType::Array, range) => range.contains(&items.len()),
            Keyword::Items { first, rest } => items.iter().enumerate().all(|(index, item)| {
                (first.get(index).or(rest.as_ref())).is_none_or(|&id| self.passes(id, item))
            }),
            Keyword::UniqueItems => {
                let mut seen = HashSet::default();
                items.iter().all(|item| seen.insert(normalized(item)))
            }
            Keyword::Contains(id, times) => {
                times.contains(&items.iter().filter(|it| self.passes_too(*id, it)).count())
            }
            Keyword::Unevaluated(JsonType::Array, unevaluated) => {
                let others = self.beside(id, JsonType::Array);
                items.iter().enumerate().all(|(index, item)| {
                    others.iter().any(|other| match other {
                        Keyword::Items { first, rest } => index < first.len() || rest.is_some(),
                        Keyword::Contains(id, _) => self.passes_too(*id, item),
                        _ => false,
                    }) || self.passes_too(*unevaluated, item)
                })
            }
            _ => true,
        }
    }

    fn holds_for_object(&mut self, id: Id, keyword: &Keyword, members: &Map<String, Json>) -> bool {
        match keyword {
            Keyword::Size(JsonType::Object, range) => range.contains(&members.len()),
            Keyword::Members(described) => {
                members
                    .iter()
                    .all(|(name, member)| match described.of(name).as_slice() {
                        &[id] => self.passes(id, member),
                        ids => ids.iter().all(|&id| self.passes_too(id, member)),
                    })
            }
            Keyword::Required(names, beside) => {
                beside.as_ref().is_some_and(|it| !members.contains_key(it))
                    || names.iter().all(|name| members.contains_key(name))
            }
            Keyword::Names(id) => members.keys().all(|name| {
                // A validator remembers values by address, and this one does not last.
                let mut own = Self::new(self.all, self.checks_formats);
                let passes = own.passes(*id, &name.as_str().into());
                self.is_unsure |= own.is_unsure;
                passes
            }),
            Keyword::Unevaluated(JsonType::Object, unevaluated) => {
                let others = self.beside(id, JsonType::Object);
                members.iter().all(|(name, member)| {
                    let describes = |it: &&Keyword| matches!(it, Keyword::Members(it) if !it.of(name).is_empty());
                    others.iter().any(describes) || self.passes_too(*unevaluated, member)
                })
            }
            _ => true,
        }
    }

    /// The keywords that may evaluate a part of the same value, in any branch.
    fn beside(&self, id: Id, json_type: JsonType) -> Vec<&'a Keyword> {
        let all = self.all;
        let expanded = all.expand(&[Applied::always(id)], json_type);
        expanded.iter().flat_map(|it| all.keywords(it.id)).collect()
    }
}

fn holds_for_number(keyword: &Keyword, number: &Number) -> bool {
    let floats = |other: &Number| number.as_f64().zip(other.as_f64());
    let integers = |other: &Number| number.as_i128().zip(other.as_i128());
    let is_within = |bound: &Bound, inside| {
        let order = match integers(&bound.limit) {
            Some((number, limit)) => Some(number.cmp(&limit)),
            None => floats(&bound.limit).and_then(|(number, limit)| number.partial_cmp(&limit)),
        };
        order == Some(inside) || (order == Some(Ordering::Equal) && !bound.is_exclusive)
    };
    match keyword {
        Keyword::Minimum(bound) => is_within(bound, Ordering::Greater),
        Keyword::Maximum(bound) => is_within(bound, Ordering::Less),
        Keyword::MultipleOf(step) => match integers(step) {
            Some((number, step)) => number.checked_rem(step) == Some(0),
            // In floating point, as Python and JavaScript do it.
            None => floats(step).is_some_and(|(number, step)| (number / step).fract() == 0.0),
        },
        _ => true,
    }
}

/// A float that is whole equals the integer.
pub(super) fn normalized(json: &Json) -> Json {
    match json {
        Json::Array(items) => items.iter().map(normalized).collect(),
        Json::Object(members) => (members.iter())
            .map(|(name, member)| (name.clone(), normalized(member)))
            .collect(),
        _ => match json
            .as_f64()
            .filter(|it| json.is_f64() && it.fract() == 0.0)
        {
            Some(whole) if whole.abs() < i64::MAX as f64 => (whole as i64).into(),
            _ => json.clone(),
        },
    }
}
