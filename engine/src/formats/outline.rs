//! A schema's places without any record, to tell what rules will do before they have seen one.

use super::{Schema, Types};
use crate::schema::LabelId;

/// An index into a schema's own table of types or columns.
pub(crate) type NodeId = usize;

pub(crate) enum Node<'a> {
    Leaf {
        is_text: bool,
    },
    Record {
        marks: &'a [LabelId],
        members: Vec<Member<'a>>,
    },
    List(NodeId),
    Map(NodeId),
    Union(&'a [NodeId]),
    /// Nulls, and what only a record can tell.
    Unknown,
}

pub(crate) struct Member<'a> {
    pub name: &'a str,
    pub label: LabelId,
    pub tags: &'a [LabelId],
    pub node: NodeId,
}

impl Schema {
    pub(crate) fn root_node(&self) -> NodeId {
        match &self.types {
            Types::Avro(types) => types.root_node(),
            _ => 0,
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> Node<'_> {
        match &self.types {
            Types::Avro(types) => types.node(id),
            #[cfg(feature = "arrow")]
            Types::Arrow(types) => types.node(id),
            _ => Node::Unknown,
        }
    }
}
