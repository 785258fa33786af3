//! An Avro schema as a flat table of types that refer to each other by index.

use apache_avro::Schema as Avro;
use apache_avro::schema::{InnerDecimalSchema, Name, RecordSchema, UuidSchema};
use foldhash::HashMap;
use serde_json::Value;

use super::scalar::{Layout, MAX_FIXED_SIZE, Scalar};
use super::skip::Stride;
use crate::schema::SchemaSource;
use crate::schema::{Label, LabelId, Labels};

const TAGS: &str = "confluent:tags";

pub(crate) struct Types {
    pub(super) all: Vec<Type>,
    pub(super) root: usize,
}

pub(super) enum Type {
    Null,
    Scalar(Scalar),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Record),
}

pub(super) struct Record {
    pub name: String,
    /// Its name and its tags.
    pub marks: Vec<LabelId>,
    /// Without those that take no bytes, which could otherwise make a tiny record slow to walk.
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    pub name: String,
    pub label: LabelId,
    pub tags: Vec<LabelId>,
    pub type_index: usize,
    pub stride: Stride,
}

impl Types {
    pub fn is_scalar(&self) -> bool {
        matches!(self.all[self.root], Type::Scalar(_))
    }
}

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let mut references = Vec::new();
    for reference in &source.references {
        let text = without_defaults(&reference.text)?;
        if !references.contains(&text) {
            references.push(text);
        }
    }
    let parsed = Avro::parse_str_with_list(&without_defaults(&source.text)?, references);
    let (root, references) = parsed.map_err(|error| error.to_string())?;
    let mut table = Table {
        all: Vec::new(),
        named: HashMap::default(),
        labels,
    };
    for reference in &references {
        table.add(reference)?;
    }
    let root = table.add(&root)?;
    match table.named.iter().find(|(_, (_, is_defined))| !is_defined) {
        Some((name, _)) => Err(format!("type {name} is not defined")),
        None => Ok(Types {
            all: table.all,
            root,
        }),
    }
}

/// Defaults play no part in the encoding, and registries accept some that apache-avro refuses.
fn without_defaults(text: &str) -> Result<String, String> {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(members) => {
                members.remove("default");
                members.values_mut().for_each(strip);
            }
            _ => {}
        }
    }
    let mut schema = serde_json::from_str(text).map_err(|error| error.to_string())?;
    strip(&mut schema);
    Ok(schema.to_string())
}

struct Table<'a> {
    all: Vec<Type>,
    /// Each name's index, and whether its definition has been met.
    named: HashMap<String, (usize, bool)>,
    labels: &'a mut Labels,
}

impl Table<'_> {
    fn add(&mut self, schema: &Avro) -> Result<usize, String> {
        let (name, new) = match schema {
            Avro::Ref { name } => return Ok(self.reserve(name).0),
            Avro::Null => (None, Type::Null),
            Avro::Array(array) => (None, Type::Array(self.add(&array.items)?)),
            Avro::Map(map) => (None, Type::Map(self.add(&map.types)?)),
            Avro::Union(union) => {
                let variants = union.variants().iter().map(|variant| self.add(variant));
                (None, Type::Union(variants.collect::<Result<_, _>>()?))
            }
            Avro::Record(record) => (Some(&record.name), self.record(record)?),
            other => match scalar(other) {
                (_, found) if found.size().is_some_and(|size| size > MAX_FIXED_SIZE) => {
                    return Err(format!("a fixed type is over {MAX_FIXED_SIZE} bytes"));
                }
                (name, found) if found.size() == Some(0) => (name, Type::Null),
                (name, found) => (name, Type::Scalar(found)),
            },
        };
        let Some(name) = name else {
            self.all.push(new);
            return Ok(self.all.len() - 1);
        };
        let (index, is_defined) = self.reserve(name);
        *is_defined = true;
        let index = *index;
        self.all[index] = new;
        Ok(index)
    }

    fn reserve(&mut self, name: &Name) -> &mut (usize, bool) {
        self.named.entry(name.fullname(None)).or_insert_with(|| {
            // Not Null, which would make a recursive field look as if it took no bytes.
            self.all.push(Type::Union(Vec::new()));
            (self.all.len() - 1, false)
        })
    }

    fn record(&mut self, record: &RecordSchema) -> Result<Type, String> {
        let mut fields = Vec::new();
        for field in &record.fields {
            let type_index = self.add(&field.schema)?;
            if !matches!(self.all[type_index], Type::Null) {
                let label = self.labels.add(Label::Field(field.name.clone()));
                let tags = self.labels.add_tags(field.custom_attributes.get(TAGS));
                fields.push(Field {
                    name: field.name.clone(),
                    label,
                    tags,
                    type_index,
                    stride: Stride::of(&self.all, type_index),
                });
            }
        }
        let name = record.name.fullname(None);
        let mut marks = vec![self.labels.add(Label::Record(name.clone()))];
        marks.extend(self.labels.add_tags(record.attributes.get(TAGS)));
        Ok(if fields.is_empty() {
            Type::Null
        } else {
            Type::Record(Record {
                name,
                marks,
                fields,
            })
        })
    }
}

fn scalar(schema: &Avro) -> (Option<&Name>, Scalar) {
    let unnamed = match schema {
        Avro::Enum(inner) => return (Some(&inner.name), Scalar::Enum(inner.symbols.clone())),
        Avro::Fixed(fixed) | Avro::Duration(fixed) | Avro::Uuid(UuidSchema::Fixed(fixed)) => {
            return (Some(&fixed.name), Scalar::Fixed(fixed.size));
        }
        Avro::Decimal(decimal) => match &decimal.inner {
            InnerDecimalSchema::Bytes => Scalar::Decimal(Layout::Sized, decimal.scale),
            InnerDecimalSchema::Fixed(fixed) => {
                return (
                    Some(&fixed.name),
                    Scalar::Decimal(Layout::Fixed(fixed.size), decimal.scale),
                );
            }
        },
        Avro::Boolean => Scalar::Boolean,
        Avro::Int | Avro::Date | Avro::TimeMillis => Scalar::Int,
        Avro::Float => Scalar::Float,
        Avro::Double => Scalar::Double,
        Avro::String => Scalar::String,
        Avro::Bytes => Scalar::Bytes,
        // An unscaled value of one zero byte, and scale 0.
        Avro::BigDecimal => Scalar::Logical("a decimal", &[2, 0, 0]),
        Avro::Uuid(UuidSchema::Bytes) => Scalar::Logical("a UUID", &[0; 16]),
        Avro::Uuid(_) => Scalar::Logical("a UUID", b"00000000-0000-0000-0000-000000000000"),
        // Long, and the times and timestamps that are stored as one.
        _ => Scalar::Long,
    };
    (None, unnamed)
}
