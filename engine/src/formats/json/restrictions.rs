//! What rules may write at one place of a JSON Schema. It is worked out when a rule first gets there.

use std::sync::{Arc, OnceLock};

use serde_json::Value as Json;

use super::subschema::{Applied, Id, JsonType, Keyword, Subschemas};
use super::{constant, envelopes, stand_ins};
use crate::crypto::Content;
use crate::formats::semantic::date_unit;
use crate::walk::{Constraint, DateUnit, Kind, Value};

const MAX_BRANCH_ZEROS: usize = 16;

pub(super) struct Restrictions {
    all: Arc<Subschemas>,
    place: Vec<Applied>,
    /// In place of a string, and of another value.
    too_narrow: [OnceLock<Option<&'static str>>; 2],
    /// For an array, and for an object.
    spans_values: [OnceLock<bool>; 2],
    by_type: [OnceLock<Box<Replacements>>; JsonType::ALL.len()],
}

impl Restrictions {
    pub fn new(all: Arc<Subschemas>, place: &[Applied]) -> Self {
        Self {
            all,
            place: place.into(),
            too_narrow: Default::default(),
            spans_values: Default::default(),
            by_type: Default::default(),
        }
    }

    pub fn too_narrow(&self, is_string: bool) -> Option<&'static str> {
        *self.too_narrow[usize::from(is_string)]
            .get_or_init(|| envelopes::refusal(&self.all, &self.place, is_string))
    }

    /// Whether a container can be invalid though each value in it is valid.
    pub fn spans_values(&self, is_object: bool) -> bool {
        *self.spans_values[usize::from(is_object)]
            .get_or_init(|| spans_values(&self.all, &self.place, container_type(is_object)))
    }

    /// The least that a valid container holds.
    pub fn emptied(&self, is_object: bool) -> Option<&[u8]> {
        let zero = self.of(container_type(is_object)).zeros.first();
        zero.map(|it| it.stored.as_slice())
    }

    /// Whether a container that was valid no longer is.
    pub fn is_spoiled(&self, before: &[u8], after: &[u8]) -> bool {
        let always = self.place.iter().filter(|it| !it.is_conditional);
        let always: Vec<Id> = always.map(|it| it.id).collect();
        // 2 is valid, and 1 valid but for formats.
        let grade = |text: &[u8]| {
            let json = parse(text, Content::Json)?;
            let is_valid = |checks_formats| self.all.tolerate(&always, &json, checks_formats);
            Some(if is_valid(true) {
                2
            } else {
                u8::from(is_valid(false))
            })
        };
        grade(after).is_some_and(|after| after < 2 && grade(before) > Some(after))
    }

    fn of(&self, json_type: JsonType) -> &Replacements {
        self.by_type[json_type as usize]
            .get_or_init(|| Box::new(Replacements::new(&self.all, &self.place, json_type)))
    }

    pub fn constrain<'a>(&'a self, value: Value<'a>) -> Value<'a> {
        let replacements = self.of(match value.kind {
            Kind::String | Kind::Bytes => JsonType::String,
            Kind::Other => JsonType::Boolean,
            _ => JsonType::Number,
        });
        Value {
            too_narrow: self.too_narrow(value.kind.is_text()),
            zero: replacements
                .zero(value.stored, value.content)
                .unwrap_or(value.zero),
            constraint: (!replacements.takes_any_string).then_some(replacements),
            date_unit: replacements.date_unit,
            ..value
        }
    }
}

/// For the values of one type.
struct Replacements {
    all: Arc<Subschemas>,
    always: Vec<Id>,
    /// Those of the branches that a record may or may not take.
    sometimes: Vec<Id>,
    /// The schema does not allow the type here, so nothing that a rule does can spoil the record.
    is_void: bool,
    /// One, unless none suits every branch. In their `stored` forms, as are the stand-ins.
    zeros: Vec<Zero>,
    stand_ins: Vec<Vec<u8>>,
    /// The first of those is valid in every branch.
    keeps_stand_in: bool,
    /// Any string is valid, so none needs checking.
    takes_any_string: bool,
    date_unit: Option<DateUnit>,
}

struct Zero {
    stored: Vec<u8>,
    /// Those of `sometimes` that it is not valid under.
    refused_by: Vec<Id>,
}

impl Replacements {
    fn new(all: &Arc<Subschemas>, place: &[Applied], of: JsonType) -> Self {
        let ids = |is_conditional: bool| {
            let applied = place
                .iter()
                .filter(move |it| it.is_conditional == is_conditional);
            applied.map(|it| it.id)
        };
        let always: Vec<Id> = ids(false).collect();
        let sometimes: Vec<Id> = ids(true).filter(|&id| all.allows(id, of)).collect();
        let every = [always.as_slice(), &sometimes].concat();
        let stand_ins = stand_ins::usual(all, place, of);
        let kept = stand_ins
            .first()
            .filter(|it| JsonType::of(it) == of && all.accept(&every, it));
        // Java's validator refuses that domain, so masks do without it.
        let is_portable = |json: &&Json| {
            json.as_str()
                .is_none_or(|it| !it.ends_with("example.invalid"))
        };
        let common = kept
            .filter(is_portable)
            .cloned()
            .or_else(|| constant::find(all, &every, of));
        let zeros =
            common.map_or_else(|| branch_zeros(all, &always, &sometimes, of), |it| vec![it]);
        let zeros = zeros.iter().map(|json| Zero {
            stored: stored(json),
            refused_by: sometimes
                .iter()
                .copied()
                .filter(|&id| !all.accept(&[id], json))
                .collect(),
        });
        Self {
            all: all.clone(),
            is_void: !always.iter().all(|&id| all.allows(id, of)),
            zeros: zeros.collect(),
            keeps_stand_in: kept.is_some(),
            stand_ins: stand_ins.iter().map(stored).collect(),
            takes_any_string: of == JsonType::String && !restricts_strings(all, place),
            date_unit: (of == JsonType::Number)
                .then(|| titled_unit(all, place))
                .flatten(),
            always,
            sometimes,
        }
    }

    /// A valid constant to put in place of this value.
    fn zero(&self, original: &[u8], content: Content) -> Option<&[u8]> {
        let suited = match self.zeros.as_slice() {
            [] if self.is_void => return self.stand_ins.first().map(Vec::as_slice),
            [] | [_] => None,
            zeros => parse(original, content).and_then(|original| {
                let is_taken = |&id: &Id| self.all.tolerate(&[id], &original, true);
                zeros.iter().find(|it| !it.refused_by.iter().any(is_taken))
            }),
        };
        suited.or(self.zeros.first()).map(|it| it.stored.as_slice())
    }

    fn is_valid(&self, ids: &[Id], stored: &[u8], content: Content) -> bool {
        parse(stored, content).is_some_and(|json| self.all.accept(ids, &json))
    }
}

impl Constraint for Replacements {
    fn accepts(&self, stored: &[u8], content: Content) -> bool {
        self.is_void
            || self.zeros.iter().any(|zero| zero.stored == stored)
            || self.is_valid(&self.always, stored, content)
    }

    fn accepts_in_any_record(&self, stored: &[u8], content: Content) -> bool {
        self.accepts(stored, content)
            && (self.sometimes.is_empty() || self.is_valid(&self.sometimes, stored, content))
    }

    fn stand_in(&self) -> Option<&[u8]> {
        let first = self.stand_ins.first().filter(|_| self.keeps_stand_in);
        first.map(Vec::as_slice)
    }

    fn former_stand_ins(&self) -> &[Vec<u8>] {
        &self.stand_ins
    }
}

/// A zero for each branch. Of those that list their values only the first gets one: the choice
/// between `{"const": "a"}` and `{"const": "b"}` would give the value away.
fn branch_zeros(all: &Subschemas, always: &[Id], sometimes: &[Id], of: JsonType) -> Vec<Json> {
    let lists_values = |id: Id| {
        let expanded = all.expand(&[Applied::always(id)], of);
        let mut keywords = expanded.iter().flat_map(|it| all.keywords(it.id));
        keywords.any(|it| matches!(it, Keyword::Values { .. }))
    };
    let mut zeros = Vec::new();
    for &id in sometimes.iter().take(MAX_BRANCH_ZEROS) {
        let ids = [always, &[id]].concat();
        if zeros.is_empty() || !ids.iter().any(|&id| lists_values(id)) {
            zeros.extend(constant::find(all, &ids, of));
        }
    }
    if zeros.is_empty() && !sometimes.is_empty() {
        zeros.extend(constant::find(all, always, of));
    }
    zeros
}

/// Connect's JSON Schema converter writes a type's name as its title. Two that differ say nothing.
fn titled_unit(all: &Subschemas, place: &[Applied]) -> Option<DateUnit> {
    let expanded = all.expand(place, JsonType::Number);
    let titles = expanded
        .iter()
        .filter_map(|it| all.0[it.id].title.as_deref());
    let mut units = titles.filter_map(date_unit);
    units.next().filter(|&first| units.all(|it| it == first))
}

fn restricts_strings(all: &Subschemas, place: &[Applied]) -> bool {
    let expanded = all.expand(place, JsonType::String);
    expanded
        .iter()
        .flat_map(|it| all.keywords(it.id))
        .any(|keyword| match keyword {
            Keyword::One(options) => all.is_choice(options, JsonType::String),
            Keyword::Values { .. }
            | Keyword::Size(JsonType::String, _)
            | Keyword::Pattern(_)
            | Keyword::Format(_)
            | Keyword::Not(_)
            | Keyword::If(..) => true,
            _ => false,
        })
}

fn container_type(is_object: bool) -> JsonType {
    if is_object {
        JsonType::Object
    } else {
        JsonType::Array
    }
}

/// What holds only for some records is checked at the container that makes it so.
fn spans_values(all: &Subschemas, place: &[Applied], of: JsonType) -> bool {
    let expanded = all.expand(place, of);
    let always = expanded.iter().filter(|it| !it.is_conditional);
    always
        .flat_map(|it| all.keywords(it.id))
        .any(|keyword| match keyword {
            Keyword::Any(options) | Keyword::One(options) => all.is_choice(options, of),
            Keyword::Members(members) => !members.patterned.is_empty(),
            Keyword::Unevaluated(_, id) => !all.0[*id].is_boolean,
            Keyword::Values { .. }
            | Keyword::UniqueItems
            | Keyword::Contains(..)
            | Keyword::Names(_)
            | Keyword::Not(_)
            | Keyword::If(..)
            | Keyword::Dependent(..) => true,
            _ => false,
        })
}

fn stored(json: &Json) -> Vec<u8> {
    json.as_str()
        .map_or_else(|| json.to_string(), Into::into)
        .into_bytes()
}

fn parse(stored: &[u8], content: Content) -> Option<Json> {
    match content {
        Content::Raw => Some(String::from_utf8_lossy(stored).into()),
        Content::Json => serde_json::from_slice(stored).ok(),
    }
}
