//! Finds what a `$ref` leads to, among a JSON Schema and the schemas that it was registered with.

use std::sync::LazyLock;

use foldhash::HashMap;
use serde_json::{Value as Json, json};

use super::uri::{join, percent_decoded};
use crate::formats::schema_text;
use crate::schema::SchemaSource;

const MAX_ID_BYTES: usize = 4096;
/// Keywords whose members are schemas, whatever their names.
const SCHEMA_MAPS: [&str; 6] = [
    "properties",
    "patternProperties",
    "definitions",
    "$defs",
    "dependencies",
    "dependentSchemas",
];
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];

/// Registries know the meta-schemas without a reference. These hold no tags, so only the bounds of
/// the definitions that other schemas borrow are needed.
static META_SCHEMA: LazyLock<Json> = LazyLock::new(|| {
    let count = json!({"type": "integer", "minimum": 0});
    let types = [
        "array", "boolean", "integer", "null", "number", "object", "string",
    ];
    json!({"type": ["object", "boolean"], "anything": {}, "definitions": {
        "positiveInteger": count,
        "positiveIntegerDefault0": count,
        "nonNegativeInteger": count,
        "nonNegativeIntegerDefault0": count,
        "simpleTypes": {"enum": types},
        "stringArray": {"type": "array", "items": {"type": "string"}, "uniqueItems": true},
        "schemaArray": {"type": "array", "items": {"type": ["object", "boolean"]}, "minItems": 1},
    }})
});

/// The schema's own text, then those of its references, each with its name.
pub(super) fn parse(source: &SchemaSource) -> Result<Vec<(&str, Json)>, String> {
    let references = source
        .references
        .iter()
        .map(|it| (it.name.as_str(), &it.text));
    let all = [("", &source.text)].into_iter().chain(references);
    all.map(|(name, text)| Ok((name, schema_text::parse(text)?)))
        .collect()
}

/// A document, or a schema in one that has an `$id`.
struct Resource<'a> {
    json: &'a Json,
    base: String,
    parent: Option<usize>,
}

#[derive(Default)]
pub(super) struct References<'a> {
    resources: Vec<Resource<'a>>,
    /// The resource that each schema with a reference is in.
    homes: HashMap<*const Json, usize>,
    by_address: HashMap<String, usize>,
    /// By names and IDs as they were written, for an address that leads nowhere once resolved.
    by_spelling: HashMap<&'a str, usize>,
    /// Documents by the last segment of their names and IDs, unless two share it.
    by_file: HashMap<&'a str, Option<usize>>,
    anchors: HashMap<(usize, &'a str), &'a Json>,
    /// `$recursiveAnchor` has the empty name.
    dynamic_anchors: HashMap<&'a str, Vec<&'a Json>>,
}

impl<'a> References<'a> {
    pub fn new(documents: &'a [(&'a str, Json)]) -> Result<Self, String> {
        let mut references = Self::default();
        let mut is_draft_4 = false;
        for (name, json) in documents {
            let name = name.trim_end_matches('#');
            let dialect = json["$schema"].as_str();
            let is_old = dialect.map_or(is_draft_4, |it| it.contains("draft-04"));
            let root = references.resources.first().map(|root| root.base.as_str());
            is_draft_4 |= is_old && root.is_none();
            let address = join(root.unwrap_or(""), name);

            let id = json["$id"].as_str().or(json["id"].as_str());
            let id = split(id.unwrap_or("")).0;
            let index = references.add(json, join(&address, id), None)?;
            references.by_address.entry(address).or_insert(index);
            for spelling in [name, id] {
                references.by_spelling.entry(spelling).or_insert(index);
                let known = references
                    .by_file
                    .entry(file(spelling))
                    .or_insert(Some(index));
                *known = known.filter(|&known| references.resources[known].json == json);
            }
            references.scan(json, index, is_old)?;
        }
        Ok(references)
    }

    fn add(
        &mut self,
        json: &'a Json,
        base: String,
        parent: Option<usize>,
    ) -> Result<usize, String> {
        if base.len() > MAX_ID_BYTES {
            return Err(format!("an $id in it is over {MAX_ID_BYTES} bytes"));
        }
        let index = self.resources.len();
        self.by_address.entry(base.clone()).or_insert(index);
        self.resources.push(Resource { json, base, parent });
        Ok(index)
    }

    fn scan(&mut self, json: &'a Json, mut home: usize, is_draft_4: bool) -> Result<(), String> {
        if let Json::Array(items) = json {
            return items
                .iter()
                .try_for_each(|it| self.scan(it, home, is_draft_4));
        }
        let Json::Object(members) = json else {
            return Ok(());
        };
        let text = |keyword| members.get(keyword).and_then(Json::as_str);
        let (address, anchor) = split(text("$id").or(text("id")).unwrap_or(""));
        if !address.is_empty() && !std::ptr::eq(json, self.resources[home].json) {
            let index = self.add(json, join(&self.resources[home].base, address), Some(home))?;
            self.by_spelling.entry(address).or_insert(index);
            // After draft 4, an `id` can be referred to but is not the base of what it holds.
            if is_draft_4 || text("$id").is_some() {
                home = index;
            }
        }
        let dynamic = text("$dynamicAnchor").or((json["$recursiveAnchor"] == true).then_some(""));
        if let Some(name) = dynamic {
            self.dynamic_anchors.entry(name).or_default().push(json);
        }
        // Enclosing resources get an anchor too, unless they have their own of that name.
        for name in [Some(anchor), text("$anchor"), dynamic]
            .into_iter()
            .flatten()
        {
            if !name.is_empty() {
                self.anchors.insert((home, name), json);
                for outer in self.lineage(home).collect::<Vec<_>>() {
                    self.anchors.entry((outer, name)).or_insert(json);
                }
            }
        }
        if ["$ref", "$dynamicRef", "$recursiveRef"]
            .into_iter()
            .any(|it| text(it).is_some())
        {
            self.homes.insert(json, home);
        }
        for (keyword, value) in members {
            match value {
                Json::Object(schemas) if SCHEMA_MAPS.contains(&keyword.as_str()) => {
                    (schemas.values()).try_for_each(|it| self.scan(it, home, is_draft_4))?;
                }
                _ if DATA.contains(&keyword.as_str()) => self.scan_data(value, home),
                _ => self.scan(value, home, is_draft_4)?,
            }
        }
        Ok(())
    }

    /// An `id` in data means nothing, but a pointer can still lead here and take it for a schema.
    fn scan_data(&mut self, json: &'a Json, home: usize) {
        match json {
            Json::Array(items) => items.iter().for_each(|it| self.scan_data(it, home)),
            Json::Object(members) => {
                self.homes.insert(json, home);
                members.values().for_each(|it| self.scan_data(it, home));
            }
            _ => {}
        }
    }

    fn lineage(&self, resource: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(resource), |&at| self.resources[at].parent)
    }

    /// Drafts differ on which `$id` is the base, so the outer ones are tried as well.
    pub fn target(&self, from: &Json, reference: &str) -> Option<&'a Json> {
        let (address, fragment) = split(reference);
        let fragment = percent_decoded(fragment);
        let home = *self.homes.get(&std::ptr::from_ref(from))?;
        let resolved = self.lineage(home).filter_map(|base| match address {
            "" => Some(base),
            _ => (self
                .by_address
                .get(&join(&self.resources[base].base, address)))
            .copied(),
        });
        let spelled = self
            .by_spelling
            .get(address)
            .filter(|_| !address.is_empty());
        let mut known = resolved.chain(spelled.copied()).peekable();
        if known.peek().is_some() {
            return known.find_map(|resource| self.within(resource, &fragment));
        }
        if is_meta_schema(address) {
            return pointed(&META_SCHEMA, &fragment).or(META_SCHEMA.get("anything"));
        }
        let same_file = self.by_file.get(file(address)).copied().flatten();
        self.within(same_file.filter(|_| !file(address).is_empty())?, &fragment)
    }

    /// What else a `$dynamicRef` or `$recursiveRef` may lead to, by the way that it was reached.
    pub fn dynamic_targets(&self, reference: &str) -> &[&'a Json] {
        self.dynamic_anchors
            .get(split(reference).1)
            .map_or(&[], Vec::as_slice)
    }

    fn within(&self, resource: usize, fragment: &str) -> Option<&'a Json> {
        pointed(self.resources[resource].json, fragment)
            .or_else(|| self.anchors.get(&(resource, fragment)).copied())
    }
}

/// Confluent's registry lets `$defs` stand for `definitions`.
fn pointed<'a>(top: &'a Json, pointer: &str) -> Option<&'a Json> {
    top.pointer(pointer).or_else(|| {
        top.pointer(&format!(
            "/definitions/{}",
            pointer.strip_prefix("/$defs/")?
        ))
    })
}

fn split(reference: &str) -> (&str, &str) {
    reference.split_once('#').unwrap_or((reference, ""))
}

fn file(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or_default()
}

fn is_meta_schema(address: &str) -> bool {
    let path = address
        .split_once("://json-schema.org/")
        .map(|(_, path)| path);
    path.is_some_and(|path| {
        matches!(file(path), "schema" | "hyper-schema") || path.contains("/meta/")
    })
}
