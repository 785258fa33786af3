//! Whether an envelope would be valid at a place of a JSON Schema.

use foldhash::HashMap;

use super::subschema::{Applied, Id, JsonType, Keyword, MAX_REFERENCE_CHAIN, Subschemas};

/// As short as an envelope gets, with every sort of character that one can have.
const SAMPLE: &str = "tv1:AZaz09-_AZaz09-_AZaz09-_AZaz09-_AA";
const MAX_SAMPLE_LENGTH: usize = 1 << 16;

/// If an envelope would be invalid in place of a string, or of another value, what to call the type.
pub(super) fn refusal(
    all: &Subschemas,
    place: &[Applied],
    is_string: bool,
) -> Option<&'static str> {
    let mut known = HashMap::default();
    let by_keyword = place
        .iter()
        .find_map(|it| by_keyword(all, it.id, 0, &mut known));
    by_keyword.or_else(|| {
        let mut sample = SAMPLE.to_owned();
        // An envelope is longer than the string in it, which was long enough.
        let expanded = all.expand(place, JsonType::String);
        for keyword in expanded.iter().flat_map(|it| all.keywords(it.id)) {
            if let (true, Keyword::Size(JsonType::String, range)) = (is_string, keyword) {
                let lacking = MAX_SAMPLE_LENGTH
                    .min(*range.start())
                    .saturating_sub(sample.len());
                sample.push_str(&"A".repeat(lacking));
            }
        }
        let always = place.iter().filter(|it| !it.is_conditional);
        let always: Vec<Id> = always.map(|it| it.id).collect();
        (!all.tolerate(&always, &sample.into(), true)).then_some("a type that refuses such strings")
    })
}

fn by_keyword(
    all: &Subschemas,
    id: Id,
    depth: usize,
    known: &mut HashMap<Id, Option<&'static str>>,
) -> Option<&'static str> {
    if let Some(&answer) = known.get(&id) {
        return answer;
    }
    if depth > MAX_REFERENCE_CHAIN {
        return Some("a type defined through so many references");
    }
    known.insert(id, None);
    let formatted = Some("a string with a format, pattern or maxLength");
    let keywords = all.keywords(id);
    let is_enum = keywords
        .iter()
        .any(|it| matches!(it, Keyword::Values { .. }));
    let answer = keywords.iter().find_map(|keyword| {
        let inner = |&id: &Id| by_keyword(all, id, depth + 1, known);
        match keyword {
            _ if is_enum => Some("an enum"),
            Keyword::Types { allowed, .. } if !allowed.has(JsonType::String) => {
                Some("a type that is not a string")
            }
            Keyword::Size(JsonType::String, range) if *range.end() < usize::MAX => formatted,
            Keyword::Pattern(_) => formatted,
            Keyword::Format(format) if !format.accepts(SAMPLE) => formatted,
            Keyword::All(parts) => parts.iter().find_map(inner),
            Keyword::Any(options) | Keyword::One(options) => {
                options.iter().map(inner).collect::<Option<Vec<_>>>()?.pop()
            }
            _ => None,
        }
    });
    known.insert(id, answer);
    answer
}
