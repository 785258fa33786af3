//! Finds a plain value that is valid under some subschemas, for masks to write. It tries what their
//! keywords suggest, and validates each try.
//!
//! A field holds this value while its own rides in a header, and is restored only while the two are
//! equal. So the value that a schema gets must never change.

use serde_json::{Map, Value as Json};

use super::subschema::{Id, JsonType, Keyword, Subschemas};
use super::validate::normalized;
use crate::formats::pattern::MAX_LENGTH;

const MAX_TRIES: usize = 4096;
const MAX_ATTEMPTS: usize = 64;
const MAX_BRANCHES: usize = 16;
const MAX_DEPTH: usize = 16;
/// Items or members.
const MAX_COUNT: usize = 256;
const MAX_BYTES: usize = 64 << 10;

/// Keywords that hold together: one way through the alternatives.
type Branch<'a> = Vec<&'a Keyword>;

pub(super) fn find(all: &Subschemas, ids: &[Id], json_type: JsonType) -> Option<Json> {
    let mut search = Search {
        all,
        tries: MAX_TRIES,
        depth: 0,
    };
    search.of_type(ids, json_type, 0, &[])
}

struct Search<'a> {
    all: &'a Subschemas,
    tries: usize,
    depth: usize,
}

impl<'a> Search<'a> {
    /// Each number of an attempt suggests other values. None that is `taken` will do.
    fn of_type(&mut self, ids: &[Id], of: JsonType, from: usize, taken: &[Json]) -> Option<Json> {
        if !ids.iter().all(|&id| self.all.allows(id, of)) {
            return None;
        }
        let branches = self.branches(ids, of);
        let attempts = match of {
            JsonType::String | JsonType::Number => MAX_ATTEMPTS,
            _ => 2,
        };
        for attempt in from..from + attempts {
            for branch in &branches {
                self.tries = self.tries.checked_sub(1)?;
                for json in self.suggestions(branch, of, attempt) {
                    self.tries = self.tries.checked_sub(1)?;
                    if !taken.contains(&json) && self.all.accept(ids, &json) {
                        return Some(json);
                    }
                }
            }
        }
        None
    }

    /// An item or a member.
    fn inner(&mut self, ids: &[Id], from: usize, taken: &[Json]) -> Option<Json> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let found = (JsonType::ALL.into_iter()).find_map(|of| self.of_type(ids, of, from, taken));
        self.depth -= 1;
        found
    }

    fn branches(&self, ids: &[Id], of: JsonType) -> Vec<Branch<'a>> {
        // For each unfinished branch, the subschemas that it has and how many have been read.
        let (mut open, mut branches) = (vec![(ids.to_vec(), 0)], Vec::new());
        while let Some((mut ids, read)) = open.pop() {
            let Some(&id) = ids.get(read).filter(|_| read < MAX_COUNT) else {
                branches.push(ids.iter().flat_map(|&id| self.all.keywords(id)).collect());
                continue;
            };
            let mut choices = Vec::new();
            for keyword in self
                .all
                .keywords(id)
                .iter()
                .filter(|_| !ids[..read].contains(&id))
                .collect::<Vec<_>>()
            {
                match keyword {
                    Keyword::All(parts) => ids.extend(parts),
                    Keyword::Any(options) | Keyword::One(options) => choices.push(options.clone()),
                    Keyword::If(condition, [then, otherwise]) => {
                        choices.push(
                            [*then, *otherwise, Some(*condition)]
                                .into_iter()
                                .flatten()
                                .collect(),
                        );
                    }
                    _ => {}
                }
            }
            let room = MAX_BRANCHES
                .saturating_sub(open.len() + branches.len())
                .max(1);
            let mut ways = vec![ids];
            for mut options in choices {
                options.retain(|&id| self.all.allows(id, of));
                if !options.is_empty() {
                    let with = |way: &Vec<Id>| {
                        options
                            .iter()
                            .take(room)
                            .map(|id| [way.as_slice(), &[*id]].concat())
                            .collect::<Vec<_>>()
                    };
                    ways = ways.iter().flat_map(with).take(room).collect();
                }
            }
            open.extend(ways.into_iter().rev().map(|way| (way, read + 1)));
        }
        branches
    }

    fn suggestions(&mut self, branch: &Branch<'a>, of: JsonType, attempt: usize) -> Vec<Json> {
        let listed = branch.iter().find_map(|keyword| match keyword {
            Keyword::Values { values, .. } => Some(values),
            _ => None,
        });
        if let Some(values) = listed {
            let values = values.iter().filter(|it| JsonType::of(it) == of);
            return values
                .cycle()
                .nth(attempt)
                .map(normalized)
                .into_iter()
                .collect();
        }
        let least = branch.iter().filter_map(|keyword| match keyword {
            Keyword::Size(sized, range) if *sized == of => Some(*range.start()),
            _ => None,
        });
        let size = least.max().unwrap_or(0);
        let container = match of {
            JsonType::String if size <= MAX_LENGTH => return strings(branch, size, attempt),
            JsonType::Number => return numbers(branch, attempt),
            JsonType::Boolean => return vec![(attempt % 2 == 1).into()],
            JsonType::Null => return vec![Json::Null],
            JsonType::Array if size <= MAX_COUNT => self.array(branch, size, attempt),
            JsonType::Object if size <= MAX_COUNT => self.object(branch, size, attempt),
            _ => None,
        };
        container
            .into_iter()
            .filter(|it| it.to_string().len() <= MAX_BYTES)
            .collect()
    }

    fn array(&mut self, branch: &Branch<'a>, size: usize, attempt: usize) -> Option<Json> {
        let is_unique = branch.iter().any(|it| matches!(it, Keyword::UniqueItems));
        let mut wanted = Vec::new();
        for keyword in branch {
            if let Keyword::Contains(id, times) = keyword {
                wanted.extend(std::iter::repeat_n(*id, MAX_COUNT.min(*times.start())));
            }
        }
        let mut items: Vec<Json> = Vec::new();
        while items.len() < size || !wanted.is_empty() {
            let ids = branch.iter().filter_map(|keyword| match keyword {
                Keyword::Items { first, rest } => first.get(items.len()).copied().or(*rest),
                _ => None,
            });
            let ids: Vec<Id> = ids.collect();
            let taken = if is_unique { items.as_slice() } else { &[] };
            let from = attempt + taken.len();
            // What it must contain goes in the first position that can hold it.
            let contained = wanted
                .last()
                .and_then(|&id| self.inner(&[ids.as_slice(), &[id]].concat(), from, taken));
            wanted.truncate(wanted.len() - usize::from(contained.is_some()));
            let item = contained.or_else(|| self.inner(&ids, from, taken))?;
            items.push(item);
            if items.len() > MAX_COUNT {
                return None;
            }
        }
        Some(items.into())
    }

    fn object(&mut self, branch: &Branch<'a>, size: usize, attempt: usize) -> Option<Json> {
        let (mut names, mut described, mut name_ids) = (Vec::new(), Vec::new(), Vec::new());
        for &keyword in branch {
            match keyword {
                Keyword::Required(required, None) => names.extend(required.iter().cloned()),
                Keyword::Members(members) => described.push(members),
                Keyword::Names(id) => name_ids.push(*id),
                _ => {}
            }
        }
        let mut declared = described.iter().flat_map(|it| it.declared.keys());
        let pattern = described.iter().find_map(|it| it.patterned.first());
        let mut members = Map::new();
        for index in 0..=MAX_COUNT {
            let name = match names
                .get(index)
                .or_else(|| declared.find(|_| members.len() < size))
            {
                Some(name) => name.clone(),
                None if members.len() >= size => return Some(members.into()),
                None => match pattern {
                    Some((pattern, _)) => pattern.example(1, index)?,
                    None if name_ids.is_empty() => format!("masked{index}"),
                    None => self
                        .of_type(&name_ids, JsonType::String, index, &[])?
                        .as_str()?
                        .into(),
                },
            };
            for keyword in branch {
                if let Keyword::Required(required, Some(beside)) = keyword
                    && *beside == name
                    && !members.contains_key(&name)
                {
                    names.resize(names.len().max(index + 1), name.clone());
                    names.extend(required.iter().cloned());
                }
            }
            let ids: Vec<Id> = described.iter().flat_map(|it| it.of(&name)).collect();
            members.insert(name, self.inner(&ids, attempt, &[])?);
        }
        None
    }
}

fn strings(branch: &Branch, length: usize, attempt: usize) -> Vec<Json> {
    let (mut texts, mut last_resorts) = (Vec::new(), Vec::new());
    let padding = |text: &str| "x".repeat(length.saturating_sub(text.chars().count()));
    let mut add = |text: String| {
        let (padding, more) = (padding(&text), "x".repeat(attempt.max(1)));
        texts.extend([format!("{text}{padding}"), format!("{padding}{text}")]);
        last_resorts.push(format!("{more}{text}"));
    };
    for keyword in branch {
        match keyword {
            Keyword::Format(format) => add(format.zero.into()),
            Keyword::Pattern(pattern) => pattern
                .example(length, attempt)
                .into_iter()
                .for_each(&mut add),
            _ => {}
        }
    }
    texts.extend(last_resorts);
    texts.extend(branch.iter().filter_map(|keyword| match keyword {
        Keyword::Format(format) => format.syntax.example(length, attempt),
        _ => None,
    }));
    texts.push(match attempt {
        0 => "*".repeat(length),
        _ => format!("{attempt:*>length$}"),
    });
    texts.dedup();
    texts.into_iter().map(Json::from).collect()
}

/// From the allowed number that is nearest to 0, outwards. Integers come first.
fn numbers(branch: &Branch, attempt: usize) -> Vec<Json> {
    let (mut least, mut most, mut step) = (f64::NEG_INFINITY, f64::INFINITY, None);
    let mut limits = Vec::new();
    for keyword in branch {
        match keyword {
            Keyword::Minimum(bound) => {
                least = least.max(bound.limit.as_f64().unwrap_or(least));
                limits.push(&bound.limit);
            }
            Keyword::Maximum(bound) => {
                most = most.min(bound.limit.as_f64().unwrap_or(most));
                limits.push(&bound.limit);
            }
            Keyword::MultipleOf(own) if own.as_f64() > step => step = own.as_f64(),
            _ => {}
        }
    }
    let nearest = 0.0_f64.max(least).min(most);
    let multiple = |step: f64| match most <= 0.0 {
        true => ((nearest / step).floor() - attempt as f64) * step,
        false => ((nearest / step).ceil() + attempt as f64) * step,
    };
    let mut floats = vec![multiple(1.0)];
    floats.extend(step.map(multiple));
    // Two attempts have shown that no integer fits.
    let is_tight = attempt >= 2;
    floats.extend(is_tight.then(|| least + (most - least) / attempt as f64));
    let rounded = floats
        .into_iter()
        .filter(|it| it.is_finite())
        .filter_map(|float| {
            // So that three tenths is 0.3.
            let rounded = format!("{float:.14e}").parse().ok()?;
            Some(Json::from(if float.fract() == 0.0 {
                float
            } else {
                rounded
            }))
        });
    let limits = limits
        .into_iter()
        .filter(|_| is_tight)
        .cloned()
        .map(Json::from);
    rounded.chain(limits).map(|it| normalized(&it)).collect()
}
