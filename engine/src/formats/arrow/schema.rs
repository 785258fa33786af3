//! An Arrow schema as a flat list of columns, each before those inside it.

use arrow_schema::{DataType, Field as ArrowField, Fields};

use super::TableError;
use super::text::{Text, VARIANT_EXTENSION};
use super::types::{scalar, value_type};
use crate::formats::outline::{Member, Node, NodeId};
use crate::formats::{self, Schema};
use crate::schema::{Label, LabelId, Labels};
use crate::walk::Kind;
use crate::walk::typed::{Scalar, ValueType};

/// An index into [`Types::columns`].
pub(super) type ColumnId = usize;

/// The struct that is the row.
pub(super) const ROOT: ColumnId = 0;

pub(crate) struct Types {
    pub(super) fields: Fields,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Column {
    pub shape: Shape,
    /// What its strings or bytes are.
    pub text: Option<Text>,
    /// It is, or is inside, the keys of a map.
    pub is_key: bool,
    /// For a VARIANT's `value`: the `typed_value` beside it, if that cannot hold an envelope. A change
    /// to that is made here, and leaves it null.
    pub displaces: Option<(ColumnId, ValueType)>,
    /// The first column that is not inside this one.
    pub end: ColumnId,
}

pub(super) enum Shape {
    Null,
    Scalar(Scalar),
    Struct(Vec<Field>),
    /// With its `metadata`, and its `value`, its `typed_value` or both.
    Variant {
        fields: Vec<Field>,
        /// If not, a row whose `metadata` is no VARIANT's is an ordinary struct.
        is_declared: bool,
    },
    /// Also a map whose keys are not text, as a list of its entries.
    List {
        items: ColumnId,
    },
    Map {
        keys: ColumnId,
        values: ColumnId,
    },
}

pub(super) struct Field {
    pub name: String,
    pub label: LabelId,
    pub column: ColumnId,
}

impl Schema {
    /// For [`Table`](super::Table)s with these columns.
    pub fn of_arrow(fields: &Fields) -> Result<Self, TableError> {
        let (mut columns, mut added) = (Vec::new(), Ok(ROOT));
        let schema = Self::build(|labels| {
            added = add(
                &ArrowField::new_struct("", fields.clone(), false),
                &mut columns,
                labels,
            );
            let fields = fields.clone();
            Ok(formats::Types::Arrow(Types { fields, columns }))
        });
        added.map(|_| schema)
    }
}

impl Types {
    /// The columns that hold no others, and whether each is in the keys of a map.
    pub fn leaves(&self) -> impl Iterator<Item = (ColumnId, bool)> {
        let all = self.columns.iter().enumerate();
        all.filter(|(_, it)| it.is_leaf())
            .map(|(id, it)| (id, it.is_key))
    }

    pub fn node(&self, id: NodeId) -> Node<'_> {
        match &self.columns[id].shape {
            Shape::Null | Shape::Variant { .. } => Node::Unknown,
            Shape::Scalar(scalar) => Node::Leaf {
                is_text: scalar.is_text(),
            },
            &Shape::List { items } => Node::List(items),
            &Shape::Map { values, .. } => Node::Map(values),
            Shape::Struct(fields) => {
                let members = fields.iter().map(|it| Member {
                    name: &it.name,
                    label: it.label,
                    tags: &[],
                    node: it.column,
                });
                Node::Record {
                    marks: &[],
                    members: members.collect(),
                }
            }
        }
    }
}

impl Column {
    pub fn is_leaf(&self) -> bool {
        matches!(self.shape, Shape::Null | Shape::Scalar(_))
    }
}

fn add(
    own: &ArrowField,
    columns: &mut Vec<Column>,
    labels: &mut Labels,
) -> Result<ColumnId, TableError> {
    let (id, kind) = (columns.len(), own.data_type());
    columns.push(Column {
        shape: Shape::Null,
        text: None,
        is_key: false,
        displaces: None,
        end: id,
    });
    let shape = match kind {
        DataType::Struct(declared) => {
            let fields = declared.iter().map(|field| {
                Ok(Field {
                    name: field.name().clone(),
                    label: labels.add(Label::Field(field.name().clone())),
                    column: add(field, columns, labels)?,
                })
            });
            let fields: Vec<_> = fields.collect::<Result<_, _>>()?;
            if let Some(((value, _), (typed, field))) =
                declared.find("value").zip(declared.find("typed_value"))
                && matches!(columns[fields[value].column].text, Some(Text::Bytes))
                && field.is_nullable()
            {
                columns[fields[value].column].displaces =
                    value_type(field).map(|it| (fields[typed].column, it));
            }
            let is_declared = own.extension_type_name() == Some(VARIANT_EXTENSION);
            match may_be_variant(own) {
                true => Shape::Variant {
                    fields,
                    is_declared,
                },
                false => Shape::Struct(fields),
            }
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let items = add(item, columns, labels)?;
            Shape::List { items }
        }
        DataType::Map(entries, _) => {
            let items = add(entries, columns, labels)?;
            let end = columns.get(items + 1).map_or(items + 1, |keys| keys.end);
            columns[items + 1..end]
                .iter_mut()
                .for_each(|it| it.is_key = true);
            as_map(items, columns).unwrap_or(Shape::List { items })
        }
        DataType::Dictionary(_, values) => leaf(values)?,
        _ => leaf(kind)?,
    };
    let text = match shape {
        Shape::Scalar(Scalar::Text(kind)) => Some(Text::of(kind, own)),
        _ => None,
    };
    let (end, is_key) = (columns.len(), false);
    columns[id] = Column {
        shape,
        text,
        is_key,
        displaces: None,
        end,
    };
    Ok(id)
}

/// Spark 4.0 does not annotate one in Parquet, and most engines drop the extension's name.
fn may_be_variant(field: &ArrowField) -> bool {
    let DataType::Struct(fields) = field.data_type() else {
        return false;
    };
    let is_bytes =
        |it: &ArrowField| matches!(scalar(it.data_type()), Some(Scalar::Text(Kind::Bytes)));
    let is_part = |it: &ArrowField| match it.name().as_str() {
        "metadata" | "value" => is_bytes(it),
        name => name == "typed_value",
    };
    fields.len() > 1 && fields.find("metadata").is_some() && fields.iter().all(|it| is_part(it))
}

fn leaf(kind: &DataType) -> Result<Shape, TableError> {
    match scalar(kind) {
        Some(scalar) => Ok(Shape::Scalar(scalar)),
        None if kind.is_null() => Ok(Shape::Null),
        None => Err(TableError::UnsupportedType(kind.clone())),
    }
}

fn as_map(entries: ColumnId, columns: &[Column]) -> Option<Shape> {
    let Shape::Struct(pair) = &columns[entries].shape else {
        return None;
    };
    let [keys, values] = [pair.first()?.column, pair.get(1)?.column];
    let is_text = matches!(
        columns[keys].shape,
        Shape::Scalar(Scalar::Text(Kind::String))
    );
    is_text.then_some(Shape::Map { keys, values })
}
