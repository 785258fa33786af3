//! An Arrow schema as a flat list of columns, each before those inside it.

use arrow_schema::{DataType, Fields};

use super::TableError;
use super::scalar::Scalar;
use crate::formats::{self, Schema};
use crate::schema::{Label, LabelId, Labels};
use crate::walk::Kind;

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
    /// The first column that is not inside this one.
    pub end: ColumnId,
}

pub(super) enum Shape {
    Null,
    Scalar(Scalar),
    Struct(Vec<Field>),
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
            added = add(&DataType::Struct(fields.clone()), &mut columns, labels);
            let fields = fields.clone();
            Ok(formats::Types::Arrow(Types { fields, columns }))
        });
        added.map(|_| schema)
    }
}

fn add(
    kind: &DataType,
    columns: &mut Vec<Column>,
    labels: &mut Labels,
) -> Result<ColumnId, TableError> {
    let id = columns.len();
    columns.push(Column {
        shape: Shape::Null,
        end: id,
    });
    let shape = match kind {
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                Ok(Field {
                    name: field.name().clone(),
                    label: labels.add(Label::Field(field.name().clone())),
                    column: add(field.data_type(), columns, labels)?,
                })
            });
            Shape::Struct(fields.collect::<Result<_, _>>()?)
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let items = add(item.data_type(), columns, labels)?;
            Shape::List { items }
        }
        DataType::Map(entries, _) => {
            let items = add(entries.data_type(), columns, labels)?;
            as_map(items, columns).unwrap_or(Shape::List { items })
        }
        DataType::Dictionary(_, values) => leaf(values)?,
        _ => leaf(kind)?,
    };
    let end = columns.len();
    columns[id] = Column { shape, end };
    Ok(id)
}

fn leaf(kind: &DataType) -> Result<Shape, TableError> {
    match Scalar::of(kind) {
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
