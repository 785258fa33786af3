//! Reads the keywords of JSON Schema, from draft 4 to 2020-12. A malformed one says nothing.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use serde_json::Value as Json;

use super::references::{self, References};
use super::subschema::{Bound, Id, JsonType, Keyword, Members, Subschema, Subschemas, TypeSet};
use crate::formats::pattern::Pattern;
use crate::formats::string_format::StringFormat;
use crate::schema::SchemaSource;

const MAX_DYNAMIC_TARGETS: usize = 256;

pub(super) fn read(source: &SchemaSource) -> Result<Subschemas, String> {
    let documents = references::parse(source)?;
    let mut reader = Reader {
        references: &References::new(&documents)?,
        ids: HashMap::default(),
        met: Vec::new(),
    };
    if reader.id(&documents[0].1).is_none() {
        return Err("it is neither an object nor a boolean".into());
    }
    let mut all = Subschemas(Vec::new());
    while let Some(&json) = reader.met.get(all.0.len()) {
        all.0.push(reader.subschema(json)?);
    }
    all.infer_types();
    Ok(all)
}

struct Reader<'a> {
    references: &'a References<'a>,
    ids: HashMap<*const Json, Id>,
    met: Vec<&'a Json>,
}

impl<'a> Reader<'a> {
    /// None for what is not a schema.
    fn id(&mut self, json: &'a Json) -> Option<Id> {
        (json.is_object() || json.is_boolean()).then(|| {
            *self.ids.entry(json).or_insert_with(|| {
                self.met.push(json);
                self.met.len() - 1
            })
        })
    }

    fn list(&mut self, json: &'a Json) -> Option<Vec<Id>> {
        // Whatever is not a schema keeps its position, and allows anything.
        static ANYTHING: Json = Json::Bool(true);
        let ids = json.as_array()?.iter();
        ids.map(|it| self.id(it).or_else(|| self.id(&ANYTHING)))
            .collect()
    }

    fn named(&mut self, json: &'a Json) -> Vec<(String, Id)> {
        let members = json.as_object().into_iter().flatten();
        members
            .filter_map(|(name, it)| Some((name.clone(), self.id(it)?)))
            .collect()
    }

    fn subschema(&mut self, json: &'a Json) -> Result<Subschema, String> {
        let mut keywords = Vec::new();
        of_any_value(json, &mut keywords);
        of_numbers(json, &mut keywords);
        of_strings(json, &mut keywords);
        self.of_arrays(json, &mut keywords);
        self.of_objects(json, &mut keywords);
        self.references(json, &mut keywords)?;
        self.combinations(json, &mut keywords);
        keywords.shrink_to_fit();
        Ok(Subschema {
            title: json["title"].as_str().map(Into::into),
            tags: json.get("confluent:tags").cloned(),
            keywords,
            is_boolean: json.is_boolean(),
            types: TypeSet::ALL,
        })
    }

    fn of_arrays(&mut self, json: &'a Json, out: &mut Vec<Keyword>) {
        let first = self
            .list(&json["prefixItems"])
            .or_else(|| self.list(&json["items"]));
        let rest = self.id(&json["items"]).or_else(|| {
            // Without a tuple it constrains nothing, but what it tags is still meant.
            let additional = Some(&json["additionalItems"]);
            self.id(additional.filter(|it| first.is_some() || it.is_object())?)
        });
        if first.is_some() || rest.is_some() {
            let first = first.unwrap_or_default();
            out.push(Keyword::Items { first, rest });
        }
        out.extend(size(json, JsonType::Array, "minItems", "maxItems"));
        out.extend((json["uniqueItems"] == true).then_some(Keyword::UniqueItems));
        let times = range(json, "minContains", 1, "maxContains");
        out.extend(
            self.id(&json["contains"])
                .map(|id| Keyword::Contains(id, times)),
        );
        let unevaluated = self.id(&json["unevaluatedItems"]);
        out.extend(unevaluated.map(|id| Keyword::Unevaluated(JsonType::Array, id)));
    }

    fn of_objects(&mut self, json: &'a Json, out: &mut Vec<Keyword>) {
        let patterned = self.named(&json["patternProperties"]).into_iter();
        let members = Members {
            patterned: patterned.map(|(it, id)| (Pattern::new(&it), id)).collect(),
            declared: self.named(&json["properties"]).into_iter().collect(),
            others: self.id(&json["additionalProperties"]),
        };
        if !members.declared.is_empty() || !members.patterned.is_empty() || members.others.is_some()
        {
            out.push(Keyword::Members(members));
        }
        let required = |names: &Json, beside: Option<&String>| {
            let names = names.as_array()?.iter().filter_map(Json::as_str);
            Some(Keyword::Required(
                names.map(Into::into).collect(),
                beside.cloned(),
            ))
        };
        out.extend(required(&json["required"], None));
        for keyword in ["dependentRequired", "dependencies"] {
            let members = json[keyword].as_object().into_iter().flatten();
            out.extend(members.filter_map(|(name, names)| required(names, Some(name))));
        }
        out.extend(size(
            json,
            JsonType::Object,
            "minProperties",
            "maxProperties",
        ));
        out.extend(self.id(&json["propertyNames"]).map(Keyword::Names));
        let unevaluated = self.id(&json["unevaluatedProperties"]);
        out.extend(unevaluated.map(|id| Keyword::Unevaluated(JsonType::Object, id)));
    }

    fn references(&mut self, json: &'a Json, out: &mut Vec<Keyword>) -> Result<(), String> {
        let references = self.references;
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let Some(reference) = json[keyword].as_str() else {
                continue;
            };
            out.push(
                match references
                    .target(json, reference)
                    .and_then(|it| self.id(it))
                {
                    Some(target) => Keyword::All(vec![target]),
                    None => Keyword::Broken(format!(
                        "{keyword} {reference:?} leads nowhere: register its target as a reference"
                    )),
                },
            );
            if keyword != "$ref" {
                let targets = references.dynamic_targets(reference);
                if targets.len() > MAX_DYNAMIC_TARGETS {
                    return Err(format!(
                        "it has over {MAX_DYNAMIC_TARGETS} dynamic anchors of one name"
                    ));
                }
                out.push(Keyword::Dynamic(
                    targets.iter().filter_map(|it| self.id(it)).collect(),
                ));
            }
        }
        Ok(())
    }

    fn combinations(&mut self, json: &'a Json, out: &mut Vec<Keyword>) {
        let mut list = |keyword: &str| self.list(&json[keyword]).filter(|ids| !ids.is_empty());
        out.extend(list("allOf").map(Keyword::All));
        out.extend(list("anyOf").map(Keyword::Any));
        out.extend(list("oneOf").map(Keyword::One));
        out.extend(self.id(&json["not"]).map(Keyword::Not));
        for keyword in ["dependentSchemas", "dependencies"] {
            let dependents = self.named(&json[keyword]).into_iter();
            out.extend(dependents.map(|(name, id)| Keyword::Dependent(name, id)));
        }
        let branches = ["then", "else"].map(|keyword| self.id(&json[keyword]));
        match self.id(&json["if"]) {
            Some(condition) => out.push(Keyword::If(condition, branches)),
            // Without a condition they constrain nothing, but what they tag is still meant.
            None if branches != [None; 2] => {
                out.push(Keyword::Dynamic(branches.into_iter().flatten().collect()));
            }
            None => {}
        }
    }
}

fn of_any_value(json: &Json, out: &mut Vec<Keyword>) {
    let names: Option<Vec<&str>> = match &json["type"] {
        _ if *json == false => Some(Vec::new()),
        Json::String(name) => Some(vec![name]),
        Json::Array(names) => Some(names.iter().filter_map(Json::as_str).collect()),
        _ => None,
    };
    out.extend(names.and_then(|names| {
        let types = names.iter().map(|&name| match name {
            "string" => Some(JsonType::String),
            "number" | "integer" => Some(JsonType::Number),
            "boolean" => Some(JsonType::Boolean),
            "object" => Some(JsonType::Object),
            "array" => Some(JsonType::Array),
            "null" => Some(JsonType::Null),
            _ => None,
        });
        Some(Keyword::Types {
            allowed: types.collect::<Option<_>>()?,
            is_integer: !names.contains(&"number"),
        })
    }));
    let values = |values, is_const| Keyword::Values { values, is_const };
    out.extend(json["enum"].as_array().map(|it| values(it.clone(), false)));
    out.extend(json.get("const").map(|it| values(vec![it.clone()], true)));
}

fn of_numbers(json: &Json, out: &mut Vec<Keyword>) {
    // In draft 4 the exclusive keyword is a flag on the other.
    let bounds = |plain: &str, exclusive: &str| {
        let both = [(plain, json[exclusive] == true), (exclusive, true)];
        both.map(|(keyword, is_exclusive)| {
            let limit = json[keyword].as_number()?.clone();
            Some(Bound {
                limit,
                is_exclusive,
            })
        })
    };
    out.extend(
        bounds("minimum", "exclusiveMinimum")
            .into_iter()
            .flatten()
            .map(Keyword::Minimum),
    );
    out.extend(
        bounds("maximum", "exclusiveMaximum")
            .into_iter()
            .flatten()
            .map(Keyword::Maximum),
    );
    let step = json["multipleOf"]
        .as_number()
        .filter(|it| it.as_f64() > Some(0.0));
    out.extend(step.cloned().map(Keyword::MultipleOf));
}

fn of_strings(json: &Json, out: &mut Vec<Keyword>) {
    out.extend(size(json, JsonType::String, "minLength", "maxLength"));
    out.extend(
        json["pattern"]
            .as_str()
            .map(Pattern::new)
            .map(Keyword::Pattern),
    );
    let is_bytes = json["connect.type"] == "bytes";
    let names = [
        json["format"].as_str(),
        json["contentEncoding"].as_str(),
        is_bytes.then_some("base64"),
    ];
    out.extend(
        names
            .into_iter()
            .flatten()
            .filter_map(StringFormat::named)
            .map(Keyword::Format),
    );
}

fn size(json: &Json, of: JsonType, least: &str, most: &str) -> Option<Keyword> {
    let range = range(json, least, 0, most);
    (range != (0..=usize::MAX)).then_some(Keyword::Size(of, range))
}

fn range(json: &Json, least: &str, default: usize, most: &str) -> RangeInclusive<usize> {
    let count = |keyword: &str| json[keyword].as_f64().map(|count| count as usize);
    count(least).unwrap_or(default)..=count(most).unwrap_or(usize::MAX)
}
