//! A value that names no schema, because its caller knows the format: one from a file or a table.

use super::Schema;
#[cfg(feature = "arrow")]
use super::arrow::Table;

/// A record that is only a value, with no key, headers or schema ID.
#[derive(Clone, Copy)]
pub struct Unframed<'a> {
    pub(crate) format: Format<'a>,
    pub(crate) bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) enum Format<'a> {
    Json,
    Schema(&'a Schema),
    /// The row of this index. The value's bytes are the changes that have been made to it.
    #[cfg(feature = "arrow")]
    Row(&'a Table, usize),
}

impl<'a> Unframed<'a> {
    /// JSON with no schema, or in Connect's wrapper.
    pub fn json(bytes: &'a [u8]) -> Self {
        let format = Format::Json;
        Self { format, bytes }
    }

    /// An Avro datum, JSON under its schema, a line of text or a row of cells.
    pub fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        let format = Format::Schema(schema);
        Self { format, bytes }
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The same value as the rules have left it, given [`Outcome::value`](crate::Outcome::value).
    pub fn rewritten(self, bytes: Option<&'a [u8]>) -> Self {
        let bytes = bytes.unwrap_or(self.bytes);
        Self { bytes, ..self }
    }
}

impl Format<'_> {
    /// If so, the bytes mean only what the schema says, even if they are empty or look like an
    /// envelope, and nothing else can take their place.
    pub fn has_schema(self) -> bool {
        !matches!(self, Self::Json)
    }

    pub fn is_row(self) -> bool {
        !matches!(self, Self::Json | Self::Schema(_))
    }
}
