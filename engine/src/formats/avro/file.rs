//! The schema of a container file. Unlike a registry's it is ours to change, so that a field of any
//! type can become a string that holds envelopes, and have its type back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::compile::{compile, scalar_of};
use super::names::{Names, namespace_of};
use super::scalar::Scalar;
use super::schema::{Field, Record, Type, Types};
use super::skip::Stride;
use super::types::{schema_of, value_type};
use crate::formats::{self, Schema, schema_text};
use crate::schema::{Label, Labels, SchemaFormat, SchemaSource};
use crate::walk::typed::{Holder, ValueType};

/// On a string, the schemas whose place it has taken.
const FORMER_TYPES: &str = "topicveil.types";
const FORMER_DEFAULT: &str = "topicveil.default";

/// A record's full name and the name of one of its fields. Both are empty for what is in no record.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AvroField {
    pub record: String,
    pub name: String,
}

impl Schema {
    /// A datum of a record is followed by a nullable string for each of `columns`. The reader of the
    /// `restored` fields is told of each envelope in them that stays closed.
    pub fn of_avro_file(text: &str, columns: &[&str], restored: &BTreeSet<AvroField>) -> Self {
        let source = SchemaSource {
            format: SchemaFormat::Avro,
            text: text.into(),
            references: Vec::new(),
            tags: Default::default(),
        };
        Self::build(|labels| {
            let mut types = compile(&source, labels)?;
            types.hold_cells(types.root, restored.contains(&AvroField::default()));
            for record in 0..types.all.len() {
                for (position, inner) in types.field_types(record).into_iter().enumerate() {
                    let field = types.field_at(Some((record, position)));
                    types.hold_cells(inner, restored.contains(&field));
                }
            }
            types.add_columns(columns, labels);
            Ok(formats::Types::Avro(types.with_strides()))
        })
    }

    /// The names of its fields, if it is an Avro record.
    pub fn avro_columns(&self) -> Option<Vec<&str>> {
        let formats::Types::Avro(types) = &self.types else {
            return None;
        };
        let Type::Record(record) = &types.all[types.root] else {
            return None;
        };
        Some(record.fields.iter().map(|it| it.name.as_str()).collect())
    }
}

impl Types {
    fn field_types(&self, record: usize) -> Vec<usize> {
        match &self.all[record] {
            Type::Record(record) => record.fields.iter().map(|it| it.type_index).collect(),
            _ => Vec::new(),
        }
    }

    /// Given a record and a position in it.
    pub fn field_at(&self, site: Option<(usize, usize)>) -> AvroField {
        match site.map(|(record, position)| (&self.all[record], position)) {
            Some((Type::Record(record), position)) => AvroField {
                record: record.name.clone(),
                name: record.fields[position].name.clone(),
            },
            _ => AvroField::default(),
        }
    }

    fn hold_cells(&mut self, index: usize, is_restored: bool) {
        match &mut self.all[index] {
            Type::Scalar(scalar @ Scalar::String) if is_restored => {
                *scalar = Scalar::Cell(Holder::Restored);
            }
            Type::Scalar(scalar @ Scalar::String) => *scalar = Scalar::Cell(Holder::Cell),
            &mut (Type::Array(inner) | Type::Map(inner)) => self.hold_cells(inner, is_restored),
            Type::Union(branches) => {
                for branch in branches.clone() {
                    self.hold_cells(branch, is_restored);
                }
            }
            _ => {}
        }
    }

    /// They go in a copy of the root, since that may also be found inside itself.
    fn add_columns(&mut self, columns: &[&str], labels: &mut Labels) {
        let (Type::Record(root), [_, ..]) = (&self.all[self.root], columns) else {
            return;
        };
        let (mut root, next): (Record, _) = (root.clone(), self.all.len());
        root.fields.extend(columns.iter().map(|&name| Field {
            name: name.into(),
            label: labels.add(Label::Field(name.into())),
            tags: Vec::new(),
            type_index: next + 2,
            stride: Stride::UNKNOWN,
        }));
        let (string, union) = (
            Type::Scalar(Scalar::String),
            Type::Union(vec![next, next + 1]),
        );
        self.all
            .extend([Type::Null, string, union, Type::Record(root)]);
        self.root = next + 3;
    }
}

/// The schema with strings in these fields, in the place of all that cannot hold an envelope. None if
/// that changes nothing.
pub fn widen_avro(text: &str, fields: &BTreeSet<AvroField>) -> Result<Option<String>, String> {
    rewrite(text, &|field, branches| {
        let is_narrow = |it: &Json| scalar_of(it).is_some_and(|own| value_type(&own, it).is_some());
        if !fields.contains(field) || !branches.iter().any(is_narrow) {
            return branches;
        }
        // A union can have only one string.
        let is_taken = |it: &Json| is_narrow(it) || *it == "string" || it["type"] == "string";
        let first = branches.iter().position(is_taken).unwrap_or(0);
        let (taken, mut rest): (Vec<_>, Vec<_>) = branches.into_iter().partition(is_taken);
        rest.insert(first, json!({"type": "string", FORMER_TYPES: taken}));
        rest
    })
}

/// The inverse of [`widen_avro`]. A field comes with the type that its values name, if they do.
pub fn restore_avro(
    text: &str,
    fields: &BTreeMap<AvroField, Option<String>>,
) -> Result<Option<String>, String> {
    rewrite(text, &|field, branches| {
        let Some(named) = fields.get(field) else {
            return branches;
        };
        let named = named
            .as_ref()
            .and_then(|it| schema_of(&ValueType::parse(it.as_bytes())?));
        let is_alone = branches.iter().filter(|it| **it != "null").count() == 1;
        let restore = |branch: Json| match (&branch[FORMER_TYPES], &named) {
            (Json::Array(former), _) if !former.is_empty() => former.clone(),
            (_, Some(named)) if is_alone && scalar_of(&branch) == Some(Scalar::String) => {
                vec![named.clone()]
            }
            _ => vec![branch],
        };
        branches.into_iter().flat_map(restore).collect()
    })
}

/// The fields in which [`widen_avro`] has left its note.
pub fn widened_avro_fields(text: &str) -> BTreeSet<AvroField> {
    let found = std::cell::RefCell::new(BTreeSet::new());
    // A schema that does not parse has no fields, and its records say why.
    let _ = rewrite(text, &|field, branches| {
        if branches.iter().any(|it| it.get(FORMER_TYPES).is_some()) {
            found.borrow_mut().insert(field.clone());
        }
        branches
    });
    found.into_inner()
}

/// Gets a union's branches, or the one schema that is in none. Enums and fixed types are spelled out.
type Change<'a> = &'a dyn Fn(&AvroField, Vec<Json>) -> Vec<Json>;

fn rewrite(text: &str, change: Change) -> Result<Option<String>, String> {
    let root = schema_text::parse(text)?;
    let mut names = Names::default();
    names.declare(&root, "")?;
    let mut rewriter = Rewriter {
        names: &names,
        change,
        changes: 0,
    };
    let mut new = rewriter.schema(&root, "", &AvroField::default())?;
    define_once(&mut new, &mut BTreeSet::new());
    Ok((rewriter.changes > 0).then(|| new.to_string()))
}

struct Rewriter<'a> {
    names: &'a Names<'a>,
    change: Change<'a>,
    changes: usize,
}

impl Rewriter<'_> {
    fn schema(&mut self, json: &Json, namespace: &str, field: &AvroField) -> Result<Json, String> {
        if let Some(inner) = json.get("type").filter(|it| !it.is_string()) {
            return self.schema(inner, namespace, field);
        }
        let listed = json.as_array().map_or(std::slice::from_ref(json), |it| it);
        let old = listed.iter().map(|it| self.branch(it, namespace, field));
        let old: Vec<_> = old.collect::<Result<_, _>>()?;
        let mut new = (self.change)(field, old.clone());
        self.changes += usize::from(new != old);
        Ok(match json.is_array() || new.len() != 1 {
            true => new.into(),
            false => new.swap_remove(0),
        })
    }

    fn branch(&mut self, json: &Json, namespace: &str, field: &AvroField) -> Result<Json, String> {
        let (names, mut new) = (self.names, json.clone());
        let kind = json.as_str().or(json["type"].as_str()).unwrap_or_default();
        let referred = || {
            names
                .resolve(kind, namespace)
                .ok()
                .filter(|_| scalar_of(json).is_none())
        };
        match (
            kind,
            names
                .defined_by(json)
                .or_else(referred)
                .map(|it| &names.definitions[it]),
        ) {
            ("array", None) => new["items"] = self.schema(&json["items"], namespace, field)?,
            ("map", None) => new["values"] = self.schema(&json["values"], namespace, field)?,
            (_, Some(definition)) if is_enum_or_fixed(definition.json) => {
                new = definition.json.clone();
                if !std::ptr::eq(definition.json, json) || !definition.name.contains('.') {
                    new["namespace"] = namespace_of(&definition.name).into();
                }
                new["name"] = definition.name.as_str().into();
            }
            ("record" | "error", Some(record)) => {
                let fields = json["fields"].as_array().into_iter().flatten();
                let fields = fields.map(|it| self.field(it, &record.name));
                new["fields"] = fields.collect::<Result<_, _>>()?;
            }
            _ => {}
        }
        Ok(new)
    }

    fn field(&mut self, json: &Json, record: &str) -> Result<Json, String> {
        let (Some(name), Some(mut new)) = (json["name"].as_str(), json.as_object().cloned()) else {
            return Err(format!("a field of {record} has no name"));
        };
        let field = AvroField {
            record: record.into(),
            name: name.into(),
        };
        let before = self.changes;
        new.insert(
            "type".into(),
            self.schema(&json["type"], namespace_of(record), &field)?,
        );
        if self.changes > before {
            // A default has to be of its field's type.
            let is_bare = |it: &Json| it.is_null() || *it == json!([]);
            let (former, current) = (new.remove(FORMER_DEFAULT), new.remove("default"));
            new.extend(former.map(|it| ("default".into(), it)));
            let key = |it: &Json| {
                if is_bare(it) {
                    "default"
                } else {
                    FORMER_DEFAULT
                }
            };
            new.extend(current.map(|it| (key(&it).into(), it)));
        }
        Ok(new.into())
    }
}

fn is_enum_or_fixed(json: &Json) -> bool {
    json["type"] == "enum" || json["type"] == "fixed"
}

/// Leaves the first definition of each enum and fixed type, and makes names of the others.
fn define_once(json: &mut Json, defined: &mut BTreeSet<String>) {
    if let Some(name) = json["name"].as_str().filter(|_| is_enum_or_fixed(json)) {
        if !defined.insert(name.into()) {
            *json = name.into();
        }
        return;
    }
    match json {
        Json::Array(list) => list.iter_mut().for_each(|it| define_once(it, defined)),
        Json::Object(members) => {
            for key in ["type", "items", "values", "fields"] {
                members
                    .get_mut(key)
                    .into_iter()
                    .for_each(|it| define_once(it, defined));
            }
        }
        _ => {}
    }
}
