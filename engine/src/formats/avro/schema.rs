//! An Avro schema as a flat table of types that refer to each other by index.

use super::scalar::Scalar;
use super::skip::Stride;
use crate::schema::LabelId;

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
    /// Its name, its aliases and its tags.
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
