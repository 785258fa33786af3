//! Finds the named types of an Avro schema, and what each use of a name refers to.
//!
//! Any text is a name, as it is to Java's parser with validation off, which registries use.

use foldhash::HashMap;
use serde_json::Value as Json;

const MAX_NAME_BYTES: usize = 4096;

pub(super) struct Definition<'a> {
    pub json: &'a Json,
    pub name: String,
    /// The other full names that it goes by.
    pub aliases: Vec<String>,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    pub definitions: Vec<Definition<'a>>,
    by_address: HashMap<*const Json, usize>,
    by_name: HashMap<String, usize>,
    by_alias: HashMap<String, usize>,
}

impl<'a> Names<'a> {
    /// Adds the definitions at and below `json`.
    pub fn declare(&mut self, json: &'a Json, namespace: &str) -> Result<(), String> {
        if let Json::Array(branches) = json {
            return branches
                .iter()
                .try_for_each(|it| self.declare(it, namespace));
        }
        match (json.get("type"), json["type"].as_str()) {
            (_, Some("array")) => self.declare(&json["items"], namespace),
            (_, Some("map")) => self.declare(&json["values"], namespace),
            (_, Some("enum" | "fixed")) => self.define(json, namespace).map(drop),
            (_, Some("record" | "error")) => {
                let name = self.define(json, namespace)?;
                let mut fields = json["fields"].as_array().into_iter().flatten();
                fields.try_for_each(|field| self.declare(&field["type"], namespace_of(&name)))
            }
            (Some(inner), None) => self.declare(inner, namespace),
            _ => Ok(()),
        }
    }

    fn define(&mut self, json: &'a Json, enclosing: &str) -> Result<String, String> {
        let Some(short) = json["name"].as_str() else {
            return Err(format!("a type {} has no name", json["type"]));
        };
        let name = full_name(short, json["namespace"].as_str().unwrap_or(enclosing));
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("a type's full name is over {MAX_NAME_BYTES} bytes"));
        }
        let listed = json["aliases"].as_array().into_iter().flatten();
        let mut aliases: Vec<String> = listed
            .filter_map(|alias| Some(full_name(alias.as_str()?, namespace_of(&name))))
            .collect();
        if json.get("namespace").is_some_and(Json::is_null) {
            // To Java that is the enclosing namespace, and to fastavro it is none.
            aliases.push(full_name(short, ""));
        }
        aliases.retain(|alias| *alias != name);

        let index = self.definitions.len();
        self.by_address.insert(json, index);
        self.by_name.entry(name.clone()).or_insert(index);
        for alias in &aliases {
            self.by_alias.entry(alias.clone()).or_insert(index);
        }
        self.definitions.push(Definition {
            json,
            name: name.clone(),
            aliases,
        });
        Ok(name)
    }

    /// The index of the definition that this is, if it is one.
    pub fn defined_by(&self, json: &Json) -> Option<usize> {
        self.by_address.get(&std::ptr::from_ref(json)).copied()
    }

    pub fn resolve(&self, name: &str, namespace: &str) -> Result<usize, String> {
        let spellings = [full_name(name, namespace), full_name(name, "")];
        let find =
            |names: &HashMap<String, usize>| spellings.iter().find_map(|it| names.get(it).copied());
        find(&self.by_name)
            .or_else(|| find(&self.by_alias))
            .ok_or_else(|| format!("type {name} is not defined: register it as a reference"))
    }

    /// The first definition with the name of this one.
    pub fn first(&self, index: usize) -> usize {
        let definition = self.definitions.get(index);
        let first = definition.and_then(|it| self.by_name.get(&it.name));
        first.copied().unwrap_or(index)
    }
}

pub(super) fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(space, _)| space)
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.rsplit_once('.').unwrap_or((namespace, name)) {
        ("", short) => short.into(),
        (namespace, short) => format!("{namespace}.{short}"),
    }
}
