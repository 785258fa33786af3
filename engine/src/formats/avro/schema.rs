//! An Avro schema as a flat table of types that refer to each other by index.

use super::scalar::Scalar;
use super::skip::Stride;
use super::types::value_type;
use crate::formats::outline::{Member, Node, NodeId};
use crate::schema::LabelId;
use crate::walk::typed::ValueType;

pub(crate) struct Types {
    pub(super) all: Vec<Type>,
    pub(super) root: usize,
    /// The scalars whose schema says more of their type than rules need to know.
    pub(super) refined: Vec<(usize, ValueType)>,
}

pub(super) enum Type {
    Null,
    Scalar(Scalar),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Record),
}

#[derive(Clone)]
pub(super) struct Record {
    pub name: String,
    /// Its name, its aliases and its tags.
    pub marks: Vec<LabelId>,
    /// Without those that take no bytes, which could otherwise make a tiny record slow to walk.
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub label: LabelId,
    pub tags: Vec<LabelId>,
    pub type_index: usize,
    pub stride: Stride,
}

impl Types {
    /// None if it can hold an envelope, or is no scalar.
    pub(super) fn value_type(&self, index: usize) -> Option<ValueType> {
        match (
            self.refined.iter().find(|it| it.0 == index),
            &self.all[index],
        ) {
            (Some((_, refined)), _) => Some(refined.clone()),
            (None, Type::Scalar(scalar)) => value_type(scalar, &serde_json::Value::Null),
            _ => None,
        }
    }

    pub fn root_node(&self) -> NodeId {
        self.root
    }

    pub fn node(&self, id: NodeId) -> Node<'_> {
        match &self.all[id] {
            Type::Null => Node::Unknown,
            Type::Scalar(scalar) => Node::Leaf {
                is_text: matches!(scalar, Scalar::String | Scalar::Cell(_)),
            },
            Type::Array(items) => Node::List(*items),
            Type::Map(values) => Node::Map(*values),
            Type::Union(branches) => Node::Union(branches),
            Type::Record(Record { marks, fields, .. }) => {
                let members = fields.iter().map(|it| Member {
                    name: &it.name,
                    label: it.label,
                    tags: &it.tags,
                    node: it.type_index,
                });
                Node::Record {
                    marks,
                    members: members.collect(),
                }
            }
        }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.all[self.root], Type::Scalar(_))
    }
}
