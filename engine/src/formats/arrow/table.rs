//! A record batch on its way through the rules.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::DataType;
use arrow_select::filter::filter_record_batch;

use super::arrays::Reader;
use super::changes::Change;
use super::compact;
use super::rebuild::Rebuilder;
use super::schema::{Column, ColumnId, ROOT, Shape};
use crate::formats::{Format, Schema, Types, Unframed};
use crate::walk::cursor::Cursor;

/// No text here quotes a value, as Arrow's own errors do.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TableError {
    #[error("columns of the type {0} are not supported")]
    UnsupportedType(DataType),
    #[error("the rows do not have the columns of their schema")]
    OtherColumns,
    /// In the row of this index, or in a later one.
    #[error(
        "a new value here or just after does not fit its column's type: change the mask, or widen the column"
    )]
    Misfit(usize),
    #[error(
        "the column {0} starts with encrypted values of one type, and goes on with something else: give that a column of its own"
    )]
    MixedTypes(String),
}

/// Run each [`Self::row`] through the rules, then hand what they made to [`Self::rebuild`].
pub struct Table {
    schema: Arc<Schema>,
    rows: RecordBatch,
    /// One for each of the schema's columns.
    pub(super) readers: Vec<Reader>,
    mentions_envelope: OnceLock<Vec<bool>>,
}

impl Table {
    /// `schema` is from [`Schema::of_arrow`], and serves all batches with the same columns.
    pub fn new(schema: Arc<Schema>, rows: RecordBatch) -> Result<Self, TableError> {
        match &schema.types {
            Types::Arrow(types) if types.fields == *rows.schema_ref().fields() => {}
            _ => return Err(TableError::OtherColumns),
        }
        let root: ArrayRef = Arc::new(StructArray::from(rows.clone()));
        let mut readers = Vec::new();
        Reader::add_all(&root, &mut readers);
        Ok(Self {
            schema,
            rows,
            readers,
            mentions_envelope: OnceLock::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes are opaque: they list what has been changed in it, so at first there are none.
    pub fn row(&self, index: usize) -> Unframed<'_> {
        Unframed {
            format: Format::Row(self, index),
            bytes: &[],
        }
    }

    /// A batch of the `kept` rows: each one's index, and its bytes as the rules left them.
    ///
    /// If all are kept, a column with no change is the same array as before. Neither a replaced
    /// value nor a row that is left out stays behind in a dictionary or a buffer.
    pub fn rebuild<'a>(
        &self,
        kept: impl IntoIterator<Item = (usize, &'a [u8])>,
    ) -> Result<RecordBatch, TableError> {
        let (mut rebuilder, mut is_kept) = (Rebuilder::new(self), vec![false; self.len()]);
        for (row, changes) in kept {
            *is_kept.get_mut(row).ok_or(TableError::Misfit(row))? = true;
            rebuilder.add(changes).ok_or(TableError::Misfit(row))?;
        }
        let rebuild = || {
            let columns = rebuilder.array(ROOT)?.as_struct().columns().to_vec();
            let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
            let rows = RecordBatch::try_new_with_options(self.rows.schema(), columns, &options)?;
            match is_kept.contains(&false) {
                true => compact(&filter_record_batch(&rows, &BooleanArray::from(is_kept))?),
                false => Ok(rows),
            }
        };
        rebuild().or(Err(TableError::Misfit(0)))
    }

    /// For each array that holds no others, depth first: whether these rows' bytes change it.
    pub fn changed_leaves<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Vec<bool> {
        let columns = self.columns();
        let mut is_changed = vec![false; columns.len()];
        for bytes in rows {
            let mut cursor = Cursor { bytes, at: 0 };
            while let Ok(Some(Change { column, .. })) = Change::read(&mut cursor) {
                if let Some((typed, _)) = columns.get(column).and_then(|it| it.displaces.as_ref()) {
                    is_changed[*typed] = true;
                }
                let end = columns.get(column).map_or(0, |it| it.end);
                is_changed
                    .get_mut(column..end)
                    .unwrap_or_default()
                    .fill(true);
            }
        }
        let leaves = columns.iter().zip(is_changed).filter(|it| it.0.is_leaf());
        leaves.map(|it| it.1).collect()
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.schema
    }

    pub(crate) fn may_hold_envelope(&self) -> bool {
        self.mentions_envelope(ROOT)
    }

    pub(super) fn columns(&self) -> &[Column] {
        match &self.schema.types {
            Types::Arrow(types) => &types.columns,
            _ => &[],
        }
    }

    /// Whether any text at or inside a column does, in any row.
    #[inline]
    pub(super) fn mentions_envelope(&self, column: ColumnId) -> bool {
        let search = || {
            let columns = self.columns();
            let texts = columns.iter().zip(&self.readers).map(|(column, reader)| {
                matches!(&column.shape, Shape::Scalar(it) if it.is_text())
                    && reader.mentions_envelope()
            });
            let texts: Vec<bool> = texts.collect();
            let all = columns.iter().enumerate();
            all.map(|(id, it)| texts[id..it.end].contains(&true))
                .collect()
        };
        self.mentions_envelope.get_or_init(search)[column]
    }
}
