//! The columns of an Arrow schema that hold no others, depth first, which is Parquet's order too.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use topicveil_engine::columns::{inner_fields, is_leaf, with_inner_fields};

pub(crate) struct Leaf {
    pub field: FieldRef,
    /// The top-level column that it is, or is in.
    pub root: usize,
    /// The name that its envelopes are bound to. None in a map, where that is each entry's key.
    pub name: Option<String>,
}

pub(crate) fn of(fields: &Fields) -> Vec<Leaf> {
    fn add(field: &FieldRef, root: usize, name: Option<&str>, leaves: &mut Vec<Leaf>) {
        let kind = field.data_type();
        if is_leaf(kind) {
            let (field, name) = (field.clone(), name.map(Into::into));
            leaves.push(Leaf { field, root, name });
        }
        for inner in inner_fields(kind) {
            let name = match kind {
                DataType::Struct(_) => name.and(Some(inner.name().as_str())),
                DataType::Map(..) => None,
                _ => name,
            };
            add(inner, root, name, leaves);
        }
    }
    let mut leaves = Vec::new();
    for (root, field) in fields.iter().enumerate() {
        add(field, root, Some(field.name()), &mut leaves);
    }
    leaves
}

/// The same fields, but for the leaves that `replace` has another for. It also gets each one's index.
pub(crate) fn replaced(
    fields: &Fields,
    mut replace: impl FnMut(usize, &Field) -> Option<Field>,
) -> Fields {
    fn visit(field: &FieldRef, replace: &mut dyn FnMut(&Field) -> Option<Field>) -> FieldRef {
        let kind = field.data_type();
        if is_leaf(kind) {
            return replace(field).map_or_else(|| field.clone(), Arc::new);
        }
        let inner = inner_fields(kind)
            .iter()
            .map(|it| visit(it, replace))
            .collect();
        Arc::new(Field::clone(field).with_data_type(with_inner_fields(kind, inner)))
    }
    let mut indexes = 0..;
    let mut replace = |field: &Field| replace(indexes.next()?, field);
    fields.iter().map(|it| visit(it, &mut replace)).collect()
}

/// Every envelope is distinct, so a few categories become as many as there are rows.
pub(crate) fn with_wide_keys(field: &Field) -> Option<Field> {
    let DataType::Dictionary(_, values) = field.data_type() else {
        return None;
    };
    let kind = DataType::Dictionary(Box::new(DataType::Int32), values.clone());
    Some(field.clone().with_data_type(kind))
}
