//! Types for records that are encoded as Avro but have no Avro schema, such as the rows of a table.

use super::scalar::{self, MAX_FIXED_SIZE, Scalar};
use super::schema::{Field, Record, Type, Types};
use super::skip::Stride;
use crate::schema::{Label, Labels};

/// Unlike Avro's, its names may be any text, and its records have none.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Fixed(usize),
    Decimal {
        size: usize,
        scale: usize,
    },
    /// A union of null and this.
    Optional(Box<Layout>),
    Array(Box<Layout>),
    Map(Box<Layout>),
    Record(Vec<(String, Layout)>),
}

pub(crate) fn of_layout(layout: &Layout, labels: &mut Labels) -> Result<Types, String> {
    let mut all = Vec::new();
    let root = add(layout, &mut all, labels)?;
    let refined = Vec::new();
    Ok(Types { all, root, refined }.with_strides())
}

fn add(layout: &Layout, all: &mut Vec<Type>, labels: &mut Labels) -> Result<usize, String> {
    let new = match layout {
        Layout::Null => Type::Null,
        Layout::Boolean => Type::Scalar(Scalar::Boolean),
        Layout::Int => Type::Scalar(Scalar::Int),
        Layout::Long => Type::Scalar(Scalar::Long),
        Layout::Float => Type::Scalar(Scalar::Float),
        Layout::Double => Type::Scalar(Scalar::Double),
        Layout::String => Type::Scalar(Scalar::String),
        Layout::Bytes => Type::Scalar(Scalar::Bytes),
        &Layout::Fixed(size) | &Layout::Decimal { size, .. } if size > MAX_FIXED_SIZE => {
            return Err(format!("a fixed type is over {MAX_FIXED_SIZE} bytes"));
        }
        &Layout::Fixed(size) => Type::Scalar(Scalar::Fixed(size)),
        &Layout::Decimal { size, scale } => {
            Type::Scalar(Scalar::Decimal(scalar::Layout::Fixed(size), scale))
        }
        Layout::Optional(inner) => Type::Union(vec![
            add(&Layout::Null, all, labels)?,
            add(inner, all, labels)?,
        ]),
        Layout::Array(items) => Type::Array(add(items, all, labels)?),
        Layout::Map(values) => Type::Map(add(values, all, labels)?),
        Layout::Record(members) => {
            let mut fields = Vec::new();
            for (name, member) in members {
                let (label, type_index) = (
                    labels.add(Label::Field(name.clone())),
                    add(member, all, labels)?,
                );
                fields.push(Field {
                    name: name.clone(),
                    label,
                    tags: Vec::new(),
                    type_index,
                    stride: Stride::UNKNOWN,
                });
            }
            Type::Record(Record {
                name: String::new(),
                marks: Vec::new(),
                fields,
            })
        }
    };
    all.push(new);
    Ok(all.len() - 1)
}
