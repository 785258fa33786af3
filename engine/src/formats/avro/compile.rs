//! Reads an Avro schema's JSON. It refuses only what leaves the encoding in doubt, as registries
//! hold much that the specification forbids.

use serde_json::Value as Json;

use super::logical;
use super::names::{Definition, Names, namespace_of};
use super::scalar::{MAX_FIXED_SIZE, Scalar};
use super::schema::{Field, Record, Type, Types};
use super::skip::Stride;
use super::types::value_type;
use crate::formats::path_tags::PathTags;
use crate::formats::schema_text;
use crate::schema::{Label, Labels, SchemaSource};
use crate::walk::typed::ValueType;

const TAGS: &str = "confluent:tags";

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let root = schema_text::parse(&source.text)?;
    let references = source
        .references
        .iter()
        .map(|it| schema_text::parse(&it.text));
    let references = references.collect::<Result<Vec<_>, _>>()?;
    let mut names = Names::default();
    for document in references.iter().chain([&root]) {
        names.declare(document, "")?;
    }
    let named = names.definitions.iter().map(named_scalar);
    let mut table = Table {
        all: named.collect::<Result<_, _>>()?,
        names: &names,
        refined: Vec::new(),
        path_tags: PathTags::new(&source.tags)?,
        labels,
    };
    for (index, definition) in names.definitions.iter().enumerate() {
        table.note_refinement(index, definition.json);
        if matches!(definition.json["type"].as_str(), Some("record" | "error")) {
            table.all[index] = Type::Record(table.record(definition)?);
        }
    }
    for (index, definition) in names.definitions.iter().enumerate() {
        if !table.are_alike(index, names.first(index)) {
            return Err(format!(
                "type {} has two definitions that differ",
                definition.name
            ));
        }
    }
    let root = table.add(&root, "")?;
    let (mut all, refined) = (table.all, table.refined);
    drop_empty_fields(&mut all);
    Ok(Types { all, root, refined }.with_strides())
}

/// What a schema that refers to no other stands for, if that is a scalar.
pub(super) fn scalar_of(json: &Json) -> Option<Scalar> {
    let (name, aliases) = Default::default();
    let base = primitive(json.as_str().or(json["type"].as_str())?);
    match base.or_else(|| {
        named_scalar(&Definition {
            json,
            name,
            aliases,
        })
        .ok()
    })? {
        Type::Scalar(scalar) => Some(logical::refine(&scalar, json).unwrap_or(scalar)),
        _ => None,
    }
}

/// Null for a record, which is filled in once every name is known.
fn named_scalar(Definition { json, name, .. }: &Definition) -> Result<Type, String> {
    let scalar = match json["type"].as_str() {
        Some("enum") => {
            let text = |symbol: &Json| symbol.as_str().map(String::from);
            let symbols = json["symbols"].as_array();
            let symbols = symbols.and_then(|list| list.iter().map(text).collect());
            Scalar::Enum(symbols.ok_or_else(|| format!("enum {name} has no list of symbols"))?)
        }
        Some("fixed") => match json["size"].as_u64().and_then(|it| it.try_into().ok()) {
            Some(0) => return Ok(Type::Null),
            Some(size @ ..=MAX_FIXED_SIZE) => Scalar::Fixed(size),
            Some(_) => return Err(format!("a fixed type is over {MAX_FIXED_SIZE} bytes")),
            None => return Err(format!("fixed {name} has no size")),
        },
        _ => return Ok(Type::Null),
    };
    Ok(Type::Scalar(
        logical::refine(&scalar, json).unwrap_or(scalar),
    ))
}

struct Table<'a> {
    /// The named types come first, in the order of their definitions.
    all: Vec<Type>,
    names: &'a Names<'a>,
    refined: Vec<(usize, ValueType)>,
    path_tags: PathTags<'a>,
    labels: &'a mut Labels,
}

impl Table<'_> {
    fn add(&mut self, json: &Json, namespace: &str) -> Result<usize, String> {
        if let Some(index) = self.names.defined_by(json) {
            return Ok(index);
        }
        let new = match (json, json["type"].as_str()) {
            (Json::String(name), _) => match primitive(name) {
                Some(primitive) => primitive,
                None => return self.names.resolve(name, namespace),
            },
            (Json::Array(branches), _) => {
                let branches = branches.iter().map(|branch| self.add(branch, namespace));
                Type::Union(branches.collect::<Result<_, _>>()?)
            }
            (_, Some("array")) => Type::Array(self.add(&json["items"], namespace)?),
            (_, Some("map")) => Type::Map(self.add(&json["values"], namespace)?),
            (Json::Object(_), _) => {
                let base = self.add(&json["type"], namespace)?;
                let refined = match &self.all[base] {
                    Type::Scalar(scalar) => logical::refine(scalar, json),
                    _ => None,
                };
                match refined {
                    Some(scalar) => Type::Scalar(scalar),
                    None => return Ok(base),
                }
            }
            _ => return Err("a field, array or map in it has no type".into()),
        };
        self.all.push(new);
        self.note_refinement(self.all.len() - 1, json);
        Ok(self.all.len() - 1)
    }

    fn note_refinement(&mut self, index: usize, json: &Json) {
        if let Type::Scalar(scalar) = &self.all[index]
            && json.get("logicalType").is_some()
        {
            self.refined
                .extend(value_type(scalar, json).map(|it| (index, it)));
        }
    }

    fn record(&mut self, definition: &Definition) -> Result<Record, String> {
        let Definition { json, name, .. } = definition;
        let listed = match json.get("fields") {
            Some(Json::Array(fields)) => fields.as_slice(),
            Some(_) => return Err(format!("the fields of {name} are not a list")),
            None => &[],
        };
        let fields = listed.iter().map(|field| self.field(field, definition));
        let fields = fields.collect::<Result<_, _>>()?;
        let names = [name].into_iter().chain(&definition.aliases);
        let mut marks: Vec<_> = names
            .map(|name| self.labels.add(Label::Record(name.clone())))
            .collect();
        marks.extend(self.labels.add_tags(json.get(TAGS)));
        Ok(Record {
            name: name.clone(),
            marks,
            fields,
        })
    }

    fn field(&mut self, json: &Json, record: &Definition) -> Result<Field, String> {
        let Some(name) = json["name"].as_str() else {
            return Err(format!("a field of {} has no name", record.name));
        };
        let type_index = self.add(&json["type"], namespace_of(&record.name))?;
        if let Some(scalar) = logical::of_member(record.json, name) {
            let branches = match &self.all[type_index] {
                Type::Union(branches) => branches.clone(),
                _ => vec![type_index],
            };
            // Each use of `bytes` has an entry of its own.
            for branch in branches {
                if matches!(self.all[branch], Type::Scalar(Scalar::Bytes)) {
                    self.all[branch] = Type::Scalar(scalar.clone());
                }
            }
        }
        let mut tags = self.labels.add_tags(json.get(TAGS));
        tags.extend((self.path_tags).labels(&format!("{}.{name}", record.name), self.labels));
        tags.sort_unstable();
        tags.dedup();
        Ok(Field {
            name: name.into(),
            label: self.labels.add(Label::Field(name.into())),
            tags,
            type_index,
            stride: Stride::UNKNOWN,
        })
    }

    /// Whether either of two definitions would do for their name. References often repeat one.
    fn are_alike(&self, left: usize, right: usize) -> bool {
        let same = |&left: &usize, &right: &usize| {
            let are_named = left.max(right) < self.names.definitions.len();
            match are_named {
                true => self.names.first(left) == self.names.first(right),
                false => self.are_alike(left, right),
            }
        };
        let same_field = |(left, right): (&Field, &Field)| {
            (left.label, &left.tags) == (right.label, &right.tags)
                && same(&left.type_index, &right.type_index)
        };
        left == right
            || match (&self.all[left], &self.all[right]) {
                (Type::Null, Type::Null) => true,
                (Type::Scalar(left), Type::Scalar(right)) => left.undated() == right.undated(),
                (Type::Array(left), Type::Array(right)) | (Type::Map(left), Type::Map(right)) => {
                    same(left, right)
                }
                (Type::Union(left), Type::Union(right)) => {
                    left.len() == right.len() && left.iter().zip(right).all(|(a, b)| same(a, b))
                }
                (Type::Record(left), Type::Record(right)) => {
                    (&left.marks, left.fields.len()) == (&right.marks, right.fields.len())
                        && left.fields.iter().zip(&right.fields).all(same_field)
                }
                _ => false,
            }
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(Type::Scalar(match name {
        "null" => return Some(Type::Null),
        "boolean" => Scalar::Boolean,
        "int" => Scalar::Int,
        "long" => Scalar::Long,
        "float" => Scalar::Float,
        "double" => Scalar::Double,
        "string" => Scalar::String,
        "bytes" => Scalar::Bytes,
        _ => return None,
    }))
}

/// Drops the fields that take no bytes. A record with no others becomes null, and so on outwards.
fn drop_empty_fields(all: &mut [Type]) {
    let (mut holders, mut remaining) = (vec![Vec::new(); all.len()], vec![usize::MAX; all.len()]);
    for (index, entry) in all.iter().enumerate() {
        match entry {
            Type::Null => remaining[index] = 0,
            Type::Record(record) => {
                remaining[index] = record.fields.len();
                for field in &record.fields {
                    holders[field.type_index].push(index);
                }
            }
            _ => {}
        }
    }
    let mut empty: Vec<usize> = (0..all.len()).filter(|&at| remaining[at] == 0).collect();
    while let Some(index) = empty.pop() {
        all[index] = Type::Null;
        for &holder in &holders[index] {
            remaining[holder] -= 1;
            empty.extend((remaining[holder] == 0).then_some(holder));
        }
    }
    for entry in all {
        if let Type::Record(record) = entry {
            record.fields.retain(|it| remaining[it.type_index] > 0);
        }
    }
}
