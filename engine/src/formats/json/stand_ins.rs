//! What `inHeader` leaves in a field if the schema allows it. Earlier releases left it regardless,
//! so stored records hold it and older readers expect it.

use serde_json::Value as Json;

use super::subschema::{Applied, JsonType, Keyword, Subschemas};

const OF_FORMATS: [(&str, &str); 9] = [
    ("date", "1970-01-01"),
    ("date-time", "1970-01-01T00:00:00Z"),
    ("time", "00:00:00Z"),
    ("duration", "PT0S"),
    ("uuid", "00000000-0000-0000-0000-000000000000"),
    ("email", "masked@example.invalid"),
    ("ipv4", "0.0.0.0"),
    ("ipv6", "::"),
    ("hostname", "example.invalid"),
];

/// Where several subschemas describe a place, any of them may have given it.
pub(super) fn usual(all: &Subschemas, place: &[Applied], of: JsonType) -> Vec<Json> {
    let keywords = |applied: &Applied| -> Vec<&Keyword> {
        let expanded = all.expand(&[*applied], of);
        expanded.iter().flat_map(|it| all.keywords(it.id)).collect()
    };
    let each: Vec<_> = place.iter().map(keywords).collect();
    let first = |find: &dyn Fn(&Keyword) -> Option<Json>| -> Vec<Json> {
        let found = each
            .iter()
            .filter_map(|own| own.iter().find_map(|it| find(it)));
        found.collect()
    };
    let fits = |json: &&Json| match of {
        JsonType::String => json.is_string(),
        _ => json.is_number() || json.is_boolean(),
    };
    let listed = |wants_const: bool| {
        first(&|keyword| match keyword {
            Keyword::Values { values, is_const } if *is_const == wants_const => {
                values.iter().find(fits).cloned()
            }
            _ => None,
        })
    };
    let formatted = first(&|keyword| match keyword {
        Keyword::Format(format) if of == JsonType::String => {
            let mut formats = OF_FORMATS.iter();
            formats.find_map(|&(name, zero)| format.is_named(name).then(|| zero.into()))
        }
        _ => None,
    });
    let found = match of {
        JsonType::Array | JsonType::Object => None,
        _ => [listed(false), listed(true), formatted]
            .into_iter()
            .find(|it| !it.is_empty()),
    };
    found.unwrap_or_else(|| vec![empty(of)])
}

fn empty(of: JsonType) -> Json {
    match of {
        JsonType::String => "".into(),
        JsonType::Number => 0.into(),
        JsonType::Boolean => false.into(),
        JsonType::Object => Json::Object(Default::default()),
        JsonType::Array => Json::Array(Vec::new()),
        JsonType::Null => Json::Null,
    }
}
